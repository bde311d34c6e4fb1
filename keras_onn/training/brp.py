"""Training a `BRPClassifier` from image files."""

from collections.abc import Sequence
from dataclasses import replace

import keras
import numpy as np
from tqdm.keras import TqdmCallback

from keras_onn.data.checking import unchanged_bytes
from keras_onn.data.collection import Collection
from keras_onn.data.images import read_image
from keras_onn.data.records import Record
from keras_onn.data.views import fit_input
from keras_onn.models import BRPClassifier
from keras_onn.models.brp_presets import BRP_PRESETS
from keras_onn.parallel import ordered_map, progress
from keras_onn.training.candidates import Candidate, Choice, Problem

EPOCHS, PATIENCE = 200, 10


def train_brp(preset: str, data: Collection, seed: int) -> tuple[Choice, Problem]:
    """There is nothing to choose among, so one validation split is enough."""
    if data.multi_label:
        raise ValueError(f"{preset} gives one label an image, but the data has several.")
    model = BRPClassifier.from_preset(
        preset, class_names=data.class_names, seed=seed, has_verdict=True
    )
    places = {name: place for place, name in enumerate(data.class_names)}

    def arrays(records: Sequence[Record]) -> tuple[np.ndarray, np.ndarray]:
        """The presets' images are small enough to hold in memory: 250,000 take 200 MB."""
        shape = model.image_shape
        rows = ordered_map(
            lambda r: fit_input(read_image(unchanged_bytes(r), shape[:2], data.value_range), shape),
            records,
        )
        images = np.stack(list(progress(rows, "Reading images", len(records))))
        return images, np.array([places[record.labels[0]] for record in records])

    train, val = data.split("train"), data.split("val")
    if BRP_PRESETS[preset].training == "gradient":
        model.compile("adam", "sparse_categorical_crossentropy")
        stop = keras.callbacks.EarlyStopping(patience=PATIENCE, restore_best_weights=True)
        bar = TqdmCallback(EPOCHS, verbose=0, desc="Training", delay=2, leave=False)
        model.fit(*arrays(train), 32, EPOCHS, 0, [stop, bar], validation_data=arrays(val))
    else:
        model.fit_readout(*arrays(train))

    def assemble() -> BRPClassifier:
        if BRP_PRESETS[preset].training != "gradient":
            model.fit_readout(*arrays(train + val))
        return model

    problem = Problem.of(replace(data, has_own_validation=True))
    scored = problem.folds.scored
    answers = model.predict(arrays(problem.some(scored))[0], verbose=0)
    return Choice(Candidate(preset, scored, answers, np.ones(len(scored)), assemble)), problem
