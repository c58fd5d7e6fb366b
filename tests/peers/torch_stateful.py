"""A `StatefulDataLoader`, saved after three batches. Prints what came before, after, and resumed."""

import json
import sys
from itertools import islice

from torch.utils.data import IterableDataset
from torch_ranks import AUGMENTED, seen
from torchdata.stateful_dataloader import StatefulDataLoader

import tfprep


class Photos(IterableDataset):
    """It gives no seed, so only the state can make the crops the same."""

    def __init__(self, data):
        self.batches = tfprep.batches(data, batch_size=4, **AUGMENTED)

    def __iter__(self):
        return iter(self.batches)

    def state_dict(self):
        return self.batches.state_dict()

    def load_state_dict(self, state):
        self.batches.load_state_dict(state)


def interrupted(make_loader):
    loader, resumed = make_loader(), make_loader()
    loop = iter(loader)
    first = seen(islice(loop, 3))
    resumed.load_state_dict(loader.state_dict())
    return first, seen(loop), seen(resumed)


if __name__ == "__main__":
    [data] = sys.argv[1:]
    samples = tfprep.samples(data, epoch=5, **AUGMENTED)
    loaders = {
        "batches, 0 workers": lambda: StatefulDataLoader(Photos(data), None),
        "batches, 2 workers": lambda: StatefulDataLoader(Photos(data), None, num_workers=2),
        "samples, 2 workers": lambda: StatefulDataLoader(samples, 4, shuffle=True, num_workers=2),
    }
    json.dump({route: interrupted(make) for route, make in loaders.items()}, sys.stdout)
