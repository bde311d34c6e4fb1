import base64
import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import tensorflow as tf

import keras_onn
from recipes import robustness, serving_client, table1, train_folder
from tests.helpers import tiny_backbone


@pytest.fixture
def backbone(tmp_path):
    tiny_backbone().save(tmp_path / "tiny.keras")
    return str(tmp_path / "tiny.keras")


def figures(path):
    rows = [line.strip("|").split("|") for line in path.read_text().splitlines() if "|" in line]
    return {name.strip(): [float(cell) for cell in cells] for name, *cells in rows[2:]}


def test_train_folder(photos, backbone, tmp_path):
    train_folder.main([str(photos), "--out", str(tmp_path / "run"), "--backbone", backbone])
    assert (tmp_path / "run/served/1/saved_model.pb").exists()


def test_table1(photos, backbone, tmp_path):
    flags = "--levels 4 --crop-size 32 --base-size 64 --epochs 1 1 8 --optimizer adamw"
    table1.main([str(photos), "--out", str(tmp_path), "--backbone", backbone, *flags.split()])
    table = figures(tmp_path / "table1.md")
    assert len(table) == 4 and table["Merging"][0] > table["Baseline"][0]


def test_robustness(run, photos, tmp_path):
    copy = str(shutil.copytree(run.folder, tmp_path / "run"))
    # As if it had been trained from a table that cannot be read without its settings.
    rows = [f"{os.path.relpath(r.path, photos)},{r.labels[0]},Al,{r.split}\n" for r in run.records]
    (table := tmp_path / "table.csv").write_text("".join(["id,weave,who,split\n", *rows]))
    layout = {"data": str(table), "images": str(photos), "label_column": "weave"}
    (tmp_path / "run/settings.json").write_text(json.dumps(run.settings | layout))
    robustness.main([copy, "scale", "--out", str(tmp_path)])
    assert figures(tmp_path / "robustness_scale.md")["Clean"][1:] == [100, 100]
    robustness.main([copy, "adversarial", "--epsilon", "64", "--out", str(tmp_path)])
    assert figures(tmp_path / "robustness_adversarial.md")["PGD on the ONN"][2] < 50


def test_the_client_against_a_stand_in_for_the_rest_api(run, photos, tmp_path):
    signatures = tf.saved_model.load(keras_onn.export(run, tmp_path)).signatures

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            files = [base64.b64decode(row["b64"], validate=True) for row in request["instances"]]
            outputs = signatures[request["signature_name"]](image_bytes=tf.constant(files))
            columns = [np.asarray(value).tolist() for value in outputs.values()]
            rows = [dict(zip(outputs, row, strict=True)) for row in zip(*columns, strict=True)]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"predictions": rows}, default=bytes.decode).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1/models/photos:predict"
        answers = serving_client.classify(url, sorted(photos.glob("test/*/000.png")))
    assert [answer["label"] for answer in answers] == ["checked", "ribbed", "striped"]
