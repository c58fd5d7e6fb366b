"""Run the core's commands on Windows' Python under Wine, in the folder that `make test-wine` prepares."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.readme import readme_blocks, readme_commands

ROOT = Path(__file__).parents[1]
_MOST_SECONDS = 300  # The faults that this looks for are hangs.
_CONVERT_OVER_AN_OPEN_SHARD = """
import glob, tfprep
with open(glob.glob("build/data/train-*")[0], "rb"):
    try:
        tfprep.convert("sample_data/images", "build/data", size=16)
    except tfprep.TfprepError as error:
        print(error)
    else:
        raise SystemExit("It replaced an open shard.")
"""


def run_python(folder: Path, *arguments: str) -> None:
    environment = os.environ | {
        "WINEPREFIX": str(folder / "prefix"),
        "WINEDEBUG": "-all",
        # Wine's own C runtime lacks functions that NumPy calls. Its debugger would wait for a click.
        "WINEDLLOVERRIDES": "ucrtbase=n,b;winedbg.exe=d",
        "PYTHONPATH": f"Z:{ROOT};Z:{folder / 'packages'}",
    }
    command = ["wine", str(folder / "python/python.exe"), *arguments]
    # Python under Wine starts only if its standard streams are pipes or terminals.
    done = subprocess.run(
        command, cwd=folder / "work", env=environment, input=b"", capture_output=True, timeout=_MOST_SECONDS
    )
    if done.returncode:
        sys.exit(f"{shlex.join(arguments)} failed:\n{done.stderr.decode(errors='replace')}")


def main() -> None:
    folder = Path(sys.argv[1]).resolve()
    shutil.rmtree(folder / "work", ignore_errors=True)
    shutil.copytree(ROOT / "sample_data", folder / "work/sample_data")
    for command in readme_commands(with_tensorflow=False):
        run_python(folder, "-m", *shlex.split(command, comments=True))
        print(f"ok: {command}")
    run_python(folder, "-c", *readme_blocks("python"))
    print("ok: the README's example")
    run_python(folder, "-c", _CONVERT_OVER_AN_OPEN_SHARD)
    run_python(folder, "-m", "tfprep", "verify", "build/data", "--images")
    run_python(folder, "-m", "tfprep", "convert", "sample_data/images", "build/data", "--size", "16")
    print("ok: an open shard stops convert, and the old dataset stays whole")


if __name__ == "__main__":
    main()
