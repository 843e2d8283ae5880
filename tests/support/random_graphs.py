"""Random PyTensor graphs of a real vector, a positive scalar and a count, to test translating."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

UNARY = [
    pt.exp, pt.expm1, pt.tanh, pt.sigmoid, pt.softplus, pt.erf, pt.erfc, pt.abs, pt.neg, pt.sqr,
    pt.floor, pt.ceil, pt.round, pt.sign, pt.sin, pt.arctan, pt.arcsinh, pm.math.invprobit,
    lambda x: pt.log(pt.abs(x) + 0.1), lambda x: pt.log1p(pt.sqr(x)), lambda x: pt.sqrt(pt.abs(x)),
    lambda x: pt.log(pt.sigmoid(x)), lambda x: pt.log(1 - pt.sigmoid(x)), lambda x: 1 - x,
    lambda x: pt.gammaln(pt.abs(x) + 0.5), lambda x: x / 10, lambda x: x**3,
    lambda x: x.astype("int64"), lambda x: x.astype("int8"), lambda x: x.astype("bool"),
    lambda x: x.astype("float64"), lambda x: ~(x > 0), lambda x: x // 0.3, lambda x: x % 3,
    lambda x: x.astype("int64") & 5, lambda x: x.astype("int64") ^ 3,
]  # fmt: skip
BINARY = [
    pt.add, pt.sub, pt.mul, pt.maximum, pt.minimum, pt.logaddexp, pt.lt, pt.ge, pt.eq, pt.neq,
    pt.arctan2, lambda a, b: a / (pt.abs(b) + 0.5), lambda a, b: (pt.abs(a) + 0.5) ** pt.tanh(b),
    lambda a, b: pt.switch(a > b, a, 2 * b), lambda a, b: pt.clip(a, -0.5, b),
    lambda a, b: (a > 0) & (b > 0), lambda a, b: (a > 0) + (b > 0),
    lambda a, b: pt.log(0.3 * pt.exp(a) + 0.7 * pt.exp(b)),
]  # fmt: skip


def _matrix(a, b):
    return pt.outer(pt.tanh(a), pt.tanh(a)) + pt.diag(1 + pt.sigmoid(b))


def _scanned(a, b):
    start = pt.zeros((2,), "float64")
    taps = [{"initial": start, "taps": [-2, -1]}]
    return pytensor.scan(
        lambda x, u, v: 0.5 * u - 0.3 * v + x, pt.tanh(a + b), taps, return_updates=False
    )


# Each maps vectors of four elements, and the count `k` in 0..3, to another such vector.
STRUCTURAL = [
    lambda a, b, k, rng: a[rng.integers(-4, 4, 4)],
    lambda a, b, k, rng: a[::-1],
    lambda a, b, k, rng: b + a[k],
    lambda a, b, k, rng: b * a[k - 4],
    lambda a, b, k, rng: a[(k + np.arange(4)) % 4],
    lambda a, b, k, rng: pt.stack([a, b])[k % 2],
    lambda a, b, k, rng: a[1:3].set(b[:2]),
    lambda a, b, k, rng: (1.0 * a)[rng.integers(4, size=4)].inc(b),
    lambda a, b, k, rng: (1.0 * a)[k].set(b[0]),
    lambda a, b, k, rng: pt.concatenate([a[:1], b[1:]]),
    lambda a, b, k, rng: a.reshape((2, 2)).T.ravel(),
    lambda a, b, k, rng: pt.cumsum(a),
    lambda a, b, k, rng: pt.cumprod(pt.tanh(a)),
    lambda a, b, k, rng: pt.sort(a),
    lambda a, b, k, rng: b + a.argmax(),
    lambda a, b, k, rng: b + rng.choice([pt.sum, pt.mean, pt.max, pt.min, pt.prod, pt.any])(a),
    lambda a, b, k, rng: (a[:, None] * b).sum(axis=rng.integers(2)),
    lambda a, b, k, rng: pt.logsumexp(1.0 * a[:, None] + b, axis=rng.integers(2)),
    lambda a, b, k, rng: pt.special.softmax(1.0 * a, axis=0),
    lambda a, b, k, rng: rng.normal(size=(4, 4)) @ a,
    lambda a, b, k, rng: a @ _matrix(a, b),
    lambda a, b, k, rng: pt.linalg.cholesky(_matrix(a, b)) @ b,
    lambda a, b, k, rng: pt.linalg.solve(_matrix(a, b), 1.0 * b),
    lambda a, b, k, rng: pt.linalg.solve_triangular(
        _matrix(a, b), 1.0 * a, lower=bool(rng.integers(2))
    ),
    lambda a, b, k, rng: _scanned(1.0 * a, b),
]


def random_model(seed):
    rng = np.random.default_rng(seed)

    def pick(options):
        return options[rng.integers(len(options))]

    with pm.Model() as model:
        x, s = pm.Normal("x", shape=4), pm.HalfNormal("s")
        k = pm.DiscreteUniform("k", 0, 3)
        values = [x, s * np.ones(4), k + np.arange(4), pt.constant(rng.normal(size=4).round(1))]
        for _ in range(rng.integers(3, 12)):
            a, b = pick(values[-3:]), pick(values)
            kind = rng.integers(3)
            try:
                if kind == 0:
                    made = pick(UNARY)(a)
                else:
                    made = pick(BINARY)(a, b) if kind == 1 else pick(STRUCTURAL)(a, b, k, rng)
            except TypeError, NotImplementedError:
                continue  # PyTensor does not take these dtypes.
            # It gives float16 and float32 for functions of small integers, which we promote.
            if made.dtype not in ("float16", "float32"):
                values.append(made)
        mean = pm.Deterministic("last", values[-1])
        # Many rows, some alike, so that they are merged and pooled.
        rows = rng.integers(4, size=rng.choice([4, 40]))
        y = rng.normal(size=len(rows)).round(1)
        if rng.random() < 0.5:
            pm.Normal("y", mean[rows], pick([1.0, s]), observed=y)
        else:
            pm.Bernoulli("y", logit_p=1.0 * mean[rows], observed=y > 0)
    return model
