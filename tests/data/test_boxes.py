import json
from dataclasses import asdict
from pathlib import Path

import pytest

from keras_onn.data.collection import collect
from keras_onn.runs import Run
from tests.data.pictures import noise, turned

CLEAN = "path,label,x0,y0,x1,y1\ntrain/cut/0.png,cut,10,20,40,60\ntest/cut/0.png,cut,0,5,8,9\n"
BOXES = {"train/cut/0.png": (("cut", 10, 20, 40, 60),), "test/cut/0.png": (("cut", 0, 5, 8, 9),)}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Photos that are 40 wide and 60 high once they are upright."""
    root = tmp_path_factory.mktemp("boxes").resolve() / "data"
    for seed, name in enumerate(["train/cut/0", "train/ok/0", "train/ok/1", "test/cut/0"]):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / f"{name}.png").write_bytes(turned(noise(60, 40, seed=seed), 6, "PNG"))
    return root


def read(root, text, **options):
    (root.parent / "b.csv").write_text(text)
    found = collect(root, root, boxes=root.parent / "b.csv", **options)
    return {
        Path(r.path).relative_to(root).as_posix(): r.boxes for r in found.records if r.boxes
    }, found


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "Marked in May\n\n" + CLEAN.replace(",", ";").replace(";10;", ";10,2;"),
        CLEAN.replace("path,label,x0,y0,x1,y1", "File Name,CLASS,x_min,y_min,x_max,y_max"),
        CLEAN.replace("x0,y0,x1,y1", "x1,y1,x2,y2").replace(",cut", ", Cut"),
        CLEAN.replace("label,x0,y0,x1,y1", "Left,Top,Right,Bottom").replace(",cut", ""),
        CLEAN.replace("\nt", "\ndata/t").replace("/", "\\"),
        CLEAN.replace("40,60", "41.5,61").replace(",0,5", ",-1,5"),
        CLEAN + CLEAN + "train/ok/0.png,,,,,\n",
    ],
)
def test_every_way_of_saving_gives_the_same_boxes(text, root):
    boxes, found = read(root, text)
    assert (boxes, found.notes) == (BOXES, [])


def test_rows_that_cannot_be_used_are_counted(root):
    text = CLEAN + "gone.png,cut,1,2,3,4\ntest/cut/0.png,dent,1,2,3,4\n"
    boxes, found = read(root, text, for_training=False)
    assert boxes == {"test/cut/0.png": BOXES["test/cut/0.png"]}
    assert "1 row of" in found.notes[0] and "1 box of" in found.notes[1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("40,60", "60,40", "line 2: .* outside .* 40 wide and 60 high"),
        ("40,60", "5,5", "line 2: .* is empty"),
        ("0,5,8,9", "0,.5,.8,.9", "line 3: .* within 0 to 1"),
        ("8,9", "8,nan", "line 3: 'nan' is not a number"),
        ("train/cut", "train/ok", "line 2: the box is labelled 'cut', but .* has 'ok'"),
        (".png", ".jpg", "names a photo of the data"),
        ("x1,y1", "w,h", "no header row"),
    ],
)
def test_a_wrong_box_is_named(old, new, message, root):
    with pytest.raises(ValueError, match=rf"b\.csv.*{message}"):
        read(root, CLEAN.replace(old, new))


def test_a_run_gives_the_boxes_back(root, tmp_path):
    records = read(root, CLEAN)[1].records
    (tmp_path / "split.json").write_text(json.dumps([asdict(record) for record in records]))
    assert Run(tmp_path).records == records
    assert Run(tmp_path).records[-1].boxes[0].y1 == 9
