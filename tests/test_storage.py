"""Saving and loading."""

import json
from dataclasses import replace
from pathlib import Path

import arviz_stats as azs
import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cases import MODELS, SAVED, awkward, case, fitted
from dateutil import tz
from hypothesis import given
from hypothesis import strategies as st

import pyhedonic as ph
from pyhedonic.inputs.formula import Formula
from pyhedonic.stan import toolchain
from pyhedonic.storage import container, saving


@pytest.mark.parametrize("name, smooth", [*((name, False) for name in MODELS), ("hsar", True), ("flood", True)])
def test_a_loaded_fit_is_whole(name, smooth, tmp_path, monkeypatch):
    fit, rows = fitted(name, smooth), case(name, smooth).sales[:20]
    fit.save(tmp_path / "fit.nc")
    monkeypatch.delattr(toolchain, "find")
    loaded = ph.load(tmp_path / "fit.nc")
    xr.testing.assert_equal(loaded.idata, fit.idata)
    pd.testing.assert_frame_equal(loaded.predict(rows), fit.predict(rows), rtol=1e-9)
    pd.testing.assert_frame_equal(loaded.area_table(), fit.area_table(), rtol=1e-9)
    xr.testing.assert_allclose(loaded.dic(), fit.dic())
    assert (repr(loaded), loaded.model, loaded.record) == (repr(fit), fit.model, fit.record)
    assert loaded.priors.equals(fit.priors) and f"{name}.stan" in loaded.record.stan_source


@pytest.mark.parametrize(
    "file",
    sorted(Path(__file__).with_name("saved").glob("*/*.nc")),
    ids=lambda f: f"{f.parent.name}/{f.stem}",
)
def test_files_of_every_format_still_open(file, tmp_path):
    fit, answers = ph.load(file), json.loads(file.with_name("answers.json").read_text())[file.stem]
    fit.save(tmp_path / "again.nc")
    for loaded in (fit, ph.load(tmp_path / "again.nc")):
        homes = loaded.regression.design.sales[:3]
        if answers["median"]:
            assert loaded.predict(homes)["median"].tolist() == pytest.approx(answers["median"], rel=1e-6)
        else:  # its formula has changed its meaning
            with pytest.raises(ph.InputError, match=r"worked out one of its terms wrongly.*Fit it again"):
                loaded.predict(homes)
        assert "intercept" in repr(loaded) and loaded.area_table()["level"].notna().any()
    assert fit.dic()["dic"].values[:2].tolist() == pytest.approx(answers["dic"], rel=1e-6)
    assert fit.loo().elpd == pytest.approx(answers["elpd"], abs=0.01)


def test_every_model_and_format_has_a_file():
    assert {file.stem for file in SAVED.glob("*/*.nc")} >= set(MODELS)
    assert all(list(SAVED.glob(f"format-{version}/*.nc")) for version in range(1, container.FORMAT + 1))


def test_other_tools_open_it_and_unused_columns_stay_out(tmp_path):
    given = awkward("hsar")
    given.but(sales=given.sales.assign(owner="PRIVATE"), areas=given.areas.assign(note="PRIVATE")).sketch().save(
        tmp_path / "a.nc"
    )
    assert b"PRIVATE" not in (tmp_path / "a.nc").read_bytes()
    assert azs.summary(xr.load_datatree(tmp_path / "a.nc"), var_names=["rho"])["r_hat"].item() < 1.02


@pytest.mark.parametrize(
    "kind, index",
    [
        (
            pd.Categorical(np.resize(["low", "high"], 280), ["low", "high"], ordered=True),
            pd.date_range("2020", periods=280, tz="Europe/Paris"),
        ),
        (np.arange(280) % 2 == 0, pd.MultiIndex.from_product([["a", "b"], range(140)], names=["p", "q"])),
        (
            pd.period_range("2020", periods=2, freq="Q").repeat(140),
            pd.Index([f"sale {k}" for k in range(280)]),
        ),
        (pd.cut(np.arange(280), 3), pd.Index([0] * 280)),
        (pd.array(np.resize(["é/1", "007"], 280), dtype="string"), pd.RangeIndex(5, 285)),
        (pd.date_range("2020", periods=2).repeat(140), pd.RangeIndex(280)),
        *(
            (pd.date_range("2020", periods=2, tz=zone).repeat(140), pd.date_range("2020", periods=280, tz=zone))
            for zone in (tz.gettz("Europe/Paris"), tz.UTC, tz.tzoffset(None, -3600))
        ),
    ],
)
def test_column_and_index_types_survive(kind, index, tmp_path):
    given = awkward("hedonic")
    sales = given.sales.assign(kind=kind).set_axis(index)
    fit = given.but(formula="log(price) ~ C(kind) * x1", sales=sales).sketch()
    fit.save(tmp_path / "a.nc")
    loaded = ph.load(tmp_path / "a.nc")
    pd.testing.assert_frame_equal(loaded.predict(sales), fit.predict(sales))
    assert loaded.regression.design.sales.index.equals(index)


def test_cut_off_foreign_and_newer_files(tmp_path):
    fitted("hedonic").save(good := tmp_path / "good.nc")
    xr.Dataset({"a": ("x", [1])}).to_netcdf(tmp_path / "foreign.nc", engine="h5netcdf")
    for name, content in {"cut": good.read_bytes()[:-5000], "text": b"price,area\n", "empty": b""}.items():
        (tmp_path / f"{name}.nc").write_bytes(content)
    with h5netcdf.File(good, "a") as file:
        file.attrs["pyhedonic_format"] = 99
    messages = {
        "cut": "cut off",
        "text": "another kind",
        "empty": "not a whole",
        "foreign": "not a saved fit",
        "good": "format 99.*Upgrade",
        "none": "does not exist",
    }
    for name, message in messages.items():
        with pytest.raises(ph.InputError, match=message):
            ph.load(tmp_path / f"{name}.nc")


@given(st.floats(0, 1), st.sampled_from([1, 4096]))
def test_any_damage_is_refused(tmp_path, place, length):
    content = bytearray((SAVED / "format-2" / "hedonic.nc").read_bytes())
    at = int(place * (len(content) - length))
    content[at : at + length] = [content[at] ^ 1] if length == 1 else [1, *bytes(length - 1)]
    (tmp_path / "a.nc").write_bytes(content)
    with pytest.raises(ph.InputError, match="damaged"):
        ph.load(tmp_path / "a.nc")


def test_a_hole_in_the_draws_of_format_1_is_refused(tmp_path):
    content = bytearray((SAVED / "format-1" / "hsar.nc").read_bytes())
    alpha = xr.load_datatree(SAVED / "format-1" / "hsar.nc")["posterior"]["alpha"].to_numpy()
    at = content.index(alpha.tobytes()[:64])
    content[at : at + 4096] = bytes(4096)
    (tmp_path / "a.nc").write_bytes(content)
    with pytest.raises(ph.InputError, match=r"damaged.*alpha is blank"):
        ph.load(tmp_path / "a.nc")


def test_what_could_not_be_loaded_is_not_saved(tmp_path):
    (target := tmp_path / "fit.nc").write_text("earlier")
    with pytest.raises(ph.InputError, match=r"only known transforms.*x1.clip"):
        awkward("hedonic").but(formula="log(price) ~ I(x1.clip(9))").sketch().save(target)
    assert target.read_text() == "earlier" and list(tmp_path.iterdir()) == [target]


def test_a_tampered_formula_is_not_run(tmp_path, monkeypatch):
    described, mark = saving._described, tmp_path / "ran"
    formula = f"log(price) ~ x1 + I(x2 + len(open('{mark}', 'w').name)) | z1"
    monkeypatch.setattr(saving, "_described", lambda *given: described(*given) | {"formula": formula})
    replace(fitted("hedonic")).save(tmp_path / "fit.nc")
    with pytest.raises(ph.InputError, match="has run none of it"):
        ph.load(tmp_path / "fit.nc")
    assert not mark.exists()


WRAPPERS = st.lists(
    st.sampled_from(
        [
            "log({})",
            "I({} + 1)",
            "np.where({} > 0, x, 0)",
            "scale({})",
            "I(-{})",
            "bs(x, df={})",
            "C(x, levels=[{}])",
            "I(x ** {})",
        ]
    ),
    min_size=1,
    max_size=4,
)
UNKNOWN = [
    "open('f')",
    "__import__('os')",
    "x.values",
    "np.load('f')",
    "np.lib.npyio",
    "x[0]",
    "(lambda: 1)()",
    "[k for k in x]",
    "eval('1')",
    "x.dt.to_period('M')",
    "f'{x}'",
    "(y := x)",
    "log(**x)",
    "scale(x, _state=x)",
    "(9 ** 9 ** 9)",
    "('a' * 99)",
    "contr.mro()",
    "I('`' + open('f') + '`')",
    "scale(x, 'a\"b')",
    "`log`.__self__",
    "lag(x)",
]


def wrapped(core, wrappers):
    for wrapper in wrappers:
        core = wrapper.format(core)
    return f"p ~ {core}"


@pytest.mark.parametrize("core", UNKNOWN)
@given(wrappers=WRAPPERS)
def test_the_guard_finds_unknown_code_at_any_depth(core, wrappers):
    with pytest.raises(ph.InputError, match=r"only known transforms|Cannot read the formula|Formulas here have no"):
        Formula.parse(wrapped(core, wrappers)).require_harmless("")


@given(st.sampled_from(["x", "`floor area`", "2.5", "date.dt.year", "np.pi", "Q('a b')"]), WRAPPERS)
def test_the_guard_admits_known_transforms(core, wrappers):
    assert [e.unsafe_part() for e in Formula.parse(wrapped(core, wrappers)).sale.expressions] == [None]
