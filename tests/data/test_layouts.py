import json
import os
import warnings
from collections import Counter
from pathlib import Path

import pytest

from keras_onn.data.collection import collect
from keras_onn.data.layouts import Hints, read_source
from keras_onn.data.loading import load
from tests.data.pictures import noise, turned


def make(root, files):
    """Writes each text. `None` stands for a photo that is 40 wide and 60 high when upright."""
    for seed, (name, text) in enumerate(files.items()):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        photo = turned(noise(60, 40, seed=seed), 6, "PNG")
        (root / name).write_bytes(photo if text is None else text.encode())
    return root


def photos(*names):
    return dict.fromkeys(names)


def read(root, source="", **hints):
    listing = read_source(root / source, Hints(**hints))
    name = lambda record: Path(record.path).relative_to(root).as_posix()  # noqa: E731
    return {name(r): (r.split, *r.labels, *r.boxes) for r in listing.records}, listing


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("l.csv", "id_code,diagnosis\n0,dent\n1,ok\n2,ok\n"),
        ("l.csv", "Parts, as of May\n\nFinding;Part\ndent;0\n;\nok;1\nok;2\n"),
        ("l.csv", "Parts, as of May\n" + "part,finding\n0,dent\n1,ok\n2,ok\n" * 2),
        ("l.csv", ",part,finding\n2,0,dent\n1,1,ok\n0,2,ok\n"),
        ("l.csv", "filename, ok, dent\n0.png, 0, 1\n1.png, 1, 0\n2.png, 1.0, 0.0\n"),
        ("l.csv", "0,dent\n1,ok\n2,ok\n"),
        ("l.txt", "my pics/0.png dent\nmy pics\\1.png   ok\n\n./my pics/2.png ok"),
        ("l.txt", "Parts\n0\tdent\n1\tok\n2\tok\n"),
        (
            "l.jsonl",
            "\n".join(
                json.dumps({"file_name": f"{i}.png", "kind": [kind], "at": {}})
                for i, kind in enumerate(["dent", "ok", "ok"])
            ),
        ),
    ],
)
def test_every_table_gives_the_same_records(name, text, tmp_path):
    make(tmp_path, {name: text} | photos(*(f"my pics/{i}.png" for i in range(3)), "masks/0.png"))
    found, listing = read(tmp_path, name)
    assert found == {f"my pics/{i}.png": (None, c) for i, c in enumerate(["dent", "ok", "ok"])}
    assert name in listing.reading and read(tmp_path)[0] == found


def test_a_missing_first_photo_is_no_header(tmp_path):
    make(tmp_path, {"l.txt": "7 ok\n1 ok\n2 ok\n3 dent\n"} | photos("1.png", "2.png", "3.png"))
    assert list(read(tmp_path, "l.txt")[0]) == ["1.png", "2.png", "3.png", "7"]


def test_flags_can_be_chosen_and_give_several_labels_or_none(tmp_path):
    make(tmp_path, {"l.csv": "id,who,a,b\nx,Al,1,1\ny,Jo,0,0\n"} | photos("x.png", "y.png"))
    assert read(tmp_path, label_column="a,b")[0] == {"x.png": (None, "a", "b"), "y.png": (None,)}


def test_photos_may_be_spread_but_two_that_fit_need_a_choice(tmp_path):
    make(tmp_path, {"l.csv": "id,label\nx,a\ny,b\n"} | photos("one/x.png", "two/y.png"))
    assert list(read(tmp_path, "l.csv")[0]) == ["one/x.png", "two/y.png"]
    make(tmp_path, photos("one/y.png", "two/x.png"))
    with pytest.raises(ValueError, match=r"any of .*one.*two.* --images"):
        read(tmp_path, "l.csv")
    assert list(read(tmp_path, "l.csv", images=tmp_path / "two")[0]) == ["two/x.png", "two/y.png"]
    with pytest.raises(ValueError, match=r"'x' .* could be .*x\.jpg.*x\.png"):
        read(make(tmp_path, photos("two/x.jpg")), "l.csv", images=tmp_path / "two")


def test_splits_whose_photos_have_equal_names_stay_apart(tmp_path):
    files = photos("1. Scans/a. Training Set/p1.png", "1. Scans/b. Testing Set/p1.png")
    train, test = files
    for split, grade in [("Training", 3), ("Testing", 4)]:
        files[f"2. Groundtruths/{split} Labels.csv"] = f"Image name,Grade,Risk ,,\np1,{grade},2,,\n"
    make(tmp_path, files | {"LICENSE.txt": "Free, for all.\n"})
    assert read(tmp_path, label_column="grade")[0] == {train: ("train", "3"), test: ("test", "4")}
    alone = "2. Groundtruths/Testing Labels.csv"
    assert read(tmp_path, alone, label_column="Risk")[0] == {test: (None, "2")}
    (tmp_path / test).unlink()
    with pytest.raises(ValueError, match="named for another split"):
        read(tmp_path, alone, label_column="Risk")


@pytest.mark.parametrize("test", ["id\nz\n", "id,age\nz,61\n", "id,kind\nz,\n"])
def test_a_competition_s_test_file_has_no_answers(test, tmp_path):
    files = {
        "train.csv": "id,kind\nx,a\n",
        "test.csv": test,
        "sample_submission.csv": "id,kind\nz,a\n",
    }
    found, listing = read(make(tmp_path, files | photos("train_images/x.png", "test_images/z.png")))
    assert found == {"train_images/x.png": ("train", "a")} and "test.csv" in listing.notes[0]


def test_a_file_in_each_split_folder_loads_without_a_warning(tmp_path):
    files = {"train/_classes.csv": "filename, set, target\n0.png, 1, 0\n1.png, 0, 1\n"}
    files |= {"valid/_classes.csv": "filename, target\n0.png, 1\n"}
    files |= {"README.txt": "Parts\nVersion 1\nOne file a split\nNo changes made\nNo licence\n"}
    make(tmp_path, files | photos("train/0.png", "train/1.png", "valid/0.png"))
    with warnings.catch_warnings(action="error", category=UserWarning):
        val = load(tmp_path, "val", image_size=2)
    assert (val.class_names, next(iter(val))[1].numpy().tolist()) == (["set", "target"], [1])
    [note] = collect(tmp_path, tmp_path).notes
    assert "a 0/1 column for each of 'set', 'target'" in note


def test_class_folders_are_kept_and_a_file_that_disagrees_is_named(tmp_path):
    make(tmp_path, {"l.csv": "path,label\na/1.png,x\nb/2.png,y\n"} | photos("a/1.png", "b/2.png"))
    found, listing = read(tmp_path)
    assert (found["a/1.png"], listing.notes, listing.reading) == ((None, "a"), [], "")
    assert read(tmp_path, "l.csv")[1].reading == ""
    found, listing = read(make(tmp_path, {"l.csv": "path,label\na/1.png,x\nb/2.png,x\n"}))
    assert found["a/1.png"] == (None, "a") and "l.csv" in listing.notes[0]


YOLO = photos("train/images/0.png", "train/images/1.png", "valid/images/0.png") | {
    "train/labels/0.txt": "1 0.5 0.25 0.5 0.1\n",
    "valid/labels/0.txt": "0 0.1 0.5 1.01 0.6 0.5 0.9\n",
    "train.txt": "./train/images/0.png\n./train/images/1.png\n",
    "data.yaml": "train: train/images\nval: valid/images\nnames: [no, 007]\n",
}


@pytest.mark.parametrize(
    "text",
    [
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: ['no', '007']",
        "path: ../gone\ntrain: train.txt\nval: [valid/images]\ntest:\nnames:\n  0: no\n  1: 007",
        "path: train\ntrain: images\nval: [images, ../valid/images]\nnames: [no, 007]",
        "\ufeffnames: [no, 007]\r\ntrain: train/images\r\nval: valid/images",
    ],
)
def test_yolo(text, tmp_path):
    found, listing = read(make(tmp_path / "set", YOLO | {"data.yaml": text}))
    assert found == {
        "train/images/0.png": ("train", "007", ("007", 10, 12, 30, 18)),
        "train/images/1.png": ("train", "background"),
        "valid/images/0.png": ("val", "no", ("no", 4, 30, 40, 54)),
    }
    assert "YOLO" in listing.reading and "no label file" in " ".join(listing.notes)


def test_boxes_of_two_classes_on_a_photo_make_it_multi_label(tmp_path):
    files = {
        "classes.txt": "a\nb\n",
        "labels/0.txt": "0 .5 .5 1 1\n1 .5 .5 1 1",
        "labels/1.txt": "",
    }
    records = read(make(tmp_path, files | photos("images/0.png", "images/1.png")))[1].records
    assert [record.labels for record in records] == [("a", "b"), ()]


def coco(*annotations, width=40, height=60):
    images = [{"id": i, "file_name": f"{i}.png", "width": width, "height": height} for i in (0, 1)]
    categories = [{"id": 0, "name": "parts"}, {"id": 7, "name": "dent"}]
    annotations = [{"image_id": 0, "category_id": 7} | extra for extra in annotations]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


@pytest.mark.parametrize(
    ("train", "val", "names"),
    [
        ("train", "valid", "{}/_annotations.coco.json"),
        ("train2017", "val2017", "annotations/instances_{}.json"),
    ],
)
def test_coco(train, val, names, tmp_path):
    files = photos(*(f"{split}/{i}.png" for split in (train, val) for i in (0, 1)))
    boxes = {"bbox": [2, 4, 10, 20.2], "iscrowd": 1}, {"bbox": [5, 5, 0, 0]}
    files[names.format(train)] = coco(*boxes, width=80, height=120)  # Resized since.
    files[names.format(val)] = coco(boxes[0], width=60, height=40)  # As stored, not upright.
    found, listing = read(make(tmp_path, files))
    assert found == {
        f"{train}/0.png": ("train", "dent", ("dent", 1, 2, 6, 12)),
        f"{train}/1.png": ("train", "background"),
        f"{val}/0.png": ("val", "dent"),
        f"{val}/1.png": ("val", "background"),
    }
    assert "may be turned" in listing.notes[0] and "1 box with no area" in listing.notes[1]


@pytest.mark.parametrize(
    ("files", "hints", "message"),
    [
        (YOLO | {"train/labels/0.txt": "\n2 .5 .5 .1 .1"}, {}, r"0\.txt, line 2: the class 2"),
        (YOLO | {"train/labels/0.txt": "0 20 30 5 5"}, {}, r"0\.txt, line 1: .* not pixels"),
        (YOLO | {"data.yaml": "train: gone\nnames: [a]"}, {}, "'gone', which is not in"),
        (YOLO | {"data.yaml": "train: [\nnames: [a]"}, {}, "not valid YAML"),
        (YOLO | {"data.yaml": ""}, {}, "photos in 'images', but no class folders"),
        ({"c.json": coco({"category_id": 3})}, {}, r"c\.json .* has the id 3"),
        ({"c.json": coco({"bbox": [1, 2]})}, {}, r"c\.json .* bbox \[1, 2\]"),
        ({"c.json": coco()}, {"label_column": "x"}, "has no columns"),
        ({"a.csv": "0,x", "b.csv": "0,y", "0.png": None}, {}, "several label files: 'a.csv', 'b"),
        ({"a.csv": "id,y\n0,x", "0.png": None}, {"label_column": "z"}, "'z', only 'id', 'y'"),
        ({"a.csv": "x,a\ny,b", "lot/x.png": None, "lot/y.png": None}, {}, "in another way"),
        (photos("a/0.png", "b/0.png"), {"path_column": "x"}, "are for a label file"),
    ],
)
def test_a_folder_with_no_sure_reading_gets_a_message(files, hints, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(make(tmp_path, files), **hints)


@pytest.mark.skipif("KERAS_ONN_DATA" not in os.environ, reason="KERAS_ONN_DATA is not set")
def test_the_sample_layouts(tmp_path):
    root = Path(os.environ["KERAS_ONN_DATA"]) / "layouts"
    first, *others = (
        collect(root / "ids" / name, tmp_path).records
        for name in ("train.csv", "one_hot.csv", "no_header.txt")
    )
    assert others == [first, first]
    assert Counter(r.labels[0] for r in first) == {"dent": 3, "ok": 3, "scratch": 3}
    for source, normal in [("per_split", "ok"), ("yolo/data.yaml", "background")]:
        found = collect(root / source, tmp_path)
        assert Counter(record.split for record in found.records) == {"train": 6, "val": 3}
        assert set(found.class_names) == {"dent", "scratch", normal}
    scratches = {record.boxes for record in found.records if record.labels == ("scratch",)}
    assert scratches == {(("scratch", 32, 24, 64, 48),)}
