import matplotlib
import pytest
from hypothesis import HealthCheck, settings

matplotlib.use("Agg")
settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "ignore:Islands:pyhedonic.errors.DataWarning")
    config.addinivalue_line("filterwarnings", "ignore:LOO is unreliable:pyhedonic.errors.DataWarning")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.fixture
def stretching(monkeypatch):
    """Have even a small market's broadest patterns stretched."""
    monkeypatch.setattr("pyhedonic.algebra.effect_map._TOO_BROAD", 1.01)
    monkeypatch.setattr("pyhedonic.algebra.effect_map._BROAD", 1.01)
