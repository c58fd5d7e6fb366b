"""The README's commands run as written, and the docs link to what exists."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.readme import readme_blocks, readme_commands

ROOT = Path(__file__).parents[2]


def test_the_commands_and_the_python_example(tf, tmp_path):
    (tmp_path / "sample_data").symlink_to(ROOT / "sample_data")
    commands = readme_commands()
    assert len(commands) >= 3
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(
        ["sh", "-ec", "\n".join(commands)], cwd=tmp_path, env={**os.environ, "PATH": path}, check=True
    )
    assert (tmp_path / "build/batch.png").read_bytes().startswith(b"\x89PNG")
    [example] = readme_blocks("python")
    assert subprocess.check_output([sys.executable, "-c", example], cwd=tmp_path).startswith(
        b"(64, 28, 28, 1)"
    )


@pytest.mark.parametrize(
    "page",
    [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))],
    ids=lambda p: p.name,
)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
