import shutil
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import keras_onn
from keras_onn import Predictor, ScanClassifier
from keras_onn.tiling import Tiling
from keras_onn.training import levels, scan_tuning
from keras_onn.training.frozen import Scans
from keras_onn.training.normal import find_normal
from keras_onn.training.scan_tuning import Places, cut_tiles
from tests.helpers import at_full_size, draw_marks, train


def test_marks_anywhere_need_the_scan(marks):
    plain, crop, ours = marks[0].metrics["models"]
    assert "Scan at 128 x 128 px" in ours["name"] and ours["top1"] >= 0.95
    assert max(plain["top1"], crop["top1"]) < 0.7


def test_the_keras_model_answers_as_predict_does(marks):
    paths = [path for path, _ in marks[1][:4]]
    predictor, pixels = Predictor(marks[0]), np.stack([Image.open(p).convert("RGB") for p in paths])
    ours = [list(result.probabilities.values()) for result in predictor.predict(paths)]
    np.testing.assert_allclose(ours, predictor.model(pixels), atol=1e-3)
    evidence = predictor.evidence(paths[0])
    np.testing.assert_allclose(evidence, predictor.model.evidence(pixels)[0], atol=1e-2)
    odds = np.exp(np.sort(evidence.reshape(-1, 3), axis=0)[-4:].mean(axis=0))
    np.testing.assert_allclose(odds / odds.sum(), ours[0], atol=1e-4)


def test_every_rare_photo_is_scored_and_a_passed_part_gets_no_finding(flaws, tmp_path):
    assert flaws.metrics["models"][-1]["images"] == 115 and flaws.metrics["folds"] == 5
    assert "'sound' is the normal class" in " ".join(flaws.metrics["notes"])
    fresh = draw_marks(tmp_path, [["dots"], ["sound"]] * 15, seed=1)
    predictor = Predictor(flaws)
    labels = np.array([r.label for r in predictor.predict(path for path, _ in fresh)])
    assert set(labels[::2]) == {"dots"} and (labels[1::2] == "sound").sum() >= 14
    found = [bool(keras_onn.search(predictor, path)) for path, _ in fresh]
    assert found == (labels != "sound").tolist()


def test_more_cells_alone_do_not_change_the_answer(flaws, tmp_path):
    sound = [np.asarray(Image.open(p)) for p, _ in draw_marks(tmp_path, [["sound"]] * 160, seed=2)]
    for n in range(10):
        Image.fromarray(np.hstack(sound[16 * n : 16 * n + 16])).save(tmp_path / f"long{n}.png")
    predictor = Predictor(flaws)

    def strongest(paths):
        maps = (predictor.evidence(path).reshape(-1, 3) for path in paths)
        return np.mean([np.sort(cells, axis=0)[-4:].mean(axis=0) for cells in maps], axis=0)

    short, long = (strongest(sorted(tmp_path.glob(name))[:40]) for name in ("sound/*", "long*"))
    for place, layer in ((0, predictor.model.mapper), (2, predictor.model.novelty)):
        rise, growth = (long - short)[place], float(layer.growth.numpy()) * np.log(16)
        # Without the correction, the long ones would be higher by `growth` more.
        assert abs(rise) < rise + growth
    flawed = np.asarray(Image.open(draw_marks(tmp_path, [["dots"]], seed=3)[0][0]))
    Image.fromarray(np.vstack([*sound[:15], flawed])).save(tmp_path / "tall.png")
    (finding,) = keras_onn.search(predictor, tmp_path / "tall.png")
    assert finding.label == "dots" and finding.box[1] >= 15 * 128 - 4


def test_mixed_sizes_and_a_strip(tmp_path):
    for seed, shape in enumerate([(24, 600), (600, 24), (100, 140), (60, 60)]):
        for split, count in (("train", 10), ("test", 4)):
            folder = tmp_path / "drawn" / f"{split}{seed}"
            for path, _ in draw_marks(folder, [["bars"], ["ok"]] * count, [seed, count], shape):
                target = tmp_path / "data" / split / path.parent.name
                target.mkdir(parents=True, exist_ok=True)
                shutil.move(path, target / f"{seed}-{path.name}")
    run = train(tmp_path / "data", tmp_path / "run", base_size=None)
    assert isinstance(run.load_model(), ScanClassifier) and run.metrics["models"][-1]["top1"] == 1


def test_on_meaningless_labels_the_run_reports_chance(tmp_path, capsys):
    draw_marks(tmp_path / "data", [["a"], ["b"], ["b"]] * 30)
    run = train(tmp_path / "data", tmp_path / "run", base_size=128, verbose=True)
    assert "no better than chance" in capsys.readouterr().out
    assert run.metrics["models"][-1]["balanced"] < 0.65


def test_a_costly_level_is_read_only_if_the_others_are_poor(tmp_path, monkeypatch):
    monkeypatch.setattr("keras_onn.training.frozen.ALL_TILES", 0)
    monkeypatch.setattr(levels, "ALWAYS_TILES", 4)
    for path, _ in draw_marks(tmp_path / "fine", [["dots"], ["none"]] * 20):
        Image.fromarray(np.asarray(Image.open(path)) // 6 + 100).save(path)
    for n in range(40):
        path = tmp_path / f"coarse/{n % 2}/{n}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        bands = np.indices((128, 128))[n % 2] // 8 % 2 * 100
        Image.fromarray(
            (bands + np.random.default_rng(n).integers(60, size=(128, 128))).astype("u1")
        ).save(path)
    monkeypatch.setattr("keras_onn.data.collection.Collection.base_side", 40)
    fine, coarse = (
        train(tmp_path / n, tmp_path / f"{n}-run", base_size=None) for n in ("fine", "coarse")
    )
    assert fine.metrics["models"][-1]["top1"] > 0.9
    assert "--base-size 128" in " ".join(coarse.metrics["notes"])
    assert len(coarse.metrics["candidates"]) < len(fine.metrics["candidates"])


@pytest.mark.parametrize(
    ("sizes", "short_side", "frames", "dearer"),
    [
        ([(800, 1360)] * 400, None, [(800, 1360), (355, 603)], []),
        ([(5000, 200)] * 400, None, [(5000, 200), (2129, 85)], []),
        ([(800, 1360)] * 400, 400, [(400, 680)], []),
        ([(800, 1360)] * 400, 9000, [(800, 1360), (355, 603)], []),
        ([(500, 500)] * 9 + [(900, 2000)], None, [(900, 2000), (500, 500)], []),
        ([(100, 100)] * 10, None, [(100, 100)], []),
        ([(2000, 2000)] * 4000, None, [(990, 990), (413, 413)], [(2000, 2000)]),
    ],
)
def test_the_levels(sizes, short_side, frames, dearer):
    assert levels.plan_frames(sizes, Tiling((224, 224)), 80_000, short_side) == (frames, dearer)


@pytest.mark.parametrize(
    ("given", "names", "normal"),
    [
        ("auto", ["NG", "OK"], "OK"),
        ("auto", ["No Defect", "dent", "scratch"], "No Defect"),
        ("auto", ["banana", "kiwi"], None),
        ("auto", ["not_ok", "okra"], None),
        ("auto", ["good", "ok", "bad"], None),
        ("none", ["crack", "ok"], None),
        (None, ["crack", "ok"], None),
        ("none", ["dent", "none"], "none"),
        ("Not_Referable", ["not_referable", "referable"], "not_referable"),
    ],
)
def test_the_normal_class(given, names, normal):
    assert find_normal(given, names, multi_label=False)[0] == normal


def test_an_unknown_normal_class_is_refused():
    with pytest.raises(ValueError, match="one of 'crack', 'ok', not 'fine'"):
        find_normal("fine", ["crack", "ok"], multi_label=False)


def test_real_cracks(real_data, tmp_path):
    """On the test split of KolektorSDD, near the level that the default run chooses."""
    folder = real_data / "large/cracks"
    rows = (folder / "boxes.csv").read_text().split()
    (boxes := tmp_path / "boxes.csv").write_text("\n".join(r for r in rows if "train/" not in r))
    options = {"base_size": 224, "levels": 1, "boxes": boxes, "verbose": False}
    run = keras_onn.train(folder / "manifest.csv", tmp_path / "run", **options)
    plain, *_, ours = run.metrics["models"]
    assert ours["balanced"] > max(0.94, plain["balanced"]) and ours["auc"] > 0.99
    assert ours["hits"] >= 0.8 and ours["boxed"] == 16 and ours["unfamiliar"] <= 0.01
    shop = sorted((real_data / "grocery/val").glob("*/*"))[::30]
    blanks = [np.full((1260, 500), shade, "uint8") for shade in (0, 180, 255)]
    for answer in Predictor(run).predict([*shop, *blanks]):
        assert answer.unfamiliar and answer.label == "anomaly"


def test_fine_tuning_a_scan_trains_its_backbone_and_meets_the_frozen_one(tmp_path, monkeypatch):
    draw_marks(tmp_path / "data", [["dots"], ["ok"]] * 20, shape=(64, 96))
    monkeypatch.setattr(scan_tuning, "RECIPE", replace(scan_tuning.RECIPE, unfrozen=1.0))
    spy = mock.patch.object(Scans, "again", autospec=True, side_effect=Scans.again)
    with at_full_size(), spy as again:
        run = train(tmp_path / "data", tmp_path / "run", finetune_epochs=1)
    *frozen, tuned = run.metrics["candidates"]
    assert tuned["name"].startswith("Scan") and tuned["name"].endswith("fine-tuned")
    assert tuned["images"] == 8 and tuned["loss"] < frozen[0]["loss"]
    _, head, backbone = again.call_args.args
    assert not np.array_equal(backbone.get_weights()[0], head.backbone.get_weights()[0])


def test_a_tile_has_a_label_only_if_it_holds_its_place():
    pixels = np.zeros((200, 300, 3), "uint8")
    pixels[50, 240] = 200
    places = Places(np.array([[50.5 / 200, 240.5 / 300]]), np.array([1]), np.array([[0.9, 0.1]]))
    for seed in range(50):
        tiles, targets = cut_tiles(pixels, places, (64, 64), 2, np.random.default_rng(seed))
        assert targets[:, 1].tolist() == tiles.any(axis=(1, 2, 3)).tolist()
        assert targets[:2].tolist() == [[0, 1], [0, 0]]
