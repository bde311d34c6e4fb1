import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import product
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tensorflow_serving.apis import prediction_log_pb2

import keras_onn
from keras_onn import ONN, Committee, Predictor, ScanClassifier
from keras_onn.inference.quick import QuickPredictor
from keras_onn.models.brp_presets import BRP_PRESETS
from keras_onn.serving import FILES
from keras_onn.serving.quick import keep_quick
from recipes import litert_predict, onnx_predict
from tests.data.pictures import claiming
from tests.helpers import at_full_size, draw_marks, nudged, random_images, tiny_backbone, train
from tests.serving.models import BLACK, with_verdict

GRAPH_LOADER = """
import json, sys
sys.modules["keras_onn"] = None  # Importing it is now an error.
import tensorflow as tf
with tf.compat.v1.Session(graph=tf.Graph()) as session:
    graph = tf.compat.v1.saved_model.load(session, ["serve"], sys.argv[1])
    signature = graph.signature_def["serving_default"]
    feed = {signature.inputs["image_bytes"].name: [open(p, "rb").read() for p in sys.argv[2:]]}
    labels, passes = session.run([signature.outputs[key].name for key in ("label", "passes")], feed)
print(json.dumps([[label.decode() for label in labels], passes.tolist()]))
"""


ALONE = """
import runpy, sys
sys.modules["tensorflow"] = sys.modules["keras"] = sys.modules["onnx"] = None
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""
RATE = 0.4
TRAINED = ["scan", "good parts", "views", "dense", "brp"]
RARER = list(product(["good parts", "dense", "fold", "stacked", "last layer"], ["saved_model"]))
RARER += product(["dense", "fold", "stacked"], ["litert"])
RARER += product(["committee"], ["saved_model", "litert"])
RARER += product(["led by views"], FILES)
EXPORTS = [
    pytest.param(*case, marks=[pytest.mark.thorough] * (case in RARER))
    for case in product(
        [*TRAINED, "fold", "stacked", "last layer", "committee", "led by views"], FILES
    )
]


@pytest.fixture(autouse=True)
def seeded():
    """Replaces the shared fixture: seeding makes TensorFlow rebuild a loaded export."""


def grouped_backbone():
    """With the convolutions, normalisation and activation of ConvNeXt."""
    convolutions = [keras.layers.Conv2D(8, 3, 2, "same", groups=n) for n in (1, 8, 2)]
    convolutions[1:1] = keras.layers.LayerNormalization(), keras.layers.Activation("gelu")
    return keras.Sequential([keras.Input((32, 32, 3)), keras.layers.Rescaling(0.01), *convolutions])


def make(kind, request, photos, files, folder):
    if kind in ("scan", "scouted"):
        return request.getfixturevalue("flaws" if kind == "scan" else kind).load_model()
    if kind == "committee":
        return request.getfixturevalue(kind)[0].load_model()
    if kind == "led by views":
        views = ONN(grouped_backbone(), 3, levels=2, base_size=64, unifier="mean")
        return Committee([nudged(views), nudged(ScanClassifier(tiny_backbone(), 3))])
    if kind == "good parts":
        draw_marks(folder / "data", [["sound"]] * 20)
        with at_full_size():
            return train(folder / "data", folder / "run", base_size=128).load_model()
    if kind == "brp":
        with mock.patch.dict(BRP_PRESETS["brp_mnist"].config, units=300):
            run = keras_onn.train(photos, folder / "run", preset="brp_mnist", verbose=False)
        return run.load_model()
    if kind == "views":
        return with_verdict(request.getfixturevalue("stopper"), files[:-1], normal="0")
    if kind == "dense":
        model = ONN(tiny_backbone(), 3, levels=2, base_size=64, unifier="dense", merge="max")
        return with_verdict(nudged(model), files[:-1])
    if kind == "stacked":
        return nudged(ONN(tiny_backbone(), 3, levels=2, base_size=64, unifier="stacked"))
    if kind == "fold":
        return nudged(
            ONN(grouped_backbone(), 5, levels=2, base_size=64, unifier="fold", multi_label=True)
        )
    return nudged(
        ScanClassifier(grouped_backbone(), 5, depth="last", frame=(50, 70), multi_label=True)
    )


@pytest.fixture(scope="module")
def files(photos, tmp_path_factory):
    """Marked and sound parts, weaves, a wide photo that its EXIF turns, and last a black frame."""
    folder = tmp_path_factory.mktemp("files")
    kinds = [["dots"], ["bars"], *[["sound"]] * 6]
    paths = [path for path, _ in draw_marks(folder, kinds, seed=1)]
    exif = Image.Exif()
    exif[0x0112] = 6
    ((wide, _),) = draw_marks(folder / "wide", [["dots"]], shape=(100, 128))
    Image.open(wide).copy().save(wide, exif=exif)
    Image.fromarray(BLACK).save(folder / "black.png")
    return [*paths, *sorted(photos.glob("test/*/00[01].png")), wide, folder / "black.png"]


@pytest.fixture(scope="module")
def exports(request, photos, files, tmp_path_factory):
    """Makes each kind of model, and each of its exports, once. A normal class gets `RATE`."""

    @cache
    def model_of(kind):
        keras.utils.set_random_seed(0)
        model = make(kind, request, photos, files, tmp_path_factory.mktemp("run"))
        rate = model.normal and RATE
        return model, rate, Predictor(model, "keras", rate)

    @cache
    def export(kind, format):
        model, rate, predictor = model_of(kind)
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(sys.modules, "onnxruntime", None)  # An export must never load it.
            return predictor, keras_onn.export(model, tmp_path_factory.mktemp(format), format, rate)

    return export


@cache
def signatures(folder):
    return tf.saved_model.load(folder).signatures


def serve(folder, files):
    outputs = signatures(folder)["serving_default"](image_bytes=tf.constant(files, "string"))
    return {name: value.numpy() for name, value in outputs.items()}


def answers(format, folder, paths):
    """A list of values for each output's name."""
    if format == "saved_model":
        outputs = serve(folder, [path.read_bytes() for path in paths])
        assert not outputs.pop("error").any()
        return outputs | {"label": [label.decode() for label in outputs["label"]]}
    if format == "onnx":
        rows = list(map(onnx_predict.Classifier(folder), paths))
    else:
        rows = [answer._asdict() for answer in map(litert_predict.Classifier(folder), paths)]
    return {name: [row[name] for row in rows] for name in rows[0] if rows[0][name] is not None}


@pytest.mark.parametrize(("kind", "format"), EXPORTS)
def test_every_export_gives_predicts_answers(kind, format, exports, files):
    predictor, folder = exports(kind, format)
    model = predictor.model
    if format == "litert" and not isinstance(model, ScanClassifier | Committee):
        files = files[:-2] + files[-1:]  # Its caller would resize the smaller photo twice.
    found, expected = answers(format, folder, files), predictor.predict(files)
    labels = [r.label if r.labels is None else ";".join(r.labels) for r in expected]
    probabilities = [list(r.probabilities.values()) for r in expected]
    np.testing.assert_allclose(found["probabilities"], probabilities, atol=0.03)
    assert list(found["passes"]) == [r.passes for r in expected]
    assert list(found["unfamiliar"]) == [r.unfamiliar for r in expected]
    assert ("score" in found) == (model.normal is not None)
    if model.normal:
        np.testing.assert_allclose(found["score"], [r.score for r in expected], 0.02, 0.1)
        assert labels[-1] == "anomaly" and model.normal in labels
    if kind in TRAINED:
        # The test backbone sees only texture, in which the scan's marked parts vary as much.
        assert (found["unfamiliar"][-1] or kind == "scan") and not all(found["unfamiliar"])
        likeliest = [model.class_names[n] for n in np.argmax(found["probabilities"], 1)]
        assert found.get("label", likeliest) == likeliest
        assert likeliest == labels or kind == "brp"  # Its classes nearly tie on these photos.
    elif model.multi_label and "label" in found:
        names = np.array(model.class_names)
        assert found["label"] == [";".join(names[row >= 0.5]) for row in found["probabilities"]]
        assert any(";" in label for label in found["label"])
    if kind in ("scan", "good parts", "views", "committee"):
        findings = [keras_onn.search(predictor, f, top=1, min_probability=0) for f in files[:-1]]
        boxes = [each[0].box if each else (0, 0, 0, 0) for each in findings]
        np.testing.assert_allclose(found["box"][:-1], boxes, atol=5)
    assert kind != "views" or len(set(found["passes"])) > 2
    if format == "saved_model":  # Servers leave XLA off, which grouped convolutions would need.
        assert b"_XlaMustCompile" not in (folder / "saved_model.pb").read_bytes()


@pytest.mark.parametrize("format", FILES)
def test_every_export_skips_the_tiles_that_predict_does(format, exports, tmp_path):
    """The scout's level is resized, where a tie may round either way, so scores differ a little."""
    kinds = [["bars"], ["lines"], ["sound"]] * 2
    paths = [path for path, _ in draw_marks(tmp_path, kinds, seed=1, outline=True)]
    predictor, folder = exports("scouted", format)
    found, expected = answers(format, folder, paths), predictor.predict(paths)
    assert list(found["passes"]) == [r.passes for r in expected] and max(found["passes"]) < 15
    np.testing.assert_allclose(found["score"], [r.score for r in expected], 0.02, 1)
    assert np.argmax(found["probabilities"], 1)[:2].tolist() == [0, 1]
    np.testing.assert_allclose(found["box"][0], keras_onn.search(predictor, paths[0])[0].box, 0, 5)


@pytest.mark.parametrize("kind", ["scouted", "good parts", "views", "brp", "fold", "last layer"])
def test_the_quick_start_gives_predicts_answers(kind, exports, files, tmp_path):
    predictor, paths = Predictor(exports(kind, "onnx")[0].model), [*map(str, files), "absent.png"]
    keep_quick(predictor, expected := predictor.predict(paths), tmp_path / "quick")
    for ours, theirs in zip(
        QuickPredictor.load(tmp_path / "quick").stream(paths), expected, strict=True
    ):
        ours, theirs = ours.as_dict(), theirs.as_dict()
        for key in ours.keys() & {"probabilities", "probability", "score"}:
            assert ours.pop(key) == pytest.approx(theirs.pop(key), rel=1e-3, abs=1e-3)
        assert ours == theirs


def test_the_rate_of_false_alarms_moves_the_threshold(exports, flaws, files):
    predictor, folder = exports("scan", "onnx")
    classifier = onnx_predict.Classifier(folder)
    threshold, found = classifier.metadata["threshold"], answers("onnx", folder, files)
    assert threshold < flaws.load_model().verdict.threshold.numpy()
    assert [label == "sound" for label in found["label"]] == [
        s <= threshold for s in found["score"]
    ]
    # The other formats give the same labels as this one, which the run's own threshold does not.
    assert found["label"] != [result.label for result in Predictor(flaws, "keras").predict(files)]
    assert classifier.metadata["labels"] == predictor.class_names == ["dots", "sound", "anomaly"]


@pytest.mark.parametrize("kind", ["scan", "views"])
@pytest.mark.parametrize("shape", [(3, 150, 170), (1, 20, 500), (2, 1, 1)])
def test_onnx_takes_any_batch_and_size(kind, shape, exports):
    (predictor, folder), images = exports(kind, "onnx"), random_images(*shape, 3)
    found = onnx_predict.Classifier(folder).session.run(["label", "passes"], {"images": images})
    assert list(zip(*found, strict=True)) == [
        (r.label, r.passes) for r in predictor.predict(images)
    ]


@pytest.mark.parametrize("recipe", [litert_predict, onnx_predict], ids=["litert", "onnx"])
def test_the_recipes_need_no_framework(recipe, exports, files, tmp_path):
    predictor, folder = exports("scan", Path(recipe.__file__).stem.removesuffix("_predict"))
    paths = [files[0], draw_marks(tmp_path, [["dots"]], shape=(20, 500))[0][0], files[-1]]
    command = [sys.executable, "-c", ALONE, recipe.__file__, folder, "absent.png", *paths]
    done = subprocess.run(command, capture_output=True, text=True)
    absent, *rows = (line.split("\t") for line in done.stdout.splitlines())
    assert done.returncode == 1 and absent[1].startswith("error: ")
    expected = [(r.label, r.unfamiliar) for r in predictor.predict(paths)]
    assert [(row[1], row[-1] == "unfamiliar") for row in rows] == expected
    twins = [tmp_path / "clear.png", tmp_path / "white.png"]
    for path, colour in zip(twins, [(0, 0, 0, 0), "white"], strict=True):
        Image.new("RGBA", (64, 64), colour).save(path)
    np.testing.assert_equal(*map(recipe.Classifier(folder), twins))


def test_the_graph_loader_gives_predicts_answers(exports, files):
    predictor, folder = exports("views", "saved_model")
    command = [sys.executable, "-c", GRAPH_LOADER, folder, *files]
    labels, passes = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    results = predictor.predict(files)
    assert (labels, passes) == ([r.label for r in results], [r.passes for r in results])


@pytest.mark.parametrize("kind", ["scan", "views"])
class TestTheSavedModel:
    def test_pixels_and_bytes_agree(self, kind, exports, files):
        folder, paths = exports(kind, "saved_model")[1], files[:3]
        pixels = np.stack([Image.open(path).convert("RGB") for path in paths])
        from_pixels = signatures(folder)["serve_pixels"](images=pixels)["probabilities"]
        from_bytes = serve(folder, [path.read_bytes() for path in paths])["probabilities"]
        np.testing.assert_allclose(from_pixels, from_bytes, atol=1e-5)

    def test_a_bad_image_fails_alone(self, kind, exports, files):
        predictor, folder = exports(kind, "saved_model")
        outputs = serve(folder, [b"", claiming("JPEG", 60_000), files[0].read_bytes(), b"words"])
        label = predictor.predict(files[0])[0].label.encode()
        assert outputs["label"].tolist() == [b"", b"", label, b""]
        assert [bool(error) for error in outputs["error"]] == [True, True, False, True]
        assert not outputs["probabilities"][[0, 1, 3]].any()
        assert outputs["score"][[0, 1, 3]].min() == 1e9
        assert serve(folder, [])["probabilities"].shape == (0, len(predictor.class_names))

    def test_threads_get_the_single_threaded_answers(self, kind, exports, files):
        folder, contents = exports(kind, "saved_model")[1], [path.read_bytes() for path in files]
        expected = serve(folder, contents)["probabilities"]
        with ThreadPoolExecutor(8) as pool:
            found = list(pool.map(lambda file: serve(folder, [file])["probabilities"][0], contents))
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_warm_up_requests_are_servings_messages(exports):
    folder = exports("scan", "saved_model")[1]
    records = tf.data.TFRecordDataset(str(folder / "assets.extra/tf_serving_warmup_requests"))
    served = []
    for record in records.as_numpy_iterator():
        request = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request
        inputs = {name: tf.make_ndarray(value) for name, value in request.inputs.items()}
        assert signatures(folder)[request.model_spec.signature_name](**inputs)["error"] == [b""]
        served.append(request.model_spec.signature_name)
    assert served == ["serving_default", "serve_pixels"]


@pytest.mark.parametrize("kind", [ONN, ScanClassifier])
def test_kerass_own_export_takes_any_size(kind, tmp_path):
    keras.utils.set_random_seed(0)
    model = kind(tiny_backbone(), 3)
    model.export(tmp_path, verbose=False)
    loaded = tf.saved_model.load(tmp_path)
    for side in (20, 90):
        images = random_images(2, side, side, 3).astype("float32")
        np.testing.assert_allclose(loaded.serve(images), model(images), atol=1e-4)


def test_versions_count_up_appear_whole_and_do_not_mix(stopper, tmp_path, monkeypatch):
    def write(model, folder):
        (folder / "model.tflite").touch()

    monkeypatch.setattr("keras_onn.serving.litert.write_litert", write)
    for _ in range(2):
        keras_onn.export(stopper, tmp_path, "litert")
    monkeypatch.setattr("keras_onn.serving.litert.write_litert", lambda *x: write(*x) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        keras_onn.export(stopper, tmp_path, "litert")
    for other in ("saved_model", "onnx"):
        with pytest.raises(FileExistsError, match="another format"):
            keras_onn.export(stopper, tmp_path, other)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1", "2"]


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    for package in ("tf2onnx", "aiohttp"):
        monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install ..\[onnx\]"):
        keras_onn.export("run", tmp_path, "onnx")
    with pytest.raises(ModuleNotFoundError, match=r"pip install ..\[serve\]"):
        keras_onn.serve("run")
