"""The code in the README."""

import re
from pathlib import Path

README = Path(__file__).parents[2] / "README.md"
_RUN_A_MODEL = "tfprep predict build/serving", "tfprep verify build/serving"


def readme_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", README.read_text(encoding="utf-8"), re.DOTALL)


def readme_commands(*, with_tensorflow=True):
    """The lines that run tfprep, in order. They work from a folder that holds sample_data."""
    lines = (line for block in readme_blocks("sh") for line in block.splitlines())
    commands = [line.partition("#")[0].strip() for line in lines if line.startswith("tfprep ")]
    return [command for command in commands if with_tensorflow or not command.startswith(_RUN_A_MODEL)]
