"""Models with known answers. Published ones were recomputed without PyMC, to the digits given."""

from dataclasses import dataclass, field
from math import log, pi, sqrt

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from public_data import read
from scipy import integrate, special, stats

ORDERED = pm.distributions.transforms.ordered
Interval = pm.distributions.transforms.Interval


@dataclass
class Known:
    """`known_to` is the error of `log_z`. `moments` maps a label to its mean, or mean and sd."""

    log_z: float | None = None
    known_to: float = 1e-11
    moments: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    method: str = ""

    def faults(self, posterior, may_withhold=False):
        """How an `ExactPosterior` breaks its promises on this model; empty if it keeps them."""
        faults = []
        if self.log_z is not None:
            evidence = posterior.evidence
            if not abs(evidence.log_z - self.log_z) <= evidence.error + self.known_to:
                faults.append(f"log Z is {evidence.log_z} ± {evidence.error}, not {self.log_z}")
        for label, found in posterior.moments(self.moments).iterrows():
            expected = np.atleast_1d(self.moments[label])
            if may_withhold:
                expected = np.where(found[: len(expected)].isna(), np.nan, expected)
            allowed = 1e-4 * np.nan_to_num(found["sd"], nan=1, posinf=1)
            if not np.allclose(found[: len(expected)], expected, 3e-7, allowed, equal_nan=True):
                faults.append(f"{label} has moments {found.tolist()}, not {expected}")
        return faults


CASES = {}


def case(build):
    CASES[build.__name__] = build
    return build


def built(name):
    with pm.Model() as model:
        known = CASES[name]()
    return model, known


def quad(function, low, high, **options):
    return integrate.quad(function, low, high, epsabs=0, epsrel=1e-12, limit=400, **options)[0]


def add_variants(build, **variants):
    for suffix, arguments in variants.items():
        CASES[f"{build.__name__}_{suffix}"] = lambda arguments=arguments: build(*arguments)


# Published examples.


def coin(concentration, log_z):
    pm.Bernoulli("y", pm.Beta("p", concentration, concentration), observed=[1, 0] * 50)
    return Known(log_z, 1e-7, method="closed form")


add_variants(coin, flat=(1, -71.3989622), sharp=(30, -69.8077367))


def radiata(column, log_z):
    data = read("radiata_friel_wyse")
    tau = pm.Gamma("tau", 3, 180000)
    a, b = pm.Normal("a", 3000, tau=0.06 * tau), pm.Normal("b", 185, tau=6 * tau)
    centred = (data[column] - data[column].mean()).to_numpy()
    pm.Normal("y", a + b * centred, tau=tau, observed=data.y)
    return Known(log_z, 1e-6, method="StudentT")


add_variants(radiata, x=("x", -310.12828554), z=("z", -301.70460213))


def radiata_independent(column, log_z):
    data = read("radiata_han_carlin")
    a, b = pm.Normal("a", 3000, 1000), pm.Normal("b", 185, 100)
    variance = pm.InverseGamma("variance", 3, 180000)
    centred = (data[column] - data[column].mean()).to_numpy()
    pm.Normal("y", a + b * centred, pt.sqrt(variance), observed=data.y)
    return Known(log_z, 1e-6)


add_variants(radiata_independent, x=("x", -309.924328), z=("z", -301.435102))


def sleep(effect, log_z):
    sigma = pt.exp(pm.Flat("log_variance") / 2)
    delta = effect("delta", beta=1 / sqrt(2)) if effect else 0
    pm.Normal("y", delta * sigma, sigma, observed=read("sleep")["diff"])
    return Known(log_z, 1e-7, options={"improper": ["log_variance"]})


add_variants(
    sleep,
    null=(None, -20.8092656),
    effect=(lambda name, beta: pm.Cauchy(name, 0, beta), -17.9609388),
    positive=(pm.HalfCauchy, -17.2707169),
)


@case
def cancer_mortality():
    data = read("cancermortality")
    logit_eta, log_k = pm.Flat("logit_eta"), pm.Flat("log_k")
    eta, k = pt.sigmoid(logit_eta), pt.exp(log_k)
    pm.Potential("prior", log_k - 2 * pt.log1p(k))
    pm.BetaBinomial("y", n=data.n, alpha=k * eta, beta=k * (1 - eta), observed=data.y)
    return Known(moments={"logit_eta": (-6.815394, 0.294213), "log_k": (7.939318, 1.42677)})


@case
def bioassay():
    data = read("bioassay")
    logit = pm.Flat("a") + pm.Flat("b") * data.x.to_numpy()
    pm.Binomial("y", data.n, logit_p=logit, observed=data.y)
    return Known(moments={"a": (1.314707, 1.10208), "b": (11.63556, 5.7731)})


@case
def kid_iq():
    data = read("kidiq")
    b = pm.Flat("b", shape=2)
    mean = b[0] + b[1] * data.mom_iq.to_numpy()
    pm.Normal("y", mean, pm.HalfCauchy("s", 2.5), observed=data.kid_score)
    return Known(moments={"b[0]": 25.79978, "b[1]": 0.6099746, "s": 18.27747})


@case
def gp_regression():
    data = read("gp_regr")
    rho, alpha, s = pm.Gamma("rho", 25, 4), pm.HalfNormal("alpha", 2), pm.HalfNormal("s", 1)
    gaps = np.subtract.outer(data.x.to_numpy(), data.x.to_numpy()) ** 2
    covariance = alpha**2 * pt.exp(-gaps / (2 * rho**2)) + s * np.eye(len(data))
    pm.MvNormal("y", np.zeros(len(data)), covariance, observed=data.y)
    return Known(-27.5554556, 1e-7, {"rho": 6.893429, "alpha": 2.438097, "s": 1.831685})


@case
def coal_mining():
    data = read("coal_disasters")
    s = pm.DiscreteUniform("s", 1851, 1961)
    early, late = pm.Exponential("early", 1), pm.Exponential("late", 1)
    pm.Poisson("y", pt.switch(data.year.to_numpy() <= s, early, late), observed=data.disasters)
    return Known(
        -174.246173, 1e-6, {"s": (1889.784, 2.44056), "early": 3.0870423, "late": 0.9317328}
    )


def pima(columns, log_z):
    data = read("pima_raw")
    standard = ((data[columns] - data[columns].mean()) / data[columns].std()).to_numpy()
    design = np.column_stack([np.ones(len(data)), standard])
    b = pm.Normal("b", 0, 10, shape=design.shape[1])
    pm.Bernoulli("y", logit_p=design @ b, observed=data.type.isin(["Yes", 1]))
    return Known(log_z, 1e-5)


PIMA = ["npreg", "glu", "bmi", "ped"]
add_variants(pima, five=(PIMA, -257.23259), six=([*PIMA, "age"], -259.85760))


def eight_schools(centred):
    y, sigma = [28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
    if centred:
        theta = pm.Normal("theta", mu, tau, shape=8)
    else:
        theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=8))
    pm.Normal("y", theta, sigma, observed=y)
    moments = {"mu": (4.3968207, 3.3177045), "tau": (3.597706, 3.21996), "theta[0]": 6.2119}
    return Known(-31.3113474, 1e-7, moments, method="Gaussian block")


add_variants(eight_schools, centred=(True,), non_centred=(False,))


def hierarchical_normal(free_mean, log_z):
    y = read("hier_normal").y
    tau = pt.sqrt(pm.InverseGamma("tau2", 1, 1))
    theta = pm.Normal("theta", pm.Normal("mu") if free_mean else 0, tau, shape=len(y))
    pm.Normal("y", theta, 1, observed=y)
    return Known(log_z, 1e-7)


add_variants(hierarchical_normal, zero=(False, -37.5341313), free=(True, -37.7983064))


def turtles(clutches, log_z, known_to):
    data = read("turtles")
    a = pm.Normal("a", 0, sqrt(10), shape=2)
    linear = a[0] + a[1] * data.x.to_numpy()
    if clutches:
        share = pm.Uniform("share", 0, 1)
        b = pm.Normal("b", 0, pt.sqrt(share / (1 - share)), shape=31)
        linear += b[data.clutch.to_numpy() - 1]
    pm.Bernoulli("y", pm.math.invprobit(linear), observed=data.y)
    return Known(log_z, known_to, method="31 independent groups" * clutches)


add_variants(turtles, plain=(False, -156.47859, 1e-5), clutches=(True, -156.719732, 1e-6))


@case
def galaxies():
    w, mu = pm.Dirichlet("w", [1, 1]), pm.Normal("mu", 20, 10, shape=2)
    sigma = pt.sqrt(pm.InverseGamma("variance", 3, 20))
    pm.NormalMixture("y", w, mu, sigma, observed=read("galaxies").velocity_corrected / 1000)
    return Known(-239.760, 3e-3, {"w[0]": 0.5})


@case
def eggbox():
    x = pm.Uniform("x", 0, 10 * pi, shape=2)
    pm.Potential("like", (2 + pt.cos(x[0] / 2) * pt.cos(x[1] / 2)) ** 5)
    return Known(235.85594, 1e-5, {"x[0]": 5 * pi})


@case
def shells():
    x = pm.Uniform("x", -6, 6, shape=2)
    radii = [pt.sqrt((x[0] - centre) ** 2 + x[1] ** 2) for centre in (-3.5, 3.5)]
    pm.Potential("like", pt.logaddexp(*(pm.logp(pm.Normal.dist(2, 0.1), r) for r in radii)))
    return Known(-1.745642, 1e-6, {"x[0]": 0.0})


@case
def rosenbrock():
    x, y = pm.Uniform("x", -10, 10), pm.Uniform("y", -10, 10)
    pm.Potential("like", -((1 - x) ** 2 + 100 * (y - x**2) ** 2) / 2)
    return Known(-6.471617, 1e-6)


def conjugate_regression(width):
    rng = np.random.default_rng(width)
    design = rng.normal(size=(100, width))
    y = design @ rng.normal(size=width) + rng.normal(size=100)
    sd = pt.sqrt(pm.InverseGamma("s2", 3, 2))
    pm.Normal("y", design @ pm.Normal("b", 0, 5 * sd, shape=width), sd, observed=y)
    shape = 2 / 3 * (np.eye(100) + 25 * design @ design.T)
    return Known(stats.multivariate_t(np.zeros(100), shape, df=6).logpdf(y), 1e-9, method="closed")


add_variants(conjugate_regression, small=(3,), large=(30,))


# Faults that have been reported against other tools.


@case
def initval():
    pm.Normal("y", pm.Normal("x", 0, 10, initval=2), 1, observed=[1, 2, 3])
    return Known(-6.630304, 1e-6, method="Normal(")


@case
def ordered_alike():
    pm.Normal("x", 0, 1, shape=3, transform=ORDERED, initval=[-1, 0, 1])
    return Known(0.0, moments={"x[2]": 1.5 / sqrt(pi), "x[1]": (0, sqrt(1 - sqrt(3) / pi))})


@case
def ordered_unlike():
    pm.Normal("x", [-1, 1], 1, transform=ORDERED)
    return Known(0.0)


@case
def interval_transform():
    pm.Normal("x", 0, 1, transform=Interval(-1, 2))
    cut = stats.truncnorm(-1, 2)
    return Known(0.0, moments={"x": (cut.mean(), cut.std())})


@case
def chained_log_transform():
    pm.Normal(
        "y", pm.HalfNormal("x", 1, transform=pm.distributions.transforms.log, initval=2), observed=1
    )
    joint = quad(lambda x: stats.norm.pdf(x) * stats.norm.pdf(1, x), 1, 20)
    return Known(log(joint / stats.norm.sf(1)))


@case
def transform_with_a_random_parent():
    x = pm.Normal("x", pm.Normal("mu", 1, 1), 1, transform=Interval(0, None))
    pm.Normal("y", x, observed=0.5)
    prior = stats.norm(1, sqrt(2))
    return Known(log(quad(lambda x: prior.pdf(x) * stats.norm.pdf(0.5, x), 0, 20) / prior.sf(0)))


@case
def von_mises():
    pm.VonMises("angle", 3.0, 2.0)
    return Known(0.0)


@case
def von_mises_observed():
    y = np.array([3.0, -3.1, 2.9, -2.8])
    pm.VonMises("y", pm.VonMises("angle", 0, 0.5), 4.0, observed=y)
    pull = abs(0.5 + 4 * np.exp(1j * y).sum())
    return Known(log(special.i0(pull) / special.i0(0.5) / (2 * pi * special.i0(4)) ** 4))


@case
def dirichlet_counts():
    pm.Multinomial("y", 3, pm.Dirichlet("p", np.ones(3)), observed=[2, 1, 0])
    return Known(log(0.1), moments={"p[0]": 0.5}, method="Dirichlet(3, 2, 1)")


@case
def simplex_by_quadrature():
    p = pm.Dirichlet("p", np.ones(3))
    pm.Potential("like", log(3) + 2 * pt.log(p[0]) + pt.log(p[1]))
    return Known(log(0.1), moments={"p[0]": (0.5, stats.beta(3, 3).std())})


@case
def random_bound():
    pm.Uniform("b", 0, pm.Uniform("a", 0, 1))
    return Known(0.0, moments={"b": (0.25, sqrt(7) / 12)})


@case
def vague_prior():
    pm.Normal("y", pm.Normal("mu", 0, 1e4), 1, observed=[3])
    return Known(stats.norm.logpdf(3, 0, sqrt(1 + 1e8)))


@case
def one_indicator():
    pm.Normal("y", 2 * pm.Bernoulli("z", 0.3), 1, observed=1.5)
    parts = np.array([0.7, 0.3]) * stats.norm.pdf(1.5, [0, 2])
    return Known(log(parts.sum()), moments={"z": parts[1] / parts.sum()})


@case
def missing_value():
    pm.Normal("y", pm.Normal("mu"), 1, observed=np.array([1, 2, 3, np.nan]))
    return Known(-5.949963, 1e-6, {"y_unobserved[0]": (1.5, sqrt(1.25)), "y[0]": (1, 0)})


@case
def partly_missing_pair():
    covariance = np.array([[1, 0.6], [0.6, 1]])
    pm.MvNormal(
        "y", pm.Normal("mu") * np.ones(2), covariance, observed=np.array([[1, np.nan], [0, 2]])
    )
    joint = np.array([[2, 1, 1], [1, 2, 1.6], [1, 1.6, 2]])
    return Known(stats.multivariate_normal(np.zeros(3), joint).logpdf([1, 0, 2]))


@case
def billion_trials():
    pm.Binomial("y", 10**9, pt.sigmoid(pm.Logistic("x")), observed=3 * 10**8)
    return Known(-log(10**9 + 1))


@case
def shifted_likelihood():
    x = pm.Laplace("x", 0, 1)
    pm.Potential("like", -1e6 - abs(x))
    return Known(-1e6 - log(2), moments={"x": (0, sqrt(0.5))})


def sliver(width):
    pm.Potential("like", pt.switch(pm.Uniform("x", 0, 1) < width, 0, -np.inf))
    return Known(log(width), moments={"x": (width / 2, width / sqrt(12))})


add_variants(sliver, thin=(1e-4,), thinner=(1e-11,))


def path_graph():
    return np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])


@case
def car_prior():
    phi = pm.CAR("phi", np.zeros(3), path_graph(), 0.6, 2.0)
    pm.Normal("y", phi, 1, observed=[0.5, -1, 1])
    covariance = np.linalg.inv(2 * (np.diag([1, 2, 1]) - 0.6 * path_graph())) + np.eye(3)
    return Known(stats.multivariate_normal(np.zeros(3), covariance).logpdf([0.5, -1, 1]))


@case
def icar_prior():
    pm.Normal("y", pm.ICAR("phi", path_graph(), sigma=2), 1, observed=[0.5, -1, 1])
    precision = (np.diag([1, 2, 1]) - path_graph()) / 4 + 1 / (0.001 * 3) ** 2
    covariance = np.linalg.inv(precision) + np.eye(3)
    return Known(stats.multivariate_normal(np.zeros(3), covariance).logpdf([0.5, -1, 1]), 1e-9)


@case
def custom_density():
    x = pm.CustomDist("x", logp=lambda value: -(value**2) / 2)
    pm.Normal("y", x, 1, observed=1.0)
    return Known(stats.norm.logpdf(1, 0, sqrt(2)))


@case
def latent_censored():
    pm.Normal("y", pm.Censored("x", pm.Normal.dist(), -1, 1), 1, observed=0.3)
    inside = stats.truncnorm(-1, 1)
    return Known(log(quad(lambda x: inside.pdf(x) * stats.norm.pdf(0.3, x), -1, 1)))


@case
def constraint_as_prior():
    a, b = pm.Normal("a"), pm.Normal("b")
    pm.Potential("order", pt.switch(a < b, 0, -np.inf))
    pm.Normal("y", b - a, 0.2, observed=-2.0)
    gap = stats.norm(-2 * 2 / 2.04, sqrt(2 * 0.04 / 2.04))
    log_z = stats.norm.logpdf(-2, 0, sqrt(2.04)) + gap.logsf(0) + log(2)
    return Known(log_z, options={"potentials": {"order": "prior"}})


@case
def scale_that_may_be_negative():
    pm.Normal("y", pm.Normal("x", 0, pm.Normal("scale", 1, 1), shape=5), 1, observed=np.ones(5))
    joint = quad(lambda s: stats.norm.pdf(s, 1) * stats.norm.pdf(1, 0, np.hypot(s, 1)) ** 5, 0, 12)
    return Known(log(joint / stats.norm.cdf(1)))


@case
def no_parameters():
    pm.Binomial("y", 10, 0.5, observed=7)
    return Known(log(120 / 1024))


# Hard shapes.


@case
def narrow_likelihood():
    pm.Normal("y", pm.StudentT("x", 3, mu=0, sigma=1), 1e-6, observed=1.5)
    return Known(stats.t(3).logpdf(1.5), 1e-11, {"x": (1.5, 1e-6)})


@case
def far_apart_scales():
    small, large = pm.Logistic("small", 0, 1e-6), pm.Gumbel("large", 5e6, 1e6)
    pm.Logistic("gap", small * 1e6 - large * 1e-6, 1)
    return Known(
        0.0, moments={"small": (0, 1e-6 * pi / sqrt(3)), "large": 5e6 + 1e6 * np.euler_gamma}
    )


@case
def strong_correlation():
    shape = np.array([[1, 0.9999], [0.9999, 1]])
    pm.MvStudentT("x", nu=5, mu=[3, -2], scale=shape)
    return Known(0.0, moments={"x[1]": (-2, sqrt(5 / 3))})


@case
def heavy_tails():
    pm.Cauchy("a", 1, 2)
    pm.StudentT("b", 1.5, mu=2)
    pm.StudentT("c", 2.5, mu=3)
    return Known(0.0, moments={"a": (np.nan, np.nan), "b": (2, np.inf), "c": (3, sqrt(5))})


@case
def joint_heavy_tails():
    pm.MvStudentT("x", nu=1, mu=[1, 2, 3], scale=np.eye(3) + 0.5)
    return Known(0.0, moments={"x[1]": (np.nan, np.nan)})


@case
def narrow_beside_wide():
    pm.NormalMixture("x", [0.999, 0.001], [0, 2.5], [1, 1e-7])
    return Known(0.0, moments={"x": 0.0025})


@case
def narrow_beside_wide_in_three():
    x = pm.Uniform("x", -10, 10, shape=3)
    wide, narrow = (pm.logp(pm.Normal.dist(*each), x).sum() for each in ((0, 1), (2, 1e-3)))
    pm.Potential("like", pt.logaddexp(wide, narrow))
    return Known(log(2 / 8000), moments={"x[2]": (1, sqrt(1.5 + 5e-7))})


@case
def funnel():
    v = pm.Normal("v", 0, 3)
    x = pm.Logistic("x", 0, pt.exp(v / 2), shape=2)
    pm.Potential("like", 0 * x.sum())
    return Known(0.0, moments={"v": (0, 3), "x[0]": (0, sqrt(np.exp(4.5) * pi**2 / 3))})


@case
def kinks_from_data():
    y = np.array([-1.2, 0.3, 0.4, 2.0, 3.5])
    pm.Laplace("y", pm.Normal("mu", 0, 3), pm.InverseGamma("b", 3, 2), observed=y)

    def joint(mu):
        return stats.norm.pdf(mu, 0, 3) * 2**3 * 2520 / 2**5 / (2 + abs(y - mu).sum()) ** 8

    return Known(log(quad(joint, -40, 40, points=y)))


@case
def mode_on_the_boundary():
    rate = pm.HalfNormal("rate", 1, default_transform=None)
    pm.Poisson("y", rate, observed=[0, 0, 0])
    return Known(log(special.erfcx(3 / sqrt(2))))


@case
def support_set_by_data():
    y = np.linspace(0.1, 4.2, 30)
    pm.Uniform("y", 0, pm.Pareto("top", 2, 1), observed=y)
    return Known(log(2 / 32) - 32 * log(4.2), moments={"top": 4.2 * 32 / 31})


@case
def both_bounds_set_by_data():
    y = np.array([1.0, 1.7, 2.4, 2.9])
    centre, half = pm.Uniform("centre", -20, 20), pm.Uniform("half", 0, 8)
    pm.Uniform("y", centre - half, centre + half, observed=y)
    return Known(
        log(quad(lambda h: (2 * h - 1.9) / (2 * h) ** 4, 0.95, 8) / 320), moments={"centre": 1.95}
    )


@case
def ball_in_a_cube():
    x = pm.Uniform("x", -1, 1, shape=3)
    pm.Potential("like", pt.switch((x**2).sum() < 1, 0, -np.inf))
    return Known(log(pi / 6), moments={"x[1]": (0, sqrt(0.2))})


@case
def kinks_in_four():
    x = pm.Laplace("x", np.arange(4.0), 1)
    pm.Potential("like", -((x.sum() - 2) ** 2) / 2)
    # By Parseval's theorem, from the characteristic functions.
    return Known(log(quad(lambda w: np.cos(4 * w) * stats.norm.pdf(w) / (1 + w**2) ** 4, -9, 9)))


@case
def vague_gamma():
    rate = pm.Gamma("rate", 0.001, 0.001)
    pm.Potential("like", -3 * rate)
    return Known(0.001 * log(0.001 / 3.001), moments={"rate": (0.001 / 3.001, sqrt(0.001) / 3.001)})


@case
def change_point_among_many():
    day = np.arange(1500)
    y = np.random.default_rng(0).normal(0.3 * (day >= 1100) - 0.2 * (day >= 200))
    before, after = pm.Normal("before"), pm.Normal("after")
    pm.Normal("y", pt.switch(day < pm.DiscreteUniform("s", 0, 1499), before, after), observed=y)
    sums = np.cumsum(y) - y
    pieces = [
        total**2 / (2 * n + 2) - np.log1p(n) / 2
        for n, total in ((day, sums), (1500 - day, y.sum() - sums))
    ]
    log_z = special.logsumexp(sum(pieces)) - log(1500) + stats.norm.logpdf(y).sum()
    return Known(log_z, moments={"s": special.softmax(sum(pieces)) @ day})


@case
def unknown_count():
    n = pm.Poisson("n", 300)
    pm.Binomial("y", n, 0.4, observed=100)
    return Known(stats.poisson(120).logpmf(100), moments={"n": (280, sqrt(180))})


@case
def count_and_probability():
    pm.Binomial("y", pm.Poisson("n", 20), pm.Beta("p", 2, 2), observed=7)
    return Known(log(quad(lambda p: stats.beta.pdf(p, 2, 2) * stats.poisson.pmf(7, 20 * p), 0, 1)))
