import os
from pathlib import Path

import keras
import pytest
from hypothesis import settings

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
