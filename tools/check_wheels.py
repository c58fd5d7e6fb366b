"""Check that the core installs from wheels alone, on each platform and Python that tfprep supports."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

PYPROJECT = Path(__file__).parents[1] / "pyproject.toml"
PLATFORMS = (
    "x86_64-manylinux_2_28",
    "aarch64-manylinux_2_28",
    "x86_64-apple-darwin",
    "aarch64-apple-darwin",
    "x86_64-pc-windows-msvc",
)
_PYTHON_CLASSIFIER = "Programming Language :: Python :: "


def resolve(platform: str, python: str, *arguments: str, requirements: str = "") -> str:
    """Return the pinned requirements that an install would get there."""
    command = [sys.executable, "-m", "uv", "--no-python-downloads", "pip", "compile", "--quiet", *arguments]
    command += ["--python-platform", platform, "--python-version", python]
    environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"}
    return subprocess.check_output(command, input=requirements, env=environment, text=True)


def main() -> None:
    classifiers = tomllib.loads(PYPROJECT.read_text())["project"]["classifiers"]
    pythons = [it.removeprefix(_PYTHON_CLASSIFIER) for it in classifiers if it.startswith(_PYTHON_CLASSIFIER)]
    for platform in PLATFORMS:
        for python in pythons:
            # Asked for wheels alone at once, a resolver would go back to old releases that users do not get.
            pins = resolve(platform, python, str(PYPROJECT))
            resolve(platform, python, "-", "--only-binary", ":all:", requirements=pins)
        print(f"{platform}: wheels alone on Python {', '.join(pythons)}")


if __name__ == "__main__":
    main()
