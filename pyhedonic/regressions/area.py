"""How an area model is sampled: its pre-fit, Stan's inputs, and the route."""

from functools import cache, cached_property, partial
from itertools import product
from typing import Any, ClassVar

import numpy as np

from pyhedonic.arrays import Array, as_csr
from pyhedonic.regressions import laplace, marginal, stan_inputs
from pyhedonic.regressions.area_criteria import AreaCriteria
from pyhedonic.regressions.area_equations import COLUMNS
from pyhedonic.regressions.base import Inputs, Sales
from pyhedonic.regressions.prefit import NOISE, OTHERS, RATIO, RHO, Prefit
from pyhedonic.regressions.routes import Route
from pyhedonic.stan import tuning
from pyhedonic.stan.tuning import Settings

_UNDETERMINED = 0.7  # the sd of the log of a scale that may as well be zero


class AreaRegression(AreaCriteria):
    sampler_caches: ClassVar[tuple[str, ...]] = ("prefit", "_maps")

    @cached_property
    def prefit(self) -> Prefit:
        return Prefit.of(self, self.priors, widely=bool(self.contradicted_priors))

    @cached_property
    def contradicted_priors(self) -> list[str]:
        return laplace.conflicts(Prefit.of(self, self.default_priors())) if self.has_own_priors else []

    @cached_property
    def _maps(self) -> dict[str, Any]:
        return self.change_of_variables(integrate_u=False)

    def change_of_variables(self, integrate_u: bool) -> dict[str, Any]:
        return stan_inputs.change_of_variables(self.prefit, integrate_u)

    def row_inputs(self, sales: Sales, rows: Array, centred: bool) -> Inputs:
        @cache
        def in_csr(name: str) -> tuple[int, Array, Array, Array]:
            terms, first = (sales.X, 0) if name == "A" else (sales.noise, len(sales.X.sparse_mean))
            if not terms.sparse_smooths:
                return 0, np.zeros(0), np.zeros(0, dtype=int), np.zeros(0, dtype=int)
            values, columns, starts = as_csr(terms.sparse_part(rows))
            starts[-1] += 1  # a zero is added, since Stan passes over a matrix with no entry
            return len(values) + 1, np.r_[values, 0], np.r_[columns + first, 1], starts

        inputs, noisy = super().row_inputs(sales, rows, centred), bool(sales.noise.width)
        for name, (k, part) in product(("A", "noise"), enumerate(("links", "values", "columns", "starts"))):
            inputs[f"{name}_{part}"] = partial(lambda name, k: in_csr(name)[k], name, k)
        return inputs | {
            "noise_rows": lambda: len(rows) if noisy else 0,
            "noise_X": lambda: sales.noise.dense[rows] - self.noise_moments.x_mean if noisy else np.zeros((0, 0)),
        }

    def inputs(self, centred: bool = True) -> Inputs:
        moments, effects, sizes = self.moments, self.effects, [block.size for block in self.blocks[: len(self.outer)]]
        starts, X, noise = np.cumsum([1, *sizes]), self.design.X, self.design.noise
        inputs = super().inputs(centred) | {
            name: partial(lambda name: self._maps[name], name) for name in stan_inputs.NAMES
        }
        inputs |= {
            "t_errors": lambda: int(not self.normal_errors),
            "skewed": lambda: int("skew" in self.shape_names),
            "integrate_u": lambda: 0,
            "R": lambda: len(self.effect_scales),
            "effect_counts": lambda: np.bincount(self.effect_scales, minlength=len(self.scales)),
            "A_centre": lambda: np.r_[X.sparse_mean, np.zeros_like(noise.sparse_mean)],
            "noise_centre": lambda: np.r_[np.zeros_like(X.sparse_mean), noise.sparse_mean],
            "G": lambda: noise.dense.width,
            "noise_mean": lambda: self.noise_prior_of(self.priors)[0],
            "noise_precision": lambda: self.noise_prior_of(self.priors)[1],
            "noise_penalty": lambda: self.noise_penalty,
            "y_mean": lambda: moments.y_mean,
            "X_mean": lambda: moments.X_mean,
            "within": lambda: moments.within,
            "O": lambda: len(sizes),
            "U": lambda: sum(sizes),
            "level": lambda: np.repeat(np.arange(len(sizes)), sizes) + 1,
            "enclosing": lambda: np.array(self.outer, dtype=int).reshape(-1, len(moments.n)) + starts[:-1, None],
        }
        inputs = {f"{name}_prior": lambda: np.ones(2) for name in ("nu", "skew")} | inputs
        for name, block in self.columns.items():
            _, length, matrix = COLUMNS[name]
            inputs |= {length: block.columns.__len__, matrix: partial(block.to_numpy, float)}
        if vectors := effects.eigenvectors:
            inputs["eigenvalue_ratio"] = lambda: np.abs(vectors.ratios)
        if spatial := effects.spatial:
            graph, symbol = spatial.graph, spatial.symbol
            inputs |= {
                symbol: lambda: as_csr(graph),
                f"{symbol}_links": lambda: graph.nnz,
                "eigenvalues": spatial.eigenvalues,
                "rho_bounds": lambda: np.array(spatial.bounds),
                "T": lambda: len(spatial.log_det_series),
                "log_det_series": lambda: spatial.log_det_series,
            }
        elif (W := self.design.W) is not None:
            inputs |= {"W": lambda: as_csr(W), "W_links": lambda: W.nnz}
        return inputs

    @property
    def options_needing(self) -> dict[str, str]:
        needs = {"Student-t errors": "nu_prior"} if not self.normal_errors else {}
        needs |= {"skewed errors": "skew_prior"} if "skew" in self.shape_names else {}
        needs |= {"a noise formula": "noise_X"} if self.design.noise.width else {}
        return needs | ({"nested areas": "enclosing"} if self.outer else {})

    @property
    def _has_funnel(self) -> bool:
        """Whether the area effects would change their shape by more than a change of variables can follow."""
        mode = self.prefit.mode
        lowest = mode.best.ratio * np.exp(-3 * mode.sd[RATIO])
        tau_may_vanish = mode.sd[RATIO] > 0.25 and lowest < mode.noise_ratio / 2
        sigma_trades_with_tau = mode.sd[NOISE] > 2.5 / np.sqrt(2 * self.moments.count)
        is_sparse = len(self.design.areas) + len(mode.collapsed.pilot) > stan_inputs.DENSE_IF_LOOSE
        bends = mode.sd[RATIO] > stan_inputs.LOOSE and stan_inputs.terms_bend(mode)
        return bool(tau_may_vanish or sigma_trades_with_tau or bends or (is_sparse and stan_inputs.follows_rho(mode)))

    @property
    def likely_cause(self) -> str:
        if not self._has_funnel:
            return ""
        if self.sparse_scales:
            return "The sales cannot tell the area effects from the other terms: use fewer, or the model 'hedonic'."
        simpler = "'multilevel'" if self.effects.spatial else "'hedonic'"
        return f"The sales cannot tell the area effects from the noise: use larger areas, or the model {simpler}."

    def marginal_route(self) -> Route | None:
        possible = self.effects.spatial and self.has_moments and not self.outer
        return marginal.route(self.prefit.mode) if possible else None

    def _settings(self, dimension: int, scales: int, integrate_u: bool) -> Settings:
        """Static HMC where the change of variables leaves a nearly standard normal density, and otherwise NUTS."""
        mode = self.prefit.mode
        if self.sparse_scales:
            return tuning.capped(dimension, scales) if dimension - scales > 1000 else tuning.adapted(dimension)
        if self._has_funnel and self.effects.spatial:
            return tuning.adapted(dimension) | {"adapt_delta": 0.97}  # larger steps would only diverge
        may_vanish = mode.sd[OTHERS].max(initial=0) > _UNDETERMINED
        if self.bands or self.effects.shrunk or may_vanish or (self._has_funnel and not integrate_u):
            return tuning.adapted(dimension)
        return tuning.static(dimension, loose=np.r_[mode.sd[RATIO], mode.sd[OTHERS]].max() > stan_inputs.LOOSE)

    def route(self, tuned: bool = True, marginal: bool = True) -> Route:
        if marginal and self._has_funnel and (integrated := self.marginal_route()):
            return integrated
        mode = self.prefit.mode
        integrate_u = self.has_moments and self.effects.random and self.collapsed.is_diagonal
        inputs = dict(self.change_of_variables(True) if integrate_u else self._maps)
        inputs["integrate_u"] = int(integrate_u)
        if self.has_moments:
            inputs |= self.moments.fewer_rows()
        # Every digit costs time. rho needs one more for each 9 that it starts with, and a loose tau may be tiny.
        least = 6 + int(abs(mode.x[RHO]) / 2.5) + (2 if mode.sd[RATIO] > stan_inputs.LOOSE else 0)
        scales, dimension = inputs["n_hyper"], inputs["n_hyper"] + inputs["n_unknowns"]
        settings = self._settings(dimension, scales, integrate_u) if tuned else tuning.adapted(dimension)
        return Route(settings | {"sig_figs": self.digits(of_sd=2, least=least)}, None, inputs)
