"""Many fits, locally and on a cluster of worker processes."""

import os
import threading
import time

import psutil
import pytest
import xarray as xr
from cases import awkward, sampled
from distributed import Client, LocalCluster

import pyhedonic as ph

pytestmark = pytest.mark.slow

MODELS = ["hsar", "multilevel", "hsem", "hcar", "hslx", "hsdm"]


def shared():
    given = awkward("hsar")
    return {"formula": given.formula, "sales": given.sales, "areas": given.areas, **given.options}


def jobs(names=MODELS):
    return {name: {"model": name} for name in names}


def kill_the_first_worker_to_sample():
    """In a thread: kill the process under the first chain that starts, and that chain."""

    def watch():
        for _ in range(6000):
            for child in psutil.Process().children(recursive=True):
                try:
                    if child.name() == "program" and "method=sample" in child.cmdline():
                        worker = child.parent()
                        for process in (worker, *worker.children()):
                            process.kill()
                        return killed.append(worker.pid)
                except psutil.Error:
                    pass
            time.sleep(0.005)
        return None

    killed = []
    threading.Thread(target=watch, daemon=True).start()
    return killed


@pytest.fixture(scope="module")
def reference():
    return ph.fit_many(jobs(), **shared())


def assert_same(batch, reference):
    assert set(batch) == set(reference) and not batch.errors
    for name, fit in batch.items():
        xr.testing.assert_equal(fit.posterior, reference[name].posterior)


def test_results_do_not_depend_on_scheduling(reference):
    assert_same(ph.fit_many(jobs(MODELS[::-1]), workers=1, **shared()), reference)
    xr.testing.assert_equal(
        ph.fit_many({"a": {"model": "hsar", "seed": 1}}, **shared())["a"].posterior, sampled("hsar").posterior
    )
    assert len({fit.record.seed for fit in reference.values()}) == len(MODELS)


def test_a_failure_is_reported_and_a_rerun_resumes(tmp_path, monkeypatch):
    wanted = jobs(["hsar", "hsem"]) | {
        "../odd/name": {"model": "hedonic"},
        "bad": {"model": "hsar", "formula": "log(price) ~ x9"},
    }
    with pytest.warns(ph.DataWarning, match="'bad' failed.*x9"):
        first = ph.fit_many(wanted, folder=tmp_path / "fits", **shared())
    assert list(first.errors) == ["bad"] and len(first) == len(list(tmp_path.glob("fits/*.nc"))) == 3
    wanted["bad"] = {"model": "hsar"}
    wanted["hsem"]["sales"] = shared()["sales"][1:].assign(tags=[["a"]] * 279)
    second = ph.fit_many(wanted, folder=tmp_path / "fits", **shared())
    assert second.resumed == ["hsar", "../odd/name"] and len(second["hsem"].regression.design.y) == 279
    xr.testing.assert_equal(second["hsar"].posterior, first["hsar"].posterior)
    monkeypatch.setattr("pyhedonic.batch._package", lambda: "another version")
    assert not ph.fit_many(jobs(["hsar"]), folder=tmp_path / "fits", **shared()).resumed


def test_a_local_worker_may_die(reference):
    killed = kill_the_first_worker_to_sample()
    assert_same(ph.fit_many(jobs(), **shared()), reference)
    assert killed and os.getpid() not in killed


@pytest.mark.filterwarnings("ignore::pyhedonic.errors.ConvergenceWarning")
def test_a_cluster_that_loses_a_worker(reference, tmp_path):
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        killed = kill_the_first_worker_to_sample()
        assert_same(ph.fit_many(jobs(), client=client, **shared()), reference)
        assert killed
        # The workers' folder lacks this file: its text has to travel with the job.
        (tmp_path / "mine.stan").write_text(ph.zoo.textbook("hedonic").read_text())
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(tmp_path)
            own = ph.fit_many({"own": {"model": ph.zoo.Hedonic(stan_file="mine.stan")}}, client=client, **shared())
        assert own["own"].model.stan_file == "mine.stan" and "log_likelihood" in own["own"].idata


def test_dic_by_weights():
    arguments = {key: value for key, value in shared().items() if key != "weights"}
    with pytest.warns(ph.DataWarning, match="knn:99"):
        table = ph.tables.dic_by_weights(
            **arguments, models=["hsar", "hslx"], weights=["knn:2", "inverse-distance", "knn:99"]
        )
    direct = ph.fit("hslx", **arguments, weights="knn:2", seed=1).dic()["dic"].sel(kind="marginal").item()
    assert table.loc[("knn:2", "hslx"), "dic_marginal"] == pytest.approx(direct, abs=1)
    assert table["dic_complete"].notna().tolist() == [True] * 4 + [False] * 2 and "knn:99" in table["problem"].iloc[-1]
