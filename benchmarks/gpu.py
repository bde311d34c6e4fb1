"""The layers and models on an accelerator: `KERAS_BACKEND=jax python -m benchmarks.gpu`.

It needs no TensorFlow and no data. Each job is compiled, takes random pixels that are already on
the device, and is timed beside a baseline. Weights are random, which does not change the time.
"""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import keras
import numpy as np
from tabulate import tabulate

from keras_onn import ONN
from keras_onn.geometry import PAPER_FOCAL_POINTS
from keras_onn.layers import BinaryRandomProjection, FocalCrop, WinnerTakeAll, ZoomPyramid

Job = Callable[[], Any]
Case = tuple[str, str, Job, Job]  # what, on which input, ours, the baseline
PHOTOS = {"1 x 348 px": (1, 348, 348), "32 x 348 px": (32, 348, 348), "8 x 12 MP": (8, 3000, 4000)}


def pixels(*shape: int) -> jax.Array:
    return jax.random.bits(jax.random.key(0), shape, "uint8")


def compiled(function: Callable, *inputs: Any) -> Job:
    graph = jax.jit(function)
    return lambda: graph(*inputs)


def predicting(model: keras.Model, inputs: jax.Array) -> Job:
    weights = (model.trainable_variables, model.non_trainable_variables)
    values = ([variable.value for variable in group] for group in weights)
    return compiled(lambda *state: model.stateless_call(*state)[0], *values, inputs)


def training(model: keras.Model, inputs: jax.Array) -> Job:
    model.compile("adam", "sparse_categorical_crossentropy")
    labels = np.zeros(len(inputs), "int32")
    return lambda: model.train_on_batch(inputs, labels)


def zoom_layers(name: str) -> Iterator[Case]:
    images, pyramid = pixels(*PHOTOS[name], 3), ZoomPyramid(4, 224, zoom=1.683)
    points = np.tile(np.array(PAPER_FOCAL_POINTS, "float32"), (len(images), 1, 1))

    def resize(x: jax.Array) -> list[jax.Array]:
        return [jax.image.resize(x, (len(x), *size, 3), "bilinear") for size in pyramid.sizes]

    def window(level: jax.Array, point: jax.Array) -> jax.Array:
        left, top = (point * len(level) - 112).round().clip(0).astype("int32")
        return jax.lax.dynamic_slice(level, (top, left, 0), (224, 224, 3))

    def slices(levels: list[jax.Array], points: jax.Array) -> jax.Array:
        windows = jax.vmap(jax.vmap(window, (None, 0)))
        return jax.numpy.stack([windows(level, points) for level in levels], axis=2)

    ours = compiled(pyramid, images)
    yield "ZoomPyramid", name, ours, compiled(resize, images)
    inputs = ours(), points
    yield "FocalCrop", name, compiled(FocalCrop(224), *inputs), compiled(slices, *inputs)


def zoom_models(backbone: str, names: Sequence[str]) -> Iterator[Case]:
    model = ONN(backbone, 10, weights=None)
    for name in names:
        images = pixels(*PHOTOS[name], 3)
        crops = pixels(len(images) * model.passes, 224, 224, 3)
        yield f"ONN, {backbone}", name, predicting(model, images), predicting(model.backbone, crops)


def training_step(backbone: str, batch: int) -> Case:
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    model = ONN(backbone, 10, weights=None)
    plain = keras.Sequential([model.backbone, keras.layers.Dense(10, "softmax")])
    keras.mixed_precision.set_global_policy("float32")
    ours = training(model, pixels(batch, 348, 348, 3))
    baseline = training(plain, pixels(batch * model.passes, 224, 224, 3))
    return f"Training step in bfloat16, {backbone}", f"{batch} x 348 px", ours, baseline


def hashing(batch: int) -> Case:
    images = pixels(batch, 28, 28, 1).astype("float32")
    projection = BinaryRandomProjection(5000, patch_size=10, seed=0)
    ours = keras.Sequential([keras.Input((28, 28, 1)), projection, WinnerTakeAll(fraction=0.1)])
    kernel = pixels(784, 5000).astype("float32")
    dense = compiled(lambda x, w: jax.lax.top_k(x.reshape(batch, -1) @ w, 500), images, kernel)
    return "Projection and winner-take-all", f"{batch} x 28 px", predicting(ours, images), dense


def milliseconds(job: Job, repeats: int) -> float:
    times = []
    for _ in range(repeats + 3):
        start = time.perf_counter()
        jax.block_until_ready(job())
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times[3:]))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbones", nargs="*", default=["MobileNetV3Large", "ResNet50"])
    parser.add_argument("--repeats", type=int, default=30)
    args = parser.parse_args(argv)

    def cases() -> Iterator[Case]:
        for name in PHOTOS:
            yield from zoom_layers(name)
        yield from map(hashing, (1, 1024))
        for backbone in args.backbones:
            yield from zoom_models(backbone, list(PHOTOS))
        yield from (training_step(backbone, 8) for backbone in args.backbones[-1:])

    rows = []
    for job, inputs, *functions in cases():
        ours, baseline = (milliseconds(function, args.repeats) for function in functions)
        rows.append([job, inputs, ours, ours / baseline])
        print(f"{job}, {inputs}: {ours:.2f} ms against {baseline:.2f}", flush=True)
    print(jax.devices()[0].device_kind, "with JAX", jax.__version__)
    print(tabulate(rows, ["Job", "Input", "Ours (ms)", "Over the baseline"], "github", ".2f"))


if __name__ == "__main__":
    main()
