"""No wrong figure and no lost file."""

import logging
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image, ImageFilter

import keras_onn
from keras_onn import parallel
from keras_onn.estimators.copies import near_copies
from keras_onn.training import choosing
from tests.helpers import draw_marks, tiny_backbone, tiny_classifier, train


def test_a_folder_that_only_looks_like_a_run_is_left_alone(photos, tmp_path):
    (tmp_path / "cache").mkdir()
    mine = [tmp_path / name for name in ("cache/README.txt", "cache/checkpoint-1", "model.keras")]
    for path in mine:
        path.write_text("mine")
    with pytest.raises(FileExistsError, match="holds other files"):
        train(photos, tmp_path, overwrite=True)
    assert [path.read_text() for path in mine] == ["mine"] * 3


def test_users_files_in_a_real_run_stay(run, photos, tmp_path):
    copy = shutil.copytree(run.folder, tmp_path / "run")
    mine = [copy / name for name in ("cache/checkpoint-best.npz", ".draft-notes", "cache/.draft-2")]
    for path in mine:
        path.write_text("mine")
    train(photos, copy, overwrite=True)
    assert all(path.exists() for path in mine)
    (copy / "settings.json").unlink()
    with pytest.raises(FileExistsError, match=r"model\.keras is not from a run"):
        train(photos, copy)


@pytest.mark.parametrize("change", ["delete", "replace"])
def test_a_photo_that_changes_during_a_run(change, photos, run, tmp_path, monkeypatch):
    data = shutil.copytree(photos, tmp_path / "data")
    victim, on_views = data / "train/ribbed/000.png", choosing._on_views

    def meddle(*arguments):
        monkeypatch.undo()
        victim.unlink() if change == "delete" else shutil.copy(
            data / "train/striped/001.png", victim
        )
        return on_views(*arguments)

    monkeypatch.setattr(choosing, "_on_views", meddle)
    assert "000.png" in " ".join(train(data, tmp_path / "run", levels=4).metrics["notes"])
    shutil.copy(photos / "train/ribbed/000.png", victim)
    metrics = train(data, tmp_path / "run", levels=4, overwrite=True).metrics
    assert metrics.pop("earlier")["images"] == 12 and metrics["models"] == run.metrics["models"]


def test_evaluate_scores_only_the_test_files_that_training_saw(photos, tmp_path):
    data = shutil.copytree(photos, tmp_path / "data")
    run = train(data, tmp_path / "run")
    (data / "test/ribbed/000.png").unlink()
    shutil.copy(data / "train/striped/000.png", data / "test/striped/000.png")
    scores = keras_onn.evaluate(run)
    causes = [cause for _, cause in scores["skipped"]]
    assert scores["images"] == 10 and "no such file" in causes[0] and "changed" in causes[1]
    shutil.copytree(data / "train", data / "test", dirs_exist_ok=True)
    with pytest.raises(ValueError, match="None of the test images"):
        keras_onn.evaluate(run)


def bursts(folder, place):
    """30 blotchy scenes under meaningless labels, each four times, shifted by 2 px."""
    rng = np.random.default_rng(0)
    for scene in range(30):
        blotches = Image.fromarray(rng.integers(256, size=(*rng.integers(4, 24, 2), 3), dtype="u1"))
        image = blotches.resize((402, 402), Image.Resampling.BICUBIC).filter(ImageFilter.SMOOTH)
        for shot, (x, y) in enumerate([(0, 0), (2, 0), (0, 2), (2, 2)]):
            path = folder / place(shot) / "ab"[scene % 2] / f"{scene}-{shot}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            image.crop((x, y, x + 400, y + 400)).save(path, compress_level=1)


def test_burst_shots_stay_in_one_fold(tmp_path):
    bursts(tmp_path / "data", lambda shot: "")
    metrics = train(tmp_path / "data", tmp_path / "run").metrics
    notes = " ".join(metrics["notes"])
    assert metrics["models"][-1]["top1"] < 0.75
    assert "Found 90 near copies" in notes and "no better than chance" in notes


def test_bursts_across_the_users_split_are_counted(tmp_path):
    bursts(tmp_path / "data", lambda shot: "train" if shot else "test")
    notes = train(tmp_path / "data", tmp_path / "run").metrics["notes"]
    assert "Found 30 held-out images with a near copy across your splits" in " ".join(notes)


@pytest.mark.parametrize("parts", [2, 6, 200])
def test_different_parts_from_fixed_cameras_are_not_copies(parts):
    rng, labels = np.random.default_rng(0), np.arange(3).repeat(parts)
    features = 100 * rng.normal(size=(3, 128))[labels] + rng.normal(size=(3 * parts, 128))
    assert len(set(near_copies(features, labels))) == 3 * parts


def test_the_users_classifier_is_among_the_rivals(photos, tmp_path):
    classifier = tiny_classifier(3, "softmax")
    run = train(photos, tmp_path, backbone=classifier)
    paths = sorted(photos.glob("test/*/*"))
    small = [Image.open(p).resize((64, 64), 2).resize((32, 32), 2) for p in paths]
    expected = np.mean(np.argmax(classifier(np.stack(small)), axis=1) == np.arange(12) // 4)
    rows = {row["name"]: row["top1"] for row in run.metrics["models"]}
    assert rows["Your classifier"] == expected and run.metrics["models"][-1]["top1"] == 1


def test_the_store_notices_a_change_to_a_custom_layers_code(photos, tmp_path):
    from keras_onn.backbones.fingerprint import fingerprint
    from keras_onn.inference.engine import open_engine

    class Gain(keras.Layer):
        def call(self, x):
            return x * gains[-1]

    gains, crops = [1.0], [np.full((32, 32, 3), 9, "uint8")]
    backbone = keras_onn.build_backbone(keras.Sequential([keras.Input((32, 32, 3)), Gain()]))
    before, _ = fingerprint(backbone), open_engine(backbone)
    gains.append(2.0)
    assert fingerprint(backbone) != before and open_engine(backbone)(crops)[0].tolist() == [
        [18] * 3
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"base_size": 8000}, "no photo has a side over 128 px"),
        ({"levels": 100_000}, "at most 32"),
        (
            {"base_size": 1100, "levels": 32, "focal_points": "grid"},
            "views a photo",
        ),
    ],
)
def test_absurd_work_is_refused_at_once(options, message, photos, tmp_path):
    with pytest.raises(ValueError, match=message):
        train(photos, tmp_path, **options)


def test_long_work_says_how_long_and_where(photos, tmp_path, monkeypatch, caplog):
    logger = logging.getLogger("keras_onn")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    with caplog.at_level("INFO", "keras_onn"):
        train(photos, tmp_path)
        monkeypatch.setattr(
            parallel, "time", type("Clock", (), {"monotonic": iter(range(1, 9999)).__next__})
        )
        list(parallel.announced(range(600), "Reading", 600))
    assert "CPU core" in caplog.text and "Reading will take about 10 min." in caplog.text


def test_a_reader_that_leaves_does_not_cost_the_model(photos, tmp_path):
    tiny_backbone().save(tmp_path / "tiny.keras")
    program = Path(sys.executable).with_name("keras-onn")
    command = f"{program} train {photos} --out run --backbone tiny.keras"
    script = f"{command} --base-size 64 --verbose 2>&1 | head -1"
    subprocess.run(script, shell=True, cwd=tmp_path, check=True, capture_output=True)
    assert keras_onn.Run(tmp_path / "run").metrics["models"][-1]["top1"] == 1


def test_an_overflow_on_the_second_replica_is_not_applied():
    script = """
import keras, numpy as np, tensorflow as tf
cpu, = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from keras_onn.training.cluster import Cluster
from keras_onn.training.paper.learner import mirrored_step
from keras_onn.training.paper.loop import Recipe
cluster = Cluster(tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]))
with cluster.strategy.scope():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(2, kernel_initializer="zeros")])
    optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(1.0))
    optimizer.build(model.trainable_variables)
step = mirrored_step(model, optimizer, Recipe().make_loss(False), cluster)
for second in (3e38, 1):
    step(np.float32([[1], [second]]), np.float32([[1, 0], [1, 0]]))
    print(model.get_weights()[0].round(2).tolist())
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split("\n")[:2] == ["[[0.0, 0.0]]", "[[0.5, -0.5]]"]


def test_no_model_is_judged_on_one_class_alone(tmp_path):
    draw_marks(tmp_path / "data/train", [["dots"]] * 3 + [["sound"]] * 40)
    draw_marks(tmp_path / "data/val", [["sound"]] * 5, seed=1)
    run = train(tmp_path / "data", tmp_path / "run", base_size=128, unifier="fold")
    assert "The val split shows one class only" in " ".join(run.metrics["notes"])
    assert "Scan" in run.metrics["models"][-1]["name"] and run.metrics["models"][-1]["images"] == 48
