"""Train a small Keras segmenter on a tfprep dataset of masks, and save it for `tfprep export`.

    python train_masks.py build/data build/model

The dataset needs the `segmentation` schema and one image size (`--size`).
"""

import argparse
from pathlib import Path

import keras

import tfprep

IGNORE = 255


def build_model(image_shape: tuple[int, ...], classes: int) -> keras.Model:
    """Score each class at half the image's size, and enlarge the scores."""
    model = keras.Sequential(
        [
            keras.Input(image_shape),
            keras.layers.Conv2D(16, 3, strides=2, padding="same", activation="relu"),
            *(
                keras.layers.Conv2D(16, 3, dilation_rate=it, padding="same", activation="relu")
                for it in (1, 3)
            ),
            keras.layers.Conv2D(classes, 1),
            keras.layers.UpSampling2D(interpolation="bilinear"),
        ]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=IGNORE)
    model.compile(keras.optimizers.Adam(0.01), loss)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the directory that `tfprep convert` wrote")
    parser.add_argument("model", type=Path, help="where to write the SavedModel")
    parser.add_argument("--steps", type=int, default=150, help="batches to train on")
    args = parser.parse_args()

    train = tfprep.batches(
        args.data, split="train", batch_size=16, epochs=None, seed=0, augment="flip", normalize="symmetric"
    )
    keras.utils.set_random_seed(0)
    model = build_model(next(train)["image"].shape[1:], len(train.classes))
    model.fit(train.to_keras(), steps_per_epoch=args.steps, shuffle=False, verbose=2)
    model.export(str(args.model), verbose=False)
    train.save_recipe(args.model)


if __name__ == "__main__":
    main()
