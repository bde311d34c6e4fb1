"""What the recipes for the BRP paper's figures share: flags, data, training and output."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from matplotlib.figure import Figure

from keras_onn.data.mnist import load_mnist
from keras_onn.models.brp_classifier import BRPClassifier


class Split(NamedTuple):
    images: np.ndarray
    labels: np.ndarray


def make_parser(description: str, out: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--mnist", type=Path, help="a folder of IDX files, in place of TFDS")
    parser.add_argument("--out", type=Path, default=Path("results", out), help="output folder")
    parser.add_argument("--trials", type=int, default=1, help="the paper has 50")
    parser.add_argument("--epochs", type=int, default=10, help="the paper has 200")
    parser.add_argument("--units", type=int, default=5000, help="hidden units")
    parser.add_argument("--train", type=int, default=12_000, help="training images")
    parser.add_argument("--held-out", type=int, default=2000, help="validation, and test, images")
    return parser


def load_splits(args: argparse.Namespace) -> tuple[Split, Split, Split]:
    """Training and validation images from the two ends of the training set, and test images."""
    images, labels = load_mnist(args.mnist, "train")
    if args.train + args.held_out > len(images):
        raise SystemExit(f"--train and --held-out must add up to at most {len(images)}")
    test = load_mnist(args.mnist, "test")
    # The test set is not in random order, so sample all of it.
    chosen = np.random.default_rng(0).permutation(len(test[1]))[: args.held_out]
    return (
        Split(images[: args.train], labels[: args.train]),
        Split(images[-args.held_out :], labels[-args.held_out :]),
        Split(test[0][chosen], test[1][chosen]),
    )


def predict(model: Callable, images: np.ndarray) -> np.ndarray:
    batches = (images[i : i + 500] for i in range(0, len(images), 500))
    return np.concatenate([keras.ops.convert_to_numpy(model(batch)) for batch in batches])


def accuracy(model: keras.Model, split: Split) -> float:
    """In percent."""
    scores = predict(model, split.images)
    return round(100 * float(np.mean(scores.argmax(axis=1) == split.labels)), 2)


def train(model: keras.Model, data: Split, validation: Split, epochs: int) -> keras.Model:
    """The paper's training: Adam at 0.001 on batches of 32, keeping the best epoch."""
    loss, adam = "sparse_categorical_crossentropy", keras.optimizers.Adam(0.001)
    model.compile(adam, loss, metrics=["accuracy"], steps_per_execution=25)
    best = keras.callbacks.EarlyStopping("val_accuracy", patience=epochs, restore_best_weights=True)
    model.fit(*data, 32, epochs, verbose=0, callbacks=[best], validation_data=tuple(validation))
    return model


def train_brp(model: BRPClassifier, data: Split, validation: Split, epochs: int) -> keras.Model:
    """As `train`, but the codes, which never change, are computed only once."""
    data, validation = (Split(predict(model.encode, x), y) for x, y in (data, validation))
    train(keras.Sequential([model.readout]), data, validation, epochs)
    return model


def reference(units: int | None, centered: bool = False) -> keras.Model:
    """A fully trained network, with or without a hidden layer or each image's mean."""
    images = keras.Input((28, 28, 1))
    x = keras.layers.Flatten()(images) / 255
    if centered:
        x = x - keras.ops.mean(x, axis=1, keepdims=True)
    if units:
        x = keras.layers.Dense(units, "relu", kernel_initializer="he_normal")(x)
    return keras.Model(images, keras.layers.Dense(10, "softmax", kernel_initializer="he_normal")(x))


def write(args: argparse.Namespace, results: dict[str, Any], figure: Figure) -> None:
    args.out.mkdir(parents=True, exist_ok=True)
    report = {"settings": vars(args), "accuracy": results}
    (args.out / "results.json").write_text(json.dumps(report, indent=2, default=str) + "\n")
    figure.savefig(args.out / "plot.png", dpi=80)
    print(f"Wrote results.json and plot.png to {args.out}")
