"""Figure 2 of the BRP paper: MNIST accuracy against hash length, with both reference networks.

python -m recipes.brp_hash_length --mnist FOLDER [--trials 50 --epochs 200]
"""

from collections import defaultdict
from collections.abc import Sequence

import keras
import numpy as np
from matplotlib.figure import Figure

from keras_onn.models.brp_classifier import BRPClassifier
from recipes import brp_experiment as lab


def main(argv: Sequence[str] | None = None) -> None:
    parser = lab.make_parser(__doc__.splitlines()[0], "brp_hash_length")
    lengths = [1, 5, 10, 20, 30, 45, 60, 85, 100]
    parser.add_argument("--lengths", type=int, nargs="+", default=lengths, help="in percent")
    parser.add_argument("--no-references", action="store_true", help="train only BRP networks")
    args = parser.parse_args(argv)
    data, validation, test = lab.load_splits(args)
    references = {"Dense hidden layer": args.units, "No hidden layer": None}
    if args.no_references:
        references = {}

    results = defaultdict(list)
    for seed in range(args.trials):
        keras.utils.set_random_seed(seed)
        for length in args.lengths:
            model = BRPClassifier.from_preset(
                "brp_paper", units=args.units, fraction=length / 100, seed=seed
            )
            lab.train_brp(model, data, validation, args.epochs)
            results[f"{length}%"].append(lab.accuracy(model, test))
        for name, units in references.items():
            model = lab.train(lab.reference(units), data, validation, args.epochs)
            results[name].append(lab.accuracy(model, test))
    for name, trials in results.items():
        print(f"{name:20}{np.mean(trials):6.2f}")

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    curve = np.array([results[f"{length}%"] for length in args.lengths])
    axes.errorbar(args.lengths, curve.mean(axis=1), curve.std(axis=1), marker="o", label="BRP")
    for name, color in zip(references, ("C1", "C2"), strict=False):
        axes.axhline(float(np.mean(results[name])), color=color, linestyle="--", label=name)
    axes.set(xlabel="Hash length (%)", ylabel="Test accuracy (%)")
    axes.legend()
    lab.write(args, results, figure)


if __name__ == "__main__":
    main()
