"""A program's generated quantities and log density at given values of its parameters."""

import math
import subprocess
from collections.abc import Collection, Mapping
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from pyhedonic.arrays import Array
from pyhedonic.errors import StanError
from pyhedonic.files import scratch_folder
from pyhedonic.stan.program import Program
from pyhedonic.stan.sampler import read_variables, write_data
from pyhedonic.stan.toolchain import is_fault

# The variables of a `parameters` block in their order, with the draws on the last axis.
Parameters = Mapping[str, Array]


def _write_parameters(parameters: Parameters, file: Path) -> None:
    """As CmdStan's CSV, in which the first index runs fastest."""
    header = [
        ".".join([name, *map(str, reversed(index))])
        for name, values in parameters.items()
        for index in product(*(range(1, length + 1) for length in reversed(values.shape[:-1])))
    ]
    table = np.hstack([v.T.reshape(v.shape[-1], math.prod(v.shape[:-1])) for v in parameters.values()])
    rows = orjson.dumps(np.ascontiguousarray(table), option=orjson.OPT_SERIALIZE_NUMPY)[2:-2].replace(b"],[", b"\n")
    file.write_bytes(b"\n".join([",".join(header).encode(), rows, b""]))


def _run(
    program: Program, data: Mapping[str, Any], parameters: Parameters, method: list[str], wanted: Collection[str],
    seed: int, digits: int,
) -> dict[str, Array]:  # fmt: skip
    executable, count = program.executable(), next(iter(parameters.values())).shape[-1]
    with scratch_folder() as folder:
        write_data(data, folder / "data.json")
        _write_parameters(parameters, folder / "parameters.csv")
        files = ["data", "file=data.json", "output", "file=output.csv", f"sig_figs={digits}", "random", f"seed={seed}"]
        run = subprocess.run(
            [executable, *method, *files], cwd=folder, capture_output=True, text=True, errors="replace"
        )
        said = [line for line in (run.stderr + run.stdout).splitlines() if is_fault(line)]
        if not run.returncode and not said:
            found = read_variables([folder / "output.csv"], count, wanted.__contains__)
            return {name: np.moveaxis(values[0], 0, -1) for name, values in found.items()}
    cause = "\n".join(dict.fromkeys(said or run.stderr.splitlines()))[:600]
    raise StanError(f"Running {program.path.name} at its draws failed: {cause}")


def generate(
    program: Program, data: Mapping[str, Any], parameters: Parameters, wanted: Collection[str], seed: int = 0,
    digits: int = 17,
) -> dict[str, Array]:  # fmt: skip
    """Some generated quantities, with the draws on the last axis."""
    return _run(
        program, data, parameters, ["generate_quantities", "fitted_params=parameters.csv"], wanted, seed, digits
    )


def log_density(program: Program, data: Mapping[str, Any], parameters: Parameters) -> Array:
    method = ["log_prob", "constrained_params=parameters.csv", "jacobian=0"]
    return _run(program, data, parameters, method, ["lp__"], 0, 17)["lp__"]
