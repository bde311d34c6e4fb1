"""The unifiers and the multi-label head on a small set: `python -m benchmarks.variants`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from PIL import Image

import keras_onn
from benchmarks.common import (
    make_parser,
    problem_of,
    publish,
    small_set,
    splits,
    trained,
    write_manifest,
)
from keras_onn.data.images import read_image
from keras_onn.inference.evaluation import judge
from keras_onn.training.gradient import GradientTrainer

BACKBONE = "MobileNetV3Small"


def stacked(run: keras_onn.Run, data: Path, epochs: int) -> keras_onn.ONN:
    """Starts from the pretrained weights, and trains the head, then all but BatchNorm."""
    names = run.load_model().class_names
    model = keras_onn.ONN(BACKBONE, class_names=names, unifier="stacked", focal_points=[(0.5, 0.5)])
    train, val = (keras_onn.data.load(data, split, batch_size=16) for split in ("train", "val"))
    for rate, is_trainable in ((3e-3, False), (3e-5, True)):
        for layer in model.backbone.layers:
            is_norm = isinstance(layer, keras.layers.BatchNormalization)
            layer.trainable = is_trainable and not is_norm
        model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
        best = keras.callbacks.EarlyStopping(patience=epochs, restore_best_weights=True)
        model.fit(train, epochs=epochs, validation_data=val, callbacks=[best], verbose=0)
    return model


def mosaics(run: keras_onn.Run, out: Path) -> Path:
    """Synthetic images of four photos each, labelled with all four classes."""
    rng, rows = np.random.default_rng(0), []
    for records, count in zip(splits(run), (300, 60, 150), strict=True):
        for number in range(count):
            chosen = [records[n] for n in rng.choice(len(records), 4, replace=False)]
            mosaic = Image.new("RGB", (448, 448))
            for place, record in enumerate(chosen):
                mosaic.paste(
                    read_image(record.path, (224, 224)), (place % 2 * 224, place // 2 * 224)
                )
            path = out.resolve() / f"{chosen[0].split}-{number}.jpg"
            out.mkdir(exist_ok=True)
            mosaic.save(path, quality=90)
            rows.append((str(path), ";".join({r.labels[0] for r in chosen}), str(chosen[0].split)))
    return write_manifest(out / "mosaics.csv", rows, "labels")


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument(
        "--epochs", type=int, default=6, help="of each of the stacked model's phases"
    )
    args = parser.parse_args(argv)
    data = small_set(args.data, args.out)
    run = trained(data, args.out / "variants", backbone=BACKBONE)
    models: list[dict[str, Any]] = run.metrics["models"]
    problem, collection, store = problem_of(run)
    trainer, others = GradientTrainer(problem, collection, store), {}
    for unifier in ("dense", "fold"):  # `train` would keep them only if they won.
        model = keras_onn.ONN(BACKBONE, class_names=collection.class_names, unifier=unifier)
        others[unifier] = trainer.unify(model, unifier).assemble()
    others |= {f"The same fold, {n} levels": others["fold"].replace(levels=n) for n in (3, 6)}
    others["Stacked levels, one focal point"] = stacked(run, data, args.epochs)
    for name, model in others.items():
        models.append({"name": name} | judge(keras_onn.Predictor(model), splits(run)[2]).scores)
    rows = [{"Model": m["name"], "Top-1": 100 * m["top1"], "Passes": m["passes"]} for m in models]
    publish(rows, args.out / "variants.md")

    several = trained(
        mosaics(run, args.out / "mosaics"), args.out / "mosaics-run", backbone=BACKBONE
    )
    models = several.metrics["models"]
    rows = [{"Model": m["name"], "mAP": 100 * m["map"], "Passes": m["passes"]} for m in models]
    publish(rows, args.out / "multi_label.md")


if __name__ == "__main__":
    main()
