"""How many swapped training labels rank as the most doubtful: `-m benchmarks.doubtful RUN...`.

Each run's data is trained again, with its stored features, and with 5% of the labels swapped.
"""

import argparse
import csv
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

import keras_onn
from benchmarks.common import sample, write_manifest

SHARE = 0.05


def measure(run: keras_onn.Run, scratch: Path) -> dict[str, Any]:
    records, rng = [r for r in run.records if r.split != "test"], np.random.default_rng(0)
    names = sorted({record.labels[0] for record in records})
    training = [record for record in records if record.split == "train"]
    swapped = {
        record.path: rng.choice([name for name in names if name != record.labels[0]])
        for record in sample(training, round(SHARE * len(training)))
    }
    rows = [(r.path, swapped.get(r.path, r.labels[0]), str(r.split)) for r in records]
    shutil.copytree(run.cache, scratch / "run/cache")
    again = keras_onn.train(write_manifest(scratch / "a.csv", rows), scratch / "run", verbose=False)
    with (again.folder / "held_out.csv").open(newline="") as file:
        ranked = sorted(csv.DictReader(file), key=lambda row: -float(row["doubt"]))
    found = sum(row["path"] in swapped for row in ranked[: len(swapped)])
    return {
        "Run": run.folder.name,
        "Swapped": len(swapped),
        "Found (%)": 100 * found / len(swapped),
    }


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=keras_onn.Run)
    rows = []
    for run in parser.parse_args(argv).runs:
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(measure(run, Path(scratch)))
    print(tabulate(rows, "keys", "github", ".1f"))


if __name__ == "__main__":
    main()
