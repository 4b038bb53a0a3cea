"""Several fits as a journal prints them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pyhedonic.errors import InputError, require_choice
from pyhedonic.flood.answers import evidence
from pyhedonic.inputs import columns
from pyhedonic.results import summary
from pyhedonic.results.arguments import Fits, by_name, of_one_fit
from pyhedonic.results.compare import compare
from pyhedonic.results.fit import Fit
from pyhedonic.tables.classical import reml
from pyhedonic.tables.side_by_side import joined

Cells = dict[str, tuple[str, str]]
_SQUARED = {"sigma": "σ²", "tau": "τ²", "tau_outer": "τ²"}
_LABELS = {"intercept": "Intercept", "rho": "ρ"}  # noqa: RUF001
_LEFT_OUT = ("smooth_sd", "shape_a", "shape_b", "rate_a", "rate_b", "lambda")
_CRITERIA = {f"dic_{kind}": f"DIC, {kind}" for kind in ("conditional", "complete", "marginal")}
_STATISTICS = {"loglik_ml": "Log-likelihood", "aic": "AIC", "bic": "BIC"}
_STATISTICS |= {"r2_marginal": "R², marginal", "r2_conditional": "R², conditional"}


@of_one_fit
def variances(fit: Fit, prob: float = 0.9) -> pd.DataFrame:
    """The posterior mean, sd and interval of sigma squared, and of each tau squared.

    Under Student-t errors sigma is their scale, and under a noise formula it is that of the typical sale.
    """
    squares = (fit.posterior[[name for name in _SQUARED if name in fit.posterior]] ** 2).rename(
        {name: f"{name}2" for name in _SQUARED if name in fit.posterior}
    )
    return summary.estimates(squares, pd.DataFrame(), None, prob)


def _number(value: float, digits: int) -> str:
    """To so many decimals, or more if fewer than two figures would show."""
    if np.isnan(value):
        return ""
    shown = digits if value == 0 else int(np.clip(1 - np.floor(np.log10(abs(value))), digits, digits + 6))
    return f"{value:,.{shown}f}".replace("-", "\N{MINUS SIGN}")


def _label(row: str, fit: Fit) -> str:
    name, _, inside = row.removesuffix("]").partition("[")
    if name.removesuffix("2") in _SQUARED:
        return _SQUARED[name.removesuffix("2")] + (f", {inside}" if inside else "")
    forms = {"beta": "{}", "theta": "lag({})", "noise_beta": "noise: {}", "gamma": "{}"}
    form = (forms | ({"gamma": "γ, {}"} if fit.regression.bands else {})).get(name)  # noqa: RUF001
    return form.format(inside) if form else _LABELS.get(row, row)


def _posterior(fit: Fit, prob: float, digits: int) -> Cells:
    table, cells = fit.summary(prob=prob), {}
    kinds = table.index.str.partition("[").get_level_values(0)
    for row, found in pd.concat([table[~kinds.isin([*_LEFT_OUT, *_SQUARED])], variances(fit, prob)]).iterrows():
        name, (mean, lower, upper) = str(row).partition("[")[0], found[["mean", "lower", "upper"]]
        is_signed = name in ("beta", "theta", "noise_beta", "rho", "skew") or (
            name == "gamma" and not getattr(fit.regression, "only_discounts", False)
        )
        interval = f"[{_number(lower, digits)}, {_number(upper, digits)}]"
        interval = f"< {_number(upper, digits)}" if np.isnan(mean) else interval
        star = "*" if is_signed and lower * upper > 0 else ""
        cells[_label(str(row), fit)] = _number(mean, digits) + star, interval
    if fit.evidence:
        for band, factor in evidence(fit)["bayes_factor"].items():
            cells[f"Bayes factor, {band}"] = "> 1,000" if factor > 1000 else _number(factor, 1), ""
    return cells


def _criteria(named: dict[str, Fit]) -> tuple[pd.DataFrame, bool]:
    """Also whether they are on one scale, as they are unless the fits have different sales."""
    try:
        return compare(named), True
    except InputError:
        return pd.concat([compare({name: fit}) for name, fit in named.items()]), False


def _likelihood(fit: Fit, digits: int) -> Cells:
    result, vectors = reml(fit), len(fit.regression.eigenvector_names)
    cells = {
        str(row): (_number(b, digits) + "*" * sum(p < a for a in (0.05, 0.01, 0.001)), f"({_number(se, digits)})")
        for row, b, se, _, p in result.coefficients.iloc[: len(result.coefficients) - vectors].itertuples()
    }
    found = result.statistics.dropna()
    return cells | {_SQUARED[name]: (_number(found[name] ** 2, digits), "") for name in _SQUARED if name in found}


def _with_categories(cells: Cells, fit: Fit, indicate: list[str]) -> Cells:
    """With each category's reference level named, and one row for all the columns of a term to `indicate`."""
    design, shown = fit.regression.design, {}
    owners: dict[str, str] = {}
    references: dict[str, str] = {}
    for terms in (design.X, design.area_terms):
        for name, term in zip(terms.names, terms.terms, strict=False):
            owners[name] = ":".join(term)
        for factor, levels in terms.coder.levels.items():
            missing = [level for level in levels if f"{factor}[T.{level}]" not in terms.names]
            references |= {factor: f"{factor}[{missing[0]}]"} if len(missing) == 1 else {}
    for row, cell in cells.items():
        if (owner := owners.get(row)) in indicate:
            shown[str(owner)] = "Yes", ""
        else:
            shown |= ({references[owner]: ("Reference", "")} if owner in references else {}) | {row: cell}
    return shown | {smooth.name: ("Yes", "") for smooth in design.X.smooths}


def journal(
    fits: Fit | Fits, method: str = "posterior", *, prob: float = 0.9, digits: int = 3, indicate: Sequence[str] = ()
) -> pd.DataFrame:
    """A table of text, with two columns a fit, which `ph.write` saves as LaTeX or CSV.

    "posterior" gives means and intervals, with a star where a coefficient's excludes zero, and then the criteria of
    `ph.compare`. "reml" gives estimates and standard errors, with a star each for p under 0.05, 0.01 and 0.001, and
    then the likelihood's statistics. Terms to `indicate`, such as "C(month)", only say "Yes", as smooths do.

    Where the responses differ, a row names them, and "reml" leaves out the likelihoods, which would not compare.
    A flood discount that the sales do not support has only the interval's upper end.
    """
    require_choice("method", method, ("posterior", "reml"))
    named, indicate = by_name(fits), columns.names(indicate)
    designs = [fit.regression.design for fit in named.values()]
    for term in indicate:
        require_choice("indicate", term, {":".join(t): 0 for d in designs for t in (*d.X.terms, *d.area_terms.terms)})
    heads = ["mean", f"{100 * prob:g}% interval"] if method == "posterior" else ["estimate", "(se)"]
    criteria, on_one_scale = _criteria(named) if method == "posterior" else (pd.DataFrame(), False)
    mixed = len({design.formula.response.expression.text for design in designs}) > 1
    estimates: dict[str, pd.DataFrame] = {}
    feet: dict[str, pd.DataFrame] = {}
    for name, fit in named.items():
        design, vectors = fit.regression.design, len(fit.regression.eigenvector_names)
        areas = len(design.areas) if len(design.areas) > 1 else 0
        counts = {"Sales": len(design.y), "Areas": areas, "Eigenvectors": vectors}
        foot = {label: (f"{count:,}", "") for label, count in counts.items() if count}
        if mixed:
            foot["Response"] = design.formula.response.expression.text, ""
        if method == "posterior":
            cells, own = _posterior(fit, prob, digits), criteria.loc[name].dropna()
            foot["LOO elpd (se)"] = _number(own["elpd_loo"], 1), f"({_number(own['elpd_se'], 1)})"
            foot |= {label: (_number(own[key], 1), "") for key, label in _CRITERIA.items() if key in own}
            if mixed and on_one_scale:
                foot["Scale of the criteria"] = "the price's", ""
            if fit.diagnostics.approximate or not fit.diagnostics.ok:
                foot["Caution"] = "Laplace" if fit.diagnostics.approximate else "failed checks", ""
        else:
            cells, own = _likelihood(fit, digits), reml(fit).statistics
            shown = {key: label for key, label in _STATISTICS.items() if "r2" in key or not mixed}
            foot |= {label: (_number(own[key], 3 if "r2" in key else 1), "") for key, label in shown.items()}
        for tables, rows in ((estimates, _with_categories(cells, fit, indicate)), (feet, foot)):
            tables[name] = pd.DataFrame.from_dict(rows, orient="index", columns=heads)
    table = pd.concat([joined(estimates), joined(feet)]).fillna("").rename_axis("term")
    table.attrs["rule_before"] = "Sales"
    return table
