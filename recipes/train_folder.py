"""A folder of photos in, a served classifier out: `python recipes/train_folder.py DATA`."""

import argparse
from collections.abc import Sequence

import keras_onn


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="class folders, with or without split folders")
    parser.add_argument("--out", default="run")
    parser.add_argument("--backbone", default="MobileNetV3Large")
    args = parser.parse_args(argv)

    run = keras_onn.train(args.data, args.out, backbone=args.backbone)
    examples = [record.path for record in run.records[-3:]]
    for result in keras_onn.Predictor(run).predict(examples):
        print(f"{result.path}: {result.label} ({result.probability:.0%}, {result.passes} passes)")
    print("Exported to", keras_onn.export(run, run.folder / "served"))


if __name__ == "__main__":
    main()
