"""The ONN paper's Table 1, for any data and backbone: `python recipes/table1.py DATA`.

The defaults are the paper's, and need a GPU. Each stage trains until its validation loss stops
falling. Run it again after an interruption, and it goes on.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import keras
from tabulate import tabulate

import keras_onn
from keras_onn.data.collection import collect
from keras_onn.training import Recipe, Stages


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, default=Path("results/table1"))
    parser.add_argument("--levels", type=int, nargs="+", default=[4, 8], choices=[4, 8])
    parser.add_argument("--backbone", help="in place of the paper's VGG16 with dropout")
    parser.add_argument("--crop-size", type=int, default=224)
    parser.add_argument("--base-size", type=int, help="default: the paper's zoom, up to 1068 px")
    parser.add_argument(
        "--epochs", type=int, nargs=3, default=[100] * 3, help="the most for each stage"
    )
    parser.add_argument("--patience", type=int, default=10, help="epochs without a lower loss")
    parser.add_argument("--learning-rate", type=float, default=1e-3)
    parser.add_argument(
        "--random-start", action="store_true", help="of the unifier, as in the paper"
    )
    parser.add_argument("--optimizer", default="sgd", choices=["sgd", "adamw"])
    parser.add_argument("--unfrozen", type=float, default=1.0, help="the share that trains")
    args = parser.parse_args(argv)

    data = collect(args.data, args.out / "images")
    split = "test" if data.split("test") else "val"
    baseline, focal, unify = (
        Recipe(
            n, args.optimizer, args.learning_rate, patience=args.patience, unfrozen=args.unfrozen
        )
        for n in args.epochs
    )
    table = {"": ["Baseline", "Focal point training", "Unification", "Merging"]}
    notes = []
    for levels in args.levels:
        keras.utils.set_random_seed(0)
        options = {"class_names": data.class_names, "crop_size": args.crop_size}
        options |= {"base_size": args.base_size} if args.base_size else {}
        if args.backbone:
            options["backbone"] = keras_onn.build_backbone(args.backbone, crop_size=args.crop_size)
            options["feature_layer"] = None
        model = keras_onn.ONN.from_preset(f"onn_vgg16_l{levels}", **options)

        stages = Stages(model, data, args.out)
        histories = [stages.baseline(baseline)]
        rows = [stages.score_backbone(split)]
        histories.append(stages.focal_point_training(focal))
        rows.append(stages.score_backbone(split))
        histories.append(stages.unification(unify, solved_start=not args.random_start))
        rows += [stages.score_unified(split), stages.score_merged(split)]
        for key in ("top1", "top5"):
            table[f"L={levels} {key}"] = [100 * row[key] for row in rows]
        for name, losses, most in zip(table[""], histories, args.epochs, strict=False):
            ending = "it reached --epochs" if len(losses) == most else "it stopped improving"
            notes.append(f"L={levels}, {name}: {ending} at epoch {len(losses)}.")

    text = f"Accuracy in % on the {split} split.\n\n{tabulate(table, 'keys', 'github', '.1f')}"
    text += "\n\n" + "\n".join(notes)
    (args.out / "table1.md").write_text(text + "\n")
    print(text)


if __name__ == "__main__":
    main()
