"""The rival: MobileNetV3-Large fine-tuned on photos squashed to 448 px, as a timm user would.

python benchmarks/timm_finetune.py RUN/split.json RESULT.json

It needs only timm. It trains on all photos outside the test split, as our final head does.
"""

import json
import math
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageOps

SIDE, BATCH, EPOCHS, MOST_SHOWN = 448, 16, 25, 12_000


def load(path: str) -> torch.Tensor:
    image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    return torch.tensor(np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)))


def augmented(image: torch.Tensor) -> torch.Tensor:
    """A flip, a shift and a change of brightness."""
    image = image.flip(1) if torch.rand(()) < 0.5 else image
    rows, columns = (
        (torch.arange(SIDE) + n).clamp(0, SIDE - 1) for n in torch.randint(-16, 17, [2])
    )
    return image[rows][:, columns] * (0.8 + 0.4 * torch.rand(()))


def main(split: Path, result: Path) -> None:
    torch.manual_seed(0)
    began, records = time.perf_counter(), json.loads(split.read_bytes())
    names = sorted({record["labels"][0] for record in records})
    labels = torch.tensor([names.index(record["labels"][0]) for record in records])
    is_test = torch.tensor([record["split"] == "test" for record in records])
    images = list(ThreadPoolExecutor(2).map(load, (record["path"] for record in records)))
    model = timm.create_model("mobilenetv3_large_100.ra_in1k", True, num_classes=len(names))
    model = model.to(memory_format=torch.channels_last).eval()  # BatchNorm stays frozen.
    mean, deviation = (255 * torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))

    def logits(batch: list[torch.Tensor]) -> torch.Tensor:
        return model(((torch.stack(batch) - mean) / deviation).permute(0, 3, 1, 2))

    train = (~is_test).nonzero()[:, 0]
    epochs = min(EPOCHS, math.ceil(MOST_SHOWN / len(train)))
    batches = torch.cat([train[torch.randperm(len(train))] for _ in range(epochs)]).split(BATCH)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-4, len(batches))
    loss = torch.nn.CrossEntropyLoss(1 / labels[train].bincount(minlength=len(names)).clamp(1))
    for batch in batches:
        optimizer.zero_grad()
        loss(logits([augmented(images[n]) for n in batch]), labels[batch]).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        parts = is_test.nonzero()[:, 0].split(BATCH)
        answers = torch.cat([logits([images[n] for n in part]).argmax(1) for part in parts])
    truth = labels[is_test]
    recall = {names[n]: (answers[truth == n] == n).float().mean().item() for n in truth.unique()}
    result.write_text(json.dumps({"recall": recall, "seconds": time.perf_counter() - began}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
