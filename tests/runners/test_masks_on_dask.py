"""A cluster surveys and encodes masks, and images of 16 bits, as this machine does."""

import numpy as np

import tfprep
from tests.support.clusters import DaskCluster
from tests.support.converted import dataset
from tests.support.masks import SIZE, bands, pairs
from tests.support.pictures import saved, scene
from tests.support.sources import write


def test_a_worker_writes_the_bytes_of_a_local_run(tmp_path, monkeypatch):
    write(tmp_path, pairs(a=bands((9, 0, 0), (0, 0, 0)), b=bands((0, 9, 0)), c=b"no mask"))
    write(tmp_path, {"images/a.jpg": saved(np.asarray(scene(*SIZE)[..., 0], np.uint16) * 16, "PNG")})
    (tmp_path / "dask").mkdir()
    with DaskCluster(tmp_path / "dask") as cluster:
        cluster.start_workers("/job:work/task:0")
        monkeypatch.chdir(tmp_path)  # The worker has another directory, so relative paths must not reach it.
        remote = tfprep.convert("images", "remote", masks="masks", scheduler=cluster.address)
    tfprep.convert("images", "local", masks="masks")
    assert set(remote.placement.values()) == {"/job:work/task:0"}
    assert remote.manifest.splits["train"].records == 2
    assert remote.manifest.recipe.value_range == (0, 4095)
    assert dataset(tmp_path / "remote") == dataset(tmp_path / "local")
