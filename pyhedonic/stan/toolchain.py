"""Finding CmdStan, or installing it from conda-forge."""

import asyncio
import os
import re
import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from filelock import FileLock

from pyhedonic.errors import StanError

OLDEST = (2, 37)
EXE = ".exe" if os.name == "nt" else ""
_BY_HAND = "install CmdStan 2.37 or later yourself and point $CMDSTAN at it"


def announce(message: str) -> None:
    print(f"pyhedonic: {message}", file=sys.stderr, flush=True)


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
    def at(cls, home: Path) -> "CmdStan | None":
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
        environment, tools = dict(os.environ), self.home.parent
        if compilers := [*tools.glob("*-conda-*-c++"), *tools.glob("*-apple-*-clang++")]:
            environment["CXX"] = str(compilers[0])
            environment["PATH"] = f"{tools}{os.pathsep}{environment.get('PATH', '')}"
        return environment


def _conda_home(prefix: Path) -> Path:
    return prefix / ("Library/bin/cmdstan" if os.name == "nt" else "bin/cmdstan")


def _usual_homes() -> Iterator[Path]:
    if chosen := os.environ.get("CMDSTAN"):
        yield Path(chosen)
    for prefix in filter(None, (sys.prefix, os.environ.get("CONDA_PREFIX"))):
        yield _conda_home(Path(prefix))
    yield from sorted(Path.home().glob(".cmdstan/cmdstan-*"), reverse=True)


def _install(prefix: Path) -> None:
    import rattler

    async def install() -> None:
        wanted = [f"cmdstan >={OLDEST[0]}.{OLDEST[1]},<3"]
        records = await rattler.solve(["conda-forge"], wanted, virtual_packages=rattler.VirtualPackage.detect())
        announce(f"downloading {len(records)} packages, {sum(r.size or 0 for r in records) / 1e6:.0f} MB")
        await rattler.install(records, prefix, show_progress=True)

    shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted install left
    try:
        with ThreadPoolExecutor(1) as thread:  # a notebook's own event loop is already running
            thread.submit(asyncio.run, install()).result()
    except Exception as error:
        raise StanError(
            f"Could not install CmdStan from conda-forge. Check the network and the free disk space and try "
            f"again, or {_BY_HAND}. The cause: {error}"
        ) from error


def find() -> CmdStan:
    """A recent CmdStan that is already here, or else one installed into the cache."""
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
