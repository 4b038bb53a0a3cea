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
