"""The sections that a check adds to a report. Of many parameters, the worst are shown."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bayescheck.checking.check import Check
from bayescheck.checking.fit import resampled
from bayescheck.checking.scope import LOG_DENSITY
from bayescheck.core.errors import BayescheckError
from bayescheck.core.findings import Finding
from bayescheck.reporting.answer import model_section, scalar_draws
from bayescheck.reporting.blocks import Block, Section, findings, table
from bayescheck.reporting.pictures import picture
from bayescheck.reporting.plots import diagnostics as plots
from bayescheck.samplers.draws import posterior_points

MOST_PLOTTED = 4
MOST_TRACED = 3
MOST_PREDICTED = 4
PREDICTIVE_DRAWS = 400
MOST_SIMULATED_VALUES = 4_000_000
MOST_PLOTTED_OBSERVATIONS = 2000


def check_sections(check: Check) -> list[Block]:
    """Call it inside `studio`."""
    labels = _worst_labels(check)
    sections: list[Block] = [
        model_section(check.density),
        Section("Exact against sampled", list(_comparison(check, labels))),
        Section("ArviZ's diagnostics", list(_diagnostics(check, labels))),
    ]
    if predictions := list(_predictions(check)):
        sections.append(Section("Posterior predictive check", predictions))
    return sections


def _worst_labels(check: Check) -> list[str]:
    rows = check.table.sort_values("z", key=abs, ascending=False)
    faulted = [each.quantity for each in check.findings if each.severity == "problem"]
    ranked = dict.fromkeys([*faulted, *rows.sort_values("p_value", kind="stable")["parameter"]])
    tested = {label for entry in check.entries.values() for label in entry.assessment.tests}
    return [label for label in ranked if label in tested and label != LOG_DENSITY]


def _comparison(check: Check, labels: list[str]) -> Iterator[Block]:
    outline = check.outline()
    yield " ".join(outline.lines)
    yield from findings(outline.findings)
    yield from (table(frame, caption) for caption, frame in outline.tables.items())
    if len(labels) > MOST_PLOTTED:
        yield f"Of {len(labels):,} quantities, these are the {MOST_PLOTTED} that agree least."
    for label in labels[:MOST_PLOTTED]:
        yield picture(check.plot([label]), f"Draws of {label} over the reference density")
        if not check:
            description = f"The ECDF of the draws of {label}, less the reference's"
            yield picture(check.plot([label], kind="ecdf"), description)
    if "evidence" in check.plot_kinds:
        yield picture(check.plot(kind="evidence"), "Estimates of the log evidence")


def _diagnostics(check: Check, labels: list[str]) -> Iterator[Block]:
    yield "These say whether the chains agree with each other, not whether they are right."
    figures = check.diagnostics.sort_values("r_hat", ascending=False)
    formats = {"r_hat": ".3f", "ess_bulk": ",.0f", "ess_tail": ",.0f", "mcse_mean": ".2g"}
    text = {
        name: figures[name].map(f"{{:{form}}}".format, na_action="ignore")
        for name, form in formats.items()
    }
    yield table(pd.DataFrame(text))
    # Resampled particles have no order in time, so a trace of them says nothing.
    chains = {k: v for k, v in check.fits.items() if not resampled(v)}
    for name, fit in chains.items():
        shown = (labels or list(check.entries[name].diagnostics.index))[:MOST_TRACED]
        stats: Any = fit.children.get("sample_stats", {})
        diverging = stats["diverging"].to_numpy() if "diverging" in stats else np.empty(0)
        yield f"The chains of {name} should overlap, and their rank curves keep near zero."
        for label, draws in scalar_draws(check.density, fit, shown).items():
            if np.isfinite(draws).all() and np.ptp(draws) > 0:
                marks = diverging if diverging.shape == draws.shape else None
                yield picture(plots.trace(label, draws, marks), f"Trace of {label}")
                if min(draws.shape) > 1:
                    yield picture(plots.rank(label, draws), f"Rank plot of {label}")


def _predictions(check: Check) -> Iterator[Block]:
    density, rng = check.density, np.random.default_rng(0)
    size = sum(each.size for each in density.observed.values())
    passed = [fit for name, fit in check.fits.items() if check.verdicts[name] == "pass"]
    if not size or not (passed or check.exact):
        return
    count = int(np.clip(MOST_SIMULATED_VALUES // size, 10, PREDICTIVE_DRAWS))
    try:
        if check.exact is None:
            points = rng.permutation(np.concatenate(posterior_points(density, passed[0])))[:count]
        else:
            points = check.exact.points(count, rng)
        simulated = density.simulate(points, rng)
    except BayescheckError as refusal:
        yield Finding("note", "New data could not be simulated from the model.", str(refusal))
        return
    pictures: list[Block] = []
    readings = {}
    for name, observed in list(density.observed.items())[:MOST_PREDICTED]:
        rows = np.sort(rng.permutation(observed.size)[:MOST_PLOTTED_OBSERVATIONS])
        new = simulated[name].reshape(len(simulated[name]), -1)[:, rows]
        if rows.size and np.isfinite(new).all():
            axes, readings[name] = plots.predictive(name, observed.ravel()[rows], new)
            pictures.append(picture(axes, f"Posterior predictive check of {name}"))
    if pictures:
        keys = " ".join(f"For {name}, {reading}." for name, reading in readings.items())
        yield f"Could the fitted model have produced these data? {keys}"
        yield from pictures
