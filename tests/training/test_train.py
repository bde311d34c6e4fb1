import json
import shutil
import zipfile

import keras
import numpy as np
import pytest
from PIL import Image

import keras_onn
from keras_onn import ONN, Predictor, Run
from keras_onn.data.collection import collect
from keras_onn.data.synthetic import draw_weaves
from keras_onn.training.gradient import GradientTrainer
from keras_onn.training.store import Store
from keras_onn.training.view_features import ViewFeatures
from tests.helpers import draw_marks, tiny_backbone, train


def test_zoom_beats_the_plain_backbone(run):
    plain, *_, ours = run.metrics["models"]
    assert run.metrics["split"] == "test" and ours["images"] == 12
    assert ours["top1"] == 1 and plain["top1"] < 0.7


@pytest.mark.parametrize("preset", ["onn_mobilenet_v3_large", "onn_accurate"])
def test_early_exit_answers_as_it_did_out_of_fold(preset, tmp_path):
    """With enough photos, the views' heads stop early, except under the accurate preset."""
    draw_weaves(tmp_path / "data", train=90, test=10, side=128)
    run = train(tmp_path / "data", tmp_path / "run", preset=preset)
    passes = {row["passes"] for row in run.metrics["candidates"] if row["name"].startswith("Zoom")}
    assert (passes == {6}) if preset == "onn_accurate" else (min(passes) < 3)
    assert run.metrics["models"][-1]["top1"] == 1


def test_the_users_validation_split_is_the_only_one_scored(photos, tmp_path, capsys):
    data = shutil.copytree(photos, tmp_path / "data")
    (data / "test").rename(data / "val")
    run = train(data, tmp_path / "run", verbose=True)
    assert {row["images"] for row in run.metrics["candidates"]} == {12}
    assert "Validation split: 12 images" in capsys.readouterr().out


def test_a_test_split_of_one_class_gets_no_balanced_figure(photos, tmp_path, capsys):
    data = shutil.copytree(
        photos, tmp_path / "data", ignore=lambda at, _: ["ribbed", "striped"] * at.endswith("test")
    )
    run = train(data, tmp_path / "run", verbose=True)
    assert "Balanced" not in capsys.readouterr().out and "balanced" not in keras_onn.evaluate(run)


def test_a_unifier_that_loses_does_not_displace_the_winner(marks, tmp_path):
    run = train(marks[0].settings["data"], tmp_path, base_size=128, unifier="dense")
    assert "Scan" in run.metrics["models"][-1]["name"] and run.metrics["models"][-1]["top1"] >= 0.95
    assert "The dense unifier did not earn its place" in " ".join(run.metrics["notes"])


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
    assert ours["map"] > 0.9 > 0.8 > plain["map"]
    results = Predictor(run).predict(path for path, _ in drawn[:40])
    assert np.mean([r.labels == each for r, each in zip(results, labels, strict=False)]) > 0.7
    assert list(results[0].as_dict()) == ["path", "labels", "probabilities", "passes", "unfamiliar"]


def test_without_a_test_split_the_table_says_so(photos, tmp_path, capsys):
    data = shutil.copytree(photos / "train", tmp_path / "data")
    (data / "ribbed/broken.jpg").write_bytes(b"\xff\xd8\xff")
    run = train(data, tmp_path / "run", verbose=True, unifier="fold")
    printed = capsys.readouterr().out
    assert "Cross-validation: 30 images" in printed and "Skipped 1 file" in printed
    assert "broken.jpg" in printed and "fold" in printed
    assert keras_onn.evaluate(run)["split"] == "val"


def test_fine_tuning_that_loses_keeps_the_frozen_model(photos, tmp_path, monkeypatch):
    def ruin(self, model, *args):
        blind = tiny_backbone()
        blind.set_weights([np.zeros_like(weight) for weight in blind.get_weights()])
        return model.replace(backbone=blind)

    monkeypatch.setattr(GradientTrainer, "finetune", ruin)
    run = train(photos, tmp_path, finetune_epochs=1)
    assert "Fine-tuning did not earn its place" in " ".join(run.metrics["notes"])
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
        store = Store(tmp_path)
        return store.fill(collect(data, tmp_path).records, [ViewFeatures(model, store)])

    assert (computed(model), computed(model)) == (12 * 6, 0)
    shutil.copy(photos / "train/ribbed/000.png", data / "ribbed/new.png")
    shutil.copy(photos / "train/ribbed/001.png", data / "ribbed/000.png")
    assert computed(model) == 2 * 6
    assert computed(model.replace(focal_points=[(0.5, 0.5), (0.4, 0.4)])) == 13  # One new window.
    assert computed(model.replace(base_size=70)) == 13 * 6
    model.backbone.weights[1].assign(model.backbone.weights[1] + 1)
    assert computed(model) == 13 * 6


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
