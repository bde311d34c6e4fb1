"""Scans beside the whole backbone on the whole photo: `python -m benchmarks.large_photos RUN...`.

Times are from file to label, on the run's test photos: the median of interleaved rounds.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import keras_onn
from benchmarks.common import publish, run_command, sample, seconds
from keras_onn.data.images import image_size, read_image
from keras_onn.data.records import held_out
from keras_onn.data.views import cut_view
from keras_onn.inference.engine import open_engine
from keras_onn.parallel import ordered_map

# Another checkout times itself with this, in a process of its own.
TIME_A_RUN = """
import sys, time, keras_onn
predictor, paths = keras_onn.Predictor(sys.argv[1]), sys.argv[2:]
predictor.predict(paths[:4])
start = time.perf_counter()
predictor.predict(paths)
print(time.perf_counter() - start)
"""


def whole_backbone(paths: Sequence[str]) -> Callable[[], object]:
    """On our engine and decoder, at the photos' usual size. Its head would add next to nothing."""
    height, width = np.median([image_size(path) for path in paths], axis=0).astype(int).tolist()
    engine = open_engine(keras_onn.build_backbone("MobileNetV3Large", crop_size=(height, width)))

    def read(path: str) -> object:
        return engine([cut_view(read_image(path), (height, width))])

    return lambda: list(ordered_map(read, paths))


def other_release(checkout: Path, run: keras_onn.Run, paths: Sequence[str]) -> float:
    """The seconds of that release's own default model for the run's data."""
    folder = run.folder.resolve().with_name(f"{run.folder.name}-{checkout.name}")
    place: dict[str, Any] = {"cwd": checkout, "check": True}
    if not (folder / "settings.json").exists():
        script = "import sys, keras_onn; keras_onn.train(*sys.argv[1:])"
        subprocess.run([sys.executable, "-c", script, run.settings["data"], folder], **place)
    command = [sys.executable, "-c", TIME_A_RUN, os.fspath(folder), *paths]
    return float(subprocess.run(command, stdout=subprocess.PIPE, **place).stdout)


def start_up(run: keras_onn.Run, photo: str, rounds: int) -> dict[str, Any]:
    """One photo from the command. Its first call prepares the later ones."""
    python = [sys.executable, "-c", "import tensorflow"]
    ways = (
        lambda: run_command("predict", run.folder, photo),
        lambda: subprocess.run(python, capture_output=True, check=True),
    )
    first, *later = [[seconds(way) for way in ways] for _ in range(rounds + 1)]
    ours, theirs = np.median(later, axis=0)
    times = {"First call (s)": first[0], "Later (s)": ours, "import tensorflow (s)": theirs}
    return {"Run": run.folder.name} | times | {"Ratio": ours / theirs}


def measure(run: keras_onn.Run, options: argparse.Namespace) -> list[dict[str, Any]]:
    test, predictor = held_out(run.records), keras_onn.Predictor(run)
    paths = [record.path for record in sample(test, options.photos)]
    ways: dict[str, Callable[[], object]] = {
        "Ours": lambda: predictor.predict(paths),
        "Ours, all tiles": lambda: predictor.predict(paths, "all"),
    }
    if not options.before:
        ways["Whole backbone"] = whole_backbone(paths)
    times = [[seconds(way) for way in ways.values()] for _ in range(options.rounds + 1)]
    spent = dict(zip(ways, np.median(times[1:], axis=0), strict=True))
    if options.before:
        spent[options.before.name] = other_release(options.before, run, paths)
    figures = {
        "Ours": run.metrics["models"][-1],
        "Ours, all tiles": keras_onn.evaluate(run, passes="all"),
    }
    return [
        {"Run": run.folder.name, "Way": name, "ms a photo": 1000 * time / len(paths)}
        | {"Times ours": time / spent["Ours"]}
        | ({"Balanced (%)": 100 * figures[name]["balanced"]} if name in figures else {})
        for name, time in spent.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=keras_onn.Run)
    parser.add_argument("--photos", type=int, default=96)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--before", type=Path, help="a checkout to take as the rival instead")
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args()
    rows = [row for run in options.runs for row in measure(run, options)]
    publish(rows, options.out / "large_photos.md", 2)
    rows = [start_up(run, held_out(run.records)[0].path, options.rounds) for run in options.runs]
    publish(rows, options.out / "start_up.md", 2)


if __name__ == "__main__":
    main()
