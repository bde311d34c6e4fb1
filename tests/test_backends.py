"""The whole path on another backend. `make test-jax` runs it where there is no TensorFlow."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import keras_onn
from keras_onn.training import Recipe, Stages
from keras_onn.training.paper import loop
from keras_onn_cli import main
from tests.helpers import tiny_backbone, train

BACKEND = keras.backend.backend()
STORED = Path(__file__).parent / "stored/2"

pytestmark = pytest.mark.skipif(BACKEND == "tensorflow", reason="all other tests run on it")


def test_a_run_trains_and_answers(photos, tmp_path):
    run = train(photos, tmp_path, base_size=128)
    assert keras_onn.evaluate(run)["top1"] == run.metrics["models"][-1]["top1"] == 1
    photo = photos / "test/ribbed/000.png"
    assert keras_onn.search(run, photo)[0].label == "ribbed"
    assert np.ptp(keras_onn.explain(run, photo)) > 0


def test_a_run_from_tensorflow_answers_as_it_did_there(tmp_path):
    image = (np.arange(1200) * 37 % 251).reshape(20, 20, 3).astype("uint8")
    Image.fromarray(image).save(tmp_path / "photo.png")
    (answer,) = keras_onn.Predictor(STORED / "run").predict(tmp_path / "photo.png")
    expected = json.loads((STORED / "expected.json").read_text())["run/model.keras"]
    np.testing.assert_allclose(list(answer.probabilities.values()), expected, atol=0.02)


def test_export_says_what_it_needs(tmp_path, capsys):
    assert main(["export", str(STORED / "run"), str(tmp_path)]) == 1
    assert "KERAS_BACKEND=tensorflow" in capsys.readouterr().err


def baseline(photos, cache, dropout=0.0, **options):
    model = keras_onn.ONN(tiny_backbone(dropout=dropout), 3, levels=1, unifier="mean")
    losses = Stages(model, photos, cache, **options).baseline(Recipe(2, "adamw", 0.01, 16))
    return losses, model.backbone.get_weights()[0].tolist()


def test_an_interrupted_stage_ends_as_if_unbroken(photos, tmp_path, monkeypatch):
    def interrupt(items, description, total):
        yield from items
        if description.endswith("epoch 2"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "progress", interrupt)
        baseline(photos, tmp_path / "broken", 0.2)
    resumed, whole = (baseline(photos, tmp_path / name, 0.2) for name in ("broken", "whole"))
    assert resumed == whole and whole[0][1] < whole[0][0]


def test_two_devices_agree_with_one(photos, tmp_path):
    if BACKEND != "jax" or len(devices := keras.distribution.list_devices()) != 2:
        pytest.skip("needs JAX, with JAX_NUM_CPU_DEVICES=2")
    both = keras.distribution.DataParallel(devices=devices)
    one, two = baseline(photos, tmp_path / "1"), baseline(photos, tmp_path / "2", strategy=both)
    np.testing.assert_allclose(one[0], two[0], rtol=1e-3)
    np.testing.assert_allclose(one[1], two[1], atol=1e-4)
