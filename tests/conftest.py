"""Fixtures for every test, and the settings that keep all tests on this machine."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parent.parent

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    NO_GCE_CHECK="true",
    TF_CPP_MIN_LOG_LEVEL="3",
    TF_ENABLE_ONEDNN_OPTS="0",
)
os.environ.pop("TF_CONFIG", None)
# A shell starts background jobs with Ctrl-C ignored, and the processes that tests interrupt would inherit it.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of real public datasets and models, which is not part of the repository.

    Its absence fails CI and skips elsewhere.
    """
    folder = Path(os.environ.get("TFPREP_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"the public test data is not in {folder}; set TFPREP_TEST_DATA")
    return folder.resolve()


@pytest.fixture(scope="session")
def tf():
    """TensorFlow, the judge. Its absence fails CI and skips elsewhere."""
    if os.environ.get("CI"):
        import tensorflow

        return tensorflow
    return pytest.importorskip("tensorflow")


@pytest.fixture(scope="session")
def cli():
    """Run `tfprep ARGS` as a real process, and check its exit code and that it printed no traceback."""

    def run(*args, code=0, **options):
        command = [sys.executable, "-m", "tfprep", *map(str, args)]
        done = subprocess.run(command, capture_output=True, text=True, errors="surrogateescape", **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == code, done.stderr
        return done

    return run
