"""A Stan program: what it declares, and its executable in the cache."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from filelock import FileLock, Timeout

from pyhedonic.errors import InputError, StanError
from pyhedonic.files import FilePath, atomic, scratch_folder, shipped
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
def _fast_flags(checked: bool) -> tuple[str, ...]:
    """For `make`: AVX2 where there is one and, unless `checked`, no index checks, which take a fifth of the time."""
    if os.name == "nt":
        return ()
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    present = {*extensions["baseline"], *extensions.get("found", [])}
    options = ["-fno-math-errno", "-fno-trapping-math", "-DEIGEN_NO_DEBUG"]
    if sys.platform == "linux":  # GCC then spends less of its time on freeing memory
        options += ["--param=ggc-min-heapsize=1500000"]
    if "X86_V3" in present or {"AVX2", "FMA3"} <= present:
        options += ["-mavx2", "-mfma"]
    if not checked:
        options += ["-DSTAN_NO_RANGE_CHECKS"]
    # CmdStan's main is no slower at -O1, and builds in two thirds of the time. The program itself needs -O3.
    return f"CXXFLAGS_OPTIM={' '.join(options)}", "O=1", "CXXFLAGS_PROGRAM=-O3", "PRECOMPILED_HEADERS=false"


@lru_cache(maxsize=64)
def _declarations(cmdstan: CmdStan, path: Path, text: str) -> dict[str, Any]:
    with scratch_folder() as folder:
        (folder / path.name).write_text(text, "utf-8")
        try:
            return dict(json.loads(_stanc(cmdstan, folder / path.name, "--info")))
        except StanError:
            if path.is_absolute():
                _stanc(cmdstan, path, "--info")  # the same fault, with the file and line that the user sees
            raise


def _existing(file: FilePath) -> Path:
    path = Path(file).expanduser().absolute()
    if not path.is_file():
        raise InputError(f"The Stan file {path} does not exist. Start from ph.zoo.textbook('hsar').")
    return path


def flattened(file: FilePath) -> tuple[str, dict[str, str]]:
    """A program's text with its includes pasted in, and each file's own text. Each file is read once."""
    path = _existing(file)
    source = {path.name: path.read_text("utf-8-sig", "replace")}

    def paste(text: str, depth: int) -> str:
        def included(line: re.Match[str]) -> str:
            name = line[1] or line[2]
            found = [f for folder in (path.parent, shipped("models")) if (f := folder / name).is_file()]
            if not found or depth >= 20:
                return line[0]
            return paste(source.setdefault(name, found[0].read_text("utf-8-sig", "replace")), depth + 1)

        return re.sub(r"""(?m)^[ \t]*#include\s+(?:["'<]([^"'>\n]+)|(\S+)).*$""", included, text)

    return paste(source[path.name], 0), source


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

    def lock(self) -> FileLock:
        self.folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / "lock")

    def is_whole(self) -> bool:
        return self.path.is_file() and self._seal.is_file() and self._seal.read_bytes() == self._digest()

    def store(self, built: Path) -> None:
        with atomic(self.path) as copy:
            shutil.copyfile(built, copy)
        shutil.copymode(built, self.path)
        self._seal.write_bytes(self._digest())


@dataclass(frozen=True)
class Program:
    """`text` is what gets built, whatever becomes of the files. `source` has it file by file.

    `inputs` gives each one's type, "int" or "real". Only the `stock` programs, which are tested, are built without
    index checks.
    """

    path: Path
    cmdstan: CmdStan
    stock: bool
    inputs: dict[str, Any]
    parameters: list[str]
    outputs: list[str]
    text: str
    source: dict[str, str]

    @classmethod
    def read(cls, file: FilePath, stock: bool = False) -> Program:
        text, source = flattened(path := _existing(file))
        return replace(cls.of(path, text), stock=stock, source=source)

    @classmethod
    def of(cls, name: FilePath, text: str) -> Program:
        info = _declarations(cmdstan := toolchain.find(), Path(name), text)
        inputs = {key: declared["type"] for key, declared in info["inputs"].items()}
        outputs = [*info["parameters"], *info["transformed parameters"], *info["generated quantities"]]
        return cls(Path(name), cmdstan, False, inputs, list(info["parameters"]), outputs, text, {})

    @staticmethod
    def model_part(text: str) -> str:
        """A digest of all but the generated quantities, comments and layout."""
        bare = re.sub(r"(?s)/\*.*?\*/|//[^\n]*|\s+", "", text)
        return hashlib.sha256(bare.partition("generatedquantities{")[0].encode()).hexdigest()

    @property
    def has_prefit(self) -> bool:
        """Whether it is a stock program or a copy of one, and so was written for stanc's optimiser."""
        return not {"hyper_map", "scale_map"}.isdisjoint(self.inputs)

    @property
    def takes_centred_X(self) -> bool:
        """One that declares X's means gets X as it is, and so gives its levels for raw X."""
        return "X_centre" not in self.inputs

    def executable(self) -> Path:
        """The built program. It is keyed by content, and rebuilt if the cached copy is damaged."""
        local = self.cmdstan.home / "make" / "local"
        flags, main_flags = (_fast_flags(checked) if self.has_prefit else () for checked in (not self.stock, False))
        setting = (self.cmdstan, local.is_file() and local.read_bytes())
        program = _Cached(f"program{EXE}", self.text, setting, flags)
        if not program.is_whole():
            try:
                with program.lock():
                    if not program.is_whole():
                        self._build(program, _Cached("main.o", setting, main_flags), flags)
            except OSError as error:
                raise StanError(f"Could not build into {program.folder}: {error}. Set $PYHEDONIC_CACHE.") from error
        return program.path

    def _build(self, program: _Cached, main: _Cached, flags: tuple[str, ...]) -> None:
        toolchain.announce(f"building {self.path.name} (once; about a minute)")
        with scratch_folder("build-", toolchain.make_safe_dir()) as scratch:
            built, main_object, copy = (
                scratch / program.path.name,
                scratch / "main.o",
                scratch / "text" / self.path.name,
            )
            copy.parent.mkdir()
            copy.write_text(self.text, "utf-8")
            level = "--O1" if self.has_prefit else "--O0"
            _stanc(self.cmdstan, copy, level, "--name=program_model", f"--o={scratch}/program.hpp")
            if not flags:
                self._make("-j2", built.as_posix())
            else:
                # Vector instructions change how Eigen allocates, so CmdStan's own main must be built alike: by the
                # first build, beside its program, while any others compile theirs.
                flags = (*flags, f"CMDSTAN_MAIN_O={main_object.as_posix()}")
                objects, lock = [(scratch / "program.o").as_posix(), main_object.as_posix()], main.lock()
                with suppress(Timeout), lock.acquire(blocking=False):
                    if not main.is_whole():
                        self._make("-j2", *flags, *objects)
                        main.store(main_object)
                self._make(*flags, objects[0])
                with lock:
                    if not main.is_whole():
                        self._make(*flags, objects[1])
                        main.store(main_object)
                shutil.copyfile(main.path, main_object)
                self._make(*flags, built.as_posix())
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
