"""One function for each command: call the library, and print."""

import csv
import itertools
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tabulate import tabulate

import keras_onn
from keras_onn.data.folders import find_images
from keras_onn.inference.prediction import Prediction
from keras_onn.inference.quick import MOST_PHOTOS, QuickPredictor, cache_path
from keras_onn.parallel import ordered_map
from keras_onn.report.table import as_csv, inert, summary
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
    if _is_on_tensorflow():
        export(out, out=str(run.folder / "served"))


def train(**options: Any) -> None:
    keras_onn.train(**options)


def evaluate(run: str, format: str = "text", **options: Any) -> None:
    scores = keras_onn.evaluate(run, **options)
    if format == "csv" and "predictions" not in scores:
        raise ValueError(f"{run} has no test split. Its answers are in its held_out.csv.")
    if format == "csv":
        print(as_csv(scores["predictions"]), end="")
    else:
        print(
            json.dumps(scores) if format == "json" else summary([{"name": run} | scores], **scores)
        )


def predict(
    run: str, paths: list[str], format: str = "text", passes: Any = None, **options: Any
) -> int:
    results = _predictions(run, paths, passes, options)
    table = csv.writer(sys.stdout, lineterminator="\n")
    if format == "csv":
        table.writerow(["path", "label", "probability", "passes", "error", "unfamiliar", "score"])
    failed = False
    for result in results:
        failed |= bool(result.error)
        label = result.label if result.labels is None else ";".join(result.labels)
        chance, score = (
            "" if x is None else f"{x:.4f}" for x in (result.probability, result.score)
        )
        if format == "json":
            print(json.dumps(result.as_dict()))
        elif format == "csv":
            answer = [inert(label or ""), chance, result.passes or "", result.error]
            unfamiliar = "" if result.error else str(result.unfamiliar).lower()
            table.writerow([inert(result.path), *answer, unfamiliar, score])
        elif result.error:
            print(f"{result.path}\terror: {result.error}")
        else:
            print(
                result.path,
                label or "(no label)",
                chance,
                *["unfamiliar"] * result.unfamiliar,
                sep="\t",
            )
    return int(failed)


def _predictions(
    run: str, paths: list[str], passes: Any, options: dict[str, Any]
) -> Iterator[Prediction]:
    """A few photos get their answers without Keras, once the run has given such answers."""
    few = list(itertools.islice(find_images(paths), MOST_PHOTOS + 1))
    cached = None if passes or options or len(few) > MOST_PHOTOS else cache_path(run)
    if cached and (quick := QuickPredictor.load(cached)):
        return quick.stream(few)
    predictor = keras_onn.Predictor(run, **options)
    if not (cached and _is_on_tensorflow()):
        return predictor.stream(paths, passes)
    from keras_onn.serving.quick import keep_quick

    answers = predictor.predict(few)
    if cached == cache_path(run):  # A training may have replaced the run meanwhile.
        keep_quick(predictor, answers, cached)
    return iter(answers)


def _is_on_tensorflow() -> bool:
    from keras_onn.inference.backend import BACKEND

    return BACKEND == "tensorflow"


def export(run: str, **options: Any) -> None:
    print(f"Exported to {keras_onn.export(run, **options)}")


def serve(**options: Any) -> None:
    keras_onn.serve(**options)


def explain(run: str, image: str, out: str, overwrite: bool = False, **options: Any) -> None:
    check_free(Path(out), image, overwrite)
    save_picture(keras_onn.explain(run, image, **options), Path(out))
    print(f"Wrote {out}", file=sys.stderr)


def embed(run: str, paths: list[str], out: str, overwrite: bool = False, **options: Any) -> int:
    from keras_onn.inference.embedding import embeddings, save_vectors

    saved, failed = save_vectors(embeddings(run, paths, **options), out, overwrite)
    print(f"Wrote {out}: {saved:,} of {saved + failed:,} images", file=sys.stderr)
    return int(failed > 0)


def search(
    run: str,
    paths: list[str],
    as_json: bool = False,
    out: str = "",
    overwrite: bool = False,
    false_alarms: float | None = None,
    **options: Any,
) -> int:
    from keras_onn.data.images import UnreadableImage, image_size, pixels_in, read_image
    from keras_onn.inference.search import find
    from keras_onn.report.pictures import draw_evidence

    files, is_one = list(find_images(paths)), len(paths) == 1 and not Path(paths[0]).is_dir()
    pictures = picture_paths(files, out, overwrite) if out else {}
    predictor, failed = keras_onn.Predictor(run, false_alarms=false_alarms), False

    def examine(path: str) -> tuple[list[keras_onn.Finding], bool] | UnreadableImage:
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
        return findings, bool(evidence.unfamiliar)

    for path, result in zip(files, ordered_map(examine, files, pixels_in), strict=True):
        prefix = "" if is_one else f"{path}\t"
        if isinstance(result, UnreadableImage):
            if is_one:
                raise result
            failed, row = True, {"path": path, "error": result.reason}
            print(json.dumps(row) if as_json else f"{prefix}error: {result.reason}")
            continue
        findings, unfamiliar = result
        for finding in findings:
            text = f"{prefix}{finding.label}\t{finding.probability:.3f}\t{finding.box}"
            found = {"path": path} | asdict(finding) | {"unfamiliar": unfamiliar}
            print(json.dumps(found) if as_json else text + "\tunfamiliar" * unfamiliar)
        if not findings:
            print(f"{prefix}Nothing found." + " It is unfamiliar." * unfamiliar, file=sys.stderr)
    if out:
        print(f"Wrote {out}", file=sys.stderr)
    return int(failed)


def presets() -> None:
    from keras_onn.models.zoo import describe_presets

    rows, caption = describe_presets()
    print(tabulate(rows, "keys", floatfmt=".1f", maxcolwidths=[None, 36]), caption, sep="\n\n")
