import matplotlib
import pytest
from hypothesis import HealthCheck, Phase, settings

matplotlib.use("Agg")
settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    phases=[Phase.explicit, Phase.generate],  # shrinking a failure can take minutes
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "ignore:Islands:pyhedonic.errors.DataWarning")
    config.addinivalue_line("filterwarnings", "ignore:LOO is unreliable:pyhedonic.errors.DataWarning")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if not (item.get_closest_marker("stan") or item.get_closest_marker("slow")):
            item.add_marker("quick")


@pytest.fixture(autouse=True)
def _no_stan_in_the_quick_tier(request, monkeypatch):
    if request.node.get_closest_marker("quick"):
        monkeypatch.setattr("pyhedonic.stan.program.Program.read", lambda *_, **__: pytest.fail("Mark this as slow."))


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.fixture
def stretching(monkeypatch):
    """Have even a small market's effects get sparse columns, and its broadest patterns stretched."""
    monkeypatch.setattr("pyhedonic.regressions.stan_inputs._DENSE", 0)
    monkeypatch.setattr("pyhedonic.regressions.stan_inputs.DENSE_IF_LOOSE", 0)
    monkeypatch.setattr("pyhedonic.algebra.change_of_variables._FAR", 1.01)
