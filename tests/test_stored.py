"""What each released format version wrote must still open, and answer as it did."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_onn
from keras_onn.runs import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_stored_files_open(version):
    folder = Path(__file__).parent / "stored" / str(version)
    image = (np.arange(1200) * 37 % 251).reshape(1, 20, 20, 3).astype("float32")
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        np.testing.assert_allclose(
            keras.saving.load_model(folder / name)(image)[0], expected, atol=1e-3
        )
    run = keras_onn.Run(folder / "run")
    assert keras_onn.Predictor(run).class_names == ["checked", "ribbed", "striped"]
    assert len(run.records) == 15 and run.metrics["split"] == "test"
