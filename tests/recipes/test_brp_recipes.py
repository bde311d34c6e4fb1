import json
import struct

import numpy as np
import pytest

from benchmarks import brp_accuracy, brp_speed
from recipes import brp_hash_length, brp_noise

TINY = "--train 64 --held-out 32 --epochs 2 --units 40"


@pytest.fixture
def run(tmp_path):
    """Runs a script on IDX files in which a bright block's place gives the class."""
    labels = np.arange(96, dtype="uint8") % 2
    images = np.zeros((96, 28, 28), "uint8")
    images[labels == 0, 4:14, 4:24] = images[labels == 1, 14:24, 4:24] = 255
    for prefix in ("train", "t10k"):
        header = struct.pack(">4i", 2051, *images.shape)
        (tmp_path / f"{prefix}-images-idx3-ubyte").write_bytes(header + images.tobytes())
        header = struct.pack(">2i", 2049, 96)
        (tmp_path / f"{prefix}-labels-idx1-ubyte").write_bytes(header + labels.tobytes())

    def run(script, flags):
        data = [] if script is brp_speed else ["--mnist", str(tmp_path)]
        script.main([*flags.split(), *data, "--out", str(tmp_path)])
        return json.loads((tmp_path / "results.json").read_text())

    return run


def test_hash_length(run, tmp_path):
    results = run(brp_hash_length, f"{TINY} --lengths 10")["accuracy"]
    assert list(results) == ["10%", "Dense hidden layer", "No hidden layer"]
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_noise(run, tmp_path):
    results = run(brp_noise, f"{TINY} --filters 4 --intensities 0 510")["accuracy"]
    assert all("Dense, mean subtracted" in curves for curves in results.values())
    ((clean, pure_noise),) = results["impulse"]["brp_mnist"]
    assert clean == 100 and pure_noise < 80
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_accuracy_benchmark(run):
    results = run(brp_accuracy, "--images 60 --units 8 --epochs 1")
    assert list(results) == brp_accuracy.MODELS
    assert results["brp_conv"]["accuracy_0"] == 100


def test_speed_benchmark(run):
    (row,) = run(brp_speed, "--units 50 --batches 2 --large-batches --seconds 0")
    assert row["shape"] == [2, 28, 28, 1] and row["ours_mb"] < row["full_dense_mb"]
