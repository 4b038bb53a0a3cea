"""A Stan program: what it declares, and its executable in the cache."""

import hashlib
import json
import shutil
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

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


def kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


@dataclass(frozen=True)
class Program:
    """`source` holds the text of the program and of each file that it includes."""

    path: Path
    cmdstan: CmdStan
    flags: tuple[str, ...]
    inputs: list[str]
    outputs: list[str]
    source: dict[str, str]

    @classmethod
    def read(cls, file: FilePath, optimise: bool = False) -> "Program":
        path = Path(file).expanduser().absolute()
        if not path.is_file():
            raise InputError(f"The Stan file {path} does not exist. Start from ph.zoo.textbook('hsar').")
        cmdstan = toolchain.find()
        info = json.loads(_stanc(cmdstan, path, "--info"))
        files = [path, *(path.parent / name for name in info["included_files"])]
        source = {"/".join(f.parts[-2:]) if f != path else f.name: f.read_text("utf-8", "replace") for f in files}
        outputs = [*info["parameters"], *info["transformed parameters"], *info["generated quantities"]]
        return cls(path, cmdstan, ("--O1",) * optimise, list(info["inputs"]), outputs, source)

    def executable(self) -> Path:
        """The built program. It is keyed by content, and rebuilt if the cached copy is damaged."""
        local = self.cmdstan.home / "make" / "local"
        key = repr((list(self.source.values()), self.cmdstan, self.flags, local.is_file() and local.read_bytes()))
        folder = toolchain.cache_dir() / "programs" / hashlib.sha256(key.encode()).hexdigest()[:24]
        program, seal = folder / f"program{EXE}", folder / "sha256"

        def digest() -> bytes:
            return hashlib.sha256(program.read_bytes()).hexdigest().encode()

        def intact() -> bool:
            present = program.is_file() and seal.is_file()
            return present and seal.read_bytes() == digest() and shutil.which(program) is not None

        if not intact():
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / "lock"):
                if not intact():
                    program.unlink(missing_ok=True)
                    self._build(program)
                    seal.write_bytes(digest())
        return program

    def _build(self, target: Path) -> None:
        toolchain.announce(f"building {self.path.name} (once; about half a minute)")
        with tempfile.TemporaryDirectory(dir=toolchain.make_safe_dir(), prefix="build-") as scratch:
            built = Path(scratch, f"program{EXE}")
            _stanc(self.cmdstan, self.path, *self.flags, "--name=program_model", f"--o={scratch}/program.hpp")
            environment = self.cmdstan.environment()
            make = shutil.which(environment.get("MAKE", "make"), path=environment.get("PATH"))
            if make is None:
                raise StanError(f"The CmdStan in {self.cmdstan.home} needs `make` and a C++ compiler. Install them.")
            with subprocess.Popen(
                [make, built.as_posix()], cwd=self.cmdstan.home, env=environment, stdin=subprocess.DEVNULL,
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
            with atomic(target) as copy:
                shutil.copy(built, copy)
