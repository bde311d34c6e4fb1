import csv
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from keras_onn.data.collection import collect
from recipes.open_images import main
from tests.data.pictures import assert_shows, encode, noise, ramps, turned

GOOD = {f"{name}{i}": name.title() for name in ("cat", "dog") for i in range(4)}
FAULTY = ["gone", "corrupt", "moved", "notice1", "notice2", "notice3"]


@pytest.fixture
def replica(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    files = {name: encode(noise(seed=seed), "JPEG") for seed, name in enumerate(GOOD)}
    files["cat0"] = encode(np.rot90(ramps(32, 32), -1), "JPEG")
    files["cat1"] = turned(ramps(32, 32), 8, "JPEG", quality=90)
    files |= dict.fromkeys(FAULTY[3:], encode(noise(seed=98), "JPEG"))
    files |= {"corrupt": files["dog0"][:-20], "photo_unavailable": encode(noise(seed=99))}
    requests, cut_short = Counter(), set()

    class Host(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path[1:]
            requests[name] += 1
            body = files.get(name, b"")
            self.send_response(302 if name == "moved" else 200 if body else 404)
            self.send_header("Location", "/photo_unavailable")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:99] if name in cut_short else body)

        def log_message(self, *args):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Host)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    ids = [*GOOD, *FAULTY, "absent", "guessed"]
    labels = [f"{name},verification,/m/{name[:3]},1.0" for name in GOOD]
    labels += [f"{name},verification,/m/dog,1" for name in FAULTY]
    labels += ["absent,verification,/m/cat,0", "guessed,machine,/m/cat,1"]
    address = f"http://127.0.0.1:{server.server_port}"
    rotations = {"cat0": "90.0", "cat1": "90.0", "cat2": "nan"}
    images = [f"{name},train,{address}/{name},{rotations.get(name, '')}" for name in ids]
    tables = {
        "labels": ["ImageID,Source,LabelName,Confidence", *labels],
        "classes": ["/m/cat,Cat", "/m/dog,Dog", "/m/rare,Rare"],
        "images": ["ImageID,Subset,OriginalURL,Rotation", *images],
    }
    argv = [str(tmp_path / "out"), "--num-classes=2", "--min-images=2", "--size=32"]
    for name, lines in tables.items():
        (tmp_path / f"{name}.csv").write_text("\n".join(lines))
        argv.append(f"--{name}={tmp_path / name}.csv")
    yield SimpleNamespace(argv=argv, files=files, requests=requests, cut_short=cut_short)
    server.shutdown()
    server.server_close()


def manifest(tmp_path):
    rows = csv.DictReader((tmp_path / "out/manifest.csv").read_text().splitlines())
    return {row["path"][len("images/") : -len(".jpg")]: row["label"] for row in rows}


def test_a_download_is_scrubbed_and_resumes(replica, tmp_path, capsys):
    replica.cut_short.add("dog1")
    assert main(replica.argv) == 1
    assert "1 corrupt, 7 kept, 2 missing, 3 placeholder, 1 to retry" in capsys.readouterr().out
    replica.cut_short.clear()
    replica.requests.clear()
    assert main(replica.argv) == 0
    assert replica.requests == {"dog1": 1}
    assert manifest(tmp_path) == GOOD
    for name in ("cat0", "cat1"):
        assert_shows(Image.open(tmp_path / f"out/images/{name}.jpg"), ramps(32, 32), 30)
    assert collect(tmp_path / "out/manifest.csv", tmp_path).class_names == ["Cat", "Dog"]


def test_local_photos_with_a_cap_on_each_class(replica, tmp_path):
    for seed, name in enumerate([*GOOD, *FAULTY]):
        (tmp_path / f"{name}.jpg").write_bytes(encode(noise(seed=seed), "JPEG"))
    assert main([*replica.argv, f"--photos={tmp_path}", "--max-images=3"]) == 0
    assert Counter(manifest(tmp_path).values()) == {"Cat": 3, "Dog": 3}
    assert not replica.requests


def test_too_few_classes(replica, capsys):
    assert main([*replica.argv, "--num-classes=3"]) == 1
    assert "Only 2 classes" in capsys.readouterr().err
