"""The batched likelihood beside JAX and a plain Numba loop, and how its cost grows."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import plain_loops
from harness import Result, cores, main, race, ratios
from plain_loops import FLOOR

import fastproto as fp

JAX_BLOCK = 128  # parameter values; as fast as any power of two, in either precision
RUN = {"float64": 32, "float32": 4}  # probabilities whose product cannot underflow
TOLERANCE = {"float64": 1e-9, "float32": 1e-4}


def jax_peer(trials, dtype, attention=False):
    """A jitted scan of the one-variance form, with the batch along the last axis.

    Like ours, it takes one exponential for two categories, turns the logarithms of the predictive
    variances into a ratio, divides once for each category, keeps the inverse likelihood as a
    mantissa and a power of two, and works through the batch in blocks that stay in the cache.
    """
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    categories, features = len(trials.layout.categories), trials.features.shape[1]
    taught = np.eye(categories, dtype=dtype)[trials.feedback]
    rows = trials.features.astype(dtype), taught, trials.response.astype(np.int32)

    def block(rows, log_r, log_q, w):
        r, q = jnp.exp(log_r), jnp.exp(log_q)
        weight = jnp.square(features * w.T) if attention else [1] * features

        def trial(carry, row):
            means, variances, product = carry
            x, taught, response = row
            variances = [v + q for v in variances]
            predictive = [v + r for v in variances]
            inverses = [1 / s for s in predictive]
            errors = [[x[f] - m[f] for f in range(features)] for m in means]
            fit = [
                -0.5 * sum(weight[f] * e[f] ** 2 for f in range(features)) * inverse
                for e, inverse in zip(errors, inverses, strict=True)
            ]
            if categories == 2:
                sign = 2 * response - 1
                ratios = predictive[1] * inverses[0], predictive[0] * inverses[1]
                factor = jnp.where(response, *ratios) ** (features // 2)
                inverse_p = 1 + factor * jnp.exp(sign * (fit[0] - fit[1]))
            else:
                fit, ratio = jnp.stack(fit), jnp.stack(predictive)[response] * jnp.stack(inverses)
                factor = ratio ** (features // 2) * (jnp.sqrt(ratio) if features % 2 else 1)
                inverse_p = (factor * jnp.exp(fit - fit[response])).sum(axis=0)
            gains = [taught[c] * variances[c] * inverses[c] for c in range(categories)]
            means = [
                [means[c][f] + gains[c] * errors[c][f] for f in range(features)]
                for c in range(categories)
            ]
            variances = [v * (1 - g) for v, g in zip(variances, gains, strict=True)]
            product *= jnp.clip(inverse_p, 1 / (1 - FLOOR), 1 / FLOOR)
            return (means, variances, product), None

        def run_of_trials(carry, some):
            *beliefs, product = jax.lax.scan(trial, carry[:3], some)[0]
            product, power = jnp.frexp(product)
            return (*beliefs, product, carry[3] + power.astype(dtype)), None

        one = jnp.ones_like(r)
        start = [[2.5 * one] * features] * categories, [10 * one] * categories, one, 0 * one
        runs = [x.reshape(-1, RUN[dtype], *x.shape[1:]) for x in rows]
        *_, product, power = jax.lax.scan(run_of_trials, start, runs)[0]
        return -jnp.log(product) - power * math.log(2)

    @jax.jit
    def batch(rows, *values):
        size = min(JAX_BLOCK, len(values[0]))
        blocks = jax.tree.map(lambda x: x.astype(dtype).reshape(-1, size, *x.shape[1:]), values)
        return jax.lax.map(lambda some: block(rows, *some), blocks).ravel()

    return lambda params: np.asarray(batch(rows, params["log_r"], params["log_q"], params.get("w")))


def prior_values(n):
    rng = np.random.default_rng(1)
    return {"log_r": rng.normal(0, 1, n), "log_q": rng.normal(-2, 1, n)}


def five_feature_task():
    """The 32 corners of a five-dimensional cube, in four categories: 64 trials."""
    table = pd.DataFrame(list(np.ndindex((2,) * 5)), columns=list("abcde"))
    table["category"] = 2 * table["a"] + table["b"]
    return fp.Task.from_table(table, features=list("abcde"), category="category", blocks=2)


def versus(name, ours, peer, cells, dtype="float64"):
    np.testing.assert_allclose(ours(), peer(), rtol=TOLERANCE[dtype])
    mine, theirs = race(ours, peer, calls=max(min(2**23 // cells, 32), 1))
    each = [f"{np.median(seconds) / cells * 1e9:.3g}" for seconds in (mine, theirs)]
    return Result(name, ratios(theirs, mine), detail=" against ".join(each) + " ns per trial")


def against_jax(name, model, trials, params):
    """One result for each precision, which both sides then use."""
    cells = len(params["log_r"]) * len(trials)
    for dtype in RUN:
        ours = partial(model.log_likelihood, trials, params, dtype=dtype, workers=1)
        peer = partial(jax_peer(trials, dtype, attention="w" in params), params)
        yield versus(f"{name} / JAX, {dtype}", ours, peer, cells, dtype)


def run(quick: bool) -> Iterator[Result]:
    n = 2_048 if quick else 65_536
    model, params = fp.Prototype(priors="chapter"), prior_values(n)
    trials = fp.simulate(model, seed=1)
    ours = partial(model.log_likelihood, trials, params, workers=1)
    with cores(1):
        yield from against_jax("likelihood", model, trials, params)
        values = np.array(list(params.values()))
        peer = partial(plain_loops.prototype, *plain_loops.arrays(trials), values)
        yield versus("likelihood / plain Numba", ours, peer, n * 64)

        attentive = fp.Prototype(attention=True)
        wide = fp.simulate(attentive, five_feature_task(), seed=1)
        weighted = params | {"w": np.random.default_rng(2).dirichlet(np.ones(5), n)}
        name = "likelihood, attention, 5 features, 4 categories"
        yield from against_jax(name, attentive, wide, weighted)

        larger = {
            "trials": (fp.simulate(model, fp.Task.kruschke(blocks=80), seed=1), params),
            "subjects": (fp.simulate(model, n=10, seed=1), params),
            "batch": (trials, prior_values(10 * n)),
        }
        for name, arguments in larger.items():
            small, large = race(ours, partial(model.log_likelihood, *arguments, workers=1))
            yield Result(f"likelihood cost at 10 times the {name}", ratios(large, small))

    many = partial(model.log_likelihood, trials, prior_values(16 * n))
    one, two = race(partial(many, workers=1), partial(many, workers=2), calls=10)
    yield Result("likelihood, two cores / one", ratios(one, two))


if __name__ == "__main__":
    main(run)
