"""The core and each extra, installed alone and unpinned on the newest Python. See `make test-installs`."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet
from PIL import Image

from tests.support.buckets import gcs_server, s3_server
from tests.support.clusters import DaskCluster, wait_until
from tests.support.masks import coco, photo, rectangle
from tests.support.onnx_models import colour_classifier
from tests.support.pictures import noise
from tests.support.readme import readme_commands
from tests.support.sources import write

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
NEWEST_PYTHON = os.environ.get("TFPREP_NEWEST_PYTHON", ROOT / ".venv-newest/bin/python")
# Without --no-config, uv would apply the overrides in pyproject.toml, which pip knows nothing of.
UV = sys.executable, "-m", "uv", "--no-config", "--no-python-downloads"


class Install:
    """A new environment with tfprep in it, and a folder to work in."""

    def __init__(self, folder, extra):
        self.folder = folder
        self.python = folder / "venv/bin/python"
        (folder / "sample_data").symlink_to(ROOT / "sample_data")
        wanted = f"{ROOT}[{extra}]" if extra else ROOT
        subprocess.run([*UV, "venv", "--quiet", "--python", NEWEST_PYTHON, folder / "venv"], check=True)
        install = [*UV, "pip", "install", "--quiet", "--reinstall-package", "tfprep", "--python", self.python]
        subprocess.run([*install, wanted], check=True)

    def run(self, command, code=0):
        """Run a line of shell, check its exit code, and return what it said on stderr."""
        environment = os.environ | {"PATH": f"{self.python.parent}{os.pathsep}{os.environ['PATH']}"}
        environment.pop("PYTHONPATH", None)
        done = subprocess.run(
            command, shell=True, cwd=self.folder, env=environment, capture_output=True, text=True
        )
        assert done.returncode == code, done.stderr
        return done.stderr


def use_coco(install):
    write(install.folder / "source", coco({"a.jpg": photo()}, [rectangle(1, 1, 9, 9)]))
    install.run("tfprep convert source out --keep-masks && tfprep verify out --images")


def use_dask(install):
    with DaskCluster(install.folder / "cluster", python=install.python) as cluster:
        cluster.launch_worker("/job:work/task:0")  # This process's own Dask may be too old to ask about it.
        wait_until(lambda: "Registered to" in (cluster.directory / "log.txt").read_text())
        install.run(f"tfprep convert sample_data/images out --scheduler {cluster.address}")


def use_gcs(install):
    with gcs_server() as bucket:
        install.run(f"tfprep convert sample_data/images {bucket}/data && tfprep verify {bucket}/data")


def use_heif(install):
    import pillow_heif

    pillow_heif.from_pillow(Image.new("RGB", (64, 64), "red")).save(install.folder / "a.heic")
    install.run("mkdir source && mv a.heic source && tfprep convert source out --on-bad fail")


def use_onnx(install):
    colour_classifier(install.folder / "model.onnx")
    install.run("tfprep export serving --model model.onnx --normalize unit --activation softmax")
    install.run("tfprep predict serving sample_data/images/test/bag")


def use_parquet(install):
    import pyarrow.parquet

    images = [{"bytes": photo(seed), "path": f"{seed}.jpg"} for seed in range(2)]
    table = pyarrow.table({"image": images, "label": ["cat", "dog"]})
    pyarrow.parquet.write_table(table, install.folder / "train.parquet")
    install.run("tfprep convert train.parquet out")


def use_s3(install):
    with s3_server() as server:
        bucket = server.new_bucket()
        install.run(f"tfprep convert sample_data/images {bucket}/data && tfprep verify {bucket}/data")


def use_tensorflow(install):
    install.run(" && ".join(readme_commands()))


def use_tiff(install):
    import tifffile

    (install.folder / "source").mkdir()
    bands = noise(16, 16, 5)
    tifffile.imwrite(install.folder / "source/a.tif", bands, planarconfig="contig", compression="lzw")
    install.run("tfprep convert source out --bands 4,2,0 --on-bad fail")


def use_xlsx(install):
    import openpyxl

    write(install.folder / "source", {"a.jpg": photo(), "b.jpg": photo(1)})
    book = openpyxl.Workbook()
    for row in ("file", "label"), ("a.jpg", "cat"), ("b.jpg", "dog"):
        book.active.append(row)
    book.save(install.folder / "source/labels.xlsx")
    install.run("tfprep convert source/labels.xlsx out")


USES = {
    "coco": use_coco,
    "dask": use_dask,
    "gcs": use_gcs,
    "heif": use_heif,
    "onnx": use_onnx,
    "parquet": use_parquet,
    "s3": use_s3,
    "tensorflow": use_tensorflow,
    "tiff": use_tiff,
    "xlsx": use_xlsx,
}


def test_the_python_is_the_newest_that_is_supported():
    minor = int(subprocess.check_output([NEWEST_PYTHON, "-c", "import sys; print(sys.version_info.minor)"]))
    supported = SpecifierSet(PROJECT["requires-python"])
    assert f"3.{minor}" in supported
    assert f"3.{minor + 1}" not in supported


def test_the_core_runs_the_readme_and_names_the_extra_that_the_rest_needs(tmp_path):
    install = Install(tmp_path, None)
    of_the_core = readme_commands(with_tensorflow=False)
    for command in readme_commands():
        if command in of_the_core:
            install.run(command)
        else:
            assert "Install the `tensorflow` extra" in install.run(command, code=1)


@pytest.mark.parametrize("extra", PROJECT["optional-dependencies"])
def test_an_extra_does_its_job(tmp_path, extra):
    USES[extra](Install(tmp_path, extra))
