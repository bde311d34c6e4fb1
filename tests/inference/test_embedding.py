import tracemalloc
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
from packaging.version import Version
from PIL import Image

import keras_onn
from keras_onn import ONN, BRPClassifier, Predictor, ScanClassifier
from keras_onn.inference.embedding import save_vectors
from keras_onn.inference.predictor import Embedding
from keras_onn.runs import FORMAT_VERSION
from keras_onn_cli import main
from tests.helpers import as_numpy, draw_marks, nudged, random_images, tiny_backbone


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def test_every_view_counts_however_early_the_model_stops(stopper, photos):
    files = sorted(photos.glob("test/*/000.png"))
    predictor = Predictor(stopper, "keras")
    assert min(result.passes for result in predictor.predict(files)) < stopper.passes
    pixels = np.stack([Image.open(file) for file in files])
    crops = as_numpy(stopper.get_layer("views")(pixels)).reshape(-1, 32, 32, 3)
    views = as_numpy(stopper.backbone(crops)).reshape(len(files), stopper.passes, -1)
    expected = unit(unit(views).mean(axis=1))
    np.testing.assert_allclose(keras_onn.embed(predictor, files), expected, atol=0.01)

    kinds = [files[0].read_bytes(), b"junk", Image.open(files[1]), pixels[2]]
    vectors = keras_onn.embed(predictor, iter(kinds))
    assert vectors.dtype == "float32" and np.isnan(vectors[1]).all()
    np.testing.assert_allclose(vectors[[0, 2, 3]], keras_onn.embed(predictor, files), atol=1e-5)
    assert keras_onn.embed(predictor, []).shape == (0, 24)


def test_a_scan_goes_by_the_mark_and_not_by_the_rest(tmp_path):
    model = ScanClassifier(tiny_backbone(), class_names=["ok", "mark"], normal="ok")
    model.mapper.bias.assign([0, -200])  # Even a photo that passes has a most suspicious spot.
    files = [path for path, _ in draw_marks(tmp_path, [["bars"], ["lines"], ["dots"]] * 3)]
    predictor = Predictor(nudged(model), "keras")
    vectors = keras_onn.embed(predictor, files)
    nearest = np.argsort(-vectors @ vectors.T)[:, :3]
    assert (nearest % 3 == np.arange(9)[:, None] % 3).all()

    tile = random_images(1, 32, 32, 3)
    cells = as_numpy(model.backbone(tile)).reshape(-1, vectors.shape[1])
    expected = unit(cells[np.argsort(cells @ model.scores.get_weights()[0][:, 1])[-4:]].mean(0))
    np.testing.assert_allclose(keras_onn.embed(predictor, tile), [expected], atol=1e-5)


def test_brp_gives_its_code_and_a_stacked_model_its_passes():
    images = random_images(3, 28, 28)
    brp = nudged(BRPClassifier(units=50))
    vectors = keras_onn.embed(brp, [*images, 0 * images[0]])
    np.testing.assert_allclose(vectors, [*unit(as_numpy(brp.encode(images))), [0] * 50], atol=1e-6)

    stacked = nudged(ONN(tiny_backbone(), 2, levels=2, unifier="stacked"))
    images = random_images(2, 64, 64, 3)
    crops = as_numpy(stacked.get_layer("views")(images)).reshape(-1, 32, 32, 3)
    passes = as_numpy(stacked.backbone(crops)).reshape(2, stacked.passes, -1)
    expected = unit(unit(passes).mean(axis=1))
    np.testing.assert_allclose(keras_onn.embed(stacked, images), expected, atol=1e-5)


@pytest.mark.skipif(Version(keras.__version__) < Version("3.16"), reason="a newer Keras wrote them")
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION))
def test_earlier_formats(version):
    run = Path(__file__).parents[1] / f"stored/{version}/run"
    vectors = keras_onn.embed(run, random_images(2, 50, 70, 3))
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), [1, 1], atol=1e-5)
    assert not np.array_equal(*vectors)


def test_the_command_skips_a_bad_file_and_replaces_only_its_own(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model, images = nudged(BRPClassifier(units=50)), random_images(2, 28, 28)
    model.save("model.keras")
    Path("new").mkdir()
    Image.fromarray(images[0]).save("new/a.png")
    Path("new/b.png").touch()
    Image.fromarray(images[1]).save("new/ç.png")

    def embed(*arguments):
        return main(["embed", "model.keras", *arguments]), capsys.readouterr().err

    status, said = embed("new", "--out", "v.npz")
    assert status == 1 and "new/b.png: the file is empty" in said and "2 of 3" in said
    expected = keras_onn.embed(model, list(images), out="python.npz")
    with np.load("v.npz") as saved, np.load("python.npz") as same:
        assert saved["paths"].tolist() == ["new/a.png", "new/ç.png"]
        assert saved["vectors"].dtype == "float32"
        np.testing.assert_array_equal([saved["vectors"], same["vectors"]], [expected] * 2)
    assert embed("new/a.png", "--out", "v.npz")[0] == 0

    np.savez("mine.npz", paths=["x"], vectors=expected)
    with zipfile.ZipFile("python.npz", "a") as archive:
        archive.writestr("notes.txt", "mine")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    for arguments, message in {
        "new --out mine.npz": "did not write it",
        "new --out python.npz": "did not write it",
        "new --out new/a.png --overwrite": "ends in .npz",
        "new/b.png --out v.npz": "No image could be read",
    }.items():
        status, said = embed(*arguments.split())
        assert status == 1 and message in said
    assert before == {path: path.read_bytes() for path in Path().rglob("*.*")}
    assert embed("new/a.png", "--out", "mine.npz", "--overwrite")[0] == 0


def test_saving_does_not_hold_the_vectors(tmp_path):
    results = (Embedding("a.jpg", np.full(5000, n, "float32")) for n in range(1000))
    tracemalloc.start()
    save_vectors(results, tmp_path / "v.npz", overwrite=False)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    with np.load(tmp_path / "v.npz") as saved:
        assert saved["vectors"][:, -1].tolist() == list(range(1000))
        assert peak < saved["vectors"].nbytes / 10
