"""What each released format version wrote must still open, and answer as it did."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
from packaging.version import Version
from PIL import Image

import keras_onn
from keras_onn.runs import FORMAT_VERSION

RUNS = {
    1: (["checked", "ribbed", "striped"], 15),
    2: (["bars", "dots", "ok"], 27),
    3: (["bars", "dots", "ok", "anomaly"], 27),
    4: (["bars", "lines", "sound", "anomaly"], 156),
    5: (["dots", "sound", "anomaly"], 24),
}


@pytest.mark.skipif(Version(keras.__version__) < Version("3.16"), reason="a newer Keras wrote them")
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_stored_files_open(version, tmp_path):
    folder = Path(__file__).parent / "stored" / str(version)
    image = (np.arange(1200) * 37 % 251).reshape(1, 20, 20, 3).astype("float32")
    stored = json.loads((folder / "expected.json").read_text())
    for name, expected in stored.items():
        np.testing.assert_allclose(
            keras.saving.load_model(folder / name)(image)[0], expected, atol=1e-3
        )
    run = keras_onn.Run(folder / "run")
    names, records = RUNS[version]
    predictor = keras_onn.Predictor(run, "keras")
    assert predictor.class_names == names
    assert len(run.records) == records and run.metrics["split"] == "test"
    Image.fromarray(image[0].astype("uint8")).save(tmp_path / "photo.png")
    (answer,) = predictor.predict(tmp_path / "photo.png", "all")
    np.testing.assert_allclose(
        list(answer.probabilities.values()), stored["run/model.keras"], atol=0.02
    )


@pytest.mark.skipif(Version(keras.__version__) < Version("3.16"), reason="a newer Keras wrote them")
def test_a_stored_verdict_keeps_its_scores_and_its_rates():
    folder = Path(__file__).parent / "stored/3"
    predictor = keras_onn.Predictor(folder / "run", false_alarms=0.3)
    expected = json.loads((folder / "verdict.json").read_text())
    assert float(predictor.model.verdict.threshold.numpy()) == pytest.approx(expected["threshold"])
    for name, score in expected["scores"].items():
        (answer,) = predictor.predict(folder / f"{name}.png")
        assert answer.score == pytest.approx(score, abs=0.05) and not answer.unfamiliar


@pytest.mark.skipif(Version(keras.__version__) < Version("3.16"), reason="a newer Keras wrote them")
@pytest.mark.parametrize("answers", ["4/scout.json", "5/committee.json"])
def test_a_stored_model_reads_the_same_tiles(answers):
    folder = (path := Path(__file__).parent / "stored" / answers).parent
    predictor = keras_onn.Predictor(folder / "run", "keras")
    for name, (passes, score) in json.loads(path.read_text()).items():
        (answer,) = predictor.predict(folder / f"{name}.png")
        assert (answer.label, answer.passes) == (name, passes)
        assert answer.score == pytest.approx(score, abs=0.05)
