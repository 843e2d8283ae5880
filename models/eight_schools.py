"""Eight schools: a funnel that NUTS cannot enter until the model is rewritten.

Eight schools each measured the effect of coaching on test scores (Rubin 1981). The true effects
theta share a mean mu and a spread tau. Written directly (centred), the posterior narrows to a
funnel as tau nears zero, and the sampler misses that mass. Written through standardised offsets
(non-centred), it is the same model, and the sampler gets it right.

The centred variant is not expected to pass its check.
"""

# bayescheck run eight_schools
# bayescheck run eight_schools --data schools.csv    (columns: school, y, sigma)

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import bayescheck as bc

SCHOOLS = pd.DataFrame(
    {
        "school": list("ABCDEFGH"),
        "y": [28, 8, -3, 7, -1, 1, 18, 12],
        "sigma": [15, 10, 16, 11, 9, 11, 10, 18],
    }
)

TAGS = ["hierarchical", "funnel"]
VARIANTS = {"centred": {"centred": True}, "non-centred": {"centred": False}}
CHECK = {"samplers": ["nuts"]}
COMPARE = False


def model(data, centred=False, mu_sd=5, tau_scale=5):
    data = SCHOOLS if data is None else data
    with pm.Model(coords={"school": data["school"]}) as model:
        mu = pm.Normal("mu", 0, mu_sd)
        tau = pm.HalfCauchy("tau", tau_scale)
        if centred:
            theta = pm.Normal("theta", mu, tau, dims="school")
        else:
            offset = pm.Normal("offset", 0, 1, dims="school")
            theta = pm.Deterministic("theta", mu + tau * offset, dims="school")
        pm.Normal("y", theta, data["sigma"].to_numpy(), observed=data["y"], dims="school")
    return model


# The answer by hand. Given tau all else is Normal and integrates out, which leaves a grid on tau.


def reference(data, centred=False, mu_sd=5, tau_scale=5):
    data = SCHOOLS if data is None else data
    y, sigma = data["y"].to_numpy(), data["sigma"].to_numpy()
    tau = min(tau_scale, sigma.min()) * np.sinh(np.linspace(0, 12, 20_001))

    precision = 1 / (sigma**2 + tau[:, None] ** 2)
    mu_precision = mu_sd**-2.0 + precision.sum(axis=1)
    mu_mean = precision @ y / mu_precision
    # At any mu, p(y | tau) = p(y | mu, tau) p(mu) / p(mu | y, tau). Take mu = 0.
    log_likelihood = (
        stats.norm.logpdf(y, 0, precision**-0.5).sum(axis=1)
        + stats.norm.logpdf(0, 0, mu_sd)
        - stats.norm.logpdf(0, mu_mean, mu_precision**-0.5)
    )
    log_prior = stats.halfcauchy.logpdf(tau, scale=tau_scale)
    return bc.Reference.from_grid({"tau": tau}, log_likelihood + log_prior)


# The study's own part of the report. Each `yield` gives a title, then text, tables or plots.


def exhibits(runs):
    exact = next(iter(runs.values())).exact["tau"]
    draws = {name: run.fit.posterior["tau"].to_numpy().ravel() for name, run in runs.items()}
    cuts = exact.ppf([0.01, 0.05, 0.1, 0.25, 0.5])
    shares = {"exact": exact.cdf(cuts)}
    shares |= {name: (tau[:, None] < cuts).mean(axis=0) for name, tau in draws.items()}
    index = [f"tau < {cut:.2g}" for cut in cuts]
    yield (
        "The mass of tau near zero",
        "The draws of each variant against the exact posterior of tau, on a log scale. The table "
        "gives the share of the posterior, and of the draws, below each value.",
        *(plot_tau(exact, name, tau) for name, tau in draws.items()),
        pd.DataFrame(shares, index).round(3),
    )


def plot_tau(exact, name, draws):
    edges = np.linspace(*np.log(exact.ppf([0.001, 0.9999])), 50)
    tau = np.exp(np.linspace(edges[0], edges[-1], 300))
    heights = np.histogram(np.log(draws), edges)[0] / (len(draws) * np.diff(edges))
    _, ax = plt.subplots()
    ax.stairs(heights, edges, fill=True, alpha=0.6, label="draws")
    ax.plot(np.log(tau), tau * exact.pdf(tau), color="black", label="exact")
    ax.set(title=name, xlabel="log tau", ylabel="density")
    ax.legend()
    return ax
