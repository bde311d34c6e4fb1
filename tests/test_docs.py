import doctest
import gzip
import re
import shutil
import struct
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_onn
from docs import make_api
from tests.helpers import random_images

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture
def workspace(photos, run, tmp_path, monkeypatch):
    """The folders that the examples speak of."""
    shutil.copytree(photos, tmp_path / "photos")
    shutil.copytree(run.folder, tmp_path / "run")
    shutil.copy(photos / "test/ribbed/000.png", tmp_path / "photo.jpg")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("name", "value"), list(make_api.public()))
def test_every_public_name_has_an_example_that_runs(name, value, workspace):
    # As the reference says, its examples take only these imports for granted.
    names = {"np": np, "keras": keras, "keras_onn": keras_onn, name.rpartition(".")[2]: value}
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(value, name, globs=names):
        runner.run(example)
    assert runner.tries and not runner.failures


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_code_runs_and_its_links_hold(page, workspace):
    text = page.read_text(encoding="utf-8")
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists()

    Path("mnist").mkdir()
    for split in ("train", "t10k"):
        images = struct.pack(">4I", 2051, 20, 28, 28) + random_images(20, 28, 28).tobytes()
        labels = struct.pack(">2I", 2049, 20) + bytes(range(10)) * 2
        Path(f"mnist/{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        Path(f"mnist/{split}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
    names = {}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(block, names)


def test_the_api_reference_is_current():
    assert (ROOT / "docs/api.md").read_text(encoding="utf-8") == make_api.render()
