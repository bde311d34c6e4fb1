"""From good parts alone to a few defects and boxes, beside anomalib: `-m benchmarks.inspection`.

A result that is already in `--out` is not measured again.
"""

import csv
import json
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

import keras_onn
from benchmarks.common import TORCH_ENVIRONMENT, make_parser, publish, seconds, timed_run
from keras_onn.data.records import held_out
from keras_onn.files import write_json

SETS, NORMAL = ("cracks", "pitting"), "ok"
DEFECTS, DRAWS, BOXES, RATE = (1, 5, 15), 5, 5, 0.05
RIVALS = (("PatchCore", 256), ("PatchCore", 384), ("PaDiM", 256), ("PaDiM", 384))

Rows = list[dict[str, str]]


def read(path: Path) -> Rows:
    rows = csv.DictReader(path.read_text().splitlines())
    return [row | {"path": str(path.parent.resolve() / row["path"])} for row in rows]


def write(path: Path, rows: Rows) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        table = csv.DictWriter(file, list(rows[0]))
        table.writeheader()
        table.writerows(rows)
    return path


def kept(path: Path, measure: Callable[[], Any]) -> Any:
    if not path.exists():
        write_json(path, measure())
    return json.loads(path.read_bytes())


def drawn(rows: Rows, count: int, seed: int) -> Rows:
    return [rows[n] for n in np.random.default_rng(seed).permutation(len(rows))[:count]]


def with_defects(folder: Path, out: Path, count: int, seed: int = 0) -> Path:
    """The set's manifest, with only `count` of its training defects."""
    rows = read(folder / "manifest.csv")
    defects = [row for row in rows if row["split"] == "train" and row["label"] != NORMAL]
    others = [row for row in rows if row not in defects]
    return write(out / f"{folder.name}-{count}-{seed}.csv", others + drawn(defects, count, seed))


def figures(data: Path, out: Path, **options: Any) -> dict[str, Any]:
    run = keras_onn.train(data, out, overwrite=True, verbose=False, **options)
    return run.metrics["models"][-1]


def good_parts(folder: Path, out: Path, anomalib_python: str | None) -> list[dict[str, Any]]:
    run, minutes, _ = timed_run(with_defects(folder, out, 0), out / f"{folder.name}-good")
    predictor, paths = keras_onn.Predictor(run), [r.path for r in held_out(run.records)]
    predictor.predict(paths[:4])
    # One photo after another, as the rivals are timed, and as a line delivers them.
    photo = seconds(lambda: [predictor.predict(path) for path in paths]) / len(paths)
    size, scores = (run.folder / "model.keras").stat().st_size, run.metrics["models"][-1]
    results = {"keras_onn": (scores["auc"], 60 * minutes, photo, size)}
    for name, side in RIVALS if anomalib_python else ():
        path, script = out / f"{folder.name}-{name}-{side}.json", "anomalib_rival.py"
        if not path.exists():
            arguments = Path(__file__).with_name(script), run.folder / "split.json", NORMAL
            command: list[Any] = [str(anomalib_python), *arguments, name, str(side), path]
            # With buffers kept, a larger size runs out of memory while it selects its patches.
            subprocess.run(command, check=True, env=TORCH_ENVIRONMENT if side == 256 else None)
        rival = json.loads(path.read_bytes())
        auc = roc_auc_score(rival["is_bad"], rival["scores"])
        results[f"{name}, {side} px"] = auc, rival["training"], rival["photo"], rival["bytes"]
    titles, units = ("AUC", "Training (s)", "Photo (ms)", "MB"), (100, 1, 1000, 1e-6)
    return [
        {"Set": folder.name, "Model": name}
        | dict(zip(titles, np.multiply(row, units), strict=True))
        for name, row in results.items()
    ]


def few_defects(folder: Path, out: Path) -> dict[str, Any]:
    def draw(count: int, seed: int) -> dict[str, Any]:
        data = with_defects(folder, out, count, seed)
        return kept(data.with_suffix(".json"), lambda: figures(data, out / f"{folder.name}-few"))

    row = {"Set": folder.name}
    for count in (0, *DEFECTS):
        draws = [draw(count, seed) for seed in range(DRAWS if count else 1)]
        auc, caught, alarms = (
            100 * np.array([each[key] for each in draws])
            for key in ("auc", "caught", "false_alarms")
        )
        spread = f" ({auc.min():.0f}-{auc.max():.0f})" * bool(count)
        row[str(count)] = f"{auc.mean():.1f}{spread}; {caught.mean():.0f} at {alarms.mean():.1f}"
    return row


def boxes_and_rate(folder: Path, out: Path) -> dict[str, Any]:
    """All training photos, and one box in each of a few."""
    manifest, boxes = folder / "manifest.csv", read(folder / "boxes.csv")
    splits = {row["path"]: row["split"] for row in read(manifest)}
    firsts = list(
        {box["path"]: box for box in boxes if splits.get(box["path"]) == "train"}.values()
    )
    test = [box for box in boxes if splits.get(box["path"]) == "test"]
    file, run = (
        write(out / f"{folder.name}-boxes.csv", drawn(firsts, BOXES, 0) + test),
        out / f"{folder.name}-boxed",
    )
    boxed = kept(run.with_suffix(".json"), lambda: figures(manifest, run, boxes=file))
    row = {"Set": folder.name, "Balanced": 100 * boxed["balanced"], "Hit": 100 * boxed["hits"]}
    for title, each in (("good parts", out / f"{folder.name}-good"), ("all photos", run)):
        scores = keras_onn.evaluate(each, false_alarms=RATE)
        alarms, good = scores["false_alarms"], scores["classes"][NORMAL]["support"]
        row[f"At {RATE:.0%}, {title}"] = (
            f"{round(alarms * good)} of {good} false alarms; {scores['caught']:.0%} caught"
        )
    return row


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--large", type=Path, help="default: `large` beside --data")
    parser.add_argument("--anomalib-python", help="one with anomalib; else it is left out")
    parser.add_argument("--parts", nargs="+", default=["good", "few", "boxes"])
    args = parser.parse_args(argv)
    folders = [(args.large or args.data.parent / "large") / name for name in SETS]
    if "good" in args.parts:
        rows = [row for f in folders for row in good_parts(f, args.out, args.anomalib_python)]
        publish(rows, args.out / "good_parts.md")
    for name, measure in (("few", few_defects), ("boxes", boxes_and_rate)):
        if name in args.parts:
            publish([measure(folder, args.out) for folder in folders], args.out / f"{name}.md")


if __name__ == "__main__":
    main()
