"""One training process: `worker.py DATA OUT paper|finetune [KILL_AT]`."""

import os
import signal
import sys

import keras_onn
from keras_onn.models.onn_presets import ONN_PRESETS, ONNPreset
from keras_onn.training import pipeline, store
from keras_onn.training.paper import loop, stages
from tests.helpers import tiny_backbone


def train(data, out, mode, **options):
    preset = ONNPreset("", "", {"levels": 2, "base_size": 64}, training="paper")
    ONN_PRESETS["small_paper"] = preset
    try:
        if mode == "paper":
            options |= {"preset": "small_paper", "backbone": tiny_backbone(dropout=0.2)}
        else:
            options |= {"backbone": tiny_backbone(), "levels": 2, "base_size": 64}
        return keras_onn.train(data, out, finetune_epochs=2, verbose=False, **options)
    finally:
        del ONN_PRESETS["small_paper"]


def die_at(moment):
    def die(*args):
        os.kill(os.getpid(), signal.SIGKILL)

    def watch(items, description, total):
        for n, item in enumerate(items):
            if description == moment and n == total - 1:
                die()
            yield item

    loop.progress = stages.progress = store.progress = watch
    if moment == "Report":
        pipeline.render_report = die


if __name__ == "__main__":
    pipeline.default_strategy()  # A cluster must be joined before the first tensor is made.
    die_at(sys.argv[4] if sys.argv[4:] else None)
    train(*sys.argv[1:4])
