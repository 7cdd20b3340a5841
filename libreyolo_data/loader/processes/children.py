"""Starting this package's modules as processes of their own."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

_PACKAGE_PARENT = str(Path(__file__).parents[3])
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def can_start_python() -> bool:
    """Return whether there is an interpreter to start. A frozen application has none."""
    return bool(sys.executable) and not getattr(sys, "frozen", False)


def forks_workers() -> bool:
    """Return whether a loader's workers are forked from one process. Otherwise each is started on its own."""
    way = os.environ.get("LIBREYOLO_DATA_WORKERS", "").strip().lower()
    if way not in ("", "spawn"):
        raise ValueError(f"LIBREYOLO_DATA_WORKERS must be spawn, or not set, and not {way!r}.")
    return sys.platform == "linux" and not way


def start_module(
    module: str,
    arguments: Sequence[object],
    stdin: int = subprocess.DEVNULL,
    descriptors: Sequence[int] = (),
    channel: socket.socket | None = None,
) -> subprocess.Popen[bytes]:
    """Run the `main` of a module, with this process's libraries and in a process group of its own.

    It inherits `channel` and, except on Windows, `descriptors`.
    """
    inherited = [channel.fileno()] if channel else []
    # The working directory is left out of its path, since a file there may have the name of a library.
    code = "import sys; sys.path[:] = filter(None, sys.path); import os; "
    options: dict[str, Any]
    if sys.platform == "win32":
        for handle in inherited:
            os.set_handle_inheritable(handle, True)
        startup = subprocess.STARTUPINFO(lpAttributeList={"handle_list": inherited})
        options = {"startupinfo": startup, "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    else:
        code += "os.setpgrp(); "
        options = {"pass_fds": [*inherited, *descriptors]}
    code += "import importlib; importlib.import_module(sys.argv[1]).main(*sys.argv[2:])"
    with _job_signals_blocked():
        return subprocess.Popen(
            [sys.executable, f"-Xutf8={sys.flags.utf8_mode}", "-c", code, module, *map(str, arguments)],
            stdin=stdin,
            env=os.environ | _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(_import_path())},
            **options,
        )


def _import_path() -> list[str]:
    """Return `sys.path` as it was meant when the imports ran. The working directory may have changed since."""
    folders = []
    for entry in map(str, sys.path):
        if os.path.isabs(entry):
            folders.append(entry)
        elif entry:
            # An entry's finder remembers the folder that it stood for.
            folders.append(getattr(sys.path_importer_cache.get(entry), "path", ""))
        elif _PACKAGE_PARENT not in sys.path:
            # The empty entry follows the working directory, where this package may have been found.
            folders.append(_PACKAGE_PARENT)
    return [folder for folder in folders if os.path.isabs(folder)]


@contextlib.contextmanager
def _job_signals_blocked() -> Iterator[None]:
    """Keep what a scheduler sends to a whole job from a child that is started in here, from its first moment.

    The trainer may still want batches before it saves and stops. A child ends when its trainer does.
    """
    with contextlib.ExitStack() as undo:
        if hasattr(signal, "pthread_sigmask"):
            numbers = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
            before = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
            undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield
