"""A sampled reference for a model with no exact answer, used only if a second method backs it."""

import math

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.core.findings import Finding
from bayescheck.density.density import Density
from bayescheck.diagnostics.memory import Memory
from bayescheck.diagnostics.quantities import Scope, values_at
from bayescheck.diagnostics.standard import Standard, with_joint
from bayescheck.diagnostics.yardstick import Yardstick
from bayescheck.estimators import smc
from bayescheck.estimators.automatic import automatic
from bayescheck.estimators.target import pooled
from bayescheck.estimators.weighing import Effort
from bayescheck.inference.integrand import Integrand

FEWEST_EFFECTIVE = 200
DISAGREEMENT, LOG_Z_SLACK = 4.0, 0.005
# Replicates share whatever bias SMC has, so they are never taken to be worth more than this.
MOST_EFFECTIVE = 4000


def from_estimate(density: Density, scope: Scope, rng: np.random.Generator) -> Standard:
    try:
        with np.errstate(all="ignore"):
            points = _confirmed_particles(Integrand(density), rng)
    except BayescheckError as refusal:
        return _untrusted(str(refusal))
    values = values_at(density, points, scope.free)
    effective = _effective(density, points, list(values.values()))
    if effective < FEWEST_EFFECTIVE:
        return _untrusted(f"The replicates of SMC are worth only {effective:.0f} draws.")
    yardsticks = {label: Yardstick.of_draws(each, effective) for label, each in values.items()}
    warning = Finding(
        "warning",
        "The reference is an estimate, not exact. Its own error is allowed for, but a fault that "
        "it shares with the draws cannot be seen.",
    )
    standard = Standard(
        f"an independent estimate, worth {effective:,.0f} draws ({smc.REPLICATES} runs of SMC)",
        {label: each for label, each in yardsticks.items() if not each.fixed},
        findings=(warning,),
    )
    return with_joint(standard, density, scope, points, effective)


def _confirmed_particles(integrand: Integrand, rng: np.random.Generator) -> Array:
    """Particles that lag, or miss a mode, give an evidence that importance sampling exceeds."""
    path, target = integrand.path, integrand.target
    run = smc.temper(path, smc.REPLICATES, 2 * smc.particles_for(path), rng)
    if run.memory > smc.LONGEST_MEMORY:
        raise BayescheckError("The particles of SMC did not mix.")
    other = automatic(target, path, None, Effort(), rng)
    if not other.reliable:
        reasons = (each.message for each in other.findings if each.severity == "problem")
        raise BayescheckError(" ".join(["No reliable evidence confirms SMC.", *reasons]))
    log_z, error = pooled(run.log_z)
    gap = abs(log_z - other.log_z)
    if gap > DISAGREEMENT * math.hypot(error, run.shared_error, other.error, LOG_Z_SLACK):
        raise BayescheckError(f"The evidence of SMC is {gap:.2g} nats from another method's.")
    return integrand.complete(np.concatenate(run.points), rng)


def _effective(density: Density, points: Array, columns: list[Array]) -> float:
    memory = Memory(points[:, ~density.discrete], resampled=True)
    sides = np.array([each > np.median(each) for each in columns], float)
    inflation = memory.inflation(sides.reshape(len(columns), smc.REPLICATES, -1))
    return min(len(points) / float(inflation.factor.max()), MOST_EFFECTIVE)


def _untrusted(reason: str) -> Standard:
    finding = Finding(
        "problem",
        "The model has no exact posterior, and no estimate of it could be trusted.",
        "Give a `reference=`, or check the sampler on a smaller version of the model.",
        reason,
    )
    return Standard("none", findings=(finding,))
