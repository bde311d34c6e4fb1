"""Fine-tuning on views, on the whole image and on a centre crop: `python -m benchmarks.finetuning`.

All three start from their frozen head, and take the same number of steps with the same recipe.
"""

import time
from collections.abc import Sequence

from benchmarks.common import make_parser, problem_of, publish, splits, trained
from keras_onn import ONN, Predictor
from keras_onn.inference.evaluation import judge
from keras_onn.training.candidates import Candidate
from keras_onn.training.frozen import Views
from keras_onn.training.gradient import GradientTrainer
from keras_onn.training.view_features import ViewFeatures
from keras_onn.training.views import POOLED, ViewHead


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--backbone", default="MobileNetV3Large")
    parser.add_argument("--epochs", type=int, default=2, help="of focal point training")
    parser.add_argument("--only", type=int, nargs="+", default=[0, 1, 2], help="rows to run")
    args = parser.parse_args(argv)

    run = trained(args.data, args.out / "grocery", backbone=args.backbone)
    problem, data, store = problem_of(run)
    model = ONN(args.backbone, class_names=data.class_names, unifier="mean")
    trainer, views = GradientTrainer(problem, data, store), Views(model, store)
    views.challenge(problem, frozen := views.rivals(problem))
    zoom = next(each for each in frozen.candidates if POOLED["per_view"] in each.name)

    def tune(start: Candidate) -> dict[str, object]:
        began, shape = time.perf_counter(), start.assemble()
        if start is zoom:
            backbone = trainer.finetune(model, args.epochs).backbone
        else:  # An epoch of focal point training has one sample for each level.
            epochs = args.epochs * len(model.geometry.sizes)
            backbone = trainer.finetune(model, epochs, shape.boxes[0]).backbone
        minutes = (time.perf_counter() - began) / 60
        features = ViewFeatures(shape.replace(backbone=backbone), store)
        store.fill(problem.records, [features])
        tuned = ViewHead(problem, features, range(shape.passes), "per_view").candidate("")
        scores = judge(Predictor(tuned.assemble()), splits(run)[2]).scores
        before, after = (problem.loss(*each.judged()) for each in (start, tuned))
        losses = {"Validation loss, frozen": before, "Fine-tuned": after}
        figures = {"Test top-1": 100 * scores["top1"], "Passes": scores["passes"]}
        return {"Trained on": start.name} | losses | figures | {"Minutes": minutes}

    starts = [zoom, *frozen.rivals]
    publish([tune(starts[row]) for row in args.only], args.out / "finetuning.md", digits=2)


if __name__ == "__main__":
    main()
