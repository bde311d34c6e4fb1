import hashlib
import shutil
from pathlib import Path

import pytest

from keras_onn.data.collection import collect
from tests.data.pictures import encode, noise, write_photos


@pytest.fixture
def root(tmp_path):
    return write_photos(tmp_path / "data", *(f"train/{c}/{i}.png" for c in "ab" for i in range(5)))


@pytest.fixture
def spool(tmp_path):
    return tmp_path / "spool"


def test_a_folder_is_checked_and_split_without_writing(root, spool, monkeypatch):
    (root / "train/a/cut.jpg").write_bytes(encode(noise(64, 64), "JPEG")[:-200])
    before = sorted(root.parent.rglob("*"))
    monkeypatch.chdir(root)
    found = collect("train", spool)
    assert [len(found.split(name)) for name in ("train", "val", "test")] == [8, 2, 0]
    assert (found.class_names, found.multi_label, found.base_side) == (["a", "b"], False, 448)
    assert found.notes == []
    [(path, reason)] = found.skipped
    assert path == str(root / "train/a/cut.jpg")
    assert "truncated" in reason
    for record in found.records:
        assert record.digest == hashlib.sha256(Path(record.path).read_bytes()).hexdigest()[:32]
    assert sorted(root.parent.rglob("*")) == before


def test_unseen_classes_leaks_and_contradictions_are_reported(root, spool):
    write_photos(root, "test/new/1.png", "test/a/1.png")
    shutil.copy(root / "train/a/0.png", root / "test/a/copy.png")
    shutil.copy(root / "train/a/1.png", root / "train/b/copy.png")
    found = collect(root, spool)
    assert [record.labels for record in found.split("test")] == [("a",), ("a",)]
    leak, clash = found.notes
    assert "1 image: 'new'" in found.strangers_note
    assert "1 image with an identical file in another split" in leak
    assert "1 image with an identical file that is labelled differently" in clash


@pytest.mark.parametrize("masks", ["ground_truth", "Ground Truth", "gt", "masks"])
def test_one_class_is_enough_and_masks_are_no_photos(masks, tmp_path):
    write_photos(tmp_path, "train/good/1.png", "train/good/2.png", f"{masks}/cut/1.png")
    found = collect(tmp_path, tmp_path)
    assert (found.class_names, found.multi_label, found.strangers_note) == (["good"], False, "")
    assert sorted(record.split for record in found.records) == ["train", "val"]
    found = collect(write_photos(tmp_path, "test/good/1.png", "test/cut/1.png"), tmp_path)
    [stranger] = found.strangers
    assert (stranger.labels, stranger.split, len(found.records)) == (("cut",), "test", 3)
    assert found.class_names == ["good"] and stranger.digest in found.sizes


def test_a_multi_label_manifest(root, spool):
    rows = [f"train/a/{i}.png,x;y,train,g{i}" for i in range(4)]
    rows += ["train/b/0.png,,train,", "train/b/1.png,x;new,test,g0", "gone.png,x,train,"]
    (root / "m.csv").write_text("\n".join(["path,labels,split,group", *rows]))
    found = collect(root / "m.csv", spool)
    assert (found.class_names, found.multi_label) == (["x", "y"], True)
    assert [record.labels for record in found.split("test")] == [("x",)]
    assert found.skipped == [(str(root / "gone.png"), "no such file or directory")]
    assert "1 group in more than one split" in found.notes[1]


def test_evaluation_takes_the_most_held_out_split_and_checks_only_that(root, spool):
    (root / "train/a/empty.png").touch()
    assert len(collect(root, spool, for_training=False).split("test")) == 10
    for split in ("val", "test"):
        found = collect(write_photos(root, f"{split}/c/1.png"), spool, for_training=False)
        assert [record.split for record in found.records] == [split]
        assert (found.class_names, found.skipped) == (["c"], [])


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ([], [], "no labelled images"),
        (["1.png"], [], "put them into a folder such as `good/`"),
        (["a/1.png"], [], "spared for validation"),
        (["a/1.png", "b/1.png"], [], "spared for validation"),
        (["val/a/1.png", "test/b/1.png"], [], "no train split"),
        (["a/1.png", "a/2.png", "b/1.png"], ["b/2.png"], r"(?s)1 of 4 images .*2\.png: .* empty"),
        ([f"{c}/{i}.png" for c in "ab" for i in range(5)], ["c/1.png"], "No training image of 'c'"),
    ],
)
def test_unusable_data_gets_one_clear_message(good, bad, message, tmp_path, spool):
    write_photos(tmp_path, *good, *bad)
    for name in bad:
        (tmp_path / name).write_bytes(b"")
    with pytest.raises(ValueError, match=message):
        collect(tmp_path, spool)


def test_a_missing_source_is_named(spool):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        collect("nowhere", spool)


def test_letter_case_makes_no_other_class_except_of_single_letters(tmp_path):
    folders = {"train/Kiwi": 3, "train/kiwi": 1, "test/KIWI": 1, "train/a": 2, "train/A": 2}
    write_photos(tmp_path, *(f"{name}/{n}.png" for name in folders for n in range(folders[name])))
    found = collect(tmp_path, tmp_path)
    assert found.class_names == ["A", "Kiwi", "a"] and "'kiwi' as 'Kiwi'" in found.notes[0]
    assert found.split("test")[0].labels == ("Kiwi",)
    assert collect(tmp_path, tmp_path, for_training=False, class_names=["kiWi"]).class_names == [
        "kiWi"
    ]


def test_a_class_name_that_is_not_utf_8_is_refused_before_training(tmp_path):
    write_photos(tmp_path, "tea/1.png", "tea/2.png", "cafe/1.png")
    (tmp_path / "cafe").rename(tmp_path / "caf\udce9")
    with pytest.raises(ValueError, match=r"caf.*not UTF-8"):
        collect(tmp_path, tmp_path)
