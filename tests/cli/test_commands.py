import csv
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from keras_onn import __version__
from keras_onn.models.brp_presets import BRP_PRESETS
from keras_onn.models.onn_presets import ONN_PRESETS
from keras_onn_cli import main
from tests.helpers import draw_marks

COMMAND = Path(sys.executable).with_name("keras-onn")


@pytest.fixture
def call(capsys):
    def call(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return call


def test_help_does_not_load_keras():
    script = "import sys; sys.modules['keras'] = None; import keras_onn_cli; keras_onn_cli.main()"
    assert b"--backbone" in subprocess.check_output([sys.executable, "-c", script, "train", "-h"])
    assert subprocess.check_output([COMMAND, "--version"], text=True).strip() == __version__


def test_demo_is_quiet_and_zoom_wins(tmp_path):
    done = subprocess.run(
        [COMMAND, "demo"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    plain, *_, ours = json.loads((tmp_path / "demo-run/metrics.json").read_text())["models"]
    assert ours["top1"] > max(0.95, plain["top1"] + 0.15)
    assert (
        "Plain backbone" in done.stdout and (tmp_path / "demo-run/served/1/saved_model.pb").exists()
    )
    assert not any(
        word in done.stderr.lower() for word in ("tensorflow", "warning", "cuda", "xnnpack")
    )


def test_predict_json_keeps_the_order_and_fails_at_the_end(call, run, photos):
    good = photos / "test/ribbed/000.png"
    status, out, _ = call("predict", run.folder, "absent.jpg", good, "--json", "--passes", "all")
    bad, answer = map(json.loads, out.splitlines())
    assert status == 1 and list(bad) == ["path", "error"]
    assert list(answer) == ["path", "label", "probability", "probabilities", "passes", "unfamiliar"]
    assert (answer["path"], answer["label"]) == (str(good), "ribbed")


def test_a_second_predict_needs_no_keras_until_the_run_changes(call, run, flaws, photos, tmp_path):
    folder, photo = shutil.copytree(run.folder, tmp_path / "run"), photos / "test/ribbed/000.png"
    first = call("predict", folder, photo)[1]
    script = "import sys; sys.modules['keras'] = None; import keras_onn_cli; keras_onn_cli.main()"
    command = [sys.executable, "-c", script, "predict", folder, photo]
    assert subprocess.check_output(command, text=True).split()[:2] == first.split()[:2]
    shutil.copy(flaws.folder / "model.keras", folder)
    assert call("predict", folder, photo)[1].split()[1] in ("anomaly", "dots", "sound")


def test_names_stay_text(call, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for old, new in [("ribbed", "=1+1"), ("checked", "<script>"), ("striped", "$x^$")]:
        shutil.copytree(photos / "train" / old, Path("data", new))
    shutil.copy(photos / "test/ribbed/000.png", "@a.png")
    flags = ["--backbone", "MobileNetV3Small", "--crop-size", 32, "--base-size", 64, "--levels", 2]
    assert call("train", "data", "--out", "run", *flags)[0] == 0
    row = next(csv.DictReader(io.StringIO(call("predict", "run", "@a.png", "--csv")[1])))
    assert (row["path"], row["label"]) == ("'@a.png", "'=1+1")
    report = Path("run/report.html").read_text()
    assert "&lt;script&gt;" in report and "<script" not in report
    assert call("explain", "run", "@a.png", "--out", "why.png")[0] == 0
    assert Image.open("why.png").width > 800
    assert call("explain", "run", "@a.png", "--out", "@a.png")[0] == 1


def test_evaluate_search_and_presets(call, marks, tmp_path):
    run, [(path, _), *_] = marks
    assert "Test split: 30 images" in call("evaluate", run.folder)[1]
    out = call("search", run.folder, path, "--json", "--out", tmp_path / "found.png")[1]
    assert json.loads(out.splitlines()[0])["label"] == "bars" and (tmp_path / "found.png").exists()
    listed = call("presets")[1]
    assert all(name in listed for name in ONN_PRESETS | BRP_PRESETS) and "non-commercial" in listed


def test_search_takes_folders(call, flaws, tmp_path):
    draw_marks(tmp_path / "new", [["dots"], ["sound"]], seed=1)
    (tmp_path / "new/dots/empty.png").touch()
    status, out, _ = call(
        "search", flaws.folder, tmp_path / "new", "--json", "--out", tmp_path / "maps"
    )
    found, bad = map(json.loads, out.splitlines())
    assert (
        status == 1
        and list(found) == ["path", "label", "probability", "box", "unfamiliar"]
        and "empty" in bad["error"]
    )
    drawn = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.glob("maps/*/*"))
    assert drawn == ["maps/dots/0000.png.png", "maps/sound/0001.png.png"]


@pytest.mark.parametrize("command", ["explain", "search"])
@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_a_picture_replaces_only_one_of_ours(call, flaws, tmp_path, command, suffix):
    [(photo, _)] = draw_marks(tmp_path, [["dots"]])
    mine, ours = tmp_path / f"b.{suffix}", tmp_path / f"why.{suffix}"
    Image.open(photo).save(mine)
    before = mine.read_bytes()
    status, _, err = call(command, flaws.folder, "--out", mine, photo)
    assert status == 1 and "--overwrite" in err and mine.read_bytes() == before
    assert [call(command, flaws.folder, "--out", ours, photo)[0] for _ in range(2)] == [0, 0]
    assert call(command, flaws.folder, "--out", mine, photo, "--overwrite")[0] == 0
    assert mine.read_bytes() == ours.read_bytes()


@pytest.mark.parametrize(
    ("folder", "flags", "message"),
    [
        ("empty", [], "no labelled images"),
        ("one", ["--preset", "brp_conv"], "at least two classes"),
        ("one", ["--normal", "none"], "which makes that the normal class"),
        ("photos", ["--false-alarms", "5%"], "needs a normal class"),
        ("absent", [], "no folder or manifest"),
        ("photos", ["--backbone", "Nope"], "Unknown backbone"),
        ("photos", ["--preset", "nope"], "Unknown preset"),
        ("photos", ["--preset", "brp_conv", "--levels", "2"], "takes no levels"),
        ("photos", ["--weights", "none", "--base-size", "100"], "larger than its level"),
        ("photos", ["--focal-points", "0.5,1.5"], "within [0, 1]"),
    ],
)
def test_bad_input_gets_one_message(call, photos, tmp_path, folder, flags, message):
    (tmp_path / "empty").mkdir()
    shutil.copytree(photos / "test/ribbed", tmp_path / "one/ribbed")
    data = photos if folder == "photos" else tmp_path / folder
    status, out, err = call("train", data, "--out", tmp_path / "run", *flags)
    assert (status, out) == (1, "") and message in err.splitlines()[-1]
    assert err.count("error") == 1 and not (tmp_path / "run").exists()
