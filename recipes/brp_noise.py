"""Figure 3 of the BRP paper, for four kinds of noise: train on clean MNIST, test on noisy.

python -m recipes.brp_noise --mnist FOLDER [--trials 50 --epochs 200]
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
from matplotlib.figure import Figure

from keras_onn.data.noise import NOISE_KINDS, add_noise
from keras_onn.models.brp_classifier import BRPClassifier
from recipes import brp_experiment as lab


def trained_models(
    args: argparse.Namespace, data: lab.Split, validation: lab.Split, seed: int
) -> Iterator[tuple[str, keras.Model]]:
    keras.utils.set_random_seed(seed)
    for name, centered in (("Dense", False), ("Dense, mean subtracted", True)):
        yield name, lab.train(lab.reference(args.units, centered), data, validation, args.epochs)
    model = BRPClassifier.from_preset("brp_paper", units=args.units, seed=seed)
    yield "brp_paper", lab.train_brp(model, data, validation, args.epochs)
    for name, units in (("brp_mnist", args.units), ("brp_conv", args.filters)):
        model = BRPClassifier.from_preset(name, units=units, seed=seed)
        model.fit_readout(*data)
        yield name, model


def main(argv: Sequence[str] | None = None) -> None:
    parser = lab.make_parser(__doc__.splitlines()[0], "brp_noise")
    parser.add_argument("--filters", type=int, default=64, help="of brp_conv")
    parser.add_argument("--intensities", type=int, nargs="+", default=[0, 20, 50, 100, 150, 200])
    args = parser.parse_args(argv)
    data, validation, test = lab.load_splits(args)

    results: dict[str, Any] = {kind: defaultdict(list) for kind in NOISE_KINDS}
    for seed in range(args.trials):
        for name, model in trained_models(args, data, validation, seed):
            for kind, curves in results.items():
                noisy = (add_noise(test.images, kind, level, seed) for level in args.intensities)
                curves[name].append([lab.accuracy(model, lab.Split(x, test.labels)) for x in noisy])

    figure = Figure(figsize=(11, 3.2), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True)
    for axes, (kind, curves) in zip(panels, results.items(), strict=True):
        print(f"{kind + ' noise':26}" + "".join(f"{level:7}" for level in args.intensities))
        for name, trials in curves.items():
            mean = np.mean(trials, axis=0)
            print(f"  {name:24}" + "".join(f"{value:7.2f}" for value in mean))
            axes.plot(args.intensities, mean, marker=".", label=name)
        axes.set(title=kind, xlabel="Intensity")
    panels[0].set_ylabel("Test accuracy (%)")
    panels[-1].legend()
    lab.write(args, results, figure)


if __name__ == "__main__":
    main()
