"""Records with the usual names and unusual contents give batches or a clear error, and nothing else."""

import random
from contextlib import suppress

import numpy as np
import pytest

import tfprep
from tests.support.batching import write_shard
from tests.support.pictures import noise, saved
from tfprep.dataset.sampling import Budget
from tfprep.parser import encode_sequence_example, keys

ROUNDS = 200
PNG = saved(noise(4, 6, 3), "PNG")
CORNERS = dict(
    zip((keys.BOX_YMIN, keys.BOX_XMIN, keys.BOX_YMAX, keys.BOX_XMAX), (0.0, 0.0, 0.1, 0.1), strict=True)
)
USUAL = [
    {keys.ENCODED: PNG, keys.CLASS_LABEL: 1, keys.CLASS_TEXT: "a", keys.FILENAME: "a.png"},
    {keys.ENCODED: PNG, keys.BOX_LABEL: 1, keys.BOX_TEXT: "a", **CORNERS},
    {"image": PNG, "objects/bbox": [0.0, 0.0, 1.0, 1.0], "objects/label": 1, "boxes": 2},
    {"image_raw": bytes(24), "height": 2, "width": 3, "depth": 4, "label": 1},
    {"image_raw": bytes(64), "label": "cat"},
    {"path": "a", "target": 1, "filename": 3, "class": "b"},
]
ODD = [
    *(0, -1, 2**62, [1, 2], float("nan"), float("inf"), [0.5] * 3, b"", b"\xff", ["a", "b"], bytes(12)),
    *(PNG[:40], saved(noise(3, 3), "JPEG"), np.array([], np.int64), np.array([], object), None),
]


def odd_record(chance, usual):
    record = usual | {name: chance.choice(ODD) for name in chance.sample(sorted(usual), chance.randint(1, 2))}
    record = {name: value for name, value in record.items() if value is not None}
    listed = chance.sample(sorted(record), 1) if record and chance.random() < 0.1 else []
    lists = {name: [record.pop(name)] for name in listed}
    return encode_sequence_example(record, lists)


@pytest.mark.filterwarnings("error", "ignore::UserWarning:tests")
@pytest.mark.parametrize("sampled", [1, 1000])
def test_odd_records(tmp_path, monkeypatch, sampled):
    monkeypatch.setattr("tfprep.dataset.profiling.SAMPLE", Budget(records=sampled, bytes=1 << 20))
    chance = random.Random(sampled)
    whole = 0
    for _ in range(ROUNDS):
        usual = chance.choice(USUAL)
        records = [odd_record(chance, usual) if chance.random() < 0.5 else usual for _ in range(3)]
        write_shard(tmp_path / "a.tfrecord", records)
        options = {"pad": chance.random() < 0.5, **chance.choice([{}, {"size": (3, 3), "fit": "crop"}])}
        options |= chance.choice([{}, {}, {"augment": "flip,shift=1", "transform": lambda it, _: it}])
        with suppress(tfprep.TfprepError):
            [batch] = tfprep.batches(tmp_path / "a.tfrecord", **options)
            assert {len(column) for column in batch.values()} == {3}
            whole += 1
    assert whole > ROUNDS // 10
