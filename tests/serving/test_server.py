import base64
import json
import logging
import queue
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

import keras_onn
from keras_onn import BRPClassifier, Predictor
from keras_onn.serving import server
from keras_onn.serving.answering import Answerer
from keras_onn_cli import main
from recipes import serving_client
from tests.data.pictures import claiming, encode
from tests.helpers import draw_marks, nudged
from tests.serving.models import BLACK

MODEL = "/v1/models/run"
PREDICT = f"{MODEL}:predict"


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    drawn = draw_marks(folder, [["dots"], ["sound"], ["bars"]] * 4, seed=1, shape=(140, 170))
    Image.fromarray(BLACK).save(folder / "black.tif")
    return [*(path for path, _ in drawn), folder / "black.tif"]


@pytest.fixture(scope="module")
def brp():
    return nudged(BRPClassifier.from_preset("brp_mnist", units=300, num_classes=3))


def while_serving(start, client):
    """Runs the server on a free port in this thread, as signals need, and `client` in another."""
    urls, stop = queue.Queue(), cache(lambda: signal.raise_signal(signal.SIGTERM))

    def listen(record):
        if record.msg.startswith("Serving at"):
            urls.put(record.args[0])
        return True

    def visit():
        if url := urls.get():
            try:
                client(urlsplit(url), stop)
            finally:
                stop()

    logger = logging.getLogger("keras_onn")
    logger.setLevel(logging.INFO)
    logger.addFilter(listen)
    with ThreadPoolExecutor(1) as pool:
        visited = pool.submit(visit)
        try:
            assert not start()
        finally:
            urls.put(None)
            logger.removeFilter(listen)
    visited.result()


def ask(url, body=None, path=PREDICT):
    with closing(HTTPConnection(url.netloc, timeout=30)) as connection:
        content = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, content)
        reply = connection.getresponse()
        return reply.status, json.load(reply)


def b64(content):
    return {"b64": base64.b64encode(content).decode()}


def begin(url, size):
    """A request that the server has taken, and whose body is still to come."""
    connection = HTTPConnection(url.netloc, timeout=30)
    connection.request("POST", PREDICT, headers={"Content-Length": size})
    assert ask(url, path=MODEL)[0] == 200
    return connection


def assert_agree(rows, predictor, paths):
    for row, result, path in zip(rows, predictor.predict(paths), paths, strict=True):
        found = keras_onn.search(predictor, path, top=1, min_probability=0)
        assert row == {
            "probabilities": pytest.approx(list(result.probabilities.values()), abs=1e-4),
            "label": result.label,
            "passes": result.passes,
            "box": pytest.approx(found[0].box if found else [0] * 4, abs=1),
            "unfamiliar": result.unfamiliar,
            "error": "",
        } | ({} if result.score is None else {"score": pytest.approx(result.score, abs=1e-4)})


def test_the_command_gives_predicts_answers_in_every_format(flaws, paths, capsys):
    def client(url, stop):
        assert url.hostname == "127.0.0.1" and url.path == PREDICT
        with ThreadPoolExecutor(16) as pool:
            rows = [*pool.map(lambda p: serving_client.classify(url.geturl(), [p])[0], paths)]
        assert_agree(rows, Predictor(flaws, false_alarms=0.4), paths)
        assert rows[-1]["label"] == "anomaly"
        assert serving_client.main(url.geturl(), "absent.png", __file__, str(paths[-1])) == 1
        printed = [line.split("\t")[1] for line in capsys.readouterr().out.splitlines()[-3:]]
        assert [text.split(":")[0] for text in printed] == ["error", "error", "anomaly"]

        files = [b64(path.read_bytes()) for path in paths[:2]]
        pixels = [np.asarray(Image.open(path).convert("RGB")).tolist() for path in paths[:2]]
        columns = {name: [row[name] for row in rows[:2]] for name in rows[0]}
        for signature, name, images in [
            ("", "image_bytes", files),
            ("serve_pixels", "images", pixels),
        ]:
            for body, reply in [
                ({"instances": images}, {"predictions": rows[:2]}),
                ({"instances": [{name: image} for image in images]}, {"predictions": rows[:2]}),
                ({"inputs": images}, {"outputs": columns}),
                ({"inputs": {name: images}}, {"outputs": columns}),
            ]:
                body["signature_name"] = signature
                assert ask(url, body, f"{MODEL}/versions/1:predict") == (200, reply)

        bad = [str(paths[0]), b64(bytes(paths[0])), {"b64": "x"}, {"b64": 1}, None, [1], b64(b"")]
        bad += [b64(claiming("JPEG", 60_000)), b64(paths[0].read_bytes()[:99])]
        *failed, good = ask(url, {"instances": [*bad, files[0]]})[1]["predictions"]
        assert good == rows[0] and len(failed) == len(bad)
        assert all(row["error"] and not row["label"] and row["score"] == 1e9 for row in failed)
        bad = [
            str(paths[0]),
            [[256]],
            [[-1]],
            [[0.5]],
            [[1], [1, 2]],
            [[None]],
            [],
            {},
            7,
            [[9**99]],
        ]
        body = {"signature_name": "serve_pixels", "instances": [*bad, pixels[0]]}
        *failed, good = ask(url, body)[1]["predictions"]
        assert good == rows[0] and all(row["error"] for row in failed)

    command = ["serve", str(flaws.folder), "--port", "0", "--false-alarms", "40%"]
    while_serving(lambda: main(command), client)


def test_a_batch_on_views_keeps_each_photos_passes_and_box(stopper, paths, photos):
    paths = [*paths[:4], *sorted(photos.glob("test/*/000.png"))]
    answerer = Answerer(stopper)
    rows = answerer.answer([b"junk", *(path.read_bytes() for path in paths)])[1:]
    assert_agree(rows, answerer, paths)
    assert len({row["passes"] for row in rows}) > 1


def test_refusals_limits_and_draining(brp, monkeypatch):
    monkeypatch.setattr(server, "MOST_REQUESTS", 2)
    monkeypatch.setattr(server, "MOST_BYTES", 20_000)
    body = json.dumps({"instances": [b64(encode(BLACK, "PNG"))]}).encode()

    def client(url, stop):
        for path in (MODEL, f"{MODEL}/versions/1"):
            (version,) = ask(url, path=path)[1]["model_version_status"]
            assert (version["version"], version["state"]) == ("1", "AVAILABLE")
        for path in ("/v1/models/other:predict", f"{MODEL}/versions/2:predict", "/"):
            assert ask(url, body, path)[0] == 404
        for junk in [
            *(b"", b"\xff\xfe\xfd", b"[]", b"[" * 9999, {}, {"instances": [], "inputs": []}),
            *({"instances": x} for x in ([], 3, "text", [0] * 257)),
            *({"inputs": {"other": [1]}}, {"inputs": [1], "signature_name": ["other"]}),
        ]:
            status, reply = ask(url, junk)
            assert status == 400 and reply["error"], junk
        assert ask(url, b" " * 20_001)[0] == ask(url, iter([b" " * 20_001]))[0] == 413

        with monkeypatch.context() as patch:
            patch.setattr(server, "UPLOAD_SECONDS", 0.05)
            with closing(begin(url, 9)) as stalled:
                assert stalled.getresponse().status == 408

        held = [begin(url, len(body)) for _ in range(2)]
        assert ask(url, body)[0] == 503
        stop()
        with pytest.raises(ConnectionError):
            for _ in range(500):
                socket.create_connection((url.hostname, url.port)).close()
                time.sleep(0.01)
        for connection in held:
            with closing(connection):
                connection.send(body)
                (row,) = json.load(connection.getresponse())["predictions"]
                assert row["label"] == Predictor(brp).predict(BLACK)[0].label

    while_serving(lambda: keras_onn.serve(brp, port=0, name="run"), client)


@pytest.mark.parametrize("options", [{"name": "a/b"}, {"name": ""}, {"host": ""}, {"port": 70_000}])
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}`"):
        keras_onn.serve("no such run", **options)
