"""Successes in Bernoulli trials, under three priors.

The number of successes is Binomial with an unknown chance theta. Priors A and B are Beta
distributions, so their posteriors are too. Prior C is Normal on the logit of theta and has no
closed form. Unless other counts are given, there are 7 successes in 10 trials.
"""

# bayescheck run bernoulli --set successes=10 --set B.alpha=8 --set C.variance=100
# bayescheck run bernoulli --data counts.csv    (columns: successes, trials)

import decimal

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
from scipy import special, stats

import bayescheck as bc

TAGS = ["conjugate"]
VARIANTS = {
    "A": {"prior": "beta", "alpha": 1, "beta": 1},
    "B": {"prior": "beta", "alpha": 4, "beta": 2},
    "C": {"prior": "logit-normal", "mean": 0, "variance": 3},
}
DATA_REPLACES = ["successes", "trials"]
CHECK = {"samplers": ["nuts", "pymc-smc", "sir"]}
BAYES_FACTOR = {"null": {"theta": 0.5}}
DRAWS = 10_000


def model(data, successes=7, trials=10, prior="beta", alpha=1, beta=1, mean=0, variance=3):
    successes, trials = counts(data, successes, trials)
    if not min(alpha, beta, variance) > 0:
        raise ValueError("alpha, beta and variance must be positive.")
    with pm.Model() as model:
        if prior == "beta":
            theta = pm.Beta("theta", alpha, beta)
        elif prior == "logit-normal":
            logit_theta = pm.Normal("logit_theta", mean, np.sqrt(variance))
            theta = pm.Deterministic("theta", pm.math.invlogit(logit_theta))
        else:
            raise ValueError(f"prior is {prior!r}; choose 'beta' or 'logit-normal'.")
        pm.Binomial("successes", n=trials, p=theta, observed=successes)
    return model


def counts(data, successes, trials):
    if data is not None:
        successes, trials = data["successes"], data["trials"]
    successes, trials = np.broadcast_arrays(np.atleast_1d(successes), trials)
    for row, (won, tried) in enumerate(zip(successes, trials, strict=True), start=1):
        if not 0 <= won <= tried or won % 1 or tried % 1:
            raise ValueError(
                f"row {row} has {won} successes in {tried} trials. Give whole numbers, "
                "with successes between 0 and trials."
            )
    return successes.astype(int), trials.astype(int)


# The answer by hand, with NumPy and SciPy alone.


def reference(data, **settings):
    answer = ByHand(data, **settings)
    if answer.prior == "beta":
        return bc.Reference({"theta": answer.beta_posterior}, log_z=answer.log_evidence)
    return bc.Reference.from_grid({"logit_theta": answer.logits}, answer.log_joint_of_logits)


class ByHand:
    def __init__(
        self, data, successes=7, trials=10, prior="beta", alpha=1, beta=1, mean=0, variance=3
    ):
        successes, trials = counts(data, successes, trials)
        self.won, self.lost = successes.sum(), (trials - successes).sum()
        self.log_ways = -np.sum(
            np.log1p(trials) + special.betaln(successes + 1, trials - successes + 1)
        )
        self.prior = prior
        if prior == "beta":
            self.solve_beta(alpha, beta)
        else:
            self.solve_logit_normal(mean, variance)

    def solve_beta(self, alpha, beta):
        updated = alpha + self.won, beta + self.lost
        self.beta_prior, self.beta_posterior = stats.beta(alpha, beta), stats.beta(*updated)
        self.log_evidence = self.log_ways + special.betaln(*updated) - special.betaln(alpha, beta)
        self.prior_mean = self.beta_prior.mean()
        self.mean, self.sd = self.beta_posterior.mean(), self.beta_posterior.std()
        self.names = f"Beta({alpha:g}, {beta:g})", "Beta({:g}, {:g})".format(*updated)

    def solve_logit_normal(self, mean, variance):
        """A grid on the logit scale, where mass piled against 0 or 1 is spread out."""
        self.logit_prior = stats.norm(mean, np.sqrt(variance))
        reach = abs(mean) + 12 * np.sqrt(variance) + 25
        wide = np.linspace(-reach, reach, 200_001)
        height = self.log_joint(wide)
        held = wide[height > height.max() - 40]
        margin = wide[1] - wide[0]
        self.logits, step = np.linspace(held[0] - margin, held[-1] + margin, 8001, retstep=True)
        self.log_joint_of_logits = self.log_joint(self.logits)
        self.log_evidence = special.logsumexp(self.log_joint_of_logits) + np.log(step)
        self.prior_mean = np.average(special.expit(wide), weights=self.logit_prior.pdf(wide))
        self.mean, self.sd = moments(special.expit(self.logits), self.log_joint_of_logits)
        self.names = f"logit Normal(mean {mean:g}, variance {variance:g})", "by a grid"

    def log_joint(self, logit):
        log_chances = self.won * special.log_expit(logit) + self.lost * special.log_expit(-logit)
        return self.log_ways + log_chances + self.logit_prior.logpdf(logit)

    def log_likelihood(self, theta):
        return self.log_ways + self.won * np.log(theta) + self.lost * np.log1p(-theta)

    def log_prior(self, theta):
        if self.prior == "beta":
            return self.beta_prior.logpdf(theta)
        return self.logit_prior.logpdf(special.logit(theta)) - np.log(theta * (1 - theta))

    def log_posterior(self, theta):
        if self.prior == "beta":
            return self.beta_posterior.logpdf(theta)
        return self.log_likelihood(theta) + self.log_prior(theta) - self.log_evidence


def moments(values, log_weights):
    weights = special.softmax(log_weights)
    mean = weights @ values
    return mean, np.sqrt(weights @ (values - mean) ** 2)


# The study's own part of the report. Each `yield` gives a title, then text, tables or plots.


def exhibits(runs):
    answers = {name: ByHand(run.data, **run.settings) for name, run in runs.items()}
    rng = np.random.default_rng(next(iter(runs.values())).seed)
    uniform = rng.uniform(size=DRAWS)
    resampled = {name: resample(answer, uniform, rng) for name, answer in answers.items()}

    yield "Priors and posteriors", table(answers, exact_figures), plot_curves(answers)
    yield (
        "The evidence from any one value of theta",
        "Likelihood times prior over posterior is the evidence, whichever theta is put in.",
        table(answers, evidence_at_points),
    )
    yield (
        "A grid on theta",
        "A step of 0.001 serves while the posterior keeps clear of 0 and 1. It is 0.87 nats off "
        "for 10 successes in 10 trials under a logit variance of 100, so the reference "
        "integrates on the logit scale.",
        table(answers, theta_grid),
    )
    yield (
        "The evidence by importance sampling",
        f"The mean of likelihood times prior over {DRAWS:,} uniform draws of theta.",
        table(answers, lambda answer: importance_sampling(answer, uniform)),
    )
    yield (
        "The posterior by sampling-importance-resampling (SIR)",
        f"{DRAWS:,} draws picked from those same uniform draws, in proportion to their weights. "
        "The errors allow for both steps.",
        table(answers, lambda answer, draws: sir_figures(answer, uniform, draws), resampled),
        plot_draws(answers, resampled),
    )


def table(answers, row, *more):
    rows = {name: row(answer, *(each[name] for each in more)) for name, answer in answers.items()}
    return pd.DataFrame.from_dict(rows, orient="index")


def unlog(value):
    """The evidence of a long table is too small for a float, but not for a Decimal."""
    return np.exp(value) if value > -700 else decimal.Context(prec=7).exp(decimal.Decimal(value))


def exact_figures(answer):
    return {
        "prior": answer.names[0],
        "prior mean": answer.prior_mean,
        "posterior": answer.names[1],
        "evidence": unlog(answer.log_evidence),
        "mean": answer.mean,
        "sd": answer.sd,
    }


def evidence_at_points(answer):
    return {
        f"theta = {theta}": unlog(log_weights(answer, theta) - answer.log_posterior(theta))
        for theta in (0.01, 0.5, 0.75)
    }


def theta_grid(answer, step=0.001):
    grid = np.arange(1, round(1 / step)) * step
    heights = log_weights(answer, grid)
    log_evidence = special.logsumexp(heights) + np.log(step)
    mean, sd = moments(grid, heights)
    off = round(log_evidence - answer.log_evidence, 12)
    return {"evidence": unlog(log_evidence), "mean": mean, "sd": sd, "nats off": off}


def log_weights(answer, theta):
    return answer.log_likelihood(theta) + answer.log_prior(theta)


def importance_sampling(answer, uniform):
    heights = log_weights(answer, uniform)
    log_evidence = special.logsumexp(heights) - np.log(DRAWS)
    return {
        "exact": unlog(answer.log_evidence),
        "Monte Carlo": unlog(log_evidence),
        "exact log": answer.log_evidence,
        "Monte Carlo log": log_evidence,
        "Monte Carlo log error": stats.sem(special.softmax(heights)) * DRAWS,
    }


def resample(answer, uniform, rng):
    return rng.choice(uniform, size=DRAWS, p=special.softmax(log_weights(answer, uniform)))


def sir_figures(answer, uniform, draws):
    weights = special.softmax(log_weights(answer, uniform))

    def error(values):
        squares = (values - weights @ values) ** 2
        return np.sqrt(weights**2 @ squares + weights @ squares / DRAWS)

    return {
        "exact mean": answer.mean,
        "SIR mean": draws.mean(),
        "SIR mean error": error(uniform),
        "exact sd": answer.sd,
        "SIR sd": draws.std(),
        "SIR sd error": error((uniform - answer.mean) ** 2) / (2 * answer.sd),
    }


def plot_curves(answers):
    theta = np.linspace(0.001, 0.999, 999)
    _, ax = plt.subplots()
    for name, answer in answers.items():
        (line,) = ax.plot(theta, np.exp(answer.log_posterior(theta)), label=f"posterior {name}")
        prior = np.exp(answer.log_prior(theta))
        ax.plot(theta, prior, "--", color=line.get_color(), label=f"prior {name}")
    ax.set(xlabel="theta", ylabel="density")
    ax.legend()
    return ax


def plot_draws(answers, resampled):
    theta = np.linspace(0.001, 0.999, 200)
    _, ax = plt.subplots()
    for name, answer in answers.items():
        exact = np.exp(answer.log_posterior(theta))
        (line,) = ax.plot(theta, exact, linewidth=5, alpha=0.3, label=f"exact {name}")
        if np.ptp(resampled[name]) > 0:
            density = stats.gaussian_kde(resampled[name])(theta)
            ax.plot(theta, density, color=line.get_color(), label=f"SIR draws {name}")
    ax.set(xlabel="theta", ylabel="density")
    ax.legend()
    return ax
