"""The command's arguments. Their names are those of the library's functions."""

import argparse
import contextlib
from importlib import metadata


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="keras-onn", description="Classify images whose detail a thumbnail loses."
    )
    parser.add_argument("--version", action="version", version=metadata.version("keras_onn"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, takes_run: bool = True) -> argparse.ArgumentParser:
        # A flag that is not given is left out, so that the library's default applies.
        sub = commands.add_parser(
            name, help=summary, description=summary, argument_default=argparse.SUPPRESS
        )
        sub.add_argument("--verbose", action="store_true", default=False, help="show all logs")
        if takes_run:
            sub.add_argument("run", metavar="RUN", help="a folder that `train` wrote")
        return sub

    demo = command("demo", "train, predict and export on synthetic photos", takes_run=False)
    demo.add_argument("--out", default="demo-run", metavar="RUN", help="default: demo-run")

    train = command("train", "fit a classifier to labelled photos", takes_run=False)
    train.add_argument("data", metavar="DATA", help="class folders, a label file, or tfds:NAME")
    train.add_argument("--out", required=True, metavar="RUN", help="the run folder to write")
    train.add_argument(
        "--normal",
        metavar="CLASS|none",
        help="the class that means 'nothing found' (default: one called ok, good or the like)",
    )
    train.add_argument("--preset", help="see `keras-onn presets`")
    train.add_argument("--backbone", help="a keras.applications name, DINOv2Small or a .keras file")
    train.add_argument("--weights", type=_weights, help="imagenet, timm/NAME, a file, or none")
    train.add_argument("--feature-layer", metavar="NAME", help="the backbone's layer to read")
    train.add_argument("--levels", type=int, help="zoom levels (default: 4)")
    train.add_argument("--crop-size", type=int, metavar="PX", help="a view's side (default: 224)")
    train.add_argument(
        "--base-size",
        type=int,
        metavar="PX",
        help="the finest level's short side (default: up to the photos' own)",
    )
    train.add_argument(
        "--focal-points",
        type=_focal_points,
        metavar="POINTS",
        help="grid, or 'X,Y X,Y ...' within 0 to 1 (default: the paper's five)",
    )
    train.add_argument("--unifier", choices=("dense", "fold"), help="also train this")
    train.add_argument("--finetune-epochs", type=int, metavar="N", help="also train the backbone")
    train.add_argument("--seed", type=int)
    train.add_argument("--overwrite", action="store_true", help="replace a finished run")

    evaluate = command("evaluate", "score a run on its test split, or on other data")
    evaluate.add_argument("data", nargs="?", metavar="DATA", help="labelled data, as for `train`")
    evaluate.add_argument(
        "--noise", type=_noise, metavar="KIND:INTENSITY", help="paper, gaussian, impulse or poisson"
    )

    predict = command("predict", "label images")
    predict.add_argument("paths", nargs="+", metavar="PATH", help="image files or folders")
    for sub in (evaluate, predict):
        formats = sub.add_mutually_exclusive_group()
        for name, summary in (("json", "print JSON"), ("csv", "print a row for each image")):
            formats.add_argument(
                f"--{name}", action="store_const", const=name, dest="format", help=summary
            )

    export = command("export", "write a model for serving")
    export.add_argument("out", metavar="OUT", help="gets the folder 1, then 2, and so on")
    export.add_argument(
        "--format", choices=("saved_model", "litert", "onnx"), help="default: saved_model"
    )

    serve = command("serve", "answer TensorFlow Serving's REST calls")
    serve.add_argument("--host", help="default: 127.0.0.1, which only this machine reaches")
    serve.add_argument("--port", type=int, help="default: 8501")
    serve.add_argument("--name", help="the model's name in the URL (default: the run folder's)")

    explain = command("explain", "draw the evidence for a photo's label")
    explain.add_argument("image", metavar="IMAGE")
    explain.add_argument("--out", required=True, type=_picture, metavar="PNG")

    embed = command("embed", "write one vector for each image")
    embed.add_argument("paths", nargs="+", metavar="PATH", help="image files or folders")
    embed.add_argument("--out", required=True, metavar="FILE.npz", help="gets paths and vectors")

    search = command("search", "box the evidence for each image's label")
    search.add_argument("paths", nargs="+", metavar="PATH", help="image files or folders")
    search.add_argument("--top", type=int, metavar="N", help="the most boxes (default: 5)")
    search.add_argument("--min-probability", type=float, metavar="P", help="default: 0.5")
    search.add_argument("--json", action="store_true", dest="as_json", help="print JSON")
    search.add_argument("--out", metavar="PNG|FOLDER", help="also draw the heat maps and boxes")

    command("presets", "list the presets", takes_run=False)

    for sub in (evaluate, predict, explain):
        sub.add_argument("--passes", type=_passes, metavar="N|all", help="in place of early exit")
    for sub in (train, evaluate):
        sub.add_argument("--boxes", metavar="CSV", help="path,label,x0,y0,x1,y1, for any photos")
        sub.add_argument("--images", metavar="FOLDER", help="where a label file's photos are")
        sub.add_argument("--path-column", metavar="NAME", help="the label file's column of files")
        sub.add_argument("--label-column", metavar="NAME", help="its column of labels")
    for sub in (train, evaluate, predict, search, export, serve):
        sub.add_argument(
            "--false-alarms",
            type=_rate,
            metavar="RATE",
            help="the share of normal photos that may get another label, such as 0.05",
        )
    for sub in (explain, search, embed):
        sub.add_argument("--overwrite", action="store_true", help="replace a file that is not ours")
    for sub in (train, evaluate, predict, embed):
        sub.add_argument("--engine", choices=("auto", "keras"), help="what runs the backbone")
    return parser


def _weights(text: str) -> str | None:
    return None if text.lower() == "none" else text


def _rate(text: str) -> float:
    with contextlib.suppress(ValueError):
        number = float(text.strip().removesuffix("%").replace(",", "."))
        if 0 < (rate := number / 100 if "%" in text else number) < 1:
            return rate
    raise argparse.ArgumentTypeError(f"expected a share such as 0.05 or 5%, not {text!r}")


def _picture(text: str) -> str:
    if not text.lower().endswith((".png", ".jpg", ".jpeg")):
        raise argparse.ArgumentTypeError(f"expected a name ending in .png or .jpg, not {text!r}")
    return text


def _passes(text: str) -> int | str:
    if text != "all" and not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"expected a positive number or 'all', not {text!r}")
    return text if text == "all" else int(text)


def _focal_points(text: str) -> str | list[tuple[float, ...]]:
    try:
        return text if text == "grid" else [tuple(map(float, p.split(","))) for p in text.split()]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected 'grid' or 'X,Y X,Y', not {text!r}") from None


def _noise(text: str) -> tuple[str, float]:
    kind, _, intensity = text.partition(":")
    try:
        return kind, float(intensity)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected such as paper:50, not {text!r}") from None
