"""When the machine lets a fit down: a clear message, and nothing lost or left running."""

import asyncio
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from cases import awkward, fitted, sampled

import pyhedonic as ph
from pyhedonic import batch, threads
from pyhedonic.stan import toolchain
from pyhedonic.stan.program import Program

TINY = "parameters { real intercept; } model { intercept ~ std_normal(); }"
START = (
    "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "  # background jobs ignore it
    "import pyhedonic as ph; m = ph.simulate.market(); ph.fit({}, m.formula, m.sales, m.areas, area='area', {})"
)


def started(model, options=""):
    return subprocess.Popen([sys.executable, "-c", START.format(model, options)], stderr=subprocess.PIPE, text=True)


def first_descendant(pid, word):
    for _ in range(3000):
        for child in psutil.Process(pid).children(recursive=True):
            try:
                if any(word in argument for argument in child.cmdline()):
                    return child
            except psutil.Error:
                pass
        time.sleep(0.02)
    raise TimeoutError(word)


def assert_ends(process):
    psutil.wait_procs([process], timeout=1)
    assert not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


@pytest.mark.slow
@pytest.mark.parametrize("kind", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_stops_every_chain(kind):
    sampled("hsar")
    with started("'hsar'", "thin=10_000") as script:
        chain = first_descendant(script.pid, "method=sample")
        folder = Path(next(a for a in chain.cmdline() if a.endswith("data.json")).removeprefix("file=")).parent
        script.send_signal(kind)
        assert script.wait(timeout=20) == -kind
    assert_ends(chain)
    assert not folder.exists() and not any(
        str(folder) in " ".join(p.info["cmdline"] or []) for p in psutil.process_iter(["cmdline"])
    )


@pytest.mark.slow
def test_a_killed_chain():
    sampled("hsar")
    threading.Thread(target=lambda: first_descendant(None, "method=sample").kill()).start()
    with pytest.raises(ph.StanError, match=r"Sampling hsar.stan failed.*killed"):
        awkward("hsar").fit(chains=1, thin=300)


@contextmanager
def files_of_at_most(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.slow
def test_a_full_disk(tmp_path):
    fit, target = fitted("hsar"), tmp_path / "fit.nc"
    target.write_text("earlier")
    with pytest.raises(ph.StanError, match="disk space"), files_of_at_most(300_000):
        awkward("hsar").fit()
    with pytest.raises(OSError, match=r"Could not write .*fit.nc"), files_of_at_most(300_000):
        fit.save(target)
    assert target.read_text() == "earlier" and list(tmp_path.iterdir()) == [target]


@pytest.mark.slow
def test_output_that_is_cut_short(monkeypatch):
    from pyhedonic.stan import sampler

    def cutting(*arguments, run=sampler._run_chains):
        files = run(*arguments)
        Path(files[1]).write_bytes(Path(files[1]).read_bytes()[:-3000])
        return files

    monkeypatch.setattr(sampler, "_run_chains", cutting)
    with pytest.raises(ph.StanError, match="chain 2 is cut short"):
        awkward("hedonic").fit()


@pytest.mark.slow
def test_a_syntax_error(tmp_path):
    (tmp_path / "bad.stan").write_text("parameters {\n real x\n}")
    with pytest.raises(ph.StanError, match=r"(?s)bad.stan is not a valid Stan program.*line 3"):
        awkward("hsar").but(model=ph.zoo.HSAR(stan_file=tmp_path / "bad.stan")).fit()


@pytest.mark.slow
def test_builds_survive_interrupts_races_damage_and_spaces(tmp_path, monkeypatch):
    monkeypatch.setenv("CMDSTAN", str(toolchain.find().home))
    monkeypatch.setenv("PYHEDONIC_CACHE", str(cache := tmp_path / "a home" / "cache"))
    (source := tmp_path / "read only" / "tiny.stan").parent.mkdir()
    source.write_text(TINY)
    source.parent.chmod(0o555)
    model = f"ph.zoo.Hedonic(stan_file={str(source)!r})"
    with started(model) as script:
        compiler = first_descendant(script.pid, "cc1plus" if sys.platform == "linux" else "-cc1")
        script.send_signal(signal.SIGINT)
        script.communicate(timeout=20)
    assert_ends(compiler)
    assert not list(cache.glob("programs/*/program"))

    with started(model) as first, started(model) as second:
        said = first.communicate()[1] + second.communicate()[1]
    assert (first.returncode, second.returncode, said.count("building tiny.stan")) == (0, 0, 1), said
    assert list(source.parent.iterdir()) == [source]

    (built,) = cache.glob("programs/*/program")
    built.write_bytes(built.read_bytes()[:1000])
    assert subprocess.run([Program.read(source).executable(), "info"], capture_output=True, check=False).returncode == 0


@pytest.fixture
def no_cmdstan(tmp_path, monkeypatch):
    monkeypatch.setattr(toolchain, "_usual_homes", lambda: [tmp_path / "old"])
    monkeypatch.delenv("CMDSTAN", raising=False)
    monkeypatch.setenv("PYHEDONIC_CACHE", str(tmp_path / "cache"))
    return tmp_path


def test_no_network_on_first_use(no_cmdstan, monkeypatch):
    async def unreachable(*_, **__):
        raise OSError("dns error")

    monkeypatch.setattr("rattler.solve", unreachable)
    for _ in range(2):
        with pytest.raises(ph.StanError, match=r"Could not install CmdStan.*network.*dns error"):
            toolchain.find()


def test_an_old_cmdstan_is_passed_over_and_installing_can_be_forbidden(no_cmdstan, monkeypatch):
    (no_cmdstan / "old" / "bin").mkdir(parents=True)
    shutil.copy(sys.executable, no_cmdstan / "old" / "bin" / "stanc")
    (makefile := no_cmdstan / "old" / "makefile").write_text("CMDSTAN_VERSION := 2.33.1\n")
    monkeypatch.setenv("PYHEDONIC_NO_INSTALL", "1")
    with pytest.raises(ph.StanError, match=r"too old and .PYHEDONIC_NO_INSTALL is set"):
        toolchain.find()
    makefile.write_text("CMDSTAN_VERSION := 2.38.0\n")
    assert toolchain.find().home == no_cmdstan / "old"


@pytest.mark.slow
def test_no_array_of_sales_by_draws(monkeypatch):
    monkeypatch.setenv("PYHEDONIC_CORES", "2")
    market = ph.simulate.market(sales=100_000, areas=50)
    fit = ph.fit("hsar", market.formula, market.sales, market.areas, area="area", seed=1)
    tracemalloc.start()
    try:
        assert fit.loo().n_data_points == len(fit.predict(market.sales)) == 100_000
        assert fit.loo("area").n_data_points == 50 and fit.dic()["dic"].notnull().all()
        assert tracemalloc.get_traced_memory()[1] < 300e6
    finally:
        tracemalloc.stop()


def test_a_stalled_download_is_given_up(no_cmdstan, monkeypatch):
    async def slow_then_stalled(*_, **__):
        for k in range(8):
            (folder := no_cmdstan / "cache" / "packages").mkdir(exist_ok=True)
            (folder / str(k)).write_text("part")
            await asyncio.sleep(0.05)
        await asyncio.sleep(999)

    monkeypatch.setattr("rattler.solve", slow_then_stalled)
    monkeypatch.setattr(toolchain, "_STALL_SECONDS", 0.3)
    with pytest.raises(ph.StanError, match="nothing arrived"):
        toolchain.find()
    assert (no_cmdstan / "cache" / "packages" / "7").exists()


def test_a_wrong_cmdstan_variable_is_named(no_cmdstan, monkeypatch):
    monkeypatch.setenv("CMDSTAN", str(no_cmdstan / "typo"))
    with pytest.raises(ph.StanError, match=r"\$CMDSTAN is .*typo, which holds no CmdStan"):
        toolchain.find()


def test_the_compilers_environment_is_that_of_activation(tmp_path):
    (tmp_path / "conda-meta").mkdir()
    (scripts := tmp_path / "etc" / "conda" / "activate.d").mkdir(parents=True)
    (scripts / "cxx.sh").write_text('echo hello; export CXX=its-own SDKROOT=/sdk CXXFLAGS="-O2 -march=old -isystem /a"')
    found = toolchain.CmdStan(tmp_path / "bin" / "cmdstan", (2, 39)).environment()
    assert (found["CXX"], found["SDKROOT"], found["CXXFLAGS"].split()) == ("its-own", "/sdk", ["-isystem", "/a"])
    assert found["PATH"].split(os.pathsep)[0] == str(tmp_path / "bin")


def test_a_containers_quota_limits_the_cores(monkeypatch):
    monkeypatch.delenv("PYHEDONIC_CORES", raising=False)
    monkeypatch.setattr("loky.backend.context._cpu_count_cgroup", lambda _: 1)
    assert threads.cores() == 1
    monkeypatch.setenv("PYHEDONIC_CORES", "many")
    with pytest.raises(ph.InputError, match="PYHEDONIC_CORES is 'many'"):
        threads.cores()


@pytest.mark.parametrize("wrap", [np.array, lambda a: [a], lambda a: (1, a), pd.Series, pd.Index, pd.DataFrame, list])
def test_a_job_is_known_by_all_of_a_long_array(wrap):
    a, b = np.zeros((2, 5000))
    b[2500] = 1e-12
    prints = [batch._fingerprint({"data": {"w": wrap(values)}}) for values in (a, a.copy(), b)]
    assert prints[0] == prints[1] != prints[2]


@pytest.mark.slow
def test_fits_may_share_an_output_folder(tmp_path):
    given = awkward("hedonic")
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda seed: given.fit(seed=seed, output_dir=tmp_path), [1, 2, 3, 4]))
    assert fits[0].posterior.equals(sampled("hedonic").posterior)
    assert len(list(tmp_path.glob("*.csv"))) == 4 * sum(1 + len(fit.notes) for fit in fits)


@pytest.mark.slow
def test_the_text_that_was_read_is_built(tmp_path):
    (file := tmp_path / "tiny.stan").write_text("#include part.stan\n")
    (tmp_path / "part.stan").write_text(TINY)
    program = Program.read(file)
    for name in ("tiny.stan", "part.stan"):
        (tmp_path / name).write_text("not Stan")
    assert subprocess.run([program.executable(), "info"], capture_output=True, check=False).returncode == 0
