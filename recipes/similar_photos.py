"""Similar photos by the fruit fly's hash, with its recall and speed beside exact search.

keras-onn embed RUN FOLDER --out vectors.npz
python recipes/similar_photos.py vectors.npz [--like PHOTO]

The hash is from Dasgupta, Stevens and Navlakha, "A neural algorithm for a fundamental computing
problem" (2017): centre, project through sparse 0/1 wiring, and keep which units won.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import numpy as np
from tabulate import tabulate

from keras_onn.layers import BinaryRandomProjection, WinnerTakeAll

WORD, BATCH = 64, 256


def fly_codes(vectors: np.ndarray, bits: int, fraction: float) -> np.ndarray:
    """Each vector's winners, packed: `(bits / 64, photos)`, so that a search runs along rows."""
    project, compete = BinaryRandomProjection(bits, seed=0), WinnerTakeAll(fraction, mode="binary")
    mean, codes = vectors.mean(axis=0), []  # Uncentred, the same units would win for every photo.
    for start in range(0, len(vectors), BATCH):
        winners = compete(project(vectors[start : start + BATCH] - mean))
        codes.append(np.packbits(keras.ops.convert_to_numpy(winners) > 0, axis=1))
    return np.concatenate(codes).view("uint64").T.copy()


def shared_winners(codes: np.ndarray, photo: int) -> np.ndarray:
    """How many winners each photo has in common with `photo`."""
    return np.bitwise_count(codes & codes[:, photo, None]).sum(axis=0, dtype="int32")


def best(scores: np.ndarray, count: int) -> np.ndarray:
    """The places of the `count` highest scores, highest first."""
    places = np.argpartition(-scores, count - 1)[:count]
    return places[np.argsort(-scores[places], kind="stable")]


def searches(
    vectors: np.ndarray, codes: np.ndarray, top: int, shortlist: int
) -> dict[str, Callable[[int], np.ndarray]]:
    """Three ways from a photo's place to those of its `top` nearest, the exact one first."""

    def others(scores: np.ndarray, photo: int, count: int) -> np.ndarray:
        scores[photo] = -2  # Below any cosine, and any count.
        return best(scores, count)

    def ranked_again(photo: int) -> np.ndarray:
        near = others(shared_winners(codes, photo), photo, shortlist)
        return near[best(vectors[near] @ vectors[photo], top)]

    return {
        "Exact": lambda photo: others(vectors @ vectors[photo], photo, top),
        "Codes": lambda photo: others(shared_winners(codes, photo), photo, top),
        f"Codes, then exact on {shortlist}": ranked_again,
    }


def compare(ways: dict[str, Callable[[int], np.ndarray]], queries: np.ndarray) -> list[tuple]:
    """For each way, the % of the exact neighbours that it finds, and its milliseconds a query."""
    exact, rows = [ways["Exact"](photo) for photo in queries], []
    for name, search in ways.items():
        began = time.perf_counter()
        found = [search(photo) for photo in queries]
        seconds = (time.perf_counter() - began) / len(queries)
        recall = np.mean([np.isin(*pair) for pair in zip(found, exact, strict=True)])
        rows.append((name, 100 * recall, 1000 * seconds))
    return rows


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", help="what `keras-onn embed` wrote")
    parser.add_argument("--like", metavar="PHOTO", help="list the nearest to this one of its paths")
    parser.add_argument("--top", type=int, default=10, help="neighbours to find")
    parser.add_argument("--shortlist", type=int, default=100, help="photos to rank again exactly")
    parser.add_argument("--bits", type=int, default=2048, help="units, a multiple of 64")
    parser.add_argument("--fraction", type=float, default=0.1, help="the share of them that wins")
    parser.add_argument("--queries", type=int, default=1000, help="photos to measure on")
    args = parser.parse_args(argv)
    if min(args.top, args.bits, args.queries) < 1 or args.bits % WORD or not 0 < args.fraction < 1:
        parser.error("counts must be positive, --bits a multiple of 64, and --fraction below 1")
    with np.load(args.file) as saved:
        paths, vectors = saved["paths"], saved["vectors"]
    if len(paths) <= args.top:
        parser.error(f"--top {args.top} needs more photos than the {len(paths)} in {args.file}")

    codes = fly_codes(vectors, args.bits, args.fraction)
    ways = searches(vectors, codes, args.top, min(max(args.shortlist, args.top), len(paths) - 1))
    if args.like:
        wanted = Path(args.like).resolve()
        photo = next((n for n, path in enumerate(paths) if Path(path).resolve() == wanted), None)
        if photo is None:
            parser.error(f"{args.like} is not among the paths in {args.file}, such as {paths[0]}")
        *_, search = ways.values()
        for near in search(photo):
            print(f"{paths[near]}\t{vectors[near] @ vectors[photo]:.3f}")
        return
    queries = np.random.default_rng(0).permutation(len(paths))[: args.queries]
    headers = "Search", f"Recall of the nearest {args.top} (%)", "ms a query"
    print(tabulate(compare(ways, queries), headers, "github", floatfmt=("", ".1f", ".3f")))
    print(f"\n{len(paths):,} photos, of which {len(queries):,} were queries, one at a time.")
    print(f"A vector takes {vectors[0].nbytes:,} bytes, and a code {args.bits // 8:,}.")


if __name__ == "__main__":
    main()
