"""Every interface, small and large, beside a baseline: `python -m benchmarks.interfaces`.

A ratio is our time over the baseline's, so lower is better.
"""

import itertools
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

import keras_onn
from benchmarks.common import make_parser, publish, run_command, seconds, splits, trained
from keras_onn.data.checking import check
from keras_onn.data.collection import Collection
from keras_onn.data.records import Record
from keras_onn.layers import FocalCrop, ZoomPyramid
from keras_onn.training import Stages
from keras_onn.training.gradient import FINE_TUNING

Job = Callable[[], object]


def warm_seconds(job: Job) -> float:
    """The best of a few runs after the first; a slow job gets one."""
    job()
    first = seconds(job)
    return first if first > 0.5 else min(first, seconds(job), seconds(job))


def layer_jobs(pixels: tf.Tensor) -> dict[str, tuple[Job, Job]]:
    """Beside TensorFlow's own antialiased resize, and its `crop_and_resize`."""
    pyramid, crop = ZoomPyramid(4, 224, 1.683), tf.function(FocalCrop(224))
    ours = tf.function(pyramid)
    native = tf.function(lambda x: [tf.image.resize(x, s, antialias=True) for s in pyramid.sizes])
    levels, owners = ours(pixels), tf.repeat(tf.range(len(pixels)), 5)
    boxes = tf.tile([[0.2, 0.2, 0.7, 0.7]], (len(owners), 1))
    cut = tf.function(
        lambda xs: [tf.image.crop_and_resize(x, boxes, owners, (224, 224)) for x in xs]
    )
    return {
        "ZoomPyramid": (lambda: ours(pixels), lambda: native(pixels)),
        "FocalCrop": (lambda: crop(levels), lambda: cut(levels)),
    }


def model_jobs(model: keras_onn.ONN, served: Path) -> Callable[..., dict[str, tuple[Job, Job]]]:
    """Beside the same passes of the bare Keras backbone, with nothing decoded, cut or merged."""
    model.backbone.trainable = False
    model.compile("adam", "sparse_categorical_crossentropy")
    predictor = keras_onn.Predictor(model)
    serve = tf.saved_model.load(keras_onn.export(model, served)).signatures["serving_default"]

    def jobs(path: Path, pixels: tf.Tensor) -> dict[str, tuple[Job, Job]]:
        count = len(pixels)
        crops, labels = tf.zeros((model.passes, 224, 224, 3)), np.zeros(count)
        files = tf.constant([path.read_bytes()] * count)

        def bare() -> object:
            return [model.backbone.predict_on_batch(crops) for _ in range(count)]

        return {
            "model(images)": (lambda: model.predict_on_batch(pixels), bare),
            "fit, frozen": (lambda: model.train_on_batch(pixels, labels), bare),
            "Predictor": (lambda: predictor.predict([path] * count), bare),
            "SavedModel": (lambda: serve(image_bytes=files), bare),
        }

    return jobs


def waiting_share(photo: Path, out: Path) -> float:
    """The share of a fine-tuning epoch in which the optimiser waits for its next batch."""
    kinds = ["train"] * 96 + ["val"]
    records = check([Record(str(photo), (str(n % 2),), s) for n, s in enumerate(kinds)]).records
    model = keras_onn.ONN("MobileNetV3Large", 2, unifier="mean")
    stages = Stages(model, Collection(records, ["0", "1"], False, [], [], {}), out / "waiting")
    asked, given = [], []

    def timed(batches: Iterable[object], *_: object) -> Iterator[object]:
        for batch in batches:
            given.append(time.perf_counter())
            yield batch
            asked.append(time.perf_counter())

    with mock.patch("keras_onn.training.paper.loop.progress", timed):
        stages.focal_point_training(replace(FINE_TUNING, epochs=1))
    shutil.rmtree(out / "waiting")
    # The first step traces the graph, and is left out.
    return float(np.sum(np.subtract(given[1:], asked[:-1])) / (asked[-1] - asked[0]))


def commands(run: keras_onn.Run, photos: dict[str, Path], out: Path) -> list[dict[str, object]]:
    """Beside the time that importing TensorFlow takes."""
    python = [sys.executable, "-c", "import tensorflow"]
    baseline = warm_seconds(lambda: subprocess.run(python, capture_output=True, check=True))
    jobs: dict[str, tuple] = {"--help": ("--help",), "presets": ("presets",)}
    jobs["export"] = ("export", run.folder, out / "served")
    for size, path in photos.items():
        jobs[f"predict, {size}"] = ("predict", run.folder, path)
        jobs[f"predict 32, {size}"] = ("predict", run.folder, *[path] * 32)
        jobs[f"explain, {size}"] = ("explain", run.folder, path, "--out", out / "explain.png")
        jobs[f"search, {size}"] = ("search", run.folder, path)
    times = {name: run_command(*job)[0] for name, job in jobs.items()}
    return [{"Command": name, "Seconds": t, "Ratio": t / baseline} for name, t in times.items()]


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--backbones", nargs="*", default=["MobileNetV3Large", "ResNet50"])
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    args = parser.parse_args(argv)
    run = trained(args.data, args.out / "grocery")
    photos = {"348 px": Path(splits(run)[2][0].path), "12 MP": args.out / "12mp.jpg"}
    enlarged = np.asarray(Image.open(photos["348 px"]).resize((4000, 3000)))
    grain = np.random.default_rng(0).normal(0, 4, (3000, 4000, 1))
    Image.fromarray((enlarged + grain).clip(0, 255).astype("uint8")).save(
        photos["12 MP"], quality=90
    )

    makers: dict[str, Callable[..., dict[str, tuple[Job, Job]]]] = {"": lambda _, x: layer_jobs(x)}
    for name in args.backbones:  # Six views, and no early exit, so that every row does equal work.
        keras.utils.set_random_seed(0)
        model = keras_onn.ONN(name, 10, levels=2, unifier="per_view")
        model.unifier.logits.bias.assign(np.ones(10))  # Only its speed matters.
        makers[f", {name}"] = model_jobs(model, args.out / "served")
    rows: dict[str, dict[str, object]] = {}
    for suffix, batch, size in itertools.product(makers, args.batches, photos):
        pixels = tf.repeat(np.asarray(Image.open(photos[size]))[None], batch, axis=0)
        baselines: dict[Job, float] = {}
        for name, (ours, baseline) in makers[suffix](photos[size], pixels).items():
            baselines[baseline] = baselines.get(baseline) or warm_seconds(baseline)
            row = rows.setdefault(name + suffix, {"Interface": name + suffix})
            row[f"{batch} x {size}"] = warm_seconds(ours) / baselines[baseline]
    publish(list(rows.values()), args.out / "interfaces.md", digits=2)
    publish(commands(run, photos, args.out), args.out / "commands.md")
    for size, photo in photos.items():
        share = waiting_share(photo, args.out)
        print(f"Fine-tuning on {size} waits for input {share:.1%} of the time.")


if __name__ == "__main__":
    main()
