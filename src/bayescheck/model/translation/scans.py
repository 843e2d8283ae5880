"""The steps of a `Scan`, on values of any kind."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bayescheck.model.translation.fallback import Unsupported

# Steps times operations; a longer scan is compiled by PyTensor.
LONGEST = 200_000


def scanned[Value](
    op: Any,
    steps: int,
    inputs: Sequence[Value],
    step: Callable[[list[Value]], list[Value]],
    rows: Callable[[Value], list[Value]],
    stacked: Callable[[list[Value]], Value],
) -> list[Value]:
    """`step` maps the inner inputs to the inner outputs; `stacked` is the inverse of `rows`."""
    info = op.info
    too_long = steps * len(op.fgraph.apply_nodes) > LONGEST
    if info.as_while or info.n_mit_mot or too_long or (steps == 0 and info.n_nit_sot):
        raise Unsupported
    taps = [*info.mit_sot_in_slices, *info.sit_sot_in_slices]
    counts = [1, info.n_seqs, len(taps), info.n_untraced_sit_sot, info.n_nit_sot]
    ends = np.cumsum(counts).tolist()
    sequences = [rows(each) for each in inputs[ends[0] : ends[1]]]
    buffers, carried = inputs[ends[1] : ends[2]], inputs[ends[2] : ends[3]]
    histories = [rows(each)[: -min(lags)] for each, lags in zip(buffers, taps, strict=True)]
    histories += [[] for _ in range(info.n_nit_sot)]
    for place in range(steps):
        recalled = [past[lag] for past, lags in zip(histories, taps, strict=False) for lag in lags]
        outputs = step([*(s[place] for s in sequences), *recalled, *carried, *inputs[ends[4] :]])
        for history, output in zip(histories, outputs, strict=False):
            history.append(output)
        carried = outputs[len(histories) :]
    return [*map(stacked, histories), *carried]
