"""Adapters for the peers, each at its default settings. None is a dependency of bayescheck.

Each returns (log evidence, seconds), and leaves any compiling out of the seconds.
"""

import contextlib
import io
import logging
import subprocess
import tempfile
import time
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pymc as pm
from evidence_models import case
from pymc.pytensorf import join_nonshared_inputs
from pymc.smc.kernels import IMH
from scipy import special

R_SCRIPT = """
suppressMessages({{library(bridgesampling); library(coda)}})
{data}
density <- compiler::cmpfun(function(p, data) {{ p <- unname(p); {body} }})
names <- paste0("p", seq_len({size}))
bounds <- setNames(rep(Inf, {size}), names)
run <- function(file, seed) {{
  draws <- array(readBin(file, "double", {chains} * {draws} * {size}), c({size}, {draws}, {chains}))
  chains <- mcmc.list(lapply(seq_len({chains}), function(chain) mcmc(
    matrix(draws[, , chain], ncol = {size}, byrow = TRUE, dimnames = list(NULL, names)))))
  if ({size} == 1) chains <- as.matrix(chains)
  set.seed(seed)
  started <- Sys.time()
  fit <- bridge_sampler(chains, log_posterior = density, data = NULL, lb = -bounds, ub = bounds,
                        method = "{method}", silent = TRUE)
  c(fit$logml, as.numeric(Sys.time() - started, units = "secs"))
}}
input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {{
  cat(sprintf("%.17g", suppressWarnings(run("{file}", as.integer(line)))), "\\n"); flush(stdout())
}}
"""


def r_literal(name, value):
    numbers = ", ".join(map(repr, np.ravel(value).astype(float).tolist()))
    if np.ndim(value) == 2:
        return f"{name} <- matrix(c({numbers}), nrow = {len(value)}, byrow = TRUE)"
    return f"{name} <- c({numbers})"


@contextlib.contextmanager
def r_bridge(name, method, shape):
    """One R process for all the seeds; yields `f(points, seed)`."""
    spec = case(name)
    with tempfile.TemporaryDirectory() as folder:
        script, file = Path(folder, "run.R"), Path(folder, "draws.bin")
        data = "\n".join(r_literal(*item) for item in spec.data.items())
        sizes = dict(zip(("chains", "draws", "size"), shape, strict=True))
        script.write_text(
            R_SCRIPT.format(data=data, body=spec.r_density, method=method, file=file, **sizes)
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(["Rscript", script], **pipes) as process:

            def run(points, seed):
                np.ascontiguousarray(points).tofile(file)
                print(seed, file=process.stdin, flush=True)
                log_z, seconds = process.stdout.readline().split()
                return float(log_z), float(seconds)

            yield run


@contextlib.contextmanager
def silence():
    logging.disable(logging.WARNING)
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        yield
    logging.disable(logging.NOTSET)


def timed(function):
    started = time.perf_counter()
    with silence():
        value = function()
    return value, time.perf_counter() - started


@cache
def compiled_log_density(name):
    model = case(name).build()
    [logp], point = join_nonshared_inputs(model.initial_point(), [model.logp()], model.value_vars)
    function = pm.compile([point], logp)
    function.trust_input = True
    function(np.zeros(case(name).size))
    return lambda point: float(function(np.ascontiguousarray(point, dtype=float)))


def morphz(name, points, seed):
    from morphZ import evidence

    log_density, draws = compiled_log_density(name), points.reshape(-1, points.shape[2])
    values = np.array([log_density(each) for each in draws])
    # Its default of pairs needs two parameters.
    options = {"morph_type": "indep"} if draws.shape[1] == 1 else {}
    np.random.seed(seed)
    return timed(lambda: float(evidence(draws, log_density, values, **options)[0][0]))


def nautilus(name, seed):
    from nautilus import Sampler

    spec = case(name)

    def run():
        # It needs two dimensions, so a model of one gets an idle second.
        sampler = Sampler(
            lambda cube: spec.from_cube(cube[:, : spec.size]),
            spec.log_likelihood,
            n_dim=max(spec.size, 2),
            vectorized=True,
            seed=seed,
        )
        sampler.run()
        return float(sampler.log_z)

    return timed(run)


def dynesty(name, seed):
    from dynesty import NestedSampler

    spec = case(name)

    def run():
        sampler = NestedSampler(
            lambda point: spec.log_likelihood(point[None])[0],
            lambda cube: spec.from_cube(cube[None])[0],
            spec.size,
            rstate=np.random.default_rng(seed),
        )
        sampler.run_nested(print_progress=False)
        return float(sampler.results.logz[-1])

    return timed(run)


def pymc_compile_seconds(name):
    """What `pm.sample_smc` spends on its two functions at every call."""

    def compile_both():
        kernel = IMH(model=case(name).build())
        for function in (kernel.prior_logp_func, kernel.likelihood_logp_func):
            function(np.zeros(case(name).size))

    # The first call fills the compile cache, to the peer's advantage.
    return float(np.median([timed(compile_both)[1] for _ in range(6)][1:]))


def pymc_smc(name, seed):
    """Here the seconds include compiling, which the tables take off again."""
    model = case(name).build()
    fit, seconds = timed(lambda: pm.sample_smc(model=model, random_seed=seed, progressbar=False))
    cells = fit["sample_stats"]["log_marginal_likelihood"].values.ravel()
    values = np.concatenate([np.ravel(cell) for cell in cells]).astype(float)
    values = values[~np.isnan(values)]
    return float(special.logsumexp(values) - np.log(len(values))), seconds
