"""How time and memory grow with the job: `python -m benchmarks.scaling`.

The backbone is small, so that its cost does not hide the cost of everything round it.
"""

import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import tensorflow as tf

import keras_onn
from benchmarks.common import make_parser, publish, run_command
from keras_onn.data.synthetic import draw_weaves

FLAGS = ("--backbone", "MobileNetV3Small", "--crop-size", 32, "--base-size", 64, "--overwrite")


def soak(run: Path, out: Path, photos: Sequence[Path], requests: int) -> None:
    """Good and bad images, alone and in batches, from 8 threads."""
    serve = tf.saved_model.load(keras_onn.export(run, out)).signatures["serving_default"]
    files = [path.read_bytes() for path in photos]
    for channels, side in ((1, 50), (3, 300)):
        pixels = tf.image.resize(tf.io.decode_png(files[0], channels), (side, 2 * side))
        files.append(tf.io.encode_jpeg(tf.cast(pixels, "uint8")).numpy())
    files += [b"", b"words", files[0][:100]]

    def ask(places: np.ndarray) -> np.ndarray:
        return serve(image_bytes=tf.constant([files[n] for n in places]))["probabilities"].numpy()

    expected = np.concatenate([ask(np.array([n])) for n in range(len(files))])
    rng = np.random.default_rng(0)
    batches = [rng.integers(len(files), size=rng.integers(1, 4)) for _ in range(requests)]
    wrong, sizes = 0, []
    with ThreadPoolExecutor(8) as pool:
        for part in (batches[: requests // 5], batches[requests // 5 :]):
            for places, answer in zip(part, pool.map(ask, part), strict=True):
                wrong += not np.allclose(answer, expected[places], atol=1e-3)
            sizes.append(psutil.Process().memory_info().rss / 2**20)
    print(
        f"Export: {wrong} of {requests} requests differ from the single-threaded answer. Memory "
        f"was {sizes[0]:.0f} MB after a fifth of them, and {sizes[1]:.0f} MB at the end."
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--images", type=int, default=900, help="in the smaller training set")
    parser.add_argument("--paths", type=int, default=5000, help="in the smaller prediction")
    parser.add_argument("--requests", type=int, default=10_000)
    args = parser.parse_args(argv)

    rows = []
    for factor in (1, 10):
        data, run = args.out / f"weaves-{factor}", args.out / f"weaves-{factor}-run"
        draw_weaves(
            data, train=factor * args.images // 3, test=factor * args.images // 30, side=128
        )
        shutil.rmtree(run, ignore_errors=True)
        photos = sorted(data.glob("test/*/00[0-3].png"))
        many = args.out / f"paths-{factor}"
        many.mkdir(exist_ok=True)
        for n in range(len(list(many.iterdir())), factor * args.paths):
            (many / f"{n}.png").symlink_to(photos[n % len(photos)].resolve())
        jobs = {
            f"train, {factor * args.images:,} images": ("train", data, "--out", run, *FLAGS),
            f"predict, {factor * args.paths:,} paths": ("predict", run, many, "--json"),
        }
        for name, command in jobs.items():
            rows.append(
                dict(
                    zip(("Job", "Seconds", "Peak MB"), (name, *run_command(*command)), strict=True)
                )
            )
    publish(sorted(rows, key=lambda row: str(row["Job"])[0]), args.out / "scaling.md")
    soak(run, args.out / "weaves-served", photos, args.requests)


if __name__ == "__main__":
    main()
