"""Fine-tuning on views, on the whole image and on a centre crop: `python -m benchmarks.finetuning`.

All three start from their frozen head, and take the same number of steps with the same recipe.
"""

import time
from collections.abc import Sequence

from benchmarks.common import make_parser, publish
from keras_onn import ONN, Predictor
from keras_onn.data.collection import collect
from keras_onn.inference.evaluation import judge
from keras_onn.training.candidates import Candidate, Sample
from keras_onn.training.choosing import POOLED, hold_contest
from keras_onn.training.cluster import Cluster
from keras_onn.training.features import Features
from keras_onn.training.heads import solve_head
from keras_onn.training.zoom import ZoomTrainer


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--backbone", default="MobileNetV3Large")
    parser.add_argument("--epochs", type=int, default=2, help="of focal point training")
    parser.add_argument("--only", type=int, nargs="+", default=[0, 1, 2], help="rows to run")
    args = parser.parse_args(argv)

    cache = args.out / "grocery/cache"
    data = collect(args.data, cache)
    train, val, test = map(data.split, ("train", "val", "test"))
    model = ONN(args.backbone, class_names=data.class_names, unifier="mean")
    trainer = ZoomTrainer(data, cache, "auto", Cluster(), seed=0, try_grid=False)
    frozen = hold_contest(model, data, cache, "auto", Cluster(), try_grid=False)
    zoom = next(candidate for candidate in frozen.zooms if candidate.name == POOLED["per_view"])

    def tune(start: Candidate) -> dict[str, object]:
        began = time.perf_counter()
        if start is zoom:
            backbone = trainer.finetune(model, start, args.epochs).backbone
        else:  # An epoch of focal point training has one sample for each level.
            epochs = args.epochs * len(model.geometry.sizes)
            backbone = trainer.finetune(model, start, epochs, start.model.boxes[0]).backbone
        minutes = (time.perf_counter() - began) / 60
        features = Features(start.model.replace(backbone=backbone), cache)
        features.add(train + val)
        tuned = solve_head("", features, train, Sample.of(features, val), "per_view")
        if start is zoom:
            trainer.add_early_exit(tuned)
        if tuned.refit:
            tuned.refit(val)
        scores = judge(Predictor(tuned.model), test).scores
        losses = {"Validation loss, frozen": start.loss, "Fine-tuned": tuned.loss}
        figures = {"Test top-1": 100 * scores["top1"], "Passes": scores["passes"]}
        return {"Trained on": start.name} | losses | figures | {"Minutes": minutes}

    starts = [zoom, *frozen.rivals]
    publish([tune(starts[row]) for row in args.only], args.out / "finetuning.md", digits=2)


if __name__ == "__main__":
    main()
