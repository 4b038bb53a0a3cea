"""Many independent fits, on local cores or a Dask cluster."""

import hashlib
import warnings
import zlib
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import BrokenExecutor, as_completed
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import geopandas as gpd
import loky
import numpy as np
import pandas as pd
import shapely
from scipy import sparse
from tqdm.auto import tqdm

from pyhedonic import fitting
from pyhedonic.errors import ConvergenceWarning, DataWarning, InputError, listing
from pyhedonic.files import FilePath, scratch_folder, shipped
from pyhedonic.inputs import weights
from pyhedonic.inputs.formula import Formula
from pyhedonic.results.fit import Fit
from pyhedonic.stan import program
from pyhedonic.storage.loading import load
from pyhedonic.threads import core_share, cores

Job = dict[str, Any]
Outcomes = Generator[tuple[Any, Fit | str]]


class Batch(dict[Any, Fit]):
    """The fits that finished, by name. `errors` has the reason for each that did not."""

    def __init__(self, fits: Mapping[Any, Fit], errors: Mapping[Any, str], resumed: list[Any]) -> None:
        super().__init__(fits)
        self.errors, self.resumed = dict(errors), resumed

    def __repr__(self) -> str:
        lines = [f"{name}: {fit.model.label}, {fit.diagnostics.figures}" for name, fit in self.items()]
        return "\n".join([*lines, *(f"{name}: failed. {reason}" for name, reason in self.errors.items())])


def _reason(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _run(job: Job, share: int) -> Fit | str:
    """One fit, on a worker that may have none of the caller's files."""
    job, model = dict(job, progress=False), job["model"]
    try:
        with core_share(share), scratch_folder() as folder:
            if source := job.pop("stan_source", None):
                job["model"] = replace(model, stan_file=Path(folder, Path(model.stan_file).name))
                job["model"].stan_file.write_text(source, encoding="utf-8")
            fit = fitting.fit(**job)
    except Exception as error:
        return _reason(error)
    fit.model = model
    return fit


def _portable(name: Any, job: Job, seed: int) -> Job:
    """The job with its files read in, and a seed that depends only on its name."""
    job = {"seed": zlib.crc32(f"{seed} {name}".encode())} | job
    if missing := [key for key in ("model", "formula", "sales") if key not in job]:
        raise InputError(f"This job has no {listing(missing)}. Give it in the job, or for all jobs.")
    job |= {"model": fitting.as_model(job["model"]), "weights": weights.read(job.get("weights", "queen"))}
    return job | ({"stan_source": program.flattened(job["model"].stan_file)[0]} if job["model"].stan_file else {})


@cache
def _package() -> str:
    """Changes with the package's code and Stan programs, even under one version number."""
    files = [*Path(__file__).parent.rglob("*.py"), *shipped("models").rglob("*.stan")]
    return _fingerprint([fitting.versions(), sorted(file.read_bytes() for file in files)])


def _fingerprint(value: Any) -> str:
    """Changes whenever any part of the value does. A `repr` would leave out the middle of a long array."""
    parts: Any
    if isinstance(value, pd.DataFrame):
        parts = [value.index.names, value.index.to_numpy(), *value.items()]
    elif isinstance(value, gpd.GeoSeries):
        parts = [str(value.crs and value.crs.to_wkt()), shapely.to_wkb(value.array, hex=True)]
    elif isinstance(value, pd.Series):
        parts = [repr(value.dtype), getattr(value.dtype, "categories", None), value.to_numpy()]
    elif sparse.issparse(value):
        parts = [value.shape, *sparse.find(value)]
    elif isinstance(value, Mapping):
        parts = sorted((str(key), _fingerprint(item)) for key, item in value.items())
    elif isinstance(value, list | tuple):
        parts = value
    elif hasattr(value, "__array__"):
        array = np.asarray(value)
        content = repr(list(map(str, array.ravel()))).encode() if array.dtype == object else array.tobytes()
        return hashlib.sha256(repr((array.shape, array.dtype)).encode() + content).hexdigest()
    elif hasattr(value, "__dataclass_fields__"):
        parts = [type(value).__name__, vars(value)]
    else:
        return repr(value)
    return hashlib.sha256(repr([_fingerprint(part) for part in parts]).encode()).hexdigest()


def _ignore_warnings() -> None:
    """A worker's warnings are kept in its fits, and given once by the caller."""
    warnings.simplefilter("ignore", DataWarning)
    warnings.simplefilter("ignore", ConvergenceWarning)


def _locally(jobs: dict[Any, Job], workers: int | None, scratch: Path) -> Outcomes:
    count = min(workers or cores(), cores(), len(jobs))
    share, interrupted = cores() // count, {}
    # Workers are killed at the end, so their temporary files go where the caller clears them away.
    environment = {"OMP_NUM_THREADS": str(share), "TMPDIR": str(scratch)}
    pool = loky.ProcessPoolExecutor(count, initializer=_ignore_warnings, env=environment)
    try:
        futures = {pool.submit(_run, job, share): name for name, job in jobs.items()}
        for future in as_completed(futures):
            name, error = futures[future], future.exception()
            if isinstance(error, BrokenExecutor) and len(jobs) > 1:
                interrupted[name] = jobs[name]
            else:
                yield name, _reason(error) if error else future.result()
    finally:
        pool.shutdown(kill_workers=True)
    # A worker that dies takes the pool with it. Halving what is left isolates a job that kills its worker.
    names = list(interrupted)
    for half in filter(None, (names[::2], names[1::2])):
        yield from _locally({name: interrupted[name] for name in half}, workers, scratch)


def _on_cluster(jobs: dict[Any, Job], client: Any) -> Outcomes:
    from distributed import as_completed

    # A Dask thread is one core. Jobs travel with their tasks, so a lost worker loses no data.
    futures = {client.submit(_run, _Opaque(job), 1, pure=False): name for name, job in jobs.items()}
    try:
        for future in as_completed(list(futures)):
            try:
                outcome = future.result()
            except Exception as error:
                outcome = _reason(error)
            yield futures.pop(future), outcome
    finally:
        client.cancel(list(futures))


class _Opaque(dict[str, Any]):
    """Keeps Dask from reading a job's lists and tuples as tasks of their own."""


def fit_many(
    jobs: Mapping[Any, Mapping[str, Any]],
    *,
    client: Any = None,
    workers: int | None = None,
    folder: FilePath | None = None,
    seed: int = 0,
    progress: bool | None = None,
    **shared: Any,
) -> Batch:
    """Run independent fits: a state's counties, a grid of models, or the folds of a back-test.

    Args:
        jobs: for each name, arguments of `ph.fit`. They add to, and override, those in `shared`.
        client: a `dask.distributed.Client`. Its workers need pyhedonic, and no shared disk.
        workers: without a client, how many fits run at once; by default one a core.
        folder: each fit is saved here as it finishes, and a rerun loads those whose input is unchanged.
        seed: each job's seed comes from this and its name, unless it has its own. Results do not depend
            on the order of the jobs, or on where they run.

    A fit that fails is named in a warning and in the result's `errors`; the others are kept.
    """
    if not isinstance(jobs, Mapping) or not all(isinstance(job, Mapping) for job in jobs.values()):
        raise InputError("jobs must be a dict from names to dicts of ph.fit's arguments.")
    outcomes: dict[Any, Fit | str] = {}
    pending, files = {}, {}
    for name, given in jobs.items():
        try:
            job = _portable(name, shared | dict(given), seed)
            if folder is not None:
                Formula.parse(job["formula"], noise=job["model"].options.get("noise")).require_harmless(
                    "Make that a column, or pass no `folder`."
                )
                files[name] = Path(
                    folder, f"{quote(str(name), safe=' ,=')[:120]}-{_fingerprint([job, _package()])[:16]}.nc"
                )
        except InputError as error:
            outcomes[name] = _reason(error)
            continue
        if name in files and (saved := _attempt(partial(load, stan_file=job["model"].stan_file), files[name])[0]):
            outcomes[name] = saved
        else:
            pending[name] = job
    resumed = [name for name, outcome in outcomes.items() if isinstance(outcome, Fit)]

    if pending:
        if folder is not None:
            Path(folder).mkdir(parents=True, exist_ok=True)
        with (
            scratch_folder() as scratch,
            closing(_on_cluster(pending, client) if client else _locally(pending, workers, scratch)) as running,
        ):
            for name, outcome in tqdm(
                running, total=len(pending), unit="fit", disable=not fitting.shows_progress(progress)
            ):
                outcomes[name] = outcome
                if name in files and isinstance(outcome, Fit) and (reason := _attempt(outcome.save, files[name])[1]):
                    warnings.warn(f"{name!r} was fitted but not saved. {reason}", DataWarning, stacklevel=2)

    fits = {name: outcome for name in jobs if isinstance(outcome := outcomes[name], Fit)}
    errors = {name: outcome for name in jobs if isinstance(outcome := outcomes[name], str)}
    for note in dict.fromkeys(note for fit in fits.values() for note in fit.regression.design.notes):
        warnings.warn(note, DataWarning, stacklevel=2)
    if unsure := [name for name, fit in fits.items() if not fit.diagnostics.ok]:
        warnings.warn(f"These fits failed a sampler check: {listing(unsure)}.", ConvergenceWarning, stacklevel=2)
    for name, reason in errors.items():
        warnings.warn(f"The fit {name!r} failed. {reason}", DataWarning, stacklevel=2)
    return Batch(fits, errors, resumed)


def _attempt(action: Callable[[Path], Any], file: Path) -> tuple[Any, str]:
    """The result of saving or loading, or else why not: neither may cost the rest of the batch."""
    try:
        return action(file), ""
    except (InputError, OSError) as error:
        return None, _reason(error)
