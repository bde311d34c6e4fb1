import os
from pathlib import Path

import keras
import pytest
from hypothesis import settings

# A GPU multiplies float32 with 10 bits by default, which is a twentieth of a grey level off.
if keras.backend.backend() == "jax":
    import jax

    jax.config.update("jax_default_matmul_precision", "highest")

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Or ONNX Runtime reports its use to its maker.

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds `grocery`, `mnist` and `formats`."""
    folder = os.environ.get("KERAS_ONN_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("KERAS_ONN_DATA does not name the folder of real data")
    return Path(folder).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_engine_cache(tmp_path_factory):
    os.environ["KERAS_ONN_CACHE"] = str(tmp_path_factory.mktemp("engines"))


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Three weaves at 128 px, which look alike at 32 px: 10 train and 4 test photos of each."""
    from keras_onn.data.synthetic import draw_weaves

    folder = tmp_path_factory.mktemp("data") / "photos"
    draw_weaves(folder, train=10, test=4, side=128)
    return folder


@pytest.fixture(scope="session")
def run(photos, tmp_path_factory):
    import keras_onn
    from tests.helpers import tiny_backbone

    out = tmp_path_factory.mktemp("runs") / "run"
    return keras_onn.train(photos, out, backbone=tiny_backbone(), base_size=64, verbose=False)


@pytest.fixture(scope="session")
def marks(tmp_path_factory):
    """A run on small marks that lie anywhere, and the test files with their marks' corners."""
    import keras_onn
    from tests.helpers import at_full_size, draw_marks, tiny_backbone

    folder = tmp_path_factory.mktemp("marks")
    kinds = [["bars"], ["lines"], ["dots"]]
    draw_marks(folder / "data/train", kinds * 40)
    test = draw_marks(folder / "data/test", kinds * 10, seed=1)
    options = {"backbone": tiny_backbone(), "levels": 3, "base_size": 128, "verbose": False}
    with at_full_size():
        return keras_onn.train(folder / "data", folder / "run", **options), test


@pytest.fixture(scope="session")
def flaws(tmp_path_factory):
    """A run on 15 parts with a patch of dots, and 100 sound ones."""
    from tests.helpers import at_full_size, draw_marks, train

    folder = tmp_path_factory.mktemp("flaws")
    draw_marks(folder / "data", [["dots"]] * 15 + [["sound"]] * 100)
    with at_full_size():
        return train(folder / "data", folder / "run", base_size=128)


@pytest.fixture(scope="session")
def stopper():
    """A model on views that stops after 1 to 16 of them, in an order that its first view guides."""
    from tests.helpers import stopping_model

    return stopping_model()


@pytest.fixture(scope="session")
def scouted(tmp_path_factory):
    """A run on marks that a coarse level shows, but cannot tell apart."""
    from tests.helpers import draw_marks, train

    folder = tmp_path_factory.mktemp("scouted")
    draw_marks(folder / "data", [["bars"], ["lines"], ["sound"]] * 50, outline=True)
    return train(folder / "data", folder / "run", base_size=None)


@pytest.fixture(scope="session")
def committee(tmp_path_factory):
    """The accurate preset on marked and sound parts, and other such files with their corners."""
    from tests.helpers import draw_marks, train_committee

    folder = tmp_path_factory.mktemp("committee")
    draw_marks(folder / "data", [["dots"], ["sound"]] * 25)
    test = draw_marks(folder / "test", [["dots"], ["sound"]] * 3, seed=1)
    return train_committee(folder / "data", folder / "run"), test
