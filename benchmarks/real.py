"""The default `train` on every real set, beside its rivals: `python -m benchmarks.real`.

Signs and retina are found under `--large` or `--extra`, whichever holds their photos. A finished
run in `--out` is not trained again.
"""

import itertools
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

import keras_onn
from benchmarks.common import TORCH_ENVIRONMENT, make_parser, publish, sample, seconds, timed_run
from keras_onn.data.collection import collect
from keras_onn.data.images import image_size
from keras_onn.data.records import Record, held_out
from keras_onn.inference.evaluation import hit_rate

SETS = ("signs", "cracks", "pitting", "retina", "grocery")
FOREIGN = 100  # Test photos of each other set.
FLAGS = {"retina": ("--normal", "not_referable")}


def accuracy(recall: dict[str, float], records: Sequence[Record], is_balanced: bool) -> str:
    """In %, with a 95% interval from each class's Jeffreys posterior. Photos count one by one."""
    sizes = np.array([sum(record.labels == (name,) for record in records) for name in recall])
    right = np.round(sizes * list(recall.values()))
    if not is_balanced:
        sizes, right = sizes.sum(keepdims=True), right.sum(keepdims=True)
    draws = stats.beta(right + 0.5, sizes - right + 0.5).rvs((20_000, len(sizes)), random_state=0)
    value, (low, high) = np.mean(right / sizes), np.percentile(draws.mean(axis=1), [2.5, 97.5])
    return f"{100 * value:.1f} ({100 * min(low, value):.0f}-{100 * max(high, value):.0f})"


def blank_frames(size: tuple[int, int]) -> list[np.ndarray]:
    """Dead cameras and covered lenses: flat, noisy or unevenly lit, from black to white."""
    rng, slope = np.random.default_rng(0), np.linspace(0, 1, size[1])[:, None]
    colours = 0, 8, 30, 128, 180, 255, (90, 20, 10)
    frames = (
        np.full((*size, 3), colour) + noise * rng.normal(size=(*size, 1)) + light * slope
        for colour, noise, light in itertools.product(colours, (0, 2, 6), (0, 30))
    )
    return [frame.clip(0, 255).astype("uint8") for frame in frames]


def unfamiliar(name: str, runs: dict[str, keras_onn.Run]) -> dict[str, Any]:
    """The share in % of each kind of photo that one set's model finds unfamiliar."""
    predictor, ours = keras_onn.Predictor(runs[name]), runs[name].metrics["models"][-1]
    height, width = image_size(runs[name].records[0].path)
    kinds: dict[str, list[Any]] = {
        other: [record.path for record in sample(held_out(run.records), FOREIGN)]
        for other, run in runs.items()
        if other != name
    }
    kinds["Blank"] = blank_frames((min(height, 1400), min(width, 1400)))
    row = {"Model": name} | dict.fromkeys(runs) | {name: 100 * ours["unfamiliar"]}
    for kind, images in kinds.items():
        row[kind] = 100 * np.mean([answer.unfamiliar for answer in predictor.predict(images)])
    return row


def fine_tuned(run: keras_onn.Run, python: str) -> dict[str, Any]:
    result = run.folder.with_name(f"{run.folder.name}-timm.json")
    if not result.exists():
        script = Path(__file__).with_name("timm_finetune.py")
        command: list[Any] = [python, script, run.folder / "split.json", result]
        subprocess.run(command, check=True, env=TORCH_ENVIRONMENT)
    return json.loads(result.read_bytes())


def measure(name: str, data: Path, out: Path, timm_python: str | None) -> dict[str, Any]:
    run, minutes, megabytes = timed_run(data, out / name, *FLAGS.get(name, ()))
    test, predictor = held_out(run.records), keras_onn.Predictor(run)
    (plain, crop, *_), ours = run.metrics["models"], run.metrics["models"][-1]
    models = {"Plain backbone": plain, "Tuned crop": crop}
    if timm_python:
        models["Fine-tune, 448 px"] = rival = fine_tuned(run, timm_python)
    row = {"Set": name, "Test photos": len(test)}
    for title, model in (models | {"Ours": ours}).items():
        row[title] = accuracy(model["recall"], test, is_balanced=name != "grocery")
    if (boxes := data.with_name("boxes.csv")).exists():
        boxed = collect(data, out, for_training=False, boxes=boxes).records
        row["Hit (%)"] = 100 * hit_rate(predictor, boxed)["hits"]
    paths = [record.path for record in sample(test, 200)]
    predictor.predict(paths[:4])
    speed = len(paths) / seconds(lambda: predictor.predict(paths))
    row |= {"Chosen": ours["name"].removeprefix("Chosen: "), "Passes": ours["passes"]}
    row |= {"Photos/s": speed, "Minutes": minutes, "GB": megabytes / 1024}
    return row | ({"Fine-tune's minutes": rival["seconds"] / 60} if timm_python else {})


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--large", type=Path, help="default: `large` beside --data")
    parser.add_argument("--extra", type=Path, help="holds signs/ and retina/ with their photos")
    parser.add_argument("--sets", nargs="+", default=SETS, choices=SETS)
    parser.add_argument("--timm-python", default=sys.executable, help="one with timm, or ''")
    args = parser.parse_args(argv)
    roots = [*filter(None, [args.extra]), args.large or args.data.parent / "large"]
    rows = []
    for name in args.sets:
        manifests = [path for root in roots if (path := root / name / "manifest.csv").exists()]
        data = args.data if name == "grocery" else manifests[0]
        rows.append(measure(name, data, args.out, args.timm_python))
    publish(rows, args.out / "real.md")
    runs = {name: keras_onn.Run(args.out / name) for name in args.sets}
    publish([unfamiliar(name, runs) for name in runs], args.out / "unfamiliar.md")


if __name__ == "__main__":
    main()
