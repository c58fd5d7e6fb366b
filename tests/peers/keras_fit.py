"""Keras on the backend in KERAS_BACKEND. Prints what `fit` and `predict` were given, and a score."""

import json
import sys
from importlib.util import find_spec

import keras
import numpy as np

import tfprep

pictures, photos = sys.argv[1:]


def summing_model():
    """Its answer is the sum of an image's pixels, and its metric the sum of an epoch's."""
    pixels = keras.Input((None, None, 3))
    total = keras.ops.sum(pixels, axis=(1, 2, 3))[:, None]
    model = keras.Model(pixels, total + 0 * keras.layers.Dense(1)(total * 0))
    model.compile("sgd", keras.losses.MeanAbsoluteError(), metrics=[LatestSum()])
    return model


class LatestSum(keras.metrics.Sum):
    def update_state(self, _, answers, sample_weight=None):
        self.total.assign(keras.ops.sum(answers))


trained_on = []
record = keras.callbacks.LambdaCallback(
    on_epoch_begin=lambda *_: trained_on.append([]),
    on_train_batch_end=lambda _, logs: trained_on[-1].append(int(logs["sum"])),
)
batches = tfprep.batches(pictures, batch_size=16, size=8, augment="crop,flip", seed=0)
summing_model().fit(batches.to_keras(), epochs=3, callbacks=[record], verbose=0)

in_order = tfprep.batches(pictures, batch_size=8, shuffle=False).to_keras()
model = summing_model()
for steps in 1, 3:  # A pass that is left early must not shift the next.
    model.evaluate(in_order, steps=steps, verbose=0)
predicted = model.predict(in_order, verbose=0)

keras.utils.set_random_seed(0)
options = {"size": 8, "normalize": "symmetric", "batch_size": 2}
classifier = keras.Sequential(
    [keras.Input((8, 8, 3)), keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
)
classifier.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
val = tfprep.batches(photos, split="val", shuffle=False, **options).to_keras()
train = tfprep.batches(photos, augment="crop,flip", **options).to_keras()
history = classifier.fit(train, validation_data=val, epochs=5, verbose=0).history

found = {
    "backend": keras.backend.backend(),
    "has tensorflow": find_spec("tensorflow") is not None,
    "trained on": trained_on,
    "next epoch": batches.state_dict()["epoch"],
    "predicted": np.ravel(predicted).astype(int).tolist(),
    "accuracy": history["val_accuracy"][-1],
}
json.dump(found, sys.stdout)
