"""Right and wrong draws of the bundled examples, for the tests and the study of error rates.

A maker takes an example and a generator and returns {name: (chain, draw, *shape)}. Exact draws
come from the hand-written references, so they owe nothing to `exact`.
"""

from collections import Counter
from functools import cache, partial

import arviz as az
import numpy as np
from scipy import signal, stats

import bayescheck as bc
from bayescheck.checking.assessment import assess
from bayescheck.checking.check import ALPHA
from bayescheck.checking.fit import Draws
from bayescheck.checking.references.prepared import from_exact
from bayescheck.checking.scope import Scope
from bayescheck.model.density import Density

CHAINS, DRAWS = 4, 1000

example = cache(bc.examples.load)


@cache
def solved(case):
    return bc.exact(case.model, progressbar=False)


def as_fit(draws, resampled=False):
    fit = az.from_dict({"posterior": draws})
    if resampled:
        fit["posterior"].attrs["resampled"] = 1
    return fit


def verdicts(case, fits, seed=0):
    """How often each verdict comes, and all findings. It is `check` less ArviZ's part."""
    rng, density = np.random.default_rng(seed), Density.of(case.model)
    counts, findings = Counter(), []
    for run, fit in enumerate(fits):
        # The reference's own draws are noisy too, so they are renewed now and then.
        if run % 25 == 0:
            standard = from_exact(solved(case), Scope.of(density), rng)
        found = assess(
            Draws.read(density, fit, list(standard.reference_summaries)), None, standard, ALPHA
        )
        counts[found.verdict] += 1
        findings.append(found.findings)
    return counts, findings


def each(draws, change):
    return {name: change(values) for name, values in draws.items()}


def pool(case, rng, count):
    if case.reference.joint:
        return dict(case.reference.joint(count, rng))
    [name] = case.reference.labels
    return {name: case.reference[name].ppf(rng.random(count))}


def independent(case, rng, chains=CHAINS, draws=DRAWS):
    return each(pool(case, rng, chains * draws), lambda x: x.reshape(chains, draws, *x.shape[1:]))


def centre(case, name):
    return np.vectorize(lambda marginal: marginal.mean())(case.reference.marginals[name])


def _smoothed(noise, rho):
    noise = noise * np.sqrt(1 - rho**2)
    noise[:, 0] /= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], noise, axis=1)


def autoregressive(case, rng, rho=0.9):
    """An AR(1) chain: of a Normal posterior, or through the quantiles of any single parameter."""
    if not case.reference.joint or len(case.reference.labels) == 1:
        [name] = case.reference.labels
        scores = _smoothed(rng.normal(size=(CHAINS, DRAWS)), rho)
        return {name: case.reference[name].ppf(stats.norm.cdf(scores))}
    return {
        name: centre(case, name) + _smoothed(values - centre(case, name), rho)
        for name, values in independent(case, rng).items()
    }


def sticky(case, rng, stay=0.8):
    """A chain that repeats its draw with a chance of `stay`, as a Metropolis sampler does."""
    moves = rng.random((CHAINS, DRAWS)) > stay
    last = np.maximum.accumulate(moves * np.arange(DRAWS), axis=1)
    return each(independent(case, rng), lambda x: x[np.arange(CHAINS)[:, None], last])


def copies(case, rng, chains=2):
    """Particles resampled by uneven weights, in no order, all from one pool."""
    weights = rng.lognormal(0, 1, 2000)
    chosen = rng.choice(2000, (chains, CHAINS * DRAWS // chains), p=weights / weights.sum())
    return each(pool(case, rng, 2000), lambda x: x[chosen])


def relatives(case, rng, ancestors=50, kinship=0.2):
    """Particles of a Normal posterior, moved too little to forget their few ancestors."""
    parents = independent(case, rng, draws=ancestors)
    chosen = np.arange(CHAINS)[:, None], rng.integers(ancestors, size=(CHAINS, DRAWS))
    return {
        name: centre(case, name)
        + np.sqrt(kinship) * (parents[name][chosen] - centre(case, name))
        + np.sqrt(1 - kinship) * (values - centre(case, name))
        for name, values in independent(case, rng).items()
    }


def metropolis(case, rng, runs, thin=5):
    """`runs` fits by a random walk that starts in the posterior, all made at once."""
    density = Density.of(case.model)
    spread = np.cov(density.unconstrain(pool(case, rng, 4000)).T).reshape(density.size, -1)
    step = np.linalg.cholesky(spread * 2.38**2 / density.size).T
    points = density.unconstrain(pool(case, rng, runs * CHAINS))
    heights, kept = density.log_density(points), []
    for _ in range(DRAWS * thin):
        moves = rng.normal(size=points.shape) @ step
        proposed = points + np.where(density.discrete, moves.round(), moves)
        new = density.log_density(proposed)
        accepted = new - heights > -rng.exponential(size=len(new))
        points = np.where(accepted[:, None], proposed, points)
        heights = np.where(accepted, new, heights)
        kept.append(points)
    chains = np.stack(kept[::thin], axis=1).reshape(runs, CHAINS, DRAWS, -1)
    return (bc.testing.to_datatree(case.model, run) for run in chains)


def _last_changed(change, case, rng):
    draws = independent(case, rng)
    values = list(draws.values())[-1].reshape(CHAINS, DRAWS, -1)
    name = list(draws)[-1]
    marginal = case.reference.marginals[name].flat[-1]
    values[..., -1] = change(values[..., -1], marginal.mean(), marginal.std())
    return draws | {name: values.reshape(draws[name].shape)}


shifted = partial(_last_changed, lambda x, mean, sd: x + 0.1 * sd)
narrowed = partial(_last_changed, lambda x, mean, sd: mean + 0.92 * (x - mean))
clipped = partial(_last_changed, lambda x, mean, sd: np.clip(x, *np.quantile(x, [0.01, 0.99])))


def _kept(keep, case, rng):
    draws = pool(case, rng, 5 * CHAINS * DRAWS)
    chosen = np.flatnonzero(keep(next(iter(draws.values()))))[: CHAINS * DRAWS]
    return each(draws, lambda x: x[chosen.reshape(CHAINS, DRAWS)])


cut_off = partial(_kept, lambda x: (x > np.quantile(x, 0.01)) & (x < np.quantile(x, 0.99)))
one_mode = partial(_kept, lambda x: x > 0)


def unpaired(case, rng):
    """Right marginals, but each variable shuffled by itself."""
    return each(independent(case, rng), lambda x: rng.permutation(x, axis=1))


def no_jacobian(case, rng):
    """`rare_events` sampled on the log scale without the Jacobian, which lowers the shape by 1."""
    return {"theta": rng.gamma(1.5, 1 / 6, (CHAINS, DRAWS))}
