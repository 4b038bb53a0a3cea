"""Where the shipped files are, and how files get written."""

import os
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyhedonic.errors import InputError

FilePath = str | os.PathLike[str]


def shipped(folder: str) -> Path:
    """`models` or `data`: inside an installed package, and beside the package in a checkout."""
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


def require_writable(path: FilePath) -> Path:
    target = Path(path).expanduser().resolve()
    if target.is_dir():
        raise InputError(f"{path} is a folder. Give a file name.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {target.parent} does not exist. Create it first.")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: the folder {target.parent} is read-only. Choose another.")
    return target


class _Terminated(BaseException):
    """SIGTERM, on its way through the clean-up."""


@contextmanager
def scratch_folder(prefix: str = "pyhedonic-", parent: Path | None = None) -> Iterator[Path]:
    """A temporary folder that is removed on SIGTERM too. The process then ends, as it would have at once."""

    def unwind(*_: object) -> None:
        raise _Terminated

    ours = threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    try:
        if ours:
            signal.signal(signal.SIGTERM, unwind)
        with tempfile.TemporaryDirectory(prefix=prefix, dir=parent) as folder:
            yield Path(folder)
    except _Terminated:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
        raise
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def atomic(path: FilePath) -> Iterator[Path]:
    """A scratch path that replaces `path` once the block has finished without error."""
    target = require_writable(path)
    try:
        with scratch_folder(".pyhedonic-", target.parent) as folder:
            scratch = folder / target.name
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            if target.exists():
                scratch.chmod(target.stat().st_mode)
            scratch.replace(target)
    except OSError as error:
        reason = f"{error.strerror or error}. Check the free disk space; any earlier file is unchanged."
        raise OSError(f"Could not write {path}: {reason}") from error
