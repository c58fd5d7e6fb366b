"""Following a guide of the manual as its reader does."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

GUIDES = Path(__file__).parents[2] / "docs" / "guides"


class Guide:
    """Saves the blocks that have a `title` as files in `folder`, and runs the shell blocks there, in turn."""

    def __init__(self, name, folder, python=(sys.executable,), **environment):
        page = (GUIDES / f"{name}.md").read_text(encoding="utf-8")
        for title, text in re.findall(r'```\w+ title="(.*?)"\n(.*?)```', page, re.DOTALL):
            (folder / title).write_text(text, encoding="utf-8")
        self.steps = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
        self._folder = folder

        programs = folder / ".bin"
        programs.mkdir()
        for program, command in {"python": python, "tfprep": (sys.executable, "-m", "tfprep")}.items():
            (programs / program).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
            (programs / program).chmod(0o755)
        # The tests may run under make themselves, whose options must not reach a guide's.
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("MAKE")}
        path = os.pathsep.join([str(programs), os.environ["PATH"]])
        self._environment = inherited | environment | {"PATH": path}

    def next_step(self):
        return self.run(self.steps.pop(0))

    def run(self, commands):
        done = subprocess.run(
            ["sh", "-ec", commands], cwd=self._folder, env=self._environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert not re.search(r"^warning: ", done.stderr, re.MULTILINE), done.stderr
        return done
