"""Small detail anywhere, on synthetic sets: `python -m benchmarks.small_detail SET`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

import keras_onn
from benchmarks.common import make_parser, publish, sample, splits, timed_run
from benchmarks.synthetic import draw_far_away, draw_flaws, draw_strips
from keras_onn.data.collection import collect

# What draws each set, and its photos and flaws: to train on, and to test on.
FLAWED = {
    "flaws": (draw_flaws, (800, 40), (700, 200)),
    "strips": (draw_strips, (200, 40), (300, 100)),
}


def train(name: str, out: Path) -> keras_onn.Run:
    run, minutes, megabytes = timed_run(out / name, out / f"{name}-run")
    rows = []
    for model in run.metrics["models"]:
        row = {"Model": model["name"], "Top-1": 100 * model["top1"]}
        if name in FLAWED:
            row["Balanced"], sound = 100 * model["balanced"], 100 * model["recall"]["sound"]
            row |= {"Found": 2 * row["Balanced"] - sound, "False alarms": 100 - sound}
        rows.append(row | {"Passes": model["passes"]})
    publish(rows, out / f"{name}.md")
    print(f"`train` took {minutes:.1f} minutes and {megabytes / 1024:.1f} GB.")
    return run


def far_away(data: Path, out: Path, searched: int) -> None:
    boxes = draw_far_away(collect(data, out).records, out.resolve() / "far_away")
    run = train("far_away", out)
    predictor, test = keras_onn.Predictor(run), splits(run)[2]
    centred, overlaps = [], []
    for record in sample(test, searched):
        found = np.array(keras_onn.search(predictor, record.path, top=1)[0].box) / 1400
        true = np.array(boxes[record.path])
        centre = (found[:2] + found[2:]) / 2
        centred.append((true[:2] <= centre).all() and (centre <= true[2:]).all())
        shared = (np.minimum(found, true)[2:] - np.maximum(found, true)[:2]).clip(0).prod()
        overlaps.append(shared / ((found[2:] - found[:2]).prod() + 0.25**2 - shared))
    print(
        f"search, {len(centred)} images: the top box's centre is on the product in "
        f"{np.mean(centred):.1%}; its median IoU is {np.median(overlaps):.2f}."
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("set", choices=[*FLAWED, "far_away"])
    parser.add_argument("--searched", type=int, default=200, help="test images for `search`")
    parser.add_argument("--seed", type=int, default=0, help="of the flawed parts")
    args = parser.parse_args(argv)
    if args.set not in FLAWED:
        return far_away(args.data, args.out, args.searched)
    draw, *counts = FLAWED[args.set]
    for number, split in enumerate(("train", "test")):
        draw(args.out / args.set / split, *counts[number], args.seed + number)
    train(args.set, args.out)


if __name__ == "__main__":
    main()
