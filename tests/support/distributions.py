"""Each of PyMC's distributions with valid parameters, and the ways to wrap one."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

COVARIANCE = np.array([[2.0, 0.3, 0.1], [0.3, 1.0, 0.2], [0.1, 0.2, 1.5]])
PATH = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
CUTS = np.array([-1.0, 0.5])


def start():
    return pm.Normal.dist(0, 2)


def start_in_three():
    return pm.MvNormal.dist(np.zeros(3), COVARIANCE)


# Keywords from a real number `r`, a positive `s` and a chance `p`.
SCALAR = {
    "AsymmetricLaplace": lambda r, s, p: {"kappa": s, "mu": r, "b": 2},
    "Bernoulli": lambda r, s, p: {"p": p},
    "Beta": lambda r, s, p: {"alpha": s, "beta": 2},
    "BetaBinomial": lambda r, s, p: {"n": 9, "alpha": s, "beta": 2},
    "Binomial": lambda r, s, p: {"n": 9, "p": p},
    "Categorical": lambda r, s, p: {"p": pt.stack([p / 2, p / 2, 1 - p])},
    "Cauchy": lambda r, s, p: {"alpha": r, "beta": s},
    "ChiSquared": lambda r, s, p: {"nu": 1 + s},
    "DiracDelta": lambda r, s, p: {"c": 2},
    "DiscreteUniform": lambda r, s, p: {"lower": -2, "upper": 6},
    "DiscreteWeibull": lambda r, s, p: {"q": p, "beta": s},
    "ExGaussian": lambda r, s, p: {"mu": r, "sigma": s, "nu": 2},
    "Exponential": lambda r, s, p: {"lam": s},
    "Gamma": lambda r, s, p: {"alpha": 1 + s, "beta": s},
    "Geometric": lambda r, s, p: {"p": p},
    "Gumbel": lambda r, s, p: {"mu": r, "beta": s},
    "HalfCauchy": lambda r, s, p: {"beta": s},
    "HalfNormal": lambda r, s, p: {"sigma": s},
    "HalfStudentT": lambda r, s, p: {"nu": 1 + s, "sigma": s},
    "HurdleGamma": lambda r, s, p: {"psi": p, "alpha": 2, "beta": s},
    "HurdleLogNormal": lambda r, s, p: {"psi": p, "mu": r, "sigma": s},
    "HurdleNegativeBinomial": lambda r, s, p: {"psi": p, "mu": s, "alpha": 2},
    "HurdlePoisson": lambda r, s, p: {"psi": p, "mu": s},
    "HyperGeometric": lambda r, s, p: {"N": 20, "k": 8, "n": 6},
    "Interpolated": lambda r, s, p: {
        "x_points": np.array([-1.0, 0, 1, 3]),
        "pdf_points": np.array([0.1, 1, 0.5, 0.1]),
    },
    "InverseGamma": lambda r, s, p: {"alpha": 2 + s, "beta": s},
    "Kumaraswamy": lambda r, s, p: {"a": s, "b": 2},
    "Laplace": lambda r, s, p: {"mu": r, "b": s},
    "LogNormal": lambda r, s, p: {"mu": r, "sigma": s},
    "Logistic": lambda r, s, p: {"mu": r, "s": s},
    "LogitNormal": lambda r, s, p: {"mu": r, "sigma": s},
    "Moyal": lambda r, s, p: {"mu": r, "sigma": s},
    "NegativeBinomial": lambda r, s, p: {"mu": 2 * s, "alpha": s},
    "Normal": lambda r, s, p: {"mu": r, "sigma": s},
    "NormalMixture": lambda r, s, p: {"w": pt.stack([p, 1 - p]), "mu": CUTS + r, "sigma": s},
    "OrderedLogistic": lambda r, s, p: {"eta": r, "cutpoints": CUTS},
    "OrderedProbit": lambda r, s, p: {"eta": r, "cutpoints": CUTS, "sigma": s},
    "Pareto": lambda r, s, p: {"alpha": 1 + s, "m": 0.5},
    "Poisson": lambda r, s, p: {"mu": 2 * s},
    "Rice": lambda r, s, p: {"nu": s, "sigma": 1.5},
    "SkewNormal": lambda r, s, p: {"mu": r, "sigma": s, "alpha": 4},
    "SkewStudentT": lambda r, s, p: {"a": 1 + s, "b": 3, "mu": r, "sigma": s},
    "StudentT": lambda r, s, p: {"nu": 1 + s, "mu": r, "sigma": s},
    "Triangular": lambda r, s, p: {"lower": -1, "c": p, "upper": 3},
    "TruncatedNormal": lambda r, s, p: {"mu": r, "sigma": s, "lower": -1, "upper": 3},
    "Uniform": lambda r, s, p: {"lower": -s, "upper": 3},
    "VonMises": lambda r, s, p: {"mu": p, "kappa": s},
    "Wald": lambda r, s, p: {"mu": s, "lam": 2},
    "Weibull": lambda r, s, p: {"alpha": s, "beta": 2},
    "ZeroInflatedBinomial": lambda r, s, p: {"psi": p, "n": 9, "p": p},
    "ZeroInflatedNegativeBinomial": lambda r, s, p: {"psi": p, "mu": 3 * s, "alpha": 2},
    "ZeroInflatedPoisson": lambda r, s, p: {"psi": p, "mu": 3 * s},
}
OTHER = {
    "AR": lambda r, s, p: {
        "rho": pt.stack([p, -p / 2]), "sigma": s, "init_dist": start(), "shape": 5
    },
    "CAR": lambda r, s, p: {"mu": r * np.ones(3), "W": PATH, "alpha": p, "tau": s},
    "Dirichlet": lambda r, s, p: {"a": s * np.arange(1, 4)},
    "DirichletMultinomial": lambda r, s, p: {"n": 4, "a": s * np.arange(1, 4)},
    "EulerMaruyama": lambda r, s, p: {
        "dt": 0.1, "sde_fn": lambda x, a, b: (-a * x, b), "sde_pars": (p, s),
        "init_dist": start(), "shape": 5,
    },
    "Flat": lambda r, s, p: {},
    "GARCH11": lambda r, s, p: {
        "omega": s, "alpha_1": p / 2, "beta_1": 0.3, "initial_vol": 1.0, "shape": 5
    },
    "GaussianRandomWalk": lambda r, s, p: {"mu": r, "sigma": s, "init_dist": start(), "shape": 4},
    "HalfFlat": lambda r, s, p: {},
    "ICAR": lambda r, s, p: {"W": PATH, "sigma": s},
    "KroneckerNormal": lambda r, s, p: {
        "mu": r * np.ones(6), "covs": [s * COVARIANCE, COVARIANCE[:2, :2]], "sigma": p
    },
    "LKJCholeskyCov": lambda r, s, p: {
        "n": 3, "eta": 2.0, "sd_dist": pm.Exponential.dist(s), "compute_corr": False
    },
    "LKJCorr": lambda r, s, p: {"n": 3, "eta": 2.0},
    "MatrixNormal": lambda r, s, p: {
        "mu": r * np.ones((3, 2)), "rowcov": s * COVARIANCE, "colcov": COVARIANCE[:2, :2]
    },
    "Multinomial": lambda r, s, p: {"n": 4, "p": pt.stack([p / 2, p / 2, 1 - p])},
    "MvGaussianRandomWalk": lambda r, s, p: {
        "mu": r * np.ones(3), "cov": s * COVARIANCE, "init_dist": start_in_three(), "steps": 2
    },
    "MvNormal": lambda r, s, p: {"mu": r * np.ones(3), "tau": s * COVARIANCE},
    "MvStudentT": lambda r, s, p: {"nu": 2 + s, "mu": r * np.ones(3), "scale": s * COVARIANCE},
    "MvStudentTRandomWalk": lambda r, s, p: {
        "nu": 2 + s, "mu": r * np.ones(3), "scale": s * COVARIANCE,
        "init_dist": start_in_three(), "steps": 2,
    },
    "OrderedMultinomial": lambda r, s, p: {"eta": r, "cutpoints": CUTS, "n": 4},
    "RandomWalk": lambda r, s, p: {
        "init_dist": start(), "innovation_dist": pm.Laplace.dist(r, s), "steps": 3
    },
    "StickBreakingWeights": lambda r, s, p: {"alpha": s, "K": 3},
    "Wishart": lambda r, s, p: {"nu": 5, "V": COVARIANCE},
    "ZeroSumNormal": lambda r, s, p: {"sigma": s, "shape": 4},
}  # fmt: skip
ELSEWHERE = {
    "Censored", "Mixture", "Truncated",  # Around each of SCALAR.
    "Continuous", "Discrete", "Distribution", "SymbolicRandomVariable",  # Base classes.
    "CustomDist", "DensityDist",  # The user's own graphs.
    "Lognormal", "WishartBartlett",  # Other names for LogNormal and Wishart.
    "PolyaGamma",  # It needs a package that PyMC does not install.
    "Simulator",  # Refused.
}  # fmt: skip


def wrapped(wrapper, name, keywords):
    """The class and keywords of a scalar distribution within `wrapper`."""
    family = getattr(pm, name)
    if wrapper == "plain":
        return family, keywords
    base = family.dist(**keywords)
    if wrapper == "Mixture":
        other = pm.Poisson.dist(7) if base.dtype.startswith("int") else pm.Gamma.dist(3, 1)
        return pm.Mixture, {"w": [0.7, 0.3], "comp_dists": [base, other]}
    lower, upper = (1, 5) if base.dtype.startswith("int") else (0.6, 2.5)
    return getattr(pm, wrapper), {"dist": base, "lower": lower, "upper": upper}
