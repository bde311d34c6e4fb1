import doctest
import gzip
import json
import re
import shutil
import struct
from functools import partial
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_onn
from docs import make_api
from keras_onn.data import synthetic
from tests.helpers import random_images, tiny_backbone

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


def test_the_notebook_runs_and_stores_no_output(tmp_path, monkeypatch):
    # Fewer and smaller photos, and a tiny backbone, turn its minutes into seconds.
    draw = partial(synthetic.draw_weaves, train=5, test=1, side=32)
    monkeypatch.setattr(synthetic, "draw_weaves", draw)
    train = partial(keras_onn.train, backbone=tiny_backbone(), levels=1, engine="keras")
    monkeypatch.setitem(vars(keras_onn), "train", train)
    monkeypatch.chdir(tmp_path)
    names = {}
    for cell in json.loads((ROOT / "docs/tour.ipynb").read_bytes())["cells"]:
        assert not cell.get("outputs")
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert Path("tour/heat_map.png").exists()
    assert names["answer"]["label"].numpy()[0].decode() == names["result"].label


def test_the_api_reference_is_current():
    assert (ROOT / "docs/api.md").read_text(encoding="utf-8") == make_api.render()
