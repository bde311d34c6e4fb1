import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import keras_onn
from keras_onn.inference.figures import figures
from keras_onn.inference.metrics import score
from keras_onn.report.html import render_report
from tests.helpers import draw_marks, nudged, tiny_backbone


@pytest.fixture
def crowded(run, photos):
    """A report on 1,000 classes with hostile names, most of them mistaken."""
    names = [f"<script>document.title='ran'</script> {n}" for n in range(1000)]
    records = [replace(run.records[0], labels=(name,)) for name in names]
    rows = np.random.default_rng(0).dirichlet(np.ones(1000), 1000)
    outcomes = score(zip(records, rows, [1] * 1000, strict=True), names)
    changes = {
        "models": [{"name": "Ours"} | figures(outcomes)],
        "skipped": [["<img src=x>", "empty"]],
    }
    model = keras_onn.ScanClassifier(tiny_backbone(), class_names=names)
    return render_report(
        run.metrics | changes, outcomes, outcomes, keras_onn.Predictor(nudged(model))
    )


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
    assert 800 < inked.nonzero()[0].max() < 3900


def test_it_shows_the_evidence_for_right_answers_of_each_class(marks):
    section = (marks[0].folder / "report.html").read_text().split("right reason")[1]
    assert [section.count(f"<b>{name}</b>") for name in ("bars", "dots", "lines")] == [3, 3, 3]
    assert section.count("data:image/jpeg") == 18


def red(picture):
    pixels = np.asarray(picture).astype(int)[50:-270]
    return pixels[..., 0] > pixels[..., 1] + 80


def test_the_heat_lies_on_the_flaw_and_a_sound_part_has_none(flaws, tmp_path):
    (flawed, corner), (sound, _) = draw_marks(tmp_path, [["dots"], ["sound"]], seed=1)
    predictor = keras_onn.Predictor(flaws)
    heat = np.argwhere(red(keras_onn.explain(predictor, flawed)))
    np.testing.assert_allclose(
        (np.median(heat, axis=0) + np.array([8, -12])) * 128 / 1200, corner + 6, atol=4
    )
    assert not red(keras_onn.explain(predictor, sound)).any()


def test_a_strip_is_folded_to_a_size_that_one_can_read(flaws, tmp_path):
    [(path, _)] = draw_marks(tmp_path, [["dots"]], shape=(40, 1000))
    picture = keras_onn.explain(flaws, path)
    assert picture.width < 1300 and picture.height > 900 and red(picture).sum() > 500


def test_explain_outlines_the_views_that_were_read(stopper, photos):
    predictor, path = keras_onn.Predictor(stopper), photos / "test/ribbed/000.png"
    few, many = (
        np.asarray(keras_onn.explain(predictor, path, n))[42:1242, 12:1212] for n in (3, "all")
    )
    frames = [(picture == 255).all(axis=2).sum() for picture in (few, many)]
    assert 0 < 2 * frames[0] < frames[1]
