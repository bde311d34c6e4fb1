import unicodedata
from pathlib import Path

import pytest

from keras_onn.data.folders import find_images, read_folder
from tests.data.pictures import write_photos


def listed(root):
    records = read_folder(root).records
    return {Path(r.path).relative_to(root).as_posix(): (r.split, *r.labels) for r in records}


def test_junk_is_never_an_image_or_a_class(tmp_path):
    write_photos(tmp_path, "a [1]/deep/猫 1.JPG", "b/no suffix", "b/._x.jpg", "b/x.dng")
    write_photos(tmp_path, "__MACOSX/b/x.jpg", ".ipynb_checkpoints/x.jpg", "b/@eaDir/x.jpg")
    for name in ["b/Thumbs.db", "b/.DS_Store", "b/notes.txt", "b/broken.png"]:
        (tmp_path / name).write_text("BMW parts")
    assert listed(tmp_path) == {
        "a [1]/deep/猫 1.JPG": (None, "a [1]"),
        "b/broken.png": (None, "b"),
        "b/no suffix": (None, "b"),
    }


def test_links_are_followed_but_loops_are_not(tmp_path):
    write_photos(tmp_path, "data/a/1.png", "elsewhere/2.png")
    links = {"data/b": "../elsewhere", "data/a/up": "..", "data/all": ".", "data/a/me": "me"}
    for link, target in {**links, "elsewhere/back": "../data"}.items():
        (tmp_path / link).symlink_to(target)
    assert listed(tmp_path / "data") == {"a/1.png": (None, "a"), "b/2.png": (None, "b")}


def test_split_folders_in_any_spelling(tmp_path):
    accented = unicodedata.normalize("NFD", "é")
    write_photos(tmp_path, "Train/é/1.png", f"VALID/{accented}/2.png", "test/3.png", "old/a/4.png")
    assert sorted(listed(tmp_path).values()) == [("train", "é"), ("val", "é")]
    notes = " ".join(read_folder(tmp_path).notes)
    assert "'old'" in notes
    assert f"1 image lying in {tmp_path / 'test'}" in notes


@pytest.mark.parametrize("classes", [("bus", "train"), ("invalid", "valid"), ("mask", "train")])
def test_a_class_may_be_named_like_a_split(classes, tmp_path):
    write_photos(tmp_path, *(f"{name}/1.png" for name in classes))
    assert list(listed(tmp_path).values()) == [(None, name) for name in classes]


def test_masks_among_classes_are_left_out(tmp_path):
    write_photos(tmp_path, "ground_truth/1.png", "nut/1.png", "nut/ground_truth/cut/1.png")
    assert listed(tmp_path) == {"nut/1.png": (None, "nut")}


def test_find_images_keeps_the_order_and_is_lazy(tmp_path):
    write_photos(tmp_path, "f/b.png", "f/a/z.png", "f/c.png")
    (tmp_path / "empty").mkdir()
    found = find_images(["./missing.jpg", tmp_path / "f", tmp_path / "empty"])
    assert next(found) == "./missing.jpg"
    assert [Path(next(found)).name for _ in range(3)] == ["z.png", "b.png", "c.png"]
    assert list(found) == [str(tmp_path / "empty")]
