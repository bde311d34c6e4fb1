"""Accuracy against images a second, decoding included: `python -m benchmarks.speed`.

Accuracy is on the whole test split. Speed is on a sample of it, the best of interleaved rounds.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure
from PIL import Image
from scipy.special import softmax

import keras_onn
from benchmarks.common import make_parser, problem_of, publish, sample, seconds, splits, trained
from keras_onn import ONN, Predictor
from keras_onn.data.records import Record
from keras_onn.estimators.linear import Linear, Moments
from keras_onn.inference.evaluation import judge
from keras_onn.inference.metrics import encode
from keras_onn.layers.linear_unifier import normalize
from keras_onn.parallel import batched
from keras_onn.training.candidates import Problem
from keras_onn.training.store import Store
from keras_onn.training.view_features import ViewFeatures
from keras_onn.training.views import SHRINKAGES, ViewHead, merged_scale

Method = Callable[[Sequence[str]], object]
PLAIN_WAY = "The plain way"


def plain_way(model: ONN, head: Linear) -> Method:
    """The paper as a user would write it: Pillow crops, and 20 passes through Keras."""
    geometry, (side, _) = model.geometry, model.geometry.crop_size

    def classify(path: str) -> int:
        image = Image.open(path).convert("RGB")
        levels = [image.resize(size, Image.Resampling.BILINEAR) for size in geometry.sizes]
        views = [geometry.views[place] for stack in geometry.index for place in stack]
        crops = [levels[n].crop((x, y, x + side, y + side)) for n, y, x in views]
        features = model.backbone.predict_on_batch(np.array(crops, "float32"))
        features /= np.sqrt(np.mean(features**2, axis=1, keepdims=True))
        return softmax(head(features.reshape(len(geometry.index), -1)), axis=1).mean(0).argmax()

    return lambda paths: [classify(path) for path in paths]


def plain_way_head(
    features: ViewFeatures, problem: Problem, test: list[Record]
) -> tuple[Linear, float]:
    """LDA on each focal point's joined levels, tuned and refitted as ours is, and its accuracy."""
    index, scored = np.array(features.model.geometry.index), problem.folds.scored

    def rows(records: Sequence[Record]) -> np.ndarray:
        joined = np.asarray(normalize(features.load(records)))[:, index]
        return joined.reshape(*joined.shape[:2], -1)

    def add(photos: np.ndarray) -> None:
        targets = problem.targets[photos].repeat(len(index), axis=0)
        moments.add(np.concatenate(rows(problem.some(photos))), targets)

    def tune(shrinkage: float) -> tuple[float, float, float]:
        logits = moments.lda(shrinkage)(held)
        scale = problem.calibrate(logits)[0][0]
        merged = np.log(softmax(scale * logits, axis=2).mean(axis=1) + 1e-30)
        probabilities = softmax(merged * merged_scale(problem, merged), axis=1)
        return problem.loss(probabilities, scored), shrinkage, scale

    held = rows(problem.some(scored))
    moments = Moments(held.shape[2], len(problem.class_names))
    add(np.flatnonzero(problem.folds.fold < 0))
    _, shrinkage, scale = min(map(tune, SHRINKAGES))
    add(scored)
    head, labels = moments.lda(shrinkage).scaled(scale), encode(test, problem.class_names).argmax(1)
    return head, np.mean(softmax(head(rows(test)), axis=2).mean(1).argmax(1) == labels)


def fit_rivals(
    model: ONN, problem: Problem, store: Store, test: list[Record], backbone: str
) -> dict[str, tuple[ONN, float]]:
    """Each rival's model and test accuracy, with our head, tuning and refit."""
    labels = encode(test, problem.class_names).argmax(axis=1)

    def fit(base: ONN, *choices: tuple[str, list[int] | None]) -> tuple[ONN, float]:
        features = ViewFeatures(base, store)
        store.fill([*problem.records, *test], [features])
        heads = [ViewHead(problem, features, v or range(base.passes), p) for p, v in choices]
        tried = [head.candidate(str(n), may_stop=False) for n, head in enumerate(heads)]
        best = problem.choose(tried)
        fitted, views = best.assemble(), heads[int(best.name)].views
        return fitted, np.mean(np.argmax(fitted.logits(features.load(test, views)), 1) == labels)

    side = model.geometry.crop_size[0]
    centre, *corners = model.geometry.index
    tiles = [stack[-1] for stack in corners]
    doubled = keras_onn.build_backbone(backbone, crop_size=2 * side)
    points = [(0.5, 0.5), (0, 0), (0, 1), (1, 0), (1, 1)]
    five = model.replace(levels=2, base_size=side * 8 // 7, focal_points=points)
    return {
        f"Plain backbone, {side} px": fit(model, ("mean", [0])),
        f"Plain backbone, {2 * side} px": fit(
            model.replace(backbone=doubled, levels=1, zoom=1), ("mean", None)
        ),
        "Tuned centre crop": fit(model, *(("mean", [view]) for view in centre[1:])),
        "Five-crop averaging": fit(
            five.replace(views=range(1, 6)), ("per_view", None), ("mean", None)
        ),
        "S2-Wrapper method": fit(model, ("context", [0, *tiles])),
    }


def race(methods: dict[str, Method], paths: Sequence[str], rounds: int) -> dict[str, float]:
    """Images a second. The plain way's cost is the same for every image, so it gets fewer."""
    best = dict.fromkeys(methods, 0.0)
    for _ in range(rounds):
        for name, method in methods.items():
            some = paths[: max(len(paths) // 8, 1)] if name == PLAIN_WAY else paths
            method(some[:2])
            best[name] = max(best[name], len(some) / seconds(lambda: method(some)))  # noqa: B023
    return best


def plot(rows: Sequence[dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for row in rows:
        place = row["Images/s"], row["Top-1"]
        axes.plot(*place, "o", color="tab:red" if "Ours" in row["Method"] else "tab:blue")
        axes.annotate(row["Method"], place, (0, 6), textcoords="offset points", ha="center", size=8)
    axes.set(xscale="log", xlabel="Images a second", ylabel="Test top-1 (%)")
    axes.margins(0.13)
    figure.savefig(path, dpi=110)


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--timed", type=int, default=384, help="photos in the timed sample")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--backbone", default="MobileNetV3Large")
    parser.add_argument("--heavy", default="ResNet50", help="a second backbone, timed on all views")
    args = parser.parse_args(argv)

    run = trained(args.data, args.out / "grocery", backbone=args.backbone)
    (problem, _, store), test, ours = problem_of(run), splits(run)[2], Predictor(run)
    base = ours.model.replace(views=None, unifier="mean", merge="mean")
    rivals = fit_rivals(base, problem, store, test, args.backbone)
    features = ViewFeatures(base, store)
    head, plain_accuracy = plain_way_head(features, problem, test)
    labels = encode(test, base.class_names).argmax(axis=1)
    early = judge(ours, test)
    everything = np.argmax(ours.model.logits(features.load(test)), axis=1)

    signature = tf.saved_model.load(keras_onn.export(run, args.out / "served")).signatures

    def serve(paths: Sequence[str]) -> np.ndarray:
        batches = ([Path(path).read_bytes() for path in part] for part in batched(paths, 32))
        answers = [signature["serving_default"](image_bytes=tf.constant(b)) for b in batches]
        return np.concatenate([answer["probabilities"] for answer in answers]).argmax(axis=1)

    served = serve([record.path for record in test])
    print(f"The SavedModel gives predict's label for {np.mean(served == early.predicted):.2%}.")
    table: dict[str, tuple[Method, float, float]] = {
        name: (Predictor(model).predict, accuracy, model.passes)
        for name, (model, accuracy) in rivals.items()
    }
    passes = early.scores["passes"]
    table |= {
        PLAIN_WAY: (plain_way(base, head), plain_accuracy, np.size(base.geometry.index)),
        "Ours, all views": (
            lambda x: ours.predict(x, "all"),
            np.mean(everything == labels),
            base.passes,
        ),
        "Ours, SavedModel": (serve, np.mean(served == labels), passes),
        "Ours, Predictor": (ours.predict, early.scores["top1"], passes),
    }
    paths = [record.path for record in sample(test, args.timed)]
    speeds = race({name: row[0] for name, row in table.items()}, paths, args.rounds)
    rows = [
        {"Method": name, "Top-1": 100 * accuracy, "Passes": passes, "Images/s": speeds[name]}
        | {"Times the plain way": speeds[name] / speeds[PLAIN_WAY]}
        for name, (_, accuracy, passes) in table.items()
    ]
    publish(rows, args.out / "speed.md", digits=2)
    plot(rows, args.out / "speed.png")

    heavy = ONN(args.heavy, base.num_classes, unifier="per_view")
    heavy.unifier.logits.bias.assign(np.ones(base.num_classes))  # Only its speed matters.
    blank = Linear(np.zeros((4 * heavy.backbone.width, base.num_classes)), np.zeros(1))
    methods = {PLAIN_WAY: plain_way(heavy, blank), "ours": Predictor(heavy).predict}
    speeds = race(methods, paths[:32], args.rounds)
    print(f"{args.heavy}, all views: {speeds['ours'] / speeds[PLAIN_WAY]:.2f} times the plain way.")


if __name__ == "__main__":
    main()
