import io
import json
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tensorflow_serving.apis import prediction_log_pb2

import keras_onn
from keras_onn import ONN, BRPClassifier, Predictor, ScanClassifier
from recipes import litert_predict
from tests.helpers import draw_marks, nudged, random_images, tiny_backbone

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


@pytest.fixture(scope="module", params=["scan", "views"])
def predictor(request, marks, stopper):
    return Predictor(marks[0] if request.param == "scan" else stopper)


@pytest.fixture(scope="module")
def exported(predictor, tmp_path_factory):
    folder = keras_onn.export(predictor.model, tmp_path_factory.mktemp("served"))
    return folder, tf.saved_model.load(folder).signatures


@pytest.fixture(scope="module")
def files(marks, photos):
    return [path for path, _ in marks[1][:9]] + sorted(photos.glob("test/*/00[01].png"))


def serve(signatures, files):
    outputs = signatures["serving_default"](image_bytes=tf.constant(files, "string"))
    return {name: value.numpy() for name, value in outputs.items()}


def test_the_graph_loader_gives_predicts_answers(exported, predictor, files):
    command = [sys.executable, "-c", GRAPH_LOADER, exported[0], *files]
    labels, passes = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    results = predictor.predict(files)
    assert (labels, passes) == ([r.label for r in results], [r.passes for r in results])
    assert isinstance(predictor.model, ScanClassifier) or len(set(passes)) > 2


def test_the_box_is_searchs_also_in_a_turned_photo(exported, predictor, marks, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    for number, (path, _) in enumerate(marks[1][:3]):
        wide = np.pad(Image.open(path), [(0, 0), (0, 64)], constant_values=128)
        Image.fromarray(wide).save(tmp_path / f"{number}.png", exif=exif)
    paths = sorted(tmp_path.iterdir())
    boxes = serve(exported[1], [path.read_bytes() for path in paths])["box"]
    np.testing.assert_allclose(
        boxes, [keras_onn.search(predictor, p)[0].box for p in paths], atol=5
    )


def test_a_passed_part_has_no_box(flaws, tmp_path):
    paths = [path for path, _ in draw_marks(tmp_path, [["sound"], ["dots"]], seed=1)]
    signatures = tf.saved_model.load(keras_onn.export(flaws, tmp_path / "served")).signatures
    boxes = serve(signatures, [path.read_bytes() for path in paths])["box"]
    assert boxes.any(axis=1).tolist() == [False, True]


def test_pixels_and_bytes_agree(exported, marks):
    paths = [path for path, _ in marks[1][:3]]
    pixels = np.stack([Image.open(path).convert("RGB") for path in paths])
    from_pixels = exported[1]["serve_pixels"](images=pixels)["probabilities"]
    from_bytes = serve(exported[1], [path.read_bytes() for path in paths])["probabilities"]
    np.testing.assert_allclose(from_pixels, from_bytes, atol=1e-5)


def test_a_bad_image_fails_alone(exported, predictor, marks):
    path = marks[1][0][0]
    Image.new("RGB", (8, 8)).save(buffer := io.BytesIO(), "JPEG")
    bomb = buffer.getvalue().replace(
        struct.pack(">BHH", 8, 8, 8), struct.pack(">BHH", 8, 60000, 60000), 1
    )
    outputs = serve(exported[1], [b"", bomb, path.read_bytes(), b"words"])
    assert outputs["label"].tolist() == [b"", b"", predictor.predict(path)[0].label.encode(), b""]
    assert [bool(error) for error in outputs["error"]] == [True, True, False, True]
    assert not outputs["probabilities"][[0, 1, 3]].any()
    assert serve(exported[1], [])["probabilities"].shape == (0, 3)


def test_threads_get_the_single_threaded_answers(exported, marks):
    files = [path.read_bytes() for path, _ in marks[1]]
    expected = serve(exported[1], files)["probabilities"]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda file: serve(exported[1], [file])["probabilities"][0], files))
    np.testing.assert_allclose(answers, expected, atol=1e-4)


def test_warm_up_requests_are_servings_messages(exported):
    records = tf.data.TFRecordDataset(str(exported[0] / "assets.extra/tf_serving_warmup_requests"))
    served = []
    for record in records.as_numpy_iterator():
        request = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request
        inputs = {name: tf.make_ndarray(value) for name, value in request.inputs.items()}
        assert exported[1][request.model_spec.signature_name](**inputs)["error"] == [b""]
        served.append(request.model_spec.signature_name)
    assert served == ["serving_default", "serve_pixels"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: ONN(tiny_backbone(), 3, levels=2, unifier="fold", multi_label=True),
        lambda: ONN(tiny_backbone(), 3, levels=2, unifier="dense", merge="max"),
        lambda: ONN(tiny_backbone(), 3, levels=2, unifier="stacked"),
        lambda: ScanClassifier(tiny_backbone(), 3, depth="last", frame=(50, 70), multi_label=True),
        lambda: BRPClassifier.from_preset("brp_mnist", units=300, num_classes=3),
    ],
    ids=["fold", "dense", "stacked", "scan", "brp"],
)
def test_every_variant_exports_in_both_formats(make, photos, tmp_path):
    model, path = nudged(make()), photos / "test/ribbed/000.png"
    expected = Predictor(model).predict(path)[0]
    probabilities = list(expected.probabilities.values())
    first, second = (keras_onn.export(model, tmp_path / k, k) for k in ("saved_model", "litert"))
    outputs = serve(tf.saved_model.load(first).signatures, [path.read_bytes()])
    np.testing.assert_allclose(outputs["probabilities"][0], probabilities, atol=0.02)
    if expected.labels is not None:
        assert outputs["label"][0].decode() == ";".join(expected.labels)
    np.testing.assert_allclose(litert_predict.Classifier(second)(path)[0], probabilities, atol=0.02)


def test_litert_gives_predicts_answers_without_tensorflow(predictor, files, tmp_path):
    folder, paths = keras_onn.export(predictor.model, tmp_path / "mobile", "litert"), files[6:12]
    if isinstance(predictor.model, ScanClassifier):
        paths.append(draw_marks(tmp_path, [["bars"]], shape=(20, 500))[0][0])
    script = f"import sys, runpy; sys.modules['tensorflow'] = None; runpy.run_path({litert_predict.__file__!r}, run_name='__main__')"  # noqa: E501
    output = subprocess.check_output([sys.executable, "-c", script, folder, *paths], text=True)
    rows = [line.split("\t") for line in output.splitlines()]
    results = predictor.predict(paths)
    assert [(row[1], int(row[3])) for row in rows] == [(r.label, r.passes) for r in results]
    boxes = [keras_onn.search(predictor, path)[0].box for path in paths]
    np.testing.assert_allclose([json.loads(row[4]) for row in rows], boxes, atol=5)


@pytest.mark.parametrize("kind", [ONN, ScanClassifier])
def test_kerass_own_export_takes_any_size(kind, tmp_path):
    model = kind(tiny_backbone(), 3)
    model.export(tmp_path, verbose=False)
    loaded = tf.saved_model.load(tmp_path)
    for side in (20, 90):
        images = random_images(2, side, side, 3).astype("float32")
        np.testing.assert_allclose(loaded.serve(images), model(images), atol=1e-4)


def test_a_failed_export_leaves_no_version(run, tmp_path, monkeypatch):
    monkeypatch.setattr("keras_onn.serving.write_saved_model", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        keras_onn.export(run, tmp_path)
    assert not list(tmp_path.iterdir())


def test_versions_count_up_and_formats_do_not_mix(run, tmp_path):
    for _ in range(2):
        keras_onn.export(run, tmp_path, "litert")
    with pytest.raises(FileExistsError, match="another format"):
        keras_onn.export(run, tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1", "2"]


@pytest.mark.parametrize("kind", [ONN, ScanClassifier])
def test_grouped_convolutions_need_no_xla(kind, photos, tmp_path):
    convolutions = [keras.layers.Conv2D(8, 3, 2, "same", groups=n) for n in (1, 8, 2)]
    backbone = keras.Sequential(
        [keras.Input((32, 32, 3)), keras.layers.Rescaling(0.01), *convolutions]
    )
    model, path = nudged(kind(backbone, 3)), photos / "test/ribbed/000.png"
    folder = keras_onn.export(model, tmp_path)
    assert b"_XlaMustCompile" not in (folder / "saved_model.pb").read_bytes()
    served = serve(tf.saved_model.load(folder).signatures, [path.read_bytes()])["probabilities"]
    np.testing.assert_allclose(served, model(np.asarray(Image.open(path))[None]), atol=0.01)
