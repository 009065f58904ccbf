"""Interactions of covariates and of predictors, against cell means worked out by hand."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from cases import random_trials
from numpy.testing import assert_allclose

import fastproto as fp
from fastproto.models.effects.covariates import design_for
from fastproto.models.effects.predictors import Predictor, Predictors, design, slope_parameters


def people(**columns):
    table = pd.DataFrame(columns)
    return replace(random_trials(0, counts=(1,) * len(table)), table=table)


def test_an_interaction_of_covariates_is_a_difference_of_differences():
    trials = people(arm=list("aabbcc"), age=["old", "young"] * 3)
    matrix, contrasts = design_for(trials, ["arm*age"])
    cell = np.array([0.3, 1.0, -2.0, 0.5, 4.0, 1.5])
    effects = {name: w @ np.linalg.solve(matrix, cell) for name, w in contrasts.items()}
    assert len(effects) == 3 + 1 + 3
    assert_allclose(effects["age_young_vs_old"], np.mean(cell[1::2] - cell[::2]))
    assert_allclose(effects["arm_c_vs_a"], cell[4:].mean() - cell[:2].mean())
    assert_allclose(effects["arm_c_vs_b_by_age_young_vs_old"], (1.5 - 4.0) - (0.5 + 2.0))


@pytest.mark.parametrize("order", [["low", "mid", "high"], [30, 10, 20]])
def test_an_ordered_categorical_orders_the_groups_of_a_covariate(order):
    low, mid, high = order
    dose = pd.Categorical([high, low, mid, low], [*order, "unused"], ordered=True)
    matrix, contrasts = design_for(people(dose=dose), ["dose:group"])
    assert list(contrasts) == [f"dose_{b}_vs_{a}" for a, b in combinations(order, 2)]
    assert_allclose(contrasts[f"dose_{high}_vs_{low}"], matrix[0] - matrix[1])


def test_an_interaction_with_an_empty_cell_is_refused():
    with pytest.raises(fp.InputError, match=r"'arm\*age' is confounded"):
        design_for(people(arm=list("aabb"), age=["old", "young", "old", "old"]), ["arm*age"])


def test_a_column_with_a_star_in_its_name_is_still_that_column():
    trials = people(**{"a": [1, 2, 4], "b": [3, 1, 2], "a*b": [3, 2, 8]})
    assert list(design_for(trials, ["a*b"]).contrasts) == ["a*b"]


def test_an_interaction_of_predictors_is_a_difference_of_slopes():
    trials = random_trials(1, messy=False)
    x = np.random.default_rng(0).normal(3, 2, len(trials))
    trials = replace(trials, table=pd.DataFrame({"x": x}))
    scales = {name: Predictor.measure(name, trials)[1:] for name in ("correct", "x")}
    terms = Predictors(["correct*x"], scales)
    names = [name for p in slope_parameters("rt", terms) for name in p.names]
    right, z = trials.response == trials.feedback, (x - x.mean()) / x.std()
    expected = {
        "rt_slope_x": z,
        "rt_slope_correct_yes_vs_no_by_x": (right - 0.5) * z,
        "rt_slope_correct_no": ~right - np.mean(~right),
        "rt_slope_correct_yes": right - np.mean(right),
    }
    assert names == list(expected)
    assert_allclose(design(terms, trials, np.ones(len(trials), bool)).T, list(expected.values()))
