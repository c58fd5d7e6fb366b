"""What importing tfprep brings with it, and that it shares a process with TensorFlow."""

import re
import shlex
import subprocess
import sys
import tomllib
from collections import Counter
from graphlib import TopologicalSorter
from importlib.resources import files
from pathlib import Path

import grimp
import pytest
from packaging.requirements import Requirement

from tfprep.errors import install_hint

SAMPLES = Path(__file__).parents[2] / "sample_data"

THREE_JOBS = """
import tfprep

tfprep.convert(f"{samples}/images", "data", channels=1)
with tfprep.batches("data", split="test", batch_size=50) as batches:
    batch = next(batches)
export = tfprep.export("serving", data="data", model=f"{samples}/model", normalize="unit")
"""
IMPORT_TENSORFLOW = """
assert "tensorflow" not in sys.modules
import tensorflow as tf
"""
BOTH_TOGETHER = """
payload = tfprep.parser.encode_example({"label": 7})
assert tf.train.Example.FromString(payload).features.feature["label"].int64_list.value == [7]
loaded = tf.saved_model.load(export.path)
answers = loaded.signatures["predict_raw"](images=tf.constant(batch["image"]))
assert (answers["class_ids"].numpy()[:, 0] == batch["label"]).mean() > 0.7
"""


@pytest.mark.parametrize(
    "steps",
    [(THREE_JOBS, IMPORT_TENSORFLOW), (IMPORT_TENSORFLOW, THREE_JOBS)],
    ids=["tfprep first", "TensorFlow first"],
)
def test_tfprep_and_tensorflow_share_a_process(tf, tmp_path, steps):
    script = tmp_path / "script.py"
    script.write_text("".join([f"import sys\nsamples = {str(SAMPLES)!r}\n", *steps, BOTH_TOGETHER]))
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "tfprep", "convert", "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "PIL", "google.protobuf", "rich", "tqdm", "tensorflow"}


def test_the_top_page_loads_no_command():
    script = (
        "import sys, tfprep.cli.app as it; it.app(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    own = {name.removeprefix("tfprep.cli.") for name in loaded if name.startswith("tfprep.cli.")}
    assert own == {"app", "manual", "output"}


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    graph = grimp.build_graph("tfprep", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "tfprep.runners.dask_runner" in imports["tfprep.runners.runner"]  # It is inside a function.
    TopologicalSorter(imports).prepare()  # Raises CycleError, which names the circle.


def test_no_two_classes_or_type_aliases_share_a_name():
    texts = (file.read_text() for file in Path(str(files("tfprep"))).rglob("*.py"))
    counts = Counter(
        name for text in texts for name in re.findall(r"(?m)^(?:class |(?=\w+: TypeAlias))_?(\w+)", text)
    )
    assert [name for name, count in counts.items() if count > 1] == []


def test_the_package_is_marked_as_typed():
    assert files("tfprep").joinpath("py.typed").is_file()


def test_the_hint_for_an_extra_needs_no_checkout():
    project = tomllib.loads((SAMPLES.parent / "pyproject.toml").read_text())["project"]
    for extra, wanted in project["optional-dependencies"].items():
        hinted = map(Requirement, shlex.split(install_hint(extra).rpartition("pip install ")[2]))
        assert sorted(it.name for it in hinted) == sorted(Requirement(it).name for it in wanted)
