"""Running a program's chains and reading their draws."""

import inspect
import math
import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import cmdstanpy
import numpy as np
import orjson
import psutil
import pyarrow as pa
import stanio
from pyarrow import compute

from pyhedonic.arrays import Array
from pyhedonic.errors import InputError, StanError, suggest
from pyhedonic.files import scratch_folder
from pyhedonic.stan import static_hmc
from pyhedonic.stan.program import Program, kill
from pyhedonic.stan.tuning import CAPPED, is_static
from pyhedonic.threads import cores, in_threads, shared_by_threads

# CmdStan's names for what it records of each draw, and ArviZ's.
_STATS = {
    "lp__": ("lp", float),
    "accept_stat__": ("acceptance_rate", float),
    "stepsize__": ("step_size", float),
    "treedepth__": ("tree_depth", int),
    "n_leapfrog__": ("n_steps", int),
    "divergent__": ("diverging", bool),
    "energy__": ("energy", float),
}
_quiet = shared_by_threads(cmdstanpy.disable_logging)


@dataclass(frozen=True)
class Run:
    """Arrays whose first two axes are chain and draw."""

    variables: dict[str, Array]
    stats: dict[str, Array]


def require_options(options: Mapping[str, Any]) -> None:
    if is_static(options):
        static_hmc.require_options(options)
        return
    known = set(inspect.signature(cmdstanpy.CmdStanModel.sample).parameters) - {"self"}
    for name in options:
        if ours := {"iter": "draws", "iter_sampling": "draws", "show_progress": "progress"}.get(name):
            raise InputError(f"Use {ours}= in place of {name}=.")
        if name not in known:
            raise InputError(f"Neither ph.fit nor CmdStanPy has the option {name!r}. {suggest(name, sorted(known))}")


def _jsonable(value: Any) -> Any:
    if isinstance(value, tuple):
        return {str(k): _jsonable(part) for k, part in enumerate(value, start=1)}
    array = np.asarray(value)
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        return _spelled(array)
    array = array.astype(np.int64) if array.dtype.kind == "b" else array
    return np.ascontiguousarray(array) if array.size and array.ndim else array.tolist()


def _spelled(array: Array) -> Any:
    """JSON has no infinity or NaN; CmdStan reads them from text."""
    spelled = array.astype(object)
    for test, word in ((np.isnan, "NaN"), (np.isposinf, "Inf"), (np.isneginf, "-Inf")):
        spelled[test(array)] = word
    return spelled.tolist()


def write_data(data: Mapping[str, Any], file: Path) -> None:
    """As CmdStan's JSON. CmdStanPy's own writer is tens of times slower on large arrays."""
    payload = {name: _jsonable(value) for name, value in data.items()}
    file.write_bytes(orjson.dumps(payload, option=orjson.OPT_SERIALIZE_NUMPY))


@cache
def _model(executable: Path) -> cmdstanpy.CmdStanModel:
    return cmdstanpy.CmdStanModel(exe_file=executable)


def _run_chains(executable: Path, folder: str, options: dict[str, Any]) -> list[str]:
    """Sample in a thread, so that an interrupt can stop every chain, the queued ones too."""

    def sample() -> list[str]:
        if is_static(options):
            return static_hmc.run_chains(executable, options)
        with _quiet():
            return list(_model(executable).sample(**options).csv_files)

    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(sample)
        try:
            return future.result()
        finally:
            while not future.done():
                for child in psutil.Process().children():
                    with suppress(psutil.Error):
                        if any(folder in argument for argument in child.cmdline()):
                            kill([child])
                wait([future], timeout=0.02)


def _numbers(rows: list[bytes], wanted: Array) -> Array:
    """Some columns of rows of CSV. Arrow is as fast as NumPy at this, and lets other threads run meanwhile."""
    cells = compute.split_pattern(compute.ascii_rtrim_whitespace(pa.array(rows, pa.string())), ",")
    places = (cells.offsets.to_numpy()[:-1, None] + wanted).ravel()
    return cells.flatten().take(places).cast(pa.float64()).to_numpy().reshape(len(rows), len(wanted))


def read_variables(files: Sequence[Path], kept: int, is_wanted: Callable[[str], bool]) -> dict[str, Array]:
    """The last `kept` rows of each file, over file and row. Text is held a block at a time."""
    with files[0].open(encoding="utf-8", errors="replace") as lines:
        header = next(line for line in lines if not line.startswith("#"))
    variables = {name: v for name, v in stanio.parse_header(header.strip()).items() if is_wanted(name)}
    wanted = np.concatenate([np.arange(0), *(np.arange(v.start_idx, v.end_idx) for v in variables.values())])
    # Column by chain by draw: each variable is then a view, and each parameter's draws are adjacent.
    table, step = np.empty((len(wanted), len(files), kept)), max(1, (1 << 17) // (header.count(",") + 1))

    def read(chain: int) -> None:
        count = 0
        with files[chain].open("rb", buffering=1 << 18) as stream:
            rows = islice((line for line in stream if not line.startswith(b"#")), 1, None)
            while lines_read := list(islice(rows, min(step, kept))):
                if not lines_read[-1].endswith(b"\n"):
                    break
                table[:, chain, (count + np.arange(len(lines_read))) % kept] = _numbers(lines_read, wanted).T
                count += len(lines_read)
        if count < kept:
            raise ValueError(f"the output of chain {chain + 1} is cut short")
        if count % kept:  # the warm-up was saved too
            table[:, chain] = np.roll(table[:, chain], -count, axis=1)

    list(in_threads(read, range(len(files))))
    arrays, start = {}, 0
    for name, variable in variables.items():
        if variable.type != stanio.reshape.VariableType.SCALAR:
            raise InputError(f"{name!r} is a tuple or complex. Declare outputs as real numbers or arrays of them.")
        stop = start + variable.end_idx - variable.start_idx
        shaped = table[start:stop].reshape(*variable.dimensions[::-1], len(files), kept)
        arrays[name] = shaped.transpose(-2, -1, *range(shaped.ndim - 3, -1, -1))
        start = stop
    return arrays


def _read(files: list[str], kept: int, skip: Collection[str], n_steps: int | None) -> Run:
    arrays = read_variables([Path(file) for file in files], kept, lambda name: name not in skip)
    stats: dict[str, Array] = {
        new: arrays.pop(old).astype(kind) for old, (new, kind) in _STATS.items() if old in arrays
    }
    if n_steps:
        del arrays["int_time__"]
        stats |= static_hmc.further_stats(stats["acceptance_rate"], n_steps)
    return Run(arrays, stats)


def sample(
    program: Program, data: Mapping[str, Any], *, draws: int, progress: bool, skip: Collection[str] = (), **options: Any
) -> Run:
    """Keep `draws` draws a chain, after any thinning, of every variable that is not in `skip`."""
    executable = program.executable()
    thin = options.get("thin") or 1
    if not options.get("adapt_engaged", True):
        options.pop("adapt_delta", None)
    options.pop(CAPPED, None)
    kept = options.pop("output_dir", None)
    with scratch_folder() as folder:
        data_file = folder / "data.json"
        settings = {"output_dir": folder, "parallel_chains": min(cores(), options["chains"])} | options
        settings |= {"data": str(data_file), "iter_sampling": draws * thin, "show_progress": progress}
        settings.setdefault("refresh", math.ceil(draws * thin / 20) if progress else None)
        try:
            write_data(data, data_file)
            return _read(_run_chains(executable, str(folder), settings), draws, skip, options.get("n_steps"))
        except InputError:
            raise
        except (RuntimeError, OSError, ValueError, StopIteration) as error:
            said = str(error).partition("Command and output files")[0].removeprefix("Error during sampling:")
            cause = "\n".join(dict.fromkeys(said.strip().splitlines()))[:1500] or "a chain was killed"
            raise StanError(
                f"Sampling {program.path.name} failed: {cause}\nIf that does not explain it, check the free "
                f"memory and the disk space in {folder.parent}, or pass show_console=True."
            ) from error
        finally:
            if kept is not None:
                _keep_output(folder, Path(kept).expanduser())


def _keep_output(folder: Path, target: Path) -> None:
    """CmdStanPy names its files by the second, so those of fits that share a folder need the scratch folder's name."""
    target.mkdir(parents=True, exist_ok=True)
    for file in folder.glob("program*"):
        shutil.move(file, target / file.name.replace("program", folder.name, 1))
