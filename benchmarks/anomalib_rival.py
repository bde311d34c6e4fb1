"""anomalib's PatchCore or PaDiM on a run's photos. It runs in an environment that has anomalib.

python benchmarks/anomalib_rival.py SPLIT.json NORMAL MODEL SIDE RESULT.json

It calls anomalib's own torch models with their default backbones and preprocessing, but not its
Lightning engine, which only adds time.
"""

import io
import json
import sys
import time
from pathlib import Path

import torch
from anomalib.models.image.padim.torch_model import PadimModel
from anomalib.models.image.patchcore.torch_model import PatchcoreModel
from PIL import Image
from torchvision.transforms import v2

DEFAULT_SIDE = 256
# anomalib keeps 10% of the patches, which takes hours to select on 2 cores at the larger size, and
# makes each answer slower. A larger size keeps as many patches as the default one.
CORESET = 0.01


def main(split: str, normal: str, name: str, side: str, result: str) -> None:
    records = json.loads(Path(split).read_bytes())
    good = [r["path"] for r in records if r["split"] != "test" and r["labels"] == [normal]]
    test = [r for r in records if r["split"] == "test"]
    prepare = v2.Compose(
        [
            v2.Resize((int(side), int(side)), antialias=True),
            v2.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ]
    )

    def run(path: str) -> torch.Tensor:
        return model(prepare(Image.open(path).convert("RGB"))[None])

    torch.manual_seed(0)
    is_patchcore = name == "PatchCore"
    model = PatchcoreModel(["layer2", "layer3"]) if is_patchcore else PadimModel()
    with torch.no_grad():
        start = time.perf_counter()
        for path in good:
            run(path)
        if is_patchcore:
            model.subsample_embedding(CORESET * (DEFAULT_SIDE / int(side)) ** 2)
        else:
            model.fit()
        training = time.perf_counter() - start
        model.eval()
        run(test[0]["path"])
        start = time.perf_counter()
        scores = [float(run(record["path"]).pred_score) for record in test]
        each = (time.perf_counter() - start) / len(test)
    torch.save(model.state_dict(), stored := io.BytesIO())
    is_bad = [record["labels"] != [normal] for record in test]
    figures = {"training": training, "photo": each, "bytes": stored.tell()}
    Path(result).write_text(json.dumps(figures | {"scores": scores, "is_bad": is_bad}))


if __name__ == "__main__":
    main(*sys.argv[1:])
