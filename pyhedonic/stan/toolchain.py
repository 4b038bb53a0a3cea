"""Finding CmdStan, or installing it from conda-forge."""

import asyncio
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock

from pyhedonic.errors import StanError
from pyhedonic.files import scratch_folder

OLDEST = (2, 37)
EXE = ".exe" if os.name == "nt" else ""
_STALL_SECONDS = 60
_BY_HAND = "install CmdStan 2.37 or later yourself and point $CMDSTAN at it"


def announce(message: str) -> None:
    print(f"pyhedonic: {message}", file=sys.stderr, flush=True)


def is_fault(line: str) -> bool:
    """Whether a line that a built program printed reports one."""
    return bool(re.search("[Ee]xception|[Ee]rror|not a valid", line))


def cache_dir() -> Path:
    """$PYHEDONIC_CACHE, or else the user's cache folder."""
    folder = Path(os.environ.get("PYHEDONIC_CACHE") or platformdirs.user_cache_dir("pyhedonic"))
    folder = folder.expanduser().absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StanError(f"Cannot make the cache {folder}: {error}. Set $PYHEDONIC_CACHE to another.") from error
    return folder


def make_safe_dir() -> Path:
    """A private folder whose path `make` can take: it cannot quote spaces and the like."""
    if re.fullmatch(r"[\w./+@\\-]+", str(cache := cache_dir()).removeprefix(cache.drive)):
        return cache
    if os.name == "nt":
        raise StanError(f"CmdStan cannot build in {cache}. Set $PYHEDONIC_CACHE to a path without spaces.")
    folder = Path(f"/var/tmp/pyhedonic-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise StanError(f"{folder} is not private. Set $PYHEDONIC_CACHE to a path without spaces.")
    return folder


@dataclass(frozen=True)
class CmdStan:
    home: Path
    version: tuple[int, ...]

    @classmethod
    def at(cls, home: Path) -> CmdStan | None:
        makefile = home / "makefile"
        if not (makefile.is_file() and (home / "bin" / f"stanc{EXE}").is_file()):
            return None
        found = re.search(r"CMDSTAN_VERSION := (\d+)\.(\d+)\.(\d+)", makefile.read_text(encoding="utf-8"))
        return cls(home, tuple(map(int, found.groups()))) if found else None

    @property
    def stanc(self) -> Path:
        return self.home / "bin" / f"stanc{EXE}"

    def environment(self) -> dict[str, str]:
        """The environment for `make`. Conda's CmdStan needs the compiler that came with it."""
        prefix = next((p for p in self.home.parents if _conda_home(p) == self.home), None)
        if prefix is None or not (prefix / "conda-meta").is_dir():
            return dict(os.environ)
        environment = _activated(prefix)
        # Conda's flags for optimising suit a package for any processor, and would override CmdStan's own.
        for name in ("CXXFLAGS", "CPPFLAGS", "CFLAGS"):
            environment[name] = re.sub(r"(?<!\S)-(?:O|f|march|mtune|D_FORTIFY)\S*", "", environment.get(name, ""))
        return environment


def _activated(prefix: Path) -> dict[str, str]:
    """The variables that activating a conda environment gives: its compiler, `make` and, on macOS, the SDK."""
    from rattler.shell import ActivationVariables, Shell, activate

    windows = os.name == "nt"
    script = activate(prefix, ActivationVariables(), Shell.cmd_exe if windows else Shell.bash).script
    with scratch_folder() as folder:
        file, found = folder / ("activate.bat" if windows else "activate.sh"), folder / "environment.json"
        dump = [sys.executable, "-Ic", "import json, os, sys; json.dump(dict(os.environ), open(sys.argv[1], 'w'))"]
        quoted = subprocess.list2cmdline if windows else shlex.join
        file.write_text(f"{script}\n{quoted([*dump, str(found)])}\n")
        shell = ["cmd", "/d", "/c"] if windows else ["bash"]
        result = subprocess.run([*shell, str(file)], capture_output=True, text=True, stdin=subprocess.DEVNULL)
        if not found.is_file():
            raise StanError(f"Could not activate {prefix}: {result.stderr[-500:]} Delete that folder, or {_BY_HAND}.")
        return dict(json.loads(found.read_text()))


def _conda_home(prefix: Path) -> Path:
    return prefix / ("Library/bin/cmdstan" if os.name == "nt" else "bin/cmdstan")


def _usual_homes() -> Iterator[Path]:
    for prefix in filter(None, (sys.prefix, os.environ.get("CONDA_PREFIX"))):
        yield _conda_home(Path(prefix))
    yield from sorted(Path.home().glob(".cmdstan/cmdstan-*"), reverse=True)


async def _unless_stalled(work: Coroutine[Any, Any, None], *folders: Path) -> None:
    """Give up once nothing has arrived in these folders for a while. A slow line is no reason to."""

    def size() -> int:
        with suppress(OSError):  # a file was moved meanwhile, which is progress too
            return sum(file.lstat().st_size for folder in folders for file in folder.rglob("*"))
        return time.time_ns()

    task, before = asyncio.ensure_future(work), size()
    while not (await asyncio.wait([task], timeout=_STALL_SECONDS))[0]:
        if before == (before := size()):
            task.cancel()
            raise TimeoutError(f"nothing arrived for {_STALL_SECONDS} seconds")
    task.result()


def _install(prefix: Path) -> None:
    import rattler

    packages = prefix.with_name("packages")

    async def install() -> None:
        wanted, gateway = [f"cmdstan >={OLDEST[0]}.{OLDEST[1]},<3"], rattler.Gateway(cache_dir=packages / "index")
        platform = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], wanted, gateway=gateway, virtual_packages=platform)
        announce(f"downloading {len(records)} packages, {sum(r.size or 0 for r in records) / 1e6:.0f} MB")
        await rattler.install(records, prefix, cache_dir=packages, show_progress=True)

    shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted install left
    try:
        with ThreadPoolExecutor(1) as thread:  # a notebook's own event loop is already running
            thread.submit(asyncio.run, _unless_stalled(install(), packages, prefix)).result()
    except Exception as error:
        raise StanError(
            f"Could not install CmdStan from conda-forge. Check the network and the free disk space and try "
            f"again, or {_BY_HAND}. The cause: {error}"
        ) from error


def find() -> CmdStan:
    """A recent CmdStan that is already here, or else one installed into the cache."""
    if chosen := os.environ.get("CMDSTAN"):
        named = CmdStan.at(Path(chosen).expanduser().absolute())
        if named and named.version >= OLDEST:
            return named
        fault = "is older than CmdStan 2.37" if named else "holds no CmdStan with a built bin/stanc"
        raise StanError(f"$CMDSTAN is {chosen}, which {fault}. Correct it, or unset it to have one found or installed.")
    present = [found for home in _usual_homes() if (found := CmdStan.at(home))]
    if recent := [found for found in present if found.version >= OLDEST]:
        return recent[0]
    prefix = make_safe_dir() / "toolchain"
    finished = prefix / "installed"

    def installed() -> CmdStan | None:
        return CmdStan.at(_conda_home(prefix)) if finished.exists() else None

    if ours := installed():
        return ours
    lack = f"the CmdStan in {present[0].home} is too old" if present else "no CmdStan was found"
    if os.environ.get("PYHEDONIC_NO_INSTALL", "0") not in ("", "0"):
        raise StanError(f"Cannot fit: {lack} and $PYHEDONIC_NO_INSTALL is set. Unset it, or {_BY_HAND}.")
    with FileLock(prefix.with_suffix(".lock")):
        if not installed():
            announce(f"{lack}; installing it from conda-forge into {prefix} (once)")
            _install(prefix)
            finished.touch()
    if ours := installed():
        return ours
    raise StanError(f"The CmdStan installed in {prefix} is incomplete. Delete that folder, or {_BY_HAND}.")
