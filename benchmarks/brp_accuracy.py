"""MNIST test accuracy of the closed-form BRP presets, fitted on the clean training set.

    python -m benchmarks.brp_accuracy --mnist FOLDER

The rival, `dense`, is a fully trained network that sees each image with its mean subtracted.
"""

import argparse
import json
import time
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from keras_onn.data.mnist import load_mnist
from keras_onn.data.noise import add_noise
from keras_onn.models.brp_classifier import BRPClassifier
from recipes import brp_experiment as lab

MODELS = ["brp_mnist", "brp_conv", "brp_mnist:prototypes", "dense"]


def fit(name: str, data: lab.Split, units: int | None, epochs: int) -> keras.Model:
    keras.utils.set_random_seed(0)
    if name == "dense":
        kept = len(data.labels) * 29 // 30  # the rest picks the best epoch
        train, validation = (
            lab.Split(data.images[part], data.labels[part])
            for part in (slice(kept), slice(kept, None))
        )
        return lab.train(lab.reference(units or 5000, centered=True), train, validation, epochs)
    preset, _, method = name.partition(":")
    model = BRPClassifier.from_preset(preset, **({"units": units} if units else {}))
    model.fit_readout(*data, method=method or "ridge")
    return model


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mnist", type=Path, help="a folder of IDX files, in place of TFDS")
    parser.add_argument("--out", type=Path, default=Path("results/brp_accuracy"))
    parser.add_argument("--models", nargs="+", default=MODELS, help="PRESET[:prototypes] or dense")
    parser.add_argument("--images", type=int, help="use only this many of each split")
    parser.add_argument("--units", type=int, help="in place of each model's own")
    parser.add_argument("--epochs", type=int, default=3, help="of the dense network")
    args = parser.parse_args(argv)
    data, test = (
        lab.Split(*(part[: args.images] for part in load_mnist(args.mnist, split)))
        for split in ("train", "test")
    )

    results = {}
    for name in args.models:
        start = time.perf_counter()
        model = fit(name, data, args.units, args.epochs)
        row = {"fit_seconds": round(time.perf_counter() - start, 1)}
        for level in (0, 50, 100, 150):
            noisy = lab.Split(add_noise(test.images, "paper", level), test.labels)
            row[f"accuracy_{level}"] = lab.accuracy(model, noisy)
        confidence = np.max(lab.predict(model, test.images), axis=1).mean()
        results[name] = row | {"confidence_0": round(100 * float(confidence), 2)}
        print(name, results[name], flush=True)
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "results.json").write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
