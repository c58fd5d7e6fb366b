"""Two ranks of two DataLoader workers read a dataset for two epochs, by each route. Prints what they saw."""

import json
import sys
import warnings
import zlib

import torch
from torch import distributed
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, get_worker_info

import tfprep

AUGMENTED = {"size": 8, "augment": "crop,flip"}


class Shared(IterableDataset):
    def __init__(self, data, rank, epoch):
        self.data, self.rank, self.epoch = data, rank, epoch

    def __iter__(self):
        part = 2 * self.rank + get_worker_info().id, 4
        warnings.simplefilter("error", UserWarning)
        return iter(
            tfprep.batches(self.data, part=part, shuffle_parts=True, first_epoch=self.epoch, **AUGMENTED)
        )


class Unshared(IterableDataset):
    """Gives the batches that `make` returns, with no thought of the workers."""

    def __init__(self, make):
        self.make = make

    def __iter__(self):
        return iter(self.make())


def unshared(make, method="fork"):
    """What each of two epochs gives, or the error."""
    loader = DataLoader(Unshared(make), None, num_workers=2, multiprocessing_context=method)
    try:
        return [seen(loader) for _ in range(2)]
    except tfprep.UsageError as error:
        return str(error)


def seen(loader):
    rows = (row for batch in loader for row in zip(batch["label"], batch["image"], strict=True))
    return [(int(label), zlib.crc32(image.numpy())) for label, image in rows]


def run_rank(rank, data, store):
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    samples = tfprep.samples(data, **AUGMENTED)
    sampler = DistributedSampler(samples)
    method = ("fork", "spawn")[rank]
    loader = DataLoader(
        samples, 5, sampler=sampler, num_workers=2, persistent_workers=True, multiprocessing_context=method
    )
    found = {"samples": [], "batches": []}
    for epoch in range(2):
        sampler.set_epoch(epoch)
        samples.set_epoch(epoch)
        found["samples"].append(seen(loader))
        shared = DataLoader(Shared(data, rank, epoch), None, num_workers=2, multiprocessing_context="fork")
        found["batches"].append(seen(shared))
    distributed.all_gather_object(ranks := [None, None], found)
    if rank == 0:
        halves = [tfprep.batches(data, part=(index, 2), **AUGMENTED) for index in range(2)]
        found = {
            "ranks": ranks,
            "made inside": unshared(lambda: tfprep.batches(data, **AUGMENTED)),
            "made before": [unshared(halves[0].__iter__), unshared(halves[1].__iter__, "spawn")],
            "one part": unshared(lambda: tfprep.batches(data, part=(0, 2))),
            "no epoch": [seen(DataLoader(tfprep.samples(data, **AUGMENTED), 5, num_workers=2)) for _ in "ab"],
        }
        print(json.dumps(found), flush=True)  # noqa: T201
    distributed.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(run_rank, tuple(sys.argv[1:]), nprocs=2, start_method="fork")
