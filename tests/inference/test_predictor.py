import io
import itertools
import os
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import ExifTags, Image

import keras_onn
from keras_onn import ONN, Predictor, build_backbone
from keras_onn.inference import engine
from tests.helpers import draw_marks, nudged, random_images, tiny_backbone


def matrix(results):
    return np.array([list(result.probabilities.values()) for result in results])


@pytest.mark.parametrize("unifier", ["dense", "fold", "stacked", "context", "per_view"])
def test_all_views_equal_the_keras_model(unifier, photos):
    model = nudged(ONN(tiny_backbone(), 3, unifier=unifier, base_size=100))
    paths = sorted(photos.glob("test/*/000.png"))
    expected = model(np.stack([Image.open(path) for path in paths]))
    np.testing.assert_allclose(matrix(Predictor(model).predict(paths, "all")), expected, atol=0.01)


def test_images_stop_separately_whatever_their_batch(photos):
    model = nudged(ONN(tiny_backbone(), 3, unifier="per_view"))
    model.gaze.prior.assign(np.arange(16))
    paths = sorted(photos.glob("test/*/*"))
    *_, second, best = np.sort(matrix(Predictor(model).predict(paths, passes=1))).T
    after_one = best / (best + second)
    threshold = np.median(after_one)
    model.gaze.thresholds.assign(np.full((16, 3), threshold))
    predictor = Predictor(model)
    together = predictor.predict(paths)
    assert [result.passes == 1 for result in together] == list(after_one >= threshold)
    alone = [predictor.predict(path)[0] for path in paths]
    assert [r.passes for r in alone] == [r.passes for r in together]
    np.testing.assert_allclose(matrix(alone), matrix(together), atol=1e-5)
    assert {result.passes for result in predictor.predict(paths, passes=5)} == {5}


def test_a_bad_file_gets_an_error_in_its_place(run, photos, tmp_path):
    (tmp_path / "empty.jpg").touch()
    good = photos / "test/ribbed/000.png"
    results = Predictor(run).predict([tmp_path / "empty.jpg", good, tmp_path / "absent.png"])
    assert [result.label for result in results] == [None, "ribbed", None]
    assert "empty" in results[0].error and "no such file" in results[2].error


def test_streaming_reads_only_a_little_ahead(run, photos):
    endless = itertools.repeat(photos / "test/ribbed/000.png")
    assert next(Predictor(run).stream(endless)).label == "ribbed"


@pytest.mark.parametrize("passes", [0, "some", 1.5])
def test_bad_passes(run, photos, passes):
    with pytest.raises(ValueError, match="`passes`"):
        Predictor(run).predict(photos, passes)


def test_the_engines_agree_and_convert_once(monkeypatch):
    backbone, crops = build_backbone(tiny_backbone()).with_map(), list(random_images(3, 32, 32, 3))
    engine.open_engine(backbone)
    monkeypatch.setattr(engine, "_convert", None)
    fast = engine.open_engine(backbone)
    assert isinstance(fast, engine.LiteRTEngine)
    for ours, expected in zip(
        fast(crops), engine.open_engine(backbone, "keras")(crops), strict=True
    ):
        np.testing.assert_allclose(ours, expected, atol=1e-4)


def test_a_backbone_that_does_not_convert_runs_on_keras():
    inputs = keras.Input((8, 8, 3))
    backbone = build_backbone(
        keras.Model(inputs, keras.layers.Resizing(4, 4, antialias=True)(inputs))
    )
    assert isinstance(engine.open_engine(backbone), engine.KerasEngine)


def test_evaluate_leaves_out_what_the_run_was_fitted_on(run, photos, tmp_path):
    shutil.copytree(photos / "train/ribbed", tmp_path / "ribbed")
    with pytest.raises(ValueError, match="10 images that the run was fitted on"):
        keras_onn.evaluate(run, tmp_path)
    shutil.copytree(photos / "test/striped", tmp_path / "checked")
    shutil.copytree(photos / "test/checked", tmp_path / "velvet")
    scores = keras_onn.evaluate(run, tmp_path)
    assert (scores["images"], scores["top1"]) == (4, 0)
    assert "velvet" in scores["notes"][0]


def test_evaluate_with_noise(run):
    assert keras_onn.evaluate(run)["top1"] == 1
    assert keras_onn.evaluate(run, noise=("gaussian", 5000))["top1"] < 0.8


def test_search_boxes_the_mark_tightly(marks):
    predictor, overlaps = Predictor(marks[0]), []
    for path, (top, left) in marks[1]:
        (finding,) = keras_onn.search(predictor, path)
        answer = predictor.predict(path)[0]
        assert (finding.label, finding.probability) == (answer.label, answer.probability)
        masks = np.zeros((2, 128, 128), bool)
        x0, y0, x1, y1 = finding.box
        masks[0, y0:y1, x0:x1] = masks[1, top : top + 12, left : left + 12] = True
        overlaps.append(masks.all(axis=0).sum() / masks.any(axis=0).sum())
    assert min(overlaps) > 0.2 and np.median(overlaps) > 0.5


def test_search_finds_a_second_thing_in_the_originals_pixels(flaws, tmp_path):
    parts = draw_marks(tmp_path, [["dots"], ["sound"], ["dots"]], seed=4)
    Image.fromarray(np.hstack([Image.open(path) for path, _ in parts])).save(tmp_path / "row.png")
    boxes = sorted(finding.box for finding in keras_onn.search(flaws, tmp_path / "row.png"))
    expected = [parts[n][1][::-1] + np.array([128 * n + 6, 6]) for n in (0, 2)]
    np.testing.assert_allclose(np.reshape(boxes, (2, 2, 2)).mean(axis=1), expected, atol=4)
    assert len(keras_onn.search(flaws, tmp_path / "row.png", top=1)) == 1


@pytest.mark.parametrize("unifier", ["mean", "context", "per_view", "dense"])
def test_the_evidence_of_views_lies_on_the_mark(unifier, tmp_path):
    """The head is set by hand, to prefer the features of the marked view."""
    model = ONN(
        tiny_backbone(),
        2,
        unifier=unifier,
        levels=2,
        base_size=128,
        focal_points="grid",
        normal="1",
    )
    drawn = draw_marks(tmp_path, [["dots"], ["sound"]])
    (marked, corner), (blank, _) = drawn
    top, left = corner.tolist()
    crops = [
        np.asarray(Image.open(p).convert("RGB").crop((left - 9, top - 9, left + 23, top + 23)))
        for p in (marked, blank)
    ]
    vectors = np.asarray(model.backbone(np.stack(crops)))
    towards = np.subtract(*vectors / np.sqrt(np.square(vectors).mean(axis=1, keepdims=True)))
    weights = [np.zeros_like(weight) for weight in model.unifier.get_weights()]
    if unifier == "dense":
        weights[0][:24, 0], weights[2][0, 0] = 1, 1
    else:
        weights[0][-24:, 0] = towards
    weights[-1][0] = 50
    model.unifier.set_weights(weights)
    x0, y0, x1, y1 = keras_onn.search(model, marked)[0].box
    assert x0 <= left + 6 <= x1 and y0 <= top + 6 <= y1 and max(x1 - x0, y1 - y0) <= 60


def test_old_conversions_are_pruned_and_other_files_stay(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_ONN_CACHE", str(tmp_path))
    monkeypatch.setattr("keras_onn.inference.conversions.CACHE_BYTES", 150)
    old, new, mine = (tmp_path / f"{name}-2.22.1.tflite" for name in ("a" * 32, "b" * 32, "mine"))
    for age, path in enumerate([mine, old, new]):
        path.write_bytes(bytes(100))
        os.utime(path, (age, age))
    Predictor(nudged(ONN(tiny_backbone(), 2)))
    assert (old.exists(), new.exists(), mine.exists()) == (False, True, True)


def test_an_empty_or_closed_folder_fails_alone(run, photos, tmp_path, monkeypatch):
    good, iterdir = photos / "test/ribbed/000.png", Path.iterdir
    (tmp_path / "empty").mkdir()
    shutil.copytree(photos / "test/ribbed", tmp_path / "some/open")
    (tmp_path / "some/closed").mkdir()
    monkeypatch.setattr(
        Path, "iterdir", lambda p: iterdir(p / "absent" if p.name == "closed" else p)
    )
    results = Predictor(run).predict([good, tmp_path / "empty", tmp_path / "some", good])
    assert [result.label for result in results] == ["ribbed", None, None, *["ribbed"] * 5]
    assert "no images" in results[1].error


@pytest.mark.parametrize("keep", [0, 0.5])
def test_a_damaged_conversion_is_made_again(keep, tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_ONN_CACHE", str(tmp_path))
    backbone, crops = build_backbone(tiny_backbone()), list(random_images(1, 32, 32, 3))
    expected = engine.open_engine(backbone)(crops)
    (entry,) = tmp_path.iterdir()
    os.truncate(entry, int(keep * entry.stat().st_size))
    again = engine.open_engine(backbone)
    assert isinstance(again, engine.LiteRTEngine)
    np.testing.assert_array_equal(again(crops), expected)


def test_an_untrained_head_gives_no_answers(tmp_path):
    model = ONN(tiny_backbone(), 3, levels=2)
    for use in (Predictor, lambda m: keras_onn.export(m, tmp_path)):
        with pytest.raises(ValueError, match="never trained"):
            use(model.replace(merge="max"))


def test_few_large_photos_are_held_at_once(photos, monkeypatch):
    predictor, held = Predictor(nudged(ONN(tiny_backbone(), 3, unifier="mean", base_size=8000))), []
    look = type(predictor.look).__call__
    monkeypatch.setattr(
        type(predictor.look), "__call__", lambda s, x, n: held.append(len(x)) or look(s, x, n)
    )
    assert len(predictor.predict(photos / "test", passes=1)) == 12 and max(held) == 1


def test_frames_get_the_answer_of_their_file(run, flaws, photos):
    path = photos / "test/ribbed/000.png"
    upright, exif = Image.open(path).convert("L"), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(turned := io.BytesIO(), "PNG", exif=exif)
    pixels, opened = np.asarray(upright), Image.open(turned)
    frames = [turned.getvalue(), opened, pixels, np.dstack([pixels] * 3), upright.convert("RGB")]
    for predictor in map(Predictor, (run, flaws)):
        answers = [*predictor.predict(frames), *predictor.predict(pixels)]
        answers += predictor.predict(np.stack([frames[3]] * 2))
        for answer in answers:
            assert answer.probabilities == pytest.approx(answers[0].probabilities, abs=1e-5)
        assert len(answers) == 8 and answers[0].path == ""
        assert keras_onn.search(predictor, pixels) == keras_onn.search(predictor, frames[0])
        assert "must be uint8" in predictor.predict(pixels / 255)[0].error
    assert opened.getexif()[ExifTags.Base.Orientation] == 6 and opened.info


def test_a_camera_may_reuse_its_buffer(run, photos):
    paths = sorted(photos.glob("test/*/*"))

    def camera():
        buffer = np.empty((128, 128, 3), "uint8")
        for path in paths:
            buffer[:] = Image.open(path).convert("RGB")
            yield buffer

    labels = [answer.label for answer in Predictor(run).predict(camera())]
    assert labels == [path.parent.name for path in paths]
