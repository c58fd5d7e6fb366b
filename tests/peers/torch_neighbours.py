"""Grain's workers over `tfprep.samples`, and Albumentations as a transform. Prints what they gave."""

import json
import sys
import zlib

import grain
from absl import flags

import tfprep


def mirror(sample, rng):
    import albumentations

    steps = albumentations.Compose(
        [albumentations.HorizontalFlip(p=0.5), albumentations.RandomCrop(12, 12)],
        albumentations.BboxParams("albumentations", label_fields=["labels"]),
        seed=int(rng.integers(2**32)),
    )
    x_first = [1, 0, 3, 2]
    moved = steps(image=sample["image"], bboxes=sample["boxes"][:, x_first], labels=sample["box_labels"])
    return {"image": moved["image"], "boxes": moved["bboxes"][:, x_first], "box_labels": moved["labels"]}


def through_grain(data):
    samples = tfprep.samples(data, size=8, augment="crop,flip", epoch=1)
    batches = grain.MapDataset.source(samples).shuffle(seed=0).to_iter_dataset().batch(5)
    for batch in batches.mp_prefetch(grain.MultiprocessingOptions(num_workers=2)):
        yield from zip(batch["label"].tolist(), map(zlib.crc32, batch["image"]), strict=True)


def through_albumentations(data, **options):
    for batch in tfprep.batches(data, transform=mirror, epochs=8, seed=0, **options):
        for row in zip(batch["image"], batch["boxes"], batch["box_labels"], strict=True):
            yield [values.tolist() for values in row]


if __name__ == "__main__":
    flags.FLAGS.mark_as_parsed()
    pictures, objects = sys.argv[1:]
    moved = [list(through_albumentations(objects, threads=it, batch_size=it)) for it in (1, 3)]
    json.dump({"grain": list(through_grain(pictures)), "albumentations": moved}, sys.stdout)
