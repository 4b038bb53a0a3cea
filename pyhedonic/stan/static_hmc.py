"""CmdStan's static HMC, which CmdStanPy does not offer: every path has the same number of leapfrog steps."""

import re
import subprocess
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral, Real
from pathlib import Path
from threading import TIMEOUT_MAX, Timer
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from pyhedonic.arrays import Array
from pyhedonic.errors import InputError
from pyhedonic.stan.toolchain import is_fault
from pyhedonic.stan.tuning import STATIC_OPTIONS

_JITTER = 0.1  # of the step size, so that no direction comes back to its start on every path


def require_options(options: Mapping[str, Any]) -> None:
    least = {"n_steps": 1, "thin": 1, "iter_warmup": 0}
    counts = all(isinstance(options[k], Integral) and options[k] >= least[k] for k in least if k in options)
    numbers = all(isinstance(value, Real) for value in (options.get("step_size"), options.get("inits", 0)))
    if not (counts and numbers and options["step_size"] > 0 and set(options) <= STATIC_OPTIONS):
        raise InputError(
            f"Static HMC cannot take {dict(options)}. Give a whole number for n_steps and a positive step_size, and "
            "beside those only iter_warmup, thin or a number for inits. To adapt the steps, leave n_steps out."
        )


def _arguments(chain: int, output: Path, options: Mapping[str, Any]) -> list[str]:
    step = options["step_size"]
    return [
        f"id={chain}", f"init={options.get('inits', 2)}", "random", f"seed={options['seed']}",
        "data", f"file={options['data']}",
        "output", f"file={output}", f"sig_figs={options['sig_figs']}", f"refresh={options['refresh'] or 100}",
        "method=sample", f"num_warmup={options['iter_warmup']}", f"num_samples={options['iter_sampling']}",
        f"thin={options.get('thin', 1)}", "adapt", "engaged=0",
        "algorithm=hmc", "metric=unit_e", f"stepsize={step}", f"stepsize_jitter={_JITTER}",
        "engine=static", f"int_time={step * (options['n_steps'] + 0.5)}",  # CmdStan rounds the count down
    ]  # fmt: skip


def run_chains(executable: Path, options: Mapping[str, Any]) -> list[str]:
    """The chains' output files. The options have CmdStanPy's names."""
    options = {"iter_warmup": 100, **options}
    iterations = options["iter_warmup"] + options["iter_sampling"]

    def run(chain: int) -> str:
        output, said = options["output_dir"] / f"program_{chain}.csv", []
        bar = tqdm(desc=f"chain {chain}", total=iterations, position=chain - 1, disable=not options["show_progress"])
        with bar, subprocess.Popen(
            [executable, *_arguments(chain, output, options)], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT, text=True, errors="replace",
        ) as process:  # fmt: skip
            (timer := Timer(options.get("timeout") or TIMEOUT_MAX, process.kill)).start()
            try:
                for line in process.stdout or ():
                    if options.get("show_console"):
                        print(f"Chain [{chain}] {line}", end="")
                    if done := re.match(r"Iteration: *(\d+)", line):
                        bar.update(int(done[1]) - bar.n)
                    elif is_fault(line):
                        said.append(line)
                if timer.finished.is_set():
                    raise TimeoutError(f"chain {chain} took over {options['timeout']} seconds")
            finally:
                timer.cancel()
        if process.returncode:
            raise RuntimeError("".join(said))
        return str(output)

    with ThreadPoolExecutor(options["parallel_chains"]) as pool:
        return list(pool.map(run, range(1, options["chains"] + 1)))


def further_stats(acceptance: Array, n_steps: int) -> dict[str, Array]:
    """What only NUTS records. No tree is built, and an energy error past 745 leaves no chance of acceptance at all."""
    return {
        "tree_depth": np.zeros(acceptance.shape, dtype=int),
        "n_steps": np.full(acceptance.shape, n_steps),
        "diverging": acceptance == 0,
    }
