import json
import shutil
import zipfile
from dataclasses import replace

import keras
import numpy as np
import pytest
from PIL import Image

import keras_onn
from keras_onn import ONN, Predictor, Run
from keras_onn.data.collection import Collection, collect
from keras_onn.training import choosing, zoom
from keras_onn.training.calibration import blur, label_scales, presence_scales
from keras_onn.training.features import Features
from tests.helpers import draw_marks, tiny_backbone


def train(data, out, **options):
    defaults = {"backbone": tiny_backbone(), "base_size": 64, "levels": 2, "verbose": False}
    return keras_onn.train(data, out, **defaults | options)


def test_zoom_beats_the_plain_backbone(run):
    plain, *_, ours = run.metrics["models"]
    assert run.metrics["split"] == "test" and ours["images"] == 12
    assert ours["top1"] == 1 and plain["top1"] < 0.7


def test_marks_anywhere_need_the_grid(marks):
    plain, crop, ours = marks[0].metrics["models"]
    assert "Grid" in ours["name"] and ours["top1"] >= 0.95
    assert max(plain["top1"], crop["top1"]) < 0.7


def test_a_rare_flaw_is_found_and_only_a_find_stops_early(tmp_path):
    draw_marks(tmp_path / "data", [["dots"]] * 15 + [["sound"]] * 100)
    fresh = draw_marks(tmp_path / "fresh", [["dots"], ["sound"]] * 15, seed=1)
    run = train(tmp_path / "data", tmp_path / "run", base_size=128)
    assert "Taken to mean that nothing was found: 'sound'." in run.metrics["notes"]
    predictor = Predictor(run)
    assert [len(keras_onn.search(predictor, path)) for path, _ in fresh[:10]] == [1, 0] * 5
    results = predictor.predict(path for path, _ in fresh)
    assert [result.label for result in results] == ["dots", "sound"] * 15
    assert {result.passes for result in results[1::2]} == {predictor.model.passes}


def test_chosen_focal_points_go_to_what_the_whole_image_hints_at(tmp_path):
    drawn = draw_marks(tmp_path / "data", [["bars"], ["lines"]] * 50)
    for path, (top, left) in drawn:  # A faint halo says where the mark is, but not which it is.
        pixels = np.array(Image.open(path))
        pixels[top : top + 12, left : left + 12] += 50
        Image.fromarray(pixels).save(path)
    run = train(tmp_path / "data", tmp_path / "run", base_size=128, focal_points="grid")
    results = Predictor(run).predict([path for path, _ in drawn], passes=4)
    assert (
        np.mean([r.label == path.parent.name for r, (path, _) in zip(results, drawn, strict=True)])
        > 0.9
    )


@pytest.mark.parametrize(("contrast", "base_size"), [(12, 192), (16, 192), (120, 128)])
def test_only_faint_evidence_gets_a_closer_look(contrast, base_size, tmp_path, monkeypatch):
    monkeypatch.setattr(Collection, "base_side", 128)
    labels = [["bars"]] * 40 + [["sound"]] * 80
    draw_marks(tmp_path / "data", labels, side=192, contrast=contrast)
    run = train(tmp_path / "data", tmp_path / "run", base_size=None)
    assert run.load_model().geometry.base_size == (base_size, base_size)
    assert run.metrics["models"][-1]["balanced"] > 0.9


@pytest.mark.parametrize(("rival_loss", "evidence_wins"), [(0.9, True), (0.1, False)])
def test_a_lucky_rival_does_not_displace_evidence_of_a_rare_flaw(
    rival_loss, evidence_wins, tmp_path, monkeypatch
):
    """The other heads' losses are set to a share of the evidence head's."""
    draw_marks(tmp_path / "data", [["dots"]] * 15 + [["sound"]] * 100)
    run = train(tmp_path / "data", tmp_path / "run", base_size=128)
    loss, solve = run.metrics["candidates"][-1]["loss"] * rival_loss, choosing.solve_head
    monkeypatch.setattr(choosing, "solve_head", lambda *a, **k: replace(solve(*a, **k), loss=loss))
    run = train(tmp_path / "data", tmp_path / "run", base_size=128, overwrite=True)
    assert run.metrics["candidates"][-1]["chosen"] == evidence_wins


def test_a_few_strong_flaws_still_draw_the_line_near_the_sound_parts():
    rng, is_present = np.random.default_rng(0), np.array([True, False])
    targets, lines = np.eye(2)[[0] * 8 + [1] * 150], []
    for _ in range(20):
        evidence = np.append(rng.normal(20, 8, 8), rng.normal(0, 1, 150))[:, None] * is_present
        scale, shift = presence_scales(*blur(evidence, targets, is_present), is_present)
        lines.append(shift[1] / scale)
    # The two densities cross at 2.9, where 1.6% of the flaws are missed; at 7 that is 5%.
    assert 2.3 < np.median(lines) < 7


def test_several_labels(tmp_path):
    rng, names = np.random.default_rng(0), np.array(["bars", "dots", "lines"])
    labels = [names[rng.random(3) < 0.4].tolist() for _ in range(160)]
    drawn = draw_marks(tmp_path, labels)
    rows = [
        f"{path},{';'.join(each)},{'test' if n < 40 else 'train'}"
        for n, ((path, _), each) in enumerate(zip(drawn, labels, strict=True))
    ]
    (tmp_path / "list.csv").write_text("\n".join(["path,labels,split", *rows]))
    run = train(tmp_path / "list.csv", tmp_path / "run", base_size=128)
    plain, _, ours = run.metrics["models"]
    assert ours["map"] > 0.9 > 0.75 > plain["map"]
    results = Predictor(run).predict(path for path, _ in drawn[:40])
    assert np.mean([r.labels == each for r, each in zip(results, labels, strict=False)]) > 0.7
    assert list(results[0].as_dict()) == ["path", "labels", "probabilities", "passes"]


def test_without_a_test_split_the_table_says_so(photos, tmp_path, capsys):
    data = shutil.copytree(photos / "train", tmp_path / "data")
    (data / "ribbed/broken.jpg").write_bytes(b"\xff\xd8\xff")
    run = train(data, tmp_path / "run", verbose=True, unifier="fold")
    printed = capsys.readouterr().out
    assert "Validation split" in printed and "Skipped 1 unreadable file" in printed
    assert "broken.jpg" in printed and "fold" in printed
    assert keras_onn.evaluate(run)["split"] == "val"


def test_fine_tuning_that_loses_keeps_the_frozen_model(photos, tmp_path, monkeypatch):
    def ruin(self, model, *args):
        blind = tiny_backbone()
        blind.set_weights([np.zeros_like(weight) for weight in blind.get_weights()])
        return model.replace(backbone=blind)

    monkeypatch.setattr(zoom.ZoomTrainer, "finetune", ruin)
    run = train(photos, tmp_path, finetune_epochs=1)
    assert "keeps the frozen model" in run.metrics["notes"][0]
    np.testing.assert_array_equal(run.load_model().backbone.weights[0], tiny_backbone().weights[0])


@pytest.mark.parametrize("preset", ["brp_paper", "brp_conv"])
def test_brp_presets(preset, tmp_path):
    rng = np.random.default_rng(0)
    for n in range(60):
        pixels = rng.integers(40, size=(28, 28), dtype="uint8")
        pixels[(slice(10, 16), slice(None))[:: 1 if n % 2 else -1]] = 255
        path = tmp_path / "data" / ("test" if n < 10 else "train") / str(n % 2) / f"{n}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    run = keras_onn.train(tmp_path / "data", tmp_path / "run", preset=preset, verbose=False)
    assert keras_onn.evaluate(run, noise=("paper", 20))["top1"] == 1


def test_only_new_or_changed_things_are_computed(photos, tmp_path):
    data = shutil.copytree(photos / "test", tmp_path / "data")
    model = ONN(tiny_backbone(), 3, levels=2)

    def computed(model):
        return Features(model, tmp_path).add(collect(data, tmp_path).records)

    assert (computed(model), computed(model)) == (12, 0)
    shutil.copy(photos / "train/ribbed/000.png", data / "ribbed/new.png")
    shutil.copy(photos / "train/ribbed/001.png", data / "ribbed/000.png")
    assert computed(model) == 2
    assert computed(model.replace(base_size=70)) == 13
    model.backbone.weights[1].assign(model.backbone.weights[1] + 1)
    assert computed(model) == 13


def test_who_may_write_a_run(run, photos, tmp_path):
    with pytest.raises(FileExistsError, match="--overwrite"):
        train(photos, run.folder)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/model.keras").touch()
    with pytest.raises(FileExistsError, match="holds other files"):
        train(photos, tmp_path / "mine", overwrite=True)
    with Run(tmp_path / "busy").writing(False), pytest.raises(OSError, match="Another training"):
        train(photos, tmp_path / "busy")


def test_a_full_disk_leaves_the_old_run_whole(run, photos, tmp_path, monkeypatch):
    def full(self, path):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    copy = Run(shutil.copytree(run.folder, tmp_path / "run"))
    with monkeypatch.context() as patch:
        patch.setattr(ONN, "save", full)
        with pytest.raises(OSError, match="No space left"):
            train(photos, copy.folder, overwrite=True)
    assert copy.metrics == run.metrics and len(copy.load_model().geometry.sizes) == 4
    assert len(train(photos, copy.folder, overwrite=True).load_model().geometry.sizes) == 2


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("settings.json", '{"format_version": 99}', "version 99.*Upgrade"),
        ("settings.json", "{", "settings.json is damaged"),
        ("model.keras", "PK", "model.keras is damaged"),
    ],
)
def test_a_damaged_or_newer_run(run, tmp_path, name, content, message):
    copy = shutil.copytree(run.folder, tmp_path / "run")
    (copy / name).write_text(content)
    with pytest.raises(ValueError, match=message):
        Predictor(copy)


def test_opening_a_model_runs_none_of_its_code(tmp_path):
    code = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Lambda(lambda x: x + 1)])
    ONN(code, 2, levels=1).save(tmp_path / "model.keras")
    with zipfile.ZipFile(tmp_path / "model.keras") as archive:
        assert "__lambda__" in json.dumps(json.loads(archive.read("config.json")))
    with pytest.raises(ValueError, match="needs code to load"):
        Predictor(tmp_path / "model.keras")


def test_copies_of_training_files_are_not_scored_as_held_out(photos, tmp_path):
    data = shutil.copytree(photos, tmp_path / "data")
    shutil.rmtree(data / "test/striped")
    shutil.copy(data / "train/ribbed/000.png", data / "test/ribbed/copy.png")
    run = train(data, tmp_path / "run")
    assert run.metrics["models"][-1]["images"] == keras_onn.evaluate(run)["images"] == 8
    notes = " ".join(run.metrics["notes"])
    assert "Left 1 test image unscored" in notes and "no test image: " in notes


def test_a_label_without_validation_examples_is_still_reported():
    rng = np.random.default_rng(0)
    targets = (rng.random((200, 5)) < 0.2) * [1, 1, 1, 1, 0]
    scale, shift = label_scales(0.8 * targets + rng.normal(0, 0.05, (200, 5)), targets)
    assert (0.8 * scale + shift > 0).all() and (shift < 0).all()


def test_a_tiny_faultless_validation_split_does_not_license_early_guesses(run):
    thresholds = np.asarray(run.load_model().gaze.thresholds)
    assert thresholds[0].min() > 0.95


def test_the_accurate_preset_reads_every_view(photos, tmp_path):
    run = train(photos, tmp_path, preset="onn_accurate")
    assert np.asarray(run.load_model().gaze.thresholds).min() > 1
