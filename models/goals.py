"""Goals per football match, under an expert's prior.

The goals in a match are Poisson with an unknown mean theta, which an expert puts at 2.5 give or
take 0.2. That Normal prior reaches below zero, where the likelihood is 0.

The original example gives data only for one match with one goal. The other two scenarios are our
choice: the five opening matches, and all 452, of the 2023 Colombian top division (data from
openfootball). A table of your own takes the place of all three.
"""

# bayescheck run goals --set goals=[2,0,4] --set prior_sd=1
# bayescheck run goals --data matches.csv    (columns: goals, or home_goals and away_goals)

from decimal import Decimal

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
from scipy import integrate, special, stats

import bayescheck as bc

MATCHES_BY_GOALS = [50, 97, 130, 91, 48, 22, 8, 4, 2]

TAGS = ["constrained"]
VARIANTS = {
    "one match": {"goals": [1]},
    "five matches": {"goals": [0, 3, 2, 2, 3]},
    "whole season": {"goals": np.repeat(range(9), MATCHES_BY_GOALS)},
}
DATA_REPLACES = ["goals"]
CHECK = {"samplers": ["nuts", "pymc-smc", "sir"]}
SENSITIVITY = {"grid": {"prior_sd": [0.05, 0.1, 0.2, 0.5, 1.0]}}
PRIOR_DRAWS = 100_000


def model(data, goals=(1,), prior_mean=2.5, prior_sd=0.2):
    if not prior_sd > 0:
        raise ValueError(f"prior_sd is {prior_sd}. Give a positive number.")
    with pm.Model() as model:
        theta = pm.Normal("theta", prior_mean, prior_sd)
        pm.Poisson("goals", theta, observed=goals_per_match(data, goals))
    return model


def goals_per_match(data, goals):
    if data is None:
        columns = pd.DataFrame({"goals": np.atleast_1d(goals)})
    elif "goals" in data:
        columns = data[["goals"]]
    elif "home_goals" in data and "away_goals" in data:
        columns = data[["home_goals", "away_goals"]]
    else:
        raise ValueError("the table needs a column goals, or both home_goals and away_goals.")
    if columns.empty:
        raise ValueError("there are no matches. Give the goals of at least one.")
    numbers = columns.apply(pd.to_numeric, errors="coerce").to_numpy(float)
    for row, column in np.argwhere(~(numbers >= 0) | (numbers % 1 != 0)):
        raise ValueError(
            f"{columns.columns[column]} is {columns.iat[row, column]} in match {row + 1}. "
            "Give a whole number, 0 or more, or leave the match out."
        )
    return numbers.sum(axis=1).astype(int)


# The answer by hand, with NumPy and SciPy alone. All in logs: a season's evidence is 2.6e-351.


def reference(data, **settings):
    answer = ByHand(data, **settings)
    return bc.Reference.from_grid({"theta": answer.grid}, answer.log_joint(answer.grid))


class ByHand:
    def __init__(self, data, goals=(1,), prior_mean=2.5, prior_sd=0.2):
        self.goals = goals_per_match(data, goals)
        self.prior = stats.norm(prior_mean, prior_sd)

        # Two coarse passes find where the mass lies; a fine grid then integrates it.
        low, high = 0, max(prior_mean, self.goals.max()) + 12 * prior_sd
        for _ in range(2):
            coarse, step = np.linspace(low, high, 10_001, retstep=True)
            heights = self.log_joint(coarse)
            held = coarse[heights > heights.max() - 40]
            low, high = max(held[0] - step, 0), held[-1] + step
        self.grid = np.linspace(low, high, 8001)

        heights = self.log_joint(self.grid)
        area = integrate.simpson(np.exp(heights - heights.max()), x=self.grid)
        self.log_evidence = heights.max() + np.log(area)
        self.density = np.exp(heights - self.log_evidence)
        self.mean = self.expect(self.grid)
        self.sd = np.sqrt(self.expect((self.grid - self.mean) ** 2))

    def log_likelihood(self, theta):
        rate = np.maximum(theta, 0)
        log_chance = special.xlogy(self.goals.sum(), rate) - len(self.goals) * rate
        return np.where(theta < 0, -np.inf, log_chance - special.gammaln(self.goals + 1).sum())

    def log_joint(self, theta):
        return self.log_likelihood(theta) + self.prior.logpdf(theta)

    def expect(self, values):
        return integrate.simpson(values * self.density, x=self.grid)


# The study's own part of the report. Each `yield` gives a title, then text, tables or plots.


def exhibits(runs):
    answers = {name: ByHand(run.data, **run.settings) for name, run in runs.items()}
    rng = np.random.default_rng(next(iter(runs.values())).seed)

    yield "The expert's prior", plot_prior(next(iter(answers.values())).prior)
    yield (
        "Priors and posteriors",
        table(answers, exact_figures),
        "The dotted line is the posterior mean. Each dot stands for the matches with that many "
        "goals, and grows with their number.",
        *(plot_scenario(name, answer) for name, answer in answers.items()),
    )
    yield "How far the data moved the posterior", table(answers, movement), plot_movement(answers)
    yield (
        "Plain Monte Carlo",
        f"Over {PRIOR_DRAWS:,} draws from the prior, the mean likelihood is the evidence, and "
        "the mean of theta weighted by the likelihood is the posterior mean.",
        table(answers, lambda answer: monte_carlo(answer, rng)),
    )


def table(answers, row):
    return pd.DataFrame.from_dict({name: row(each) for name, each in answers.items()}, "index")


def exact_figures(answer):
    return {
        "matches": len(answer.goals),
        "goals": answer.goals.sum(),
        "log evidence": answer.log_evidence,
        "mean": answer.mean,
        "sd": answer.sd,
    }


def movement(answer):
    shift = answer.mean - answer.prior.mean()
    return {
        "goals per match": round(answer.goals.mean(), 3),
        "shift of the mean": round(shift, 4),
        "in prior sds": round(shift / answer.prior.std(), 2),
        "sd over prior sd": round(answer.sd / answer.prior.std(), 3),
    }


def monte_carlo(answer, rng):
    theta = answer.prior.rvs(PRIOR_DRAWS, random_state=rng)
    log_likelihood = answer.log_likelihood(theta)
    log_evidence = special.logsumexp(log_likelihood) - np.log(PRIOR_DRAWS)
    weights = special.softmax(log_likelihood)
    mean = weights @ theta
    return {
        "evidence": scientific(log_evidence),
        "log evidence": log_evidence,
        "log evidence error": stats.sem(weights) * PRIOR_DRAWS,
        "mean": mean,
        "mean error": np.linalg.norm(weights * (theta - mean)),
    }


def scientific(log_value):
    """A Decimal holds numbers that are too small for a float."""
    return f"{Decimal(log_value).exp():.4g}"


def draw_prior(ax, prior):
    theta = np.linspace(*prior.interval(1 - 1e-6), 300)
    ax.plot(theta, prior.pdf(theta), "--", color="grey", label="prior")
    ax.set(xlabel="goals per match", ylabel="density")


def plot_prior(prior):
    _, ax = plt.subplots()
    draw_prior(ax, prior)
    ax.set_title(f"Normal with mean {prior.mean():g} and sd {prior.std():g}")
    return ax


def plot_scenario(name, answer):
    _, ax = plt.subplots()
    draw_prior(ax, answer.prior)
    ax.plot(answer.grid, answer.density, label="posterior")
    ax.axvline(answer.mean, linestyle=":", label=f"mean {answer.mean:.3f}")
    goals, matches = np.unique(answer.goals, return_counts=True)
    sizes = 25 + 150 * (matches - 1) / matches.max()
    ax.scatter(goals, np.zeros(len(goals)), sizes, color="C1", zorder=3, label="observed")
    ax.set_title(name)
    ax.legend()
    return ax


def plot_movement(answers):
    _, ax = plt.subplots()
    prior = next(iter(answers.values())).prior
    draw_prior(ax, prior)
    for name, answer in answers.items():
        shown = answer.density > 1e-5 * answer.density.max()
        ax.plot(answer.grid[shown], answer.density[shown], label=name)
    ax.legend()
    return ax
