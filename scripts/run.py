"""Set up a virtual environment and run a task in it: `python scripts/run.py demo`, or test, lint, docs, bench or gpu.

It needs only Python. The environment is `.venv`, unless the variable VENV names another folder.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / os.environ.get("VENV", ".venv")
TOOLS = VENV / ("Scripts" if sys.platform == "win32" else "bin")
# The extras that each task needs, and its commands.
TASKS = {
    "demo": ("", ["libreyolo-data demo"]),
    "test": ("test", ["pytest --numprocesses auto --maxprocesses 4 --dist worksteal"]),
    "lint": ("test", ["ruff check .", "ruff format --check .", "mypy", "lint-imports"]),
    "docs": ("docs", ["mkdocs build"]),
    "bench": ("bench", ["pytest benchmarks"]),
    "gpu": ("test,bench,gpu", ["pytest -m cuda --benchmark-quiet tests benchmarks"]),
}


def run(tool: str, *arguments: str) -> None:
    """Run one of the environment's programs, and exit if it fails."""
    print(tool, *arguments, flush=True)
    if status := subprocess.call([str(TOOLS / tool), *arguments], cwd=ROOT):
        sys.exit(status)


def install(extras: str) -> None:
    """Install the package with some extras, unless that was done since `setup.cfg` last changed."""
    done = VENV / f".has-{extras or 'package'}"
    if done.exists() and done.stat().st_mtime >= (ROOT / "setup.cfg").stat().st_mtime:
        return
    if not (VENV / "pyvenv.cfg").exists():
        venv.create(VENV, with_pip=True, symlinks=sys.platform != "win32")
    run("python", "-m", "pip", "install", "-e", f".[{extras}]" if extras else ".")
    mend_opencv()
    done.touch()


def mend_opencv() -> None:
    """Put OpenCV's headless build in the usual one's place where that cannot be imported, for lack of libGL."""
    python = str(TOOLS / "python")
    if subprocess.call([python, "-c", "from cv2 import imdecode"], stderr=subprocess.DEVNULL) == 0:
        return
    ask_version = "from importlib.metadata import version; print(version('opencv-python'))"
    version = subprocess.check_output([python, "-c", ask_version], text=True).strip()
    run(
        "python",
        "-m",
        "pip",
        "install",
        "--force-reinstall",
        "--no-deps",
        f"opencv-python-headless=={version}",
    )


def main(task: str = "", *arguments: str) -> None:
    """Run a task. Any further arguments go to its commands."""
    if task not in TASKS:
        sys.exit(f"Name one of these tasks: {', '.join(TASKS)}.")
    extras, commands = TASKS[task]
    install(extras)
    # pip compiles no editable install. Where Python may not write bytecode, every process would compile it anew.
    run("python", "-m", "compileall", "-q", "libreyolo_data")
    for command in commands:
        run(*command.split(), *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
