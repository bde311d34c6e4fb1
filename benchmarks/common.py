"""What the ONN benchmarks share."""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from tabulate import tabulate

import keras_onn
from keras_onn.data.collection import Collection, collect
from keras_onn.data.records import Record
from keras_onn.files import write_json
from keras_onn.training.candidates import Problem
from keras_onn.training.store import Store

T = TypeVar("T")
# PyTorch is twice as fast on a CPU if glibc keeps its large buffers between steps.
TORCH_ENVIRONMENT = os.environ | {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**33)}
COMMAND = Path(sys.executable).with_name("keras-onn")


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    grocery = Path(os.environ.get("KERAS_ONN_DATA", "data"), "grocery")
    parser.add_argument("--data", type=Path, default=grocery, help="with train, val and test")
    parser.add_argument("--out", type=Path, default=Path("results"))
    return parser


def trained(data: Path, folder: Path, **options: Any) -> keras_onn.Run:
    """The run in `folder`, which is trained first if it is not there."""
    run = keras_onn.Run(folder)
    return run if run.is_finished else keras_onn.train(data, folder, **options)


def splits(run: keras_onn.Run) -> list[list[Record]]:
    records = run.records
    return [[r for r in records if r.split == split] for split in ("train", "val", "test")]


def problem_of(run: keras_onn.Run) -> tuple[Problem, Collection, Store]:
    """What the run's candidates were fitted and judged on."""
    layout = {
        k: v for k, v in run.settings.items() if k in ("images", "path_column", "label_column")
    }
    data = collect(run.settings["data"], run.cache / "images", **layout)
    return Problem.of(data), data, Store(run.cache)


def sample(items: Sequence[T], count: int) -> list[T]:
    return [items[n] for n in np.random.default_rng(0).permutation(len(items))[:count]]


def seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def run_command(*arguments: object) -> tuple[float, float]:
    """The seconds and the peak megabytes of one `keras-onn` command, start-up included."""
    start = time.perf_counter()
    process = subprocess.Popen([COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"keras-onn {arguments[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def timed_run(data: Path, folder: Path, *flags: object) -> tuple[keras_onn.Run, float, float]:
    """The run in `folder`, and the minutes and peak megabytes that `train` took to make it."""
    cost = folder.with_name(f"{folder.name}-cost.json")
    if not cost.exists():
        shutil.rmtree(folder, ignore_errors=True)  # Its cache would flatter the time.
        write_json(cost, run_command("train", data, "--out", folder, *flags))
    duration, megabytes = json.loads(cost.read_bytes())
    return keras_onn.Run(folder), duration / 60, megabytes


def publish(rows: Sequence[dict[str, Any]], path: Path, digits: int = 1) -> None:
    text = tabulate(rows, "keys", "github", f".{digits}f")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n")
    print(text, end="\n\n", flush=True)


def write_manifest(path: Path, rows: Sequence[Sequence[str]], label: str = "label") -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("path", label, "split"), *rows])
    return path


def small_set(data: Path, out: Path) -> Path:
    """Every third class, with at most 8 training, 3 validation and 15 test photos of each."""
    collection, rows = collect(data, out), []
    for name in collection.class_names[::3]:
        for split, count in (("train", 8), ("val", 3), ("test", 15)):
            paths = [r.path for r in collection.split(split) if r.labels == (name,)]
            rows += [(path, name, split) for path in sample(paths, count)]
    return write_manifest(out / "small.csv", rows)
