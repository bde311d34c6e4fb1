import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

import keras_onn
from keras_onn.data.records import Record
from keras_onn.inference.metrics import score
from keras_onn.report.html import render_report


@pytest.fixture
def crowded(run, photos):
    """A report on 1,000 classes with hostile names, most of them mistaken."""
    names = [f"<script>document.title='ran'</script> {n}" for n in range(1000)]
    records = [Record(str(photos / "test/ribbed/000.png"), (name,)) for name in names]
    rows = np.random.default_rng(0).dirichlet(np.ones(1000), 1000)
    outcomes = score(zip(records, rows, [1] * 1000, strict=True), names)
    changes = {
        "models": [{"name": "Ours"} | outcomes.scores],
        "skipped": [["<img src=x>", "empty"]],
    }
    return render_report(run.metrics | changes, records, outcomes, names)


def test_it_is_small_and_refers_to_nothing_outside(crowded):
    assert len(crowded) < 1_000_000 and "<script" not in crowded and "<img src=x" not in crowded
    assert {source[:5] for source in re.findall(r'(?:src|href)="([^"]*)', crowded)} == {"data:"}


def test_it_says_whether_zoom_helped(run):
    text = " ".join((run.folder / "report.html").read_text().split())
    assert "<b>Better</b> against “Plain backbone”" in text


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_chromium_shows_it_in_a_few_screens(crowded, tmp_path):
    (tmp_path / "report.html").write_text(crowded, encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom --window-size=1100,4000"
    flags += " --no-sandbox" * (os.geteuid() == 0)  # It will not start as root otherwise.
    files = [f"--user-data-dir={tmp_path}/profile", f"--screenshot={tmp_path}/page.png"]
    command = ["chromium", *flags.split(), *files, (tmp_path / "report.html").as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert "<title>keras_onn report</title>" in page
    inked = (np.asarray(Image.open(tmp_path / "page.png").convert("L")) < 200).any(axis=1)
    assert 800 < inked.nonzero()[0].max() < 3000


def test_explain_changes_with_the_passes(marks):
    predictor, path = keras_onn.Predictor(marks[0]), marks[1][0][0]
    few, many = (np.asarray(keras_onn.explain(predictor, path, n)) for n in (1, "all"))
    frames = [(picture == (0, 224, 80)).all(axis=2).sum() for picture in (few, many)]
    assert 0 < 2 * frames[0] < frames[1]
