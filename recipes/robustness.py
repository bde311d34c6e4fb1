"""Tests the ONN paper's two untested claims on a run's test split, beside the plain backbone.

python recipes/robustness.py RUN scale        # smaller objects, and loose boxes
python recipes/robustness.py RUN adversarial  # FGSM and PGD, direct and transferred
"""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image
from tabulate import tabulate

import keras_onn
from keras_onn.data.collection import collect
from keras_onn.data.images import read_image
from keras_onn.data.records import held_out
from keras_onn.training.candidates import Problem
from keras_onn.training.frozen import Views
from keras_onn.training.store import Store

Images = list[Image.Image]
READING = ("images", "path_column", "label_column", "seed")  # The settings that decide the data.


def plain_backbone(run: keras_onn.Run, model: keras_onn.ONN) -> keras_onn.ONN:
    """The plain backbone, with its head fitted as `train` fits it, from the run's cache."""
    options = {name: value for name, value in run.settings.items() if name in READING}
    problem = Problem.of(
        collect(run.settings["data"], run.cache / "images", **options), model.normal
    )
    views = Views(model.replace(views=None), Store(run.cache, value_range=model.value_range))
    return views.rivals(problem).rivals[0].assemble()


def shrunk(
    image: Image.Image, share: float, rng: np.random.Generator, is_loose: bool
) -> Image.Image:
    """The photo at `share` of a grey frame's side: in its middle or, for a loose box, anywhere."""
    size = np.round(np.array(image.size) / share).astype(int)
    corner = (size - image.size) * (rng.random(2) if is_loose else 0.5)
    frame = Image.new("RGB", tuple(size.tolist()), "grey")
    frame.paste(image, tuple(corner.astype(int).tolist()))
    return frame


def attacker(model: keras_onn.ONN) -> Callable[[Images, np.ndarray, float, int], Images]:
    """Untargeted L-infinity attacks through the whole model. One step is FGSM, several are PGD."""

    @tf.function(input_signature=[tf.TensorSpec((1, None, None, 3)), tf.TensorSpec((), "int64")])
    def ascent(pixels: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
        # The margin, unlike the log loss, keeps a gradient when the model is very sure.
        logs = tf.math.log(model(pixels)[0] + 1e-30)
        margin = tf.reduce_max(logs - 1e9 * tf.one_hot(label, len(logs))) - logs[label]
        return tf.sign(tf.gradients(margin, pixels)[0])

    def attack(images: Images, labels: np.ndarray, epsilon: float, steps: int) -> Images:
        attacked = []
        for image, label in zip(images, labels, strict=True):
            clean = pixels = np.asarray(image, "float32")[None]
            for _ in range(steps):
                pixels = pixels + min(1, 2.5 / steps) * epsilon * ascent(pixels, label).numpy()
                pixels = pixels.clip(clean - epsilon, clean + epsilon).clip(0, 255)
            attacked.append(Image.fromarray(pixels[0].round().astype("uint8")))
        return attacked

    return attack


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=keras_onn.Run)
    parser.add_argument("claim", choices=["scale", "adversarial"])
    parser.add_argument("--images", type=int, default=200, help="a seeded sample of the test split")
    parser.add_argument("--epsilon", type=float, default=2, help="on the 0..255 scale")
    parser.add_argument("--steps", type=int, default=5, help="of PGD")
    parser.add_argument("--out", type=Path, default=Path("results"))
    args = parser.parse_args(argv)

    rng, ours = np.random.default_rng(0), args.run.load_model()
    if not isinstance(ours, keras_onn.ONN):
        parser.error("The claims are about views, but this run chose another kind of model.")
    classes = {(name,) for name in ours.class_names}
    test = [record for record in held_out(args.run.records) if record.labels in classes]
    if ours.multi_label or not test:
        parser.error("The run needs a test split, with one of its classes for each image.")
    plain = plain_backbone(args.run, ours)
    records = [test[n] for n in rng.permutation(len(test))[: args.images]]
    images = [
        read_image(record.path, ours.geometry.base_size, ours.value_range) for record in records
    ]
    labels = np.array([ours.class_names.index(record.labels[0]) for record in records])

    cases = {"Clean": images}
    if args.claim == "scale":
        for share in (0.7, 0.5):
            for name, is_loose in (("Centred", False), ("Loose box", True)):
                cases[f"{name}, {share:.0%} of the side"] = [
                    shrunk(i, share, rng, is_loose) for i in images
                ]
    else:
        for target, attack in (("plain backbone", attacker(plain)), ("ONN", attacker(ours))):
            for name, steps in (("FGSM", 1), ("PGD", args.steps)):
                cases[f"{name} on the {target}"] = attack(images, labels, args.epsilon, steps)

    look, plain_look = keras_onn.Predictor(ours).look, keras_onn.Predictor(plain).look
    rows = []
    for name, case in cases.items():
        answers = plain_look(case), look(case), look(case, ours.passes)
        rows.append([name, *(100 * np.mean(a.probabilities.argmax(1) == labels) for a in answers)])
    headers = [
        f"Top-1 on {len(images)} images",
        "Plain backbone",
        "ONN, early exit",
        "ONN, all views",
    ]
    text = tabulate(rows, headers, "github", ".1f")
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / f"robustness_{args.claim}.md").write_text(text + "\n")
    print(text)


if __name__ == "__main__":
    main()
