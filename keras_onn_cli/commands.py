"""One function for each command: call the library, and print."""

import csv
import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import keras
from tabulate import tabulate

import keras_onn
from keras_onn.models.zoo import describe_presets
from keras_onn.parallel import ordered_map
from keras_onn.report.table import summary
from keras_onn_cli.pictures import check_free, picture_paths, save_picture


def demo(out: str) -> None:
    from keras_onn.data.synthetic import draw_weaves

    run = keras_onn.Run(out)
    photos = run.cache / "photos"
    # The demo may replace its own run, but no other.
    again = (
        (photos / "train").is_dir() and run.is_finished and photos.samefile(run.settings["data"])
    )
    with run.writing(overwrite=again):
        print("Drawing synthetic cloth whose weave a 224 px thumbnail loses.", flush=True)
        draw_weaves(photos)
    keras_onn.train(photos, out, base_size=448, overwrite=again)
    print()
    predict(out, [str(path) for path in sorted(photos.glob("test/*/000.png"))])
    if keras.backend.backend() == "tensorflow":
        export(out, out=str(run.folder / "served"))


def train(**options: Any) -> None:
    keras_onn.train(**options)


def evaluate(run: str, as_json: bool = False, **options: Any) -> None:
    scores = keras_onn.evaluate(run, **options)
    print(json.dumps(scores) if as_json else summary([{"name": run} | scores], **scores))


def predict(
    run: str, paths: list[str], format: str = "text", engine: str = "auto", **options: Any
) -> int:
    predictor = keras_onn.Predictor(run, engine)
    table = csv.writer(sys.stdout, lineterminator="\n")
    if format == "csv":
        table.writerow(["path", "label", "probability", "passes", "error"])
    failed = False
    for result in predictor.stream(paths, **options):
        failed |= bool(result.error)
        label = result.label if result.labels is None else ";".join(result.labels)
        chance = "" if result.probability is None else f"{result.probability:.4f}"
        if format == "json":
            print(json.dumps(result.as_dict()))
        elif format == "csv":
            answer = [_inert(label or ""), chance, result.passes or "", result.error]
            table.writerow([_inert(result.path), *answer])
        elif result.error:
            print(f"{result.path}\terror: {result.error}")
        else:
            print(f"{result.path}\t{label or '(no label)'}\t{chance}")
    return int(failed)


def export(run: str, **options: Any) -> None:
    print(f"Exported to {keras_onn.export(run, **options)}")


def explain(run: str, image: str, out: str, overwrite: bool = False, **options: Any) -> None:
    check_free(Path(out), image, overwrite)
    save_picture(keras_onn.explain(run, image, **options), Path(out))
    print(f"Wrote {out}", file=sys.stderr)


def search(
    run: str,
    paths: list[str],
    as_json: bool = False,
    out: str = "",
    overwrite: bool = False,
    **options: Any,
) -> int:
    from keras_onn.data.folders import find_images
    from keras_onn.data.images import UnreadableImage, image_size, pixels_in, read_image
    from keras_onn.inference.search import find
    from keras_onn.report.pictures import draw_evidence

    files, is_one = list(find_images(paths)), len(paths) == 1 and not Path(paths[0]).is_dir()
    pictures = picture_paths(files, out, overwrite) if out else {}
    predictor, failed = keras_onn.Predictor(run), False

    def examine(path: str) -> list[keras_onn.Finding] | UnreadableImage:
        try:
            evidence = predictor.examine(path)
            findings = find(predictor.model, evidence, image_size(path), **options)
            if out:
                photo = read_image(path, None, predictor.model.value_range)
                save_picture(
                    draw_evidence(predictor.model, photo, evidence, findings), pictures[path]
                )
        except UnreadableImage as error:
            return error
        return findings

    for path, findings in zip(files, ordered_map(examine, files, pixels_in), strict=True):
        prefix = "" if is_one else f"{path}\t"
        if isinstance(findings, UnreadableImage):
            if is_one:
                raise findings
            failed, row = True, {"path": path, "error": findings.reason}
            print(json.dumps(row) if as_json else f"{prefix}error: {findings.reason}")
            continue
        for finding in findings:
            text = f"{prefix}{finding.label}\t{finding.probability:.3f}\t{finding.box}"
            print(json.dumps({"path": path} | asdict(finding)) if as_json else text)
        if not findings:
            print(f"{prefix}Nothing found.", file=sys.stderr)
    if out:
        print(f"Wrote {out}", file=sys.stderr)
    return int(failed)


def presets() -> None:
    rows, caption = describe_presets()
    print(tabulate(rows, "keys", floatfmt=".1f", maxcolwidths=[None, 36]), caption, sep="\n\n")


def _inert(text: str) -> str:
    """A spreadsheet would run text that starts like a formula; after an apostrophe it is text."""
    text = text.replace("\r", " ")  # `csv` does not quote it, and it would start a new row.
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
