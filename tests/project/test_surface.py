"""What users may rely on. surface.txt lists it, so that nothing vanishes by accident.

To remove something on purpose, delete its line and add the upgrade step to CHANGELOG.md. After adding
something, `python -m tests.project.test_surface` adds its lines to the list.
"""

import inspect
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import typer.main

import tfprep
from tfprep.cli.app import app

SNAPSHOT = Path(__file__).with_name("surface.txt")
SAMPLES = Path(__file__).parents[2] / "sample_data"
VERSION_2 = Path(__file__).parents[1] / "dataset" / "version2"

# Users get these from functions. How they are constructed is private.
RETURNED_ONLY = {"Batches", "Samples", "Tensor"}
DOCUMENTED_METHODS = {
    "Batches": ["close", "load_state_dict", "save_recipe", "state_dict", "to_keras", "to_tf_dataset"],
    "Coordinator": ["join", "request_stop", "should_stop", "start_thread", "wait_for_stop"],
    "Queue": ["close", "get", "put"],
    "QueueRunner": ["start"],
    "Samples": ["save_recipe", "set_epoch"],
    "ServingModel": ["__call__", "save"],
    "Tensor": ["cast"],
}


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        for parameter in command.params:
            if parameter.param_type_name == "option":
                yield from (f"flag {name} {flag}" for flag in parameter.opts + parameter.secondary_opts)


def python_names():
    for module in tfprep, tfprep.batcher, tfprep.exporter, tfprep.parser:
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            yield f"name {path}"
            if name not in RETURNED_ONLY and not name.endswith("Error"):
                yield from parameters(path, value)
            for method in DOCUMENTED_METHODS.get(name, ()):
                yield f"name {path}.{method}"
                yield from parameters(f"{path}.{method}", getattr(value, method))


def parameters(path, function):
    """A parameter that can be passed by position has to keep its position too."""
    given = [
        parameter for name, parameter in inspect.signature(function).parameters.items() if name != "self"
    ]
    for position, parameter in enumerate(given):
        yield f"parameter {path} {parameter.name}"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"parameter {path} {parameter.name} at {position}"


def json_keys(scratch):
    data, serving = scratch / "data", scratch / "serving"
    runs = {
        "convert": [SAMPLES / "images", data, "--channels", "1"],
        "batch-preview": [data, "--batches", "1"],
        "export": [serving, "--data", data, "--model", SAMPLES / "model", "--normalize", "unit"],
        "inspect DATA": [data],
        "inspect MODEL": [serving],
        "verify DATA": [data],
        "verify MODEL": [serving],
        "verify MODEL --data": [serving, "--data", data],
        "verify DATA --leaks": [data, "--leaks"],
        "inspect DATA --stats": [data, "--stats"],
        "diff": [data, data],
        "extract": [data, scratch / "files"],
        "predict": [VERSION_2 / "detector", VERSION_2 / "objects", "--split", "val"],
        "verify DETECTOR --data": [VERSION_2 / "detector", "--data", VERSION_2 / "objects"],
        "verify SEGMENTER --data": [VERSION_2 / "segmenter", "--data", VERSION_2 / "segmentation"],
        "verify REGRESSOR --data": [VERSION_2 / "regressor", "--data", VERSION_2 / "targets"],
    }
    for title, arguments in runs.items():
        command = [sys.executable, "-m", "tfprep", title.split()[0], *arguments, "--json"]
        yield from (f"json {title}: {key}" for key in json.loads(subprocess.check_output(command)))
    yield from (f"json manifest: {key}" for key in json.loads((data / "manifest.json").read_text()))


def promised(*kinds):
    lines = {line for line in SNAPSHOT.read_text().splitlines() if line.split()[0] in kinds}
    assert lines
    return lines


def test_no_flag_is_gone():
    assert promised("flag") - set(flags()) == set()


def test_no_python_name_or_parameter_is_gone():
    assert promised("name", "parameter") - set(python_names()) == set()


def test_no_json_key_is_gone(tf, tmp_path):
    assert promised("json") - set(json_keys(tmp_path)) == set()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        surface = {*SNAPSHOT.read_text().splitlines(), *flags(), *python_names(), *json_keys(Path(folder))}
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(surface)))
