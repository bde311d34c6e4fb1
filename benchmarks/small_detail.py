"""Small detail anywhere, on synthetic sets: `python -m benchmarks.small_detail flaws|far_away`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

import keras_onn
from benchmarks.common import make_parser, publish, sample, splits, trained
from keras_onn.data.collection import collect
from keras_onn.data.synthetic import draw_far_away, draw_flaws
from keras_onn.inference.evaluation import judge


def flaws(out: Path, seed: int) -> None:
    draw_flaws(out / "flaws/train", seed=seed)
    draw_flaws(out / "flaws/test", count=700, flawed=2 / 7, seed=seed + 1)
    run = trained(out / "flaws", out / "flaws-run")
    rows = [
        {
            "Model": model["name"],
            "Flaws found": 100 * model["recall"]["flawed"],
            "False alarms": 100 * (1 - model["recall"]["sound"]),
            "Passes": model["passes"],
        }
        for model in run.metrics["models"]
    ]
    publish(rows, out / "flaws.md")


def far_away(data: Path, out: Path, compared: int, searched: int) -> None:
    boxes = draw_far_away(collect(data, out).records, out.resolve() / "far_away")
    run = trained(out / "far_away", out / "far_away-run")
    predictor, test = keras_onn.Predictor(run), splits(run)[2]
    models, some = run.metrics["models"], sample(test, compared)
    for name, is_full in (("chosen focal points", False), ("full grid", True)):
        scores = judge(predictor, some, "all" if is_full else None).scores
        models.append({"name": f"On {len(some)} of them: {name}"} | scores)
    rows = [{"Model": m["name"], "Top-1": 100 * m["top1"], "Passes": m["passes"]} for m in models]
    publish(rows, out / "far_away.md")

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
    parser.add_argument("set", choices=["flaws", "far_away"])
    parser.add_argument("--compared", type=int, default=600, help="test images on the full grid")
    parser.add_argument("--searched", type=int, default=200, help="test images for `search`")
    parser.add_argument("--seed", type=int, default=0, help="of the flawed parts")
    args = parser.parse_args(argv)
    if args.set == "flaws":
        flaws(args.out, args.seed)
    else:
        far_away(args.data, args.out, args.compared, args.searched)


if __name__ == "__main__":
    main()
