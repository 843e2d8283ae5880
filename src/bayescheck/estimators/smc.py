"""Sequential Monte Carlo with adaptive tempering (Del Moral, Doucet and Jasra 2006).

Independent replicates give the tempering estimate and its error. The proposal that the final
particles teach gives a far sharper one (South, Pettitt and Drovandi 2019), which is reported when
its weights are healthy and the tempering estimate shows no mass that it missed.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.core.evidence_record import Evidence, exceeds
from bayescheck.core.findings import Finding
from bayescheck.estimators.adaptation import ROUNDS, THIN, adapt, weigh_and_refit, with_modes
from bayescheck.estimators.importance import importance
from bayescheck.estimators.particles import Particles, Path
from bayescheck.estimators.proposals import Cloud, fit_proposal, tempering_step
from bayescheck.estimators.target import Target, graded, log_mean, pooled
from bayescheck.estimators.weights import Effort, Found
from bayescheck.numerics.logspace import resample
from bayescheck.numerics.modes import Mode

REPLICATES = 16
PARTICLES = 250
FEWEST_PARTICLES = 64
MOST_STAGES = 600
STAGE_TRAVEL, FINAL_TRAVEL = 1.0, 3.5
LARGEST_CORRELATION = 0.65
SECONDS_SEEKING_SUPPORT = 5.0


@dataclass(frozen=True)
class Tempered:
    """`points` are (replicate, particle, size), and `log_z` has an estimate for each replicate.

    `cloud` holds every particle, the pilot's too. `autocorrelation` is the most that any stage's
    moves left with its start, and `shared_error` what the replicates have in common.
    """

    points: Array
    log_z: Array
    cloud: Cloud
    stages: int
    autocorrelation: float
    shared_error: float


def temper(path: Path, replicates: int, count: int, rng: np.random.Generator) -> Tempered:
    """With no replicates only the pilot runs, which is enough to find where the mass is."""
    pilot = pilot_size(len(path.discrete), replicates > 0 and path.cost >= 1e-4)
    particles, log_support, support_error = _first_particles(path, pilot, replicates * count, rng)
    log_z = np.full(replicates, path.log_mass + log_support)
    autocorrelation = 0.0
    for stage in range(1, MOST_STAGES + 1):
        step = tempering_step(particles.log_ratio[:pilot], pilot / 2, 1 - particles.beta)
        last = step == 1 - particles.beta
        particles.beta = 1.0 if last else particles.beta + step
        log_weights = step * particles.log_ratio
        try:
            fitted = particles.fit(log_weights)
        except np.linalg.LinAlgError as error:
            raise BayescheckError(
                'SMC\'s particles collapsed onto a few points. Use method="bridge" with NUTS draws.'
            ) from error
        own = log_weights[pilot:].reshape(replicates, count)
        log_z += log_mean(own, axis=1)
        rows = [pilot + i * count + resample(each, count, rng) for i, each in enumerate(own)]
        particles.select(np.concatenate([resample(log_weights[:pilot], pilot, rng), *rows]))
        autocorrelation = max(autocorrelation, particles.mutate(fitted, STAGE_TRAVEL))
        if last and replicates:
            # The estimate is complete, so all may now teach the moves that even out the modes.
            particles.pilot = len(particles.points)
            particles.mutate(particles.fit(np.zeros(particles.pilot)), FINAL_TRAVEL)
        if last:
            points = particles.points
            spread = spread_over_cells(points, path.discrete, rng)
            cloud = Cloud(spread, particles.log_density, np.zeros(len(points)), None, 0.7)
            shared_error = float(np.hypot(support_error, path.log_mass_error))
            points = points[pilot:].reshape(replicates, count, points.shape[1])
            return Tempered(points, log_z, cloud, stage, autocorrelation, shared_error)
    raise BayescheckError(
        f"SMC did not reach the posterior in {MOST_STAGES} stages. Its integral may diverge: look "
        "for a scale that the data push to zero, or an improper prior that they do not bound."
    )


def pilot_size(size: int, small: bool = False) -> int:
    """It may be `small` where the replicates' particles make up the number."""
    return max(256 if small else 1024, 5 * size)


def particles_for(path: Path) -> int:
    """How many particles a replicate has by default: fewer where each is costly."""
    return PARTICLES if path.cost < 5e-5 and len(path.discrete) <= 50 else FEWEST_PARTICLES


def spread_over_cells(points: Array, discrete: Array, rng: np.random.Generator) -> Array:
    """Whole numbers moved to anywhere that rounds to them, where a proposal can follow."""
    return points + discrete * rng.uniform(-0.5, 0.5, points.shape) if discrete.any() else points


def _first_particles(
    path: Path, pilot: int, others: int, rng: np.random.Generator
) -> tuple[Particles, float, float]:
    """Draws of the base where the target is not zero; the log of their share, and its error."""
    wanted, found, tried = pilot + others, 0, 0
    batches: list[tuple[Array, Array, Array]] = []
    most = max(SECONDS_SEEKING_SUPPORT / (path.cost + 2e-7), 3 * wanted)
    while found < wanted and tried < most:
        points = path.draw(max(wanted, min(tried, 2**20 // len(path.discrete))), rng)
        log_base, log_ratio = path.evaluate(points)
        inside = np.isfinite(log_base + log_ratio)
        batches.append((points[inside], log_base[inside], log_ratio[inside]))
        found, tried = found + int(inside.sum()), tried + len(points)
    if found < FEWEST_PARTICLES:
        raise BayescheckError(
            f"The likelihood is zero at all but {found} of {tried:,} draws from the prior, too few "
            "to start SMC. Check the data, or narrow the prior to where they are possible."
        )
    rows = rng.permutation(np.arange(wanted) % found)
    points, log_base, log_ratio = (np.concatenate(e)[rows] for e in zip(*batches, strict=True))
    particles = Particles(path, points, log_base, log_ratio, pilot, rng)
    return particles, float(np.log(found / tried)), float(np.sqrt(1 / found - 1 / tried))


def smc_evidence(
    target: Target, run: Tempered, modes: list[Mode], effort: Effort, rng: np.random.Generator
) -> Found:
    adapted = adapt(target, fit_proposal(run.cloud.scored(target)), rng, ROUNDS)
    # Particles lose a mode of little mass, which an optimisation still finds.
    adapted = with_modes(target, adapted, modes, rng, ROUNDS)
    weighted = weigh_and_refit(target, adapted, modes, effort, rng)
    sharp = importance(weighted, effort)
    # Particles that outweigh every proposal point stand for mass that the weights did not see.
    ratios = run.cloud.log_density - weighted.proposal.log_density(run.cloud.points)
    unseen = np.mean(ratios > max(weighted.log_weights.max(), sharp.log_z + THIN))
    sharp = replace(sharp, error=float(np.hypot(sharp.error, unseen)))
    return Found(_better(_tempering_estimate(run), sharp), weighted)


def _better(tempered: Evidence, sharp: Evidence) -> Evidence:
    # Particles that lag make the tempering estimate too low, so only a higher one counts against.
    missed = exceeds(tempered, sharp, 3.5)
    if missed and sharp.reliable:
        # Either may be the one that is off, so the error must reach both.
        error = max(tempered.error, (tempered.log_z - sharp.log_z) / 2)
        return graded(tempered.log_z, error, "smc", tempered.route, tempered.findings)
    if not sharp.reliable or (tempered.reliable and tempered.error < sharp.error):
        return _unless_exceeded(tempered, sharp)
    route = f"{tempered.route}, then {sharp.route}"
    return replace(sharp, method="smc", route=route)


def _tempering_estimate(run: Tempered) -> Evidence:
    replicates, count = run.points.shape[:2]
    log_z, error = pooled(run.log_z)
    findings = []
    if run.autocorrelation > LARGEST_CORRELATION:
        message = (
            f"The particles did not mix: their correlation across a stage's moves reached "
            f"{run.autocorrelation:.2f}, above {LARGEST_CORRELATION}."
        )
        remedy = 'Reparametrise the model, or use method="bridge" with NUTS draws.'
        findings.append(Finding("problem", message, remedy))
    error = np.hypot(max(error, least_error(run.stages, replicates * count)), run.shared_error)
    stages = f"{run.stages} stages" if run.stages > 1 else "1 stage"
    route = f"{replicates} replicates of {count} particles through {stages}"
    return graded(log_z, error, "smc", route, findings)


def least_error(stages: float, particles: int) -> float:
    """With perfect mixing, each stage that halves the effective count adds a variance of 1/n."""
    return float(np.sqrt((stages - 1) / particles) + 1e-12)


def _unless_exceeded(tempered: Evidence, sharp: Evidence) -> Evidence:
    """Weights seldom overestimate, however uneven, so more mass means tempering fell short."""
    if not exceeds(sharp, tempered):
        return tempered
    message = f"Importance sampling finds {sharp.log_z - tempered.log_z:.2f} nats more."
    finding = Finding("problem", message, "Use more particles.", "The particles lagged.")
    return replace(tempered, reliable=False, findings=(finding, *tempered.findings))
