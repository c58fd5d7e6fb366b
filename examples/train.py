"""Train a small Keras classifier on a tfprep dataset, and save it as a SavedModel for `tfprep export`.

    python train.py build/data build/model

The dataset needs one label an image, and one image size (`--size`).
"""

import argparse
from pathlib import Path

import keras

import tfprep


def build_model(image_shape: tuple[int, ...], classes: int) -> keras.Model:
    model = keras.Sequential(
        [
            keras.Input(image_shape),
            keras.layers.Conv2D(16, 3, strides=2, activation="relu"),
            keras.layers.Conv2D(32, 3, strides=2, activation="relu"),
            keras.layers.Flatten(),
            keras.layers.Dense(classes, activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the directory that `tfprep convert` wrote")
    parser.add_argument("model", type=Path, help="where to write the SavedModel")
    parser.add_argument("--epochs", type=int, default=2, help="passes over the train split")
    parser.add_argument("--test-split", default="test", help="the split to measure accuracy on")
    args = parser.parse_args()

    train = tfprep.batches(args.data, split="train", seed=0, normalize="unit")
    test = tfprep.batches(args.data, split=args.test_split, shuffle=False, normalize="unit")
    pairs = train.to_tf_dataset()
    images, _ = pairs.element_spec

    keras.utils.set_random_seed(0)
    model = build_model(tuple(images.shape[1:]), train.first_label + len(train.classes))
    model.fit(pairs, epochs=args.epochs, shuffle=False, verbose=2)
    _, accuracy = model.evaluate(test.to_tf_dataset(), verbose=0)
    print(f"Accuracy on {args.test_split}: {accuracy:.4f}")
    model.export(str(args.model), verbose=False)
    train.save_recipe(args.model)


if __name__ == "__main__":
    main()
