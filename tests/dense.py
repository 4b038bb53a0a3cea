"""The models again, slowly: dense matrices and SciPy's densities, straight from the equations.

`p` holds one value of each parameter, in the user's units.
"""

import numpy as np
from scipy import stats


def _columns(terms, regression, prefix):
    """All the columns, each one's penalty under each scale, and how many are ordinary."""
    P = np.zeros((terms.width, len(regression.scales)))
    for smooth, span in zip(terms.smooths, terms.spans, strict=True):
        for name, penalty in smooth.penalties.items():
            P[span, list(regression.scales).index(prefix + name)] = penalty
    return terms[:], P, len(terms.names)


class Dense:
    def __init__(self, case):
        self.name, self.W, regression = case.model.name, case.W, case.regression()
        self.has_bands = self.name.startswith("flood")
        self.is_flood = self.has_bands and not case.model.log  # the form for a price, with equations of its own
        # Only the smooths' bases and the eigenvectors come from the package; they have tests of their own.
        self.X, self.P, self.terms = _columns(regression.design.X, regression, "")
        self.noise, self.noise_P, self.noise_terms = _columns(regression.design.noise, regression, "noise: ")
        self.scale_priors = np.array([*regression.scales.values()])
        if self.has_bands:
            self.y, self.levels = case.sales["price_per_sqft"].to_numpy(), case.options["area"]
            self.exposure = case.sales[list(case.model.exposure)].to_numpy()
            self.unit = [np.unique(case.sales[level], return_inverse=True)[1] for level in self.levels]
            self.area = self.unit[-1]
            if not self.is_flood:
                self.y, first = np.log(self.y), np.unique(self.area, return_index=True)[1]
                self._enclose([np.eye(unit.max() + 1)[unit[first]] for unit in self.unit[:-1]], len(first))
            return
        self.y, self.area = np.log(case.sales["price"].to_numpy()), case.sales["area"].to_numpy() - 1
        self.Z = (case.areas[["z1"]] - case.areas["z1"].mean()).to_numpy()
        outer = regression.design.areas.levels[:-1]
        self._enclose([np.eye(case.areas[name].max() + 1)[case.areas[name]] for name in outer], len(case.areas))
        self.vectors = regression.effects.eigenvectors

    def _enclose(self, units, areas):
        """A column for each unit of the outer levels, and each one's level."""
        self.outer = np.hstack([np.zeros((areas, 0)), *units])
        self.level = np.repeat(np.arange(len(units)), [unit.shape[1] for unit in units]).astype(int)

    def sale_part(self, p):
        return self.X @ np.r_[p["beta"], p.get("smooth_coef", [])]

    def sigma(self, p):
        coef = np.r_[p.get("noise_beta", []), p.get("noise_smooth_coef", [])]
        return p["sigma"] * np.exp((self.noise - self.noise.mean(axis=0)) @ coef)

    def impact(self, p):
        if not self.has_bands:
            return np.zeros(len(self.y))
        return (1 - (1 - self.exposure ** p["shape_a"]) ** p["shape_b"]) @ p["gamma"]

    def discount(self, p):
        return np.exp(-self.impact(p) * self.is_flood)

    def log_discount(self, p):
        return self.impact(p) * (not self.is_flood)

    def effects(self, p):
        """The prior mean and covariance of alpha, given any outer levels' effects."""
        if self.is_flood:
            first = np.unique(self.area, return_index=True)[1]
            same = [np.equal.outer(unit[first], unit[first]) for unit in self.unit]
            return np.full(len(first), p["intercept"]), sum(t**2 * s for t, s in zip(p["tau"], same, strict=True))
        identity, mean = np.eye(len(self.outer)), 0 if self.has_bands else self.Z @ p["gamma"]
        covariance = p.get("tau", 0) ** 2 * identity
        if "theta" in p:
            mean = mean + self.W @ self.Z @ p["theta"]
        if "delta" in p:
            mean = mean + self.vectors.vectors @ p["delta"]
        if self.name == "hcar":
            C = (self.W + self.W.T > 0).astype(float)
            D = np.diag(np.maximum(C.sum(axis=1), 1))
            covariance = covariance @ np.linalg.inv(p["rho"] * (D - C) + (1 - p["rho"]) * identity)
        elif "rho" in p:
            inverse = np.linalg.inv(identity - p["rho"] * self.W)
            mean, covariance = (
                mean if self.name == "hsem" else inverse @ mean,
                inverse @ covariance @ inverse.T,
            )
        return p["intercept"] + mean + self.outer @ p.get("u_outer", []), covariance

    def pointwise(self, p):
        mean = self.discount(p) * (self.sale_part(p) + p["alpha"][self.area]) - self.log_discount(p)
        if "skew" in p:  # a change of variables, with its slope by a complex step
            t = np.sinh(np.arcsinh((self.y + 1e-20j - mean) / self.sigma(p) + np.sinh(p["skew"])) - p["skew"])
            return stats.t.logpdf(t.real, p["nu"]) + np.log(t.imag * 1e20)
        return (
            stats.t.logpdf(self.y, p["nu"], mean, self.sigma(p))
            if "nu" in p
            else stats.norm.logpdf(self.y, mean, self.sigma(p))
        )

    def effects_density(self, p):
        if not self.is_flood:
            outer = stats.norm.logpdf(p["u_outer"], 0, p["tau_outer"][self.level]).sum() if "u_outer" in p else 0
            return outer + (stats.multivariate_normal.logpdf(p["alpha"], *self.effects(p)) if "tau" in p else 0)
        by_level = [
            *np.split(p["alpha_outer"], np.cumsum([unit.max() + 1 for unit in self.unit[:-2]])),
            p["alpha"],
        ]
        above, total = np.full(len(self.y), p["intercept"]), 0
        for unit, effect, tau in zip(self.unit, by_level, p["tau"], strict=True):
            total += stats.norm.logpdf(effect, above[np.unique(unit, return_index=True)[1]], tau).sum()
            above = effect[unit]
        return total

    def sales(self, p):
        """The mean and covariance of y, with alpha integrated out."""
        (mean, covariance), d = self.effects(p), self.discount(p)
        if "u_outer" in p:
            mean = mean - self.outer @ p["u_outer"]
            covariance = covariance + self.outer * p["tau_outer"][self.level] ** 2 @ self.outer.T
        shared = np.outer(d, d) * covariance[np.ix_(self.area, self.area)]
        return d * (self.sale_part(p) + mean[self.area]), shared + np.diag(self.sigma(p) ** 2)

    def marginal(self, p, rows=slice(None)):
        mean, covariance = self.sales(p)
        root = np.linalg.cholesky(covariance[rows][:, rows])
        return stats.norm.logpdf(np.linalg.solve(root, (self.y - mean)[rows])).sum() - np.log(np.diag(root)).sum()

    def prior(self, p):
        s, coef = self.y.std(ddof=1), np.r_[p["beta"], p.get("smooth_coef", [])]
        g = stats.gmean(self.discount(p))
        scales = g * np.r_[p.get("smooth_sd", []), p.get("tau", []), p.get("tau_outer", [])]
        sd = np.where(np.arange(len(coef)) < self.terms, self.X.std(axis=0, ddof=1), 1)
        precision = (sd / (2.5 * s)) ** 2 * ~self.P.any(axis=1) + self.P @ scales[: self.P.shape[1]] ** -2
        level = p["intercept"] + self.X.mean(axis=0) @ coef - self.log_discount(p).mean()
        total = stats.norm.logpdf(g * level, self.y.mean(), 2.5 * s)
        total += stats.norm.logpdf(g * coef, 0, precision**-0.5).sum() + (1 + len(coef) + len(scales)) * np.log(g)
        widths = np.r_[s, self.scale_priors, np.full(len(scales) - len(self.scale_priors), s)]
        total += stats.t.logpdf(np.r_[p["sigma"], scales], 3, 0, widths).sum()
        sd = np.where(np.arange(self.noise.shape[1]) < self.noise_terms, self.noise.std(axis=0, ddof=1), 1)
        precision = sd**2 * ~self.noise_P.any(axis=1) + self.noise_P @ scales[: self.P.shape[1]] ** -2
        total += stats.norm.logpdf(
            np.r_[p.get("noise_beta", []), p.get("noise_smooth_coef", [])], 0, precision**-0.5
        ).sum()
        total += stats.norm.logpdf(p["skew"], 0, 0.5) if "skew" in p else 0
        total += stats.gamma.logpdf(p["nu"], 2, 0, 10) if "nu" in p else 0
        if self.has_bands:
            heights = stats.expon if self.name == "flood" else stats.norm
            total += heights.logpdf(p["gamma"], 0, p["lambda"]).sum() + stats.gamma.logpdf(p["lambda"], 7, 0, 1 / 7)
            for shape, rate in ((p["shape_a"], p["rate_a"]), (p["shape_b"], p["rate_b"])):
                total += stats.gamma.logpdf(shape, 7, 0, 1 / rate).sum() + stats.norm.logpdf(rate, 7, 1)
            return total
        blocks = {"gamma": self.Z, "theta": self.W @ self.Z, "delta": self.vectors and self.vectors.vectors}
        if "omega" in p:
            J, V = blocks.pop("delta").shape
            total += stats.norm.logpdf(p["delta"], 0, p["omega"] * self.vectors.ratios ** p["kappa"]).sum()
            total += stats.t.logpdf(p["omega"], 3, 0, s * np.sqrt(J / V)) + stats.gamma.logpdf(p["kappa"], 2, 0, 1 / 2)
        for name, columns in blocks.items():
            if name in p:
                total += stats.norm.logpdf(p[name], 0, 2.5 * s / columns.std(axis=0, ddof=1)).sum()
        return total
