import json
import shutil

import numpy as np
import pytest
from PIL import Image

import keras_onn
from keras_onn import Predictor
from keras_onn.estimators.cell_head import CellProblem, Marks
from keras_onn.report.table import remarks
from tests.helpers import at_full_size, draw_marks, train

BLANKS = [np.full((128, 128), shade, "uint8") for shade in (0, 255)]


@pytest.fixture(scope="module")
def good_only(tmp_path_factory):
    """A run on sound parts alone, with marked parts and their boxes in its test split."""
    folder = tmp_path_factory.mktemp("good")
    draw_marks(folder / "data/train", [["sound"]] * 60)
    test = draw_marks(folder / "data/test", [["sound"], ["sound"], ["bars"], ["dots"]] * 10, seed=1)
    boxes = [
        f"test/{path.parent.name}/{path.name},{path.parent.name},{x},{y},{x + 12},{y + 12}\n"
        for path, (y, x) in test
        if path.parent.name != "sound"
    ]
    (folder / "boxes.csv").write_text("path,label,x0,y0,x1,y1\n" + "".join(boxes))
    with at_full_size():
        return train(folder / "data", folder / "run", base_size=128, boxes=folder / "boxes.csv")


def test_good_parts_alone_find_and_box_any_mark(good_only):
    (ours,) = good_only.metrics["models"]
    assert good_only.load_model().class_names == ["sound", "anomaly"]
    assert ours["auc"] == ours["caught"] == 1 and ours["false_alarms"] <= 0.15
    assert ours["confusion"]["bars"] == {"anomaly": 10}
    assert ours["hits"] >= 0.9 and ours["boxed"] == 20
    assert "What does a false alarm buy?" in (good_only.folder / "report.html").read_text()
    assert keras_onn.evaluate(good_only)["confusion"] == ours["confusion"]


def test_the_rate_moves_without_training_and_leaves_the_callers_model_alone(good_only, tmp_path):
    fresh = [path for path, _ in draw_marks(tmp_path, [["sound"]] * 200, seed=2)]
    model = good_only.load_model()
    answers = Predictor(model, false_alarms=0.3).predict(fresh)
    assert float(model.verdict.threshold.numpy()) == 0
    passed, stopped = ([a.score for a in answers if a.label == x] for x in ("sound", "anomaly"))
    assert 0.15 < len(stopped) / 200 < 0.42 and max(passed) < min(stopped)


def test_good_parts_alone_say_that_the_catch_is_unknown(good_only, tmp_path):
    draw_marks(tmp_path, [["sound"]] * 4, seed=3)
    assert "how many it catches is not known" in remarks(keras_onn.evaluate(good_only, tmp_path))[0]
    assert "not known" not in " ".join(remarks(good_only.metrics["models"][-1]))


def test_too_few_photos_for_a_rate_are_named(good_only, caplog):
    keras_onn.runs.load_trained(good_only, false_alarms=0.001)
    assert "60, where it takes 999" in caplog.text


def test_a_blank_is_unfamiliar_and_never_normal(good_only, flaws, run, photos):
    for each in (good_only, flaws):
        predictor = Predictor(each)
        for answer in predictor.predict(BLANKS):
            assert answer.label == "anomaly" and answer.score > 0
            # The test backbone sees only texture, in which the marked parts vary as much.
            assert answer.unfamiliar or each is flaws
        called = predictor.model(np.stack(BLANKS)[..., None].repeat(3, axis=3))
        assert np.argmax(called, axis=1).tolist() == [predictor.class_names.index("anomaly")] * 2
    predictor = Predictor(run)
    answers = predictor.predict([*BLANKS, photos / "test"], passes=1)
    assert [answer.unfamiliar for answer in answers] == [True] * 2 + [False] * 12
    assert answers[0].score is None and "score" not in answers[0].as_dict()


def test_a_kind_that_training_never_saw_is_caught(flaws, tmp_path):
    fresh = [path for path, _ in draw_marks(tmp_path, [["bars"], ["lines"]] * 5, seed=4)]
    assert "sound" not in {answer.label for answer in Predictor(flaws).predict(fresh)}


def test_one_defect_is_no_worse_than_none(good_only, tmp_path):
    data = shutil.copytree(good_only.settings["data"], tmp_path / "data")
    draw_marks(data / "train", [["dots"]], seed=5)
    with at_full_size():
        run = train(data, tmp_path / "run", base_size=128, false_alarms=0.1)
    ours = run.metrics["models"][-1]
    assert ours["auc"] > 0.99 and ours["caught"] == 1 and ours["false_alarms"] <= 0.3
    assert "set for 10% false alarms" in " ".join(run.metrics["notes"])


def test_mvtecs_layout(real_data, tmp_path):
    run = train(real_data / "layouts/good_only", tmp_path, base_size=None)
    assert run.metrics["models"][-1]["images"] == 4 and len(run.records) == 10
    assert "mask" not in json.dumps([record.path for record in run.records])


def test_a_few_boxes_move_the_evidence_from_a_shortcut_to_the_thing():
    rng, labels = np.random.default_rng(0), np.arange(120) % 2
    bags = rng.normal(size=(120, 60, 16))
    bags[labels == 1, :8, 0] += 6  # Wear, which is rarer than the pit and goes with it.
    bags[labels == 1, 30:34, 1] += 4
    marks = Marks(np.arange(1, 10, 2), np.ones(5, int), bags[1:10:2, 30:34])

    def hits(marks):
        head = CellProblem(bags, np.eye(2)[labels], 0, marks=marks).fit(np.arange(60))
        return np.isin((bags[61::2] @ head.kernel[:, 1]).argmax(axis=1), range(30, 34)).mean()

    assert hits(None) < 0.1 and hits(marks) > 0.8


def test_boxes_reach_the_head_through_train(tmp_path):
    """Both marks go with the label, and only the boxes say which one is meant."""
    corners = np.random.default_rng(0).integers(4, 48, size=(40, 2))
    rows, (y, x) = ["path,label,x0,y0,x1,y1"], np.indices((12, 12))
    for n, (path, _) in enumerate(draw_marks(tmp_path / "data", [["pit"], ["ok"]] * 20)):
        if n % 2 == 0:
            pixels, (top, left) = np.array(Image.open(path)), corners[n]
            pixels[top : top + 12, left : left + 12] = 108 + 40 * (x % 2)
            pixels[80:110, 80:110] = np.tile(8 + 240 * (y % 2), (3, 3))[:30, :30]
            Image.fromarray(pixels).save(path)
            rows += [f"pit/{path.name},pit,{left},{top},{left + 12},{top + 12}"] * (n < 10)
    (tmp_path / "boxes.csv").write_text("\n".join(rows))
    with at_full_size():
        run = train(
            tmp_path / "data", tmp_path / "run", base_size=128, boxes=tmp_path / "boxes.csv"
        )
    assert "The scans were given the boxes of 5 images." in run.metrics["notes"]
    predictor = Predictor(run)
    paths = sorted(tmp_path.glob("data/pit/*"))
    found = np.reshape([keras_onn.search(predictor, path)[0].box for path in paths], (-1, 2, 2))
    assert np.mean(abs(found.mean(axis=1)[:, ::-1] - corners[::2] - 6).max(axis=1) <= 8) > 0.8
