"""The confidence kernels and stan/confidence.stan agree. Each example is one CmdStan run."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastproto as fp
from fastproto.inference.stan import scoring as stan_scoring

JOINT = fp.Prototype(attention=True, lapse=True, bias=True, fixed={"q": 0.1})
KINDS = {
    "rating and time": {},
    "accuracy and time": {"binary": "accuracy", "margins": ["rt", "binary"]},
    "joint": {"learner": JOINT},
    "joint, ratings only": {"learner": JOINT, "margins": ["confidence"]},
    "joint, times only": {"learner": JOINT, "margins": ["rt"]},
}


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=8)
@given(
    seed=st.integers(0, 2**32),
    options=st.fixed_dictionaries(
        {
            "link": st.sampled_from(["logit", "probit"]),
            "rt_margin": st.sampled_from(["lognormal", "normal"]),
            "levels": st.integers(2, 7),
            "predictors": st.sampled_from([(), ("x", "height")]),
        }
    ),
    spread=st.sampled_from([0.5, 1.5]),
)
def test_every_option_agrees_with_missing_values_and_in_the_tails(kind, seed, options, spread):
    model, rng = fp.Confidence(**KINDS[kind], **options), np.random.default_rng(seed)
    trials = fp.simulate(model, n=2, seed=seed).head(np.array([30, 11]))
    for name, absent in (("confidence", -1), ("response", -1), ("rt", np.nan)):
        if (column := getattr(trials, name)) is not None:
            kept = rng.random(len(trials)) > 0.2
            trials = replace(trials, **{name: np.where(kept, column, absent)})
    theta = rng.normal(scale=spread, size=(2, 20, model.space(trials.layout).dimension))
    theirs = stan_scoring.pointwise(model, trials, theta)
    np.testing.assert_allclose(model.pointwise(trials, theta), theirs, rtol=1e-9, atol=1e-9)


def test_groups_and_numbers_as_predictors_agree():
    trials = fp.simulate(fp.Confidence(predictors="x"), seed=1).head(30)
    trials = replace(trials, table=trials.table.assign(site=list("abc") * 10, half=list("uv") * 15))
    predictors = {"confidence": ["site", "x", "half"], "rt": ["half"]}
    model = fp.Confidence(predictors=predictors).settle(trials)
    theta = np.random.default_rng(1).normal(size=(1, 20, model.space(trials.layout).dimension))
    theirs = stan_scoring.pointwise(model, trials, theta)
    np.testing.assert_allclose(model.pointwise(trials, theta), theirs, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("options", [{"binary": "choice"}, {"learner": fp.Exemplar()}], ids=str)
def test_a_model_without_a_program_says_so(options):
    model = fp.Confidence(**options)
    with pytest.raises(fp.InputError, match="no Stan program"):
        model.stan_twin(fp.simulate(model, seed=1))
