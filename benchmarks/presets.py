"""The figures that `keras-onn presets` shows: `python -m benchmarks.presets`.

Copy the `measured.json` that it writes to `keras_onn/models/`.
"""

from collections.abc import Sequence
from typing import Any

import keras_onn
from benchmarks.common import make_parser, publish, sample, seconds, small_set, splits, trained
from keras_onn.files import write_json
from keras_onn.models.onn_presets import ONN_PRESETS


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--train-only", action="store_true", help="leave the timing for later")
    args = parser.parse_args(argv)
    data = small_set(args.data, args.out)
    names = [name for name, preset in ONN_PRESETS.items() if preset.training == "solve"]
    runs = {name: trained(data, args.out / name, preset=name) for name in names}
    if args.train_only:
        return

    measured: dict[str, dict[str, Any]] = {}
    for name, run in runs.items():
        plain, *_, ours = run.metrics["models"]
        paths = [record.path for record in sample(splits(run)[2], 64)]
        predictor = keras_onn.Predictor(run)
        predictor.predict(paths[:2])
        measured[name] = {
            "Plain": round(100 * plain["top1"], 1),
            "Top-1": round(100 * ours["top1"], 1),
            "Passes": round(ours["passes"], 1),
            "Images/s": round(len(paths) / seconds(lambda: predictor.predict(paths))),  # noqa: B023
            "MB": round((run.folder / "model.keras").stat().st_size / 1e6),
        }
    caption = (
        f"Top-1 in % on {ours['images']} test photos of a third of the Grocery Store classes, from "
        "8 training\nphotos a class, so about 4 points is noise. Plain is the backbone alone. "
        "Speed is on 2 cores."
    )
    write_json(args.out / "measured.json", {"caption": caption, "presets": measured})
    publish([{"Preset": name} | row for name, row in measured.items()], args.out / "presets.md")


if __name__ == "__main__":
    main()
