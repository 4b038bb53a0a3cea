"""A Stan program: what it declares, and its executable in the cache."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from filelock import FileLock

from pyhedonic.errors import InputError, StanError
from pyhedonic.files import FilePath, atomic, shipped
from pyhedonic.stan import toolchain
from pyhedonic.stan.toolchain import EXE, CmdStan


def _stanc(cmdstan: CmdStan, path: Path, *arguments: str) -> str:
    # stanc splits its include paths at commas, so the program's own folder is given as ".".
    command = [str(cmdstan.stanc), f"--include-paths=.,{shipped('models')}", *arguments, path.name]
    result = subprocess.run(command, cwd=path.parent, capture_output=True, encoding="utf-8", errors="replace")
    if result.returncode:
        raise StanError(f"{path} is not a valid Stan program.\n{result.stderr.strip()}")
    return result.stdout


@cache
def _fast_flags() -> tuple[str, ...]:
    """For `make`: no index checks, which take a fifth of a tested program's time, and AVX2 where there is one."""
    if os.name == "nt":
        return ()
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    present = {*extensions["baseline"], *extensions.get("found", [])}
    vector = "-mavx2 -mfma " * ("X86_V3" in present or {"AVX2", "FMA3"} <= present)
    unchecked = "-fno-math-errno -DSTAN_NO_RANGE_CHECKS -DEIGEN_NO_DEBUG -fno-trapping-math"
    return f"CXXFLAGS_OPTIM={vector}{unchecked}", "PRECOMPILED_HEADERS=false"


@cache
def _declarations(cmdstan: CmdStan, path: Path, _text: bytes) -> dict[str, Any]:
    return dict(json.loads(_stanc(cmdstan, path, "--info")))


def _existing(file: FilePath) -> Path:
    path = Path(file).expanduser().absolute()
    if not path.is_file():
        raise InputError(f"The Stan file {path} does not exist. Start from ph.zoo.textbook('hsar').")
    return path


def flattened(file: FilePath) -> str:
    """A program's text with its includes pasted in, to send to a machine that lacks them."""
    path = _existing(file)

    def paste(text: str, depth: int) -> str:
        def included(line: re.Match[str]) -> str:
            found = [f for folder in (path.parent, shipped("models")) if (f := folder / line[1]).is_file()]
            return paste(found[0].read_text("utf-8", "replace"), depth + 1) if found and depth < 20 else line[0]

        return re.sub(r"""(?m)^\s*#include\s+["'<]?([^\s"'>]+).*$""", included, text)

    return paste(path.read_text("utf-8", "replace"), 0)


def kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


class _Cached:
    """A built file under a key, with a checksum that shows whether it is whole."""

    def __init__(self, name: str, *key: object) -> None:
        self.folder = toolchain.cache_dir() / "programs" / hashlib.sha256(repr(key).encode()).hexdigest()[:24]
        self.path, self._seal = self.folder / name, self.folder / "sha256"

    def _digest(self) -> bytes:
        return f"{hashlib.sha256(self.path.read_bytes()).hexdigest()} {os.access(self.path, os.X_OK)}".encode()

    def is_whole(self) -> bool:
        return self.path.is_file() and self._seal.is_file() and self._seal.read_bytes() == self._digest()

    def store(self, built: Path) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with atomic(self.path) as copy:
            shutil.copyfile(built, copy)
        shutil.copymode(built, self.path)
        self._seal.write_bytes(self._digest())


@dataclass(frozen=True)
class Program:
    """`source` holds the text of the program and of each file that it includes.

    Only the stock programs, which are tested that way, are built with `optimise`.
    """

    path: Path
    cmdstan: CmdStan
    optimise: bool
    inputs: list[str]
    outputs: list[str]
    source: dict[str, str]

    @classmethod
    def read(cls, file: FilePath, optimise: bool = False) -> "Program":
        path, cmdstan = _existing(file), toolchain.find()
        # Only a stock program's declarations are remembered: a user's includes may change at any time.
        info = (_declarations if optimise else _declarations.__wrapped__)(cmdstan, path, path.read_bytes())
        files = [path, *(path.parent / name for name in info["included_files"])]
        source = {"/".join(f.parts[-2:]) if f != path else f.name: f.read_text("utf-8", "replace") for f in files}
        outputs = [*info["parameters"], *info["transformed parameters"], *info["generated quantities"]]
        return cls(path, cmdstan, optimise, list(info["inputs"]), outputs, source)

    def executable(self) -> Path:
        """The built program. It is keyed by content, and rebuilt if the cached copy is damaged."""
        local = self.cmdstan.home / "make" / "local"
        flags = _fast_flags() if self.optimise else ()
        setting = (self.cmdstan, local.is_file() and local.read_bytes(), flags)
        program = _Cached(f"program{EXE}", list(self.source.values()), self.optimise, setting)
        if not program.is_whole():
            try:
                program.folder.mkdir(parents=True, exist_ok=True)
                with FileLock(program.folder / "lock"):
                    if not program.is_whole():
                        self._build(program, _Cached("main.o", setting), flags)
            except OSError as error:
                raise StanError(f"Could not build into {program.folder}: {error}. Set $PYHEDONIC_CACHE.") from error
        return program.path

    def _build(self, program: _Cached, main: _Cached, flags: tuple[str, ...]) -> None:
        toolchain.announce(f"building {self.path.name} (once; a minute or two)")
        with tempfile.TemporaryDirectory(dir=toolchain.make_safe_dir(), prefix="build-") as scratch:
            built, main_object = Path(scratch, program.path.name), Path(scratch, "main.o")
            _stanc(
                self.cmdstan,
                self.path,
                *["--O1"] * self.optimise,
                "--name=program_model",
                f"--o={scratch}/program.hpp",
            )
            # Vector instructions change how Eigen allocates, so CmdStan's own main must be built alike.
            if reused := bool(flags) and main.is_whole():
                shutil.copyfile(main.path, main_object)
            own_main = [f"CMDSTAN_MAIN_O={main_object.as_posix()}"] * bool(flags)
            self._make("-j2", *flags, *own_main, built.as_posix())
            if flags and not reused:
                main.store(main_object)
            program.store(built)

    def _make(self, *arguments: str) -> None:
        environment = self.cmdstan.environment()
        make = shutil.which(environment.get("MAKE", "make"), path=environment.get("PATH"))
        if make is None:
            raise StanError(f"The CmdStan in {self.cmdstan.home} needs `make` and a C++ compiler. Install them.")
        with subprocess.Popen(
            [make, *arguments], cwd=self.cmdstan.home, env=environment, stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", errors="replace",
        ) as process:  # fmt: skip
            try:
                log = process.communicate()[0]
            except BaseException:
                with suppress(psutil.Error):
                    parent = psutil.Process(process.pid)
                    kill([parent, *parent.children(recursive=True)])
                raise
        if process.returncode:
            raise StanError(f"Could not build {self.path}. The compiler ended with:\n{log[-1500:]}")
