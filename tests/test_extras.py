"""An extra that is broken costs one line, as one that is absent does."""

import os

import pytest

from tests.support.sources import write


@pytest.mark.parametrize("error", ["AttributeError('no _names')", "ImportError('\\n\\nno _names\\nat all')"])
def test_an_extra_that_fails_to_import_is_named_in_one_line(cli, tmp_path, error):
    write(tmp_path, {"packages/pyarrow.py": f"raise {error}", "train.parquet": b"PAR1"})
    path = os.pathsep.join([str(tmp_path / "packages"), os.environ.get("PYTHONPATH", "")])
    done = cli(
        "convert", tmp_path / "train.parquet", tmp_path / "out", code=1, env=os.environ | {"PYTHONPATH": path}
    )
    [line] = done.stderr.splitlines()
    assert "fails to import" in line
    assert "Error: no _names). Install the `parquet` extra" in line
