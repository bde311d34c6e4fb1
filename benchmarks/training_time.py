"""What the engine and early exit save in `train`: `python -m benchmarks.training_time`."""

import tempfile
from dataclasses import replace
from functools import partial
from unittest import mock

import keras_onn
from benchmarks.common import make_parser, publish, seconds
from keras_onn.models.onn_presets import DEFAULT_PRESET, ONN_PRESETS


def main() -> None:
    args = make_parser(__doc__).parse_args()
    default = ONN_PRESETS[DEFAULT_PRESET]
    ways = {
        "The default": ("auto", default),
        "On Keras, scoring with all views": ("keras", replace(default, is_thrifty=False)),
    }
    times = {}
    for name, (engine, preset) in ways.items():
        with (
            tempfile.TemporaryDirectory() as out,
            mock.patch.dict(ONN_PRESETS, {DEFAULT_PRESET: preset}),
        ):
            times[name] = seconds(partial(keras_onn.train, args.data, out, engine=engine))
    rows = [{"Way": n, "Seconds": t, "Ratio": t / times["The default"]} for n, t in times.items()]
    publish(rows, args.out / "training_time.md", digits=2)


if __name__ == "__main__":
    main()
