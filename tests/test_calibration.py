"""A quick, seeded run of scripts/calibrate.py and scripts/model_choice.py."""

import calibrate
import model_choice
import pytest
from cases import GAUSSIAN

pytestmark = pytest.mark.slow
# Quadrature checks these with far more power.
EXACT = [name + size for name in GAUSSIAN for size in ("", " with few sales")]


@pytest.mark.parametrize("name", [name for name in calibrate.CASES if name not in EXACT and name != calibrate.FAULTY])
def test_ranks_are_uniform(name):
    assert calibrate.verdict(calibrate.ranks(name, 40))["adjusted p"] > 0.002


def test_a_planted_fault_is_found():
    assert calibrate.verdict(calibrate.ranks(calibrate.FAULTY, 40))["adjusted p"] < 0.002


@pytest.mark.filterwarnings("ignore::pyhedonic.errors.ConvergenceWarning")
def test_strong_lags_are_not_taken_for_hsar():
    assert model_choice.picks("hsdm", "strong lags", 0)["marginal"] == "hsdm"
