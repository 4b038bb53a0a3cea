"""When the machine lets a fit down: a clear message, and nothing lost or left running."""

import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from cases import awkward, fitted

import pyhedonic as ph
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


def test_an_interrupt_stops_every_chain():
    fitted("hsar")
    with started("'hsar'", "thin=10_000") as script:
        chain = first_descendant(script.pid, "method=sample")
        folder = Path(next(a for a in chain.cmdline() if a.endswith("data.json")).removeprefix("file=")).parent
        script.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in script.communicate(timeout=20)[1]
    assert_ends(chain)
    assert not folder.exists() and not any(
        str(folder) in " ".join(p.info["cmdline"] or []) for p in psutil.process_iter(["cmdline"])
    )


def test_a_killed_chain():
    fitted("hsar")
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


def test_a_full_disk(tmp_path):
    fit, target = fitted("hsar"), tmp_path / "fit.nc"
    target.write_text("earlier")
    with pytest.raises(ph.StanError, match="disk space"), files_of_at_most(300_000):
        awkward("hsar").fit()
    with pytest.raises(OSError, match=r"Could not write .*fit.nc"), files_of_at_most(300_000):
        fit.save(target)
    assert target.read_text() == "earlier" and list(tmp_path.iterdir()) == [target]


def test_output_that_is_cut_short(monkeypatch):
    from pyhedonic.stan import sampler

    def cutting(*arguments, run=sampler._run_chains):
        files = run(*arguments)
        Path(files[1]).write_bytes(Path(files[1]).read_bytes()[:-3000])
        return files

    monkeypatch.setattr(sampler, "_run_chains", cutting)
    with pytest.raises(ph.StanError, match="chain 2 is cut short"):
        awkward("hedonic").fit()


def test_a_syntax_error(tmp_path):
    (tmp_path / "bad.stan").write_text("parameters {\n real x\n}")
    with pytest.raises(ph.StanError, match=r"(?s)bad.stan is not a valid Stan program.*line 3"):
        awkward("hsar").but(model=ph.zoo.HSAR(stan_file=tmp_path / "bad.stan")).fit()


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
