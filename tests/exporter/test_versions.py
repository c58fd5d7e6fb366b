"""A server that watches the base directory only ever finds whole versions, in rising order."""

import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tfprep
from tests.support.buckets import s3_server
from tests.support.models import SAMPLE_MODEL, outline
from tfprep import DataError
from tfprep.exporter import timestamped_export_dir

WEIGHTS = "variables/variables.data-00000-of-00001"


def export(base, model=SAMPLE_MODEL, **options):
    return tfprep.export(base, model=model, normalize="unit", **options)


def files_in(folder):
    return {
        str(file.relative_to(folder)): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()
    }


def test_a_version_is_the_time_and_holds_copies(tmp_path):
    before = int(time.time())
    (tmp_path / "notes").write_text("hello")
    result = export(tmp_path / "base", asset_extra={"docs/notes.txt": tmp_path / "notes"})
    assert before <= result.version <= time.time()
    assert os.listdir(tmp_path / "base") == [str(result.version)]
    extras = ["docs/notes.txt", "tf_serving_warmup_requests", "tfprep.json"]
    files = files_in(result)
    assert sorted(files) == [
        *(f"assets.extra/{name}" for name in extras),
        "saved_model.pb",
        WEIGHTS,
        "variables/variables.index",
    ]
    assert files[WEIGHTS] == (SAMPLE_MODEL / WEIGHTS).read_bytes()
    assert not Path(result, WEIGHTS).samefile(SAMPLE_MODEL / WEIGHTS)


def test_the_same_model_gives_the_same_bytes(tmp_path):
    assert files_in(export(tmp_path / "a")) == files_in(export(tmp_path / "b"))


def test_numbers_rise_after_the_clock_went_back(tmp_path):
    (tmp_path / "09999999999").mkdir()
    (tmp_path / "99999999999-old").mkdir()
    assert timestamped_export_dir(tmp_path) == str(tmp_path / "10000000000")
    assert [export(tmp_path).version for _ in range(2)] == [10_000_000_000, 10_000_000_001]


def test_a_given_version_must_be_the_highest(tmp_path):
    assert export(tmp_path, version=7).path == str(tmp_path / "7")
    for version in (7, 6):
        with pytest.raises(DataError, match="has version 7 already"):
            export(tmp_path, version=version)
    assert os.listdir(tmp_path) == ["7"]


def test_parallel_exports_get_distinct_numbers(tmp_path):
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(export, [tmp_path] * 6))
    assert sorted(os.listdir(tmp_path)) == sorted(str(result.version) for result in results)
    assert all(tfprep.verify(result).ok for result in results)


def test_keep_prunes_only_complete_older_versions(tmp_path):
    for version in (2, 3, 10):
        export(tmp_path, version=version)
    (tmp_path / "1").mkdir()
    (tmp_path / "notes").mkdir()
    result = export(tmp_path, version=11, keep=2)
    assert result.pruned == (str(tmp_path / "2"), str(tmp_path / "3"))
    assert sorted(os.listdir(tmp_path)) == ["1", "10", "11", "notes"]


def test_keep_spares_the_model_and_what_links_point_to(tmp_path):
    base = tmp_path / "base"
    shutil.copytree(SAMPLE_MODEL, base / "2")
    (base / "1").symlink_to(outline(tmp_path / "elsewhere"))
    result = export(base, model=base, keep=1)
    assert sorted(os.listdir(base)) == sorted(["2", str(result.version)])
    assert (tmp_path / "elsewhere" / "saved_model.pb").exists()


def test_a_failed_export_leaves_and_prunes_nothing(tmp_path):
    def interrupt(step, done, total):
        raise KeyboardInterrupt

    export(tmp_path, version=1)
    with pytest.raises(KeyboardInterrupt):
        export(tmp_path, keep=1, progress=interrupt)
    assert os.listdir(tmp_path) == ["1"]


def test_a_model_that_is_being_saved_is_not_published(tmp_path):
    model = shutil.copytree(SAMPLE_MODEL, tmp_path / "model")
    with pytest.raises(DataError, match="changed while it was being copied"):
        export(tmp_path / "base", model=model, progress=lambda *progress: (model / WEIGHTS).write_bytes(b""))
    assert not (tmp_path / "base").exists()


def test_a_killed_export_leaves_no_version_and_the_next_cleans_up(tmp_path):
    code = (
        "import os, signal, sys, tfprep\n"
        "die = lambda *progress: os.kill(os.getpid(), signal.SIGKILL)\n"
        "tfprep.export(sys.argv[1], model=sys.argv[2], normalize='unit', progress=die)"
    )
    assert subprocess.run([sys.executable, "-c", code, tmp_path, SAMPLE_MODEL]).returncode == -signal.SIGKILL
    [left] = os.listdir(tmp_path)
    assert left.startswith(".")
    result = export(tmp_path)
    assert os.listdir(tmp_path) == [str(result.version)]


def test_the_base_is_no_file_and_no_model(tmp_path):
    with pytest.raises(DataError, match="a SavedModel itself"):
        export(outline(tmp_path / "model"))
    with pytest.raises(DataError, match="this is a file"):
        export(tmp_path / "model" / "saved_model.pb")


class TestObjectStore:
    @pytest.fixture(scope="class")
    @classmethod
    def s3(cls):
        pytest.importorskip("s3fs")
        with s3_server() as server:
            yield server

    def test_the_graph_is_written_last_and_removed_first(self, s3, tmp_path):
        bucket = s3.new_bucket()
        s3.put(bucket / "trained/3", files_in(SAMPLE_MODEL))
        export(str(bucket / "base"), model=str(bucket / "trained"), version=1)
        assert s3.files(bucket / "base/1") == files_in(
            export(tmp_path, model=shutil.copytree(SAMPLE_MODEL, tmp_path / "trained"))
        )
        assert [request.path for request in s3.requests if request.method == "PUT"][-1].endswith(
            "/1/saved_model.pb"
        )

        s3.requests.clear()
        result = export(str(bucket / "base"), version=2, keep=1)
        removals = [
            r for r in s3.requests if (r.method == "DELETE" or "delete" in r.query) and "claims" not in r.path
        ]
        assert removals[0].path.endswith("/1/saved_model.pb")
        assert {path.split("/")[0] for path in s3.files(bucket / "base")} == {"2"}
        assert tfprep.verify(result.path).ok

    def test_a_failed_upload_leaves_nothing(self, s3):
        bucket = s3.new_bucket()
        s3.fail("403 AccessDenied", lambda request: request.method == "PUT" and "tfprep.json" in request.path)
        with pytest.raises(OSError, match=r"tfprep\.json"):
            export(str(bucket / "base"))
        assert s3.files(bucket) == {}

    def test_parallel_exports_get_distinct_numbers(self, s3):
        bucket = s3.new_bucket()
        with ThreadPoolExecutor(3) as pool:
            versions = {str(result.version) for result in pool.map(export, [str(bucket)] * 3)}
        assert len(versions) == 3
        assert {path.split("/")[0] for path in s3.files(bucket)} == versions
