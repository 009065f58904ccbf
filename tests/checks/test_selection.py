"""Random-effects model selection, the best model's fit, and which fits may be compared."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special

import fastproto as fp
from fastproto.checks.scores.selection import Selection
from fastproto.models.population.structure import INDEPENDENT
from tests.support.report_pages import assert_tidy, has_line, report

QUICK = {"seed": 1, "draws": 1000, "workers": 1}
LEARNER = fp.Prototype(fixed={"q": 0.05})


@pytest.fixture(scope="module")
def fits():
    """Nine learners, and then three who guess."""
    trials = fp.simulate(LEARNER, n=12, params={"r": 0.5}, seed=1)
    coin = np.random.default_rng(0).integers(2, size=len(trials))
    trials = replace(trials, response=np.where(trials.owner < 9, trials.response, coin))
    return {
        "chance": fp.fit(fp.Guessing(), trials, **QUICK),
        "mine": fp.fit(LEARNER, trials, **QUICK),
    }


def test_a_subject_or_block_without_a_scored_trial_is_not_classified(fits):
    trials = fits["mine"].trials.take([0, 1, 2])
    silent = (trials.owner == 2) | ((trials.owner == 0) & (trials.position >= 32))
    trials = replace(trials, response=np.where(silent, -1, trials.response))
    models = {name: fit.model for name, fit in fits.items()}
    whole = fp.compare(
        {k: fp.fit(x, trials, **QUICK) for k, x in models.items()}, method="evidence"
    )
    assert list(whole.assignments()["subject"]) == [1, 2] and "Of 2 subjects" in whole.verdict()
    blocks = fp.classify(trials, models, per=32, **QUICK)
    assert list(blocks.assignments()["subject"]) == [1, 2, 2] and blocks.reliable
    assert blocks.overall()["subjects_best"].sum() == 3
    assert_tidy(fp.plot_comparison(blocks))


def test_evidence_finds_who_guesses(fits):
    chosen = fp.compare(fits, method="evidence")
    assert (
        chosen.best == "mine" and chosen.reliable and "mine for 9, chance for 3" in chosen.verdict()
    )
    assert chosen.assignments()["model"].tolist() == ["mine"] * 9 + ["chance"] * 3
    overall, each = chosen.overall().set_index("model"), chosen.by_subject()
    assert overall["frequency"]["mine"] == pytest.approx(10 / 14, abs=0.04)
    assert overall["log_evidence"]["chance"] == pytest.approx(12 * 64 * np.log(0.5))
    np.testing.assert_allclose(each.groupby("subject")["probability"].sum(), 1)
    assert len(chosen.summary()) == 2 + 24


def with_groups(fits, **columns):
    trials = fits["mine"].trials
    table = pd.DataFrame({name: np.repeat(list(x), trials.counts) for name, x in columns.items()})
    return {name: replace(fit, trials=replace(trials, table=table)) for name, fit in fits.items()}


def test_groups_get_their_own_frequencies_and_a_bayes_factor(fits, tmp_path):
    fits = with_groups(fits, arm="a" * 9 + "b" * 3, site="xyz" * 4, lab="l" * 12)
    sure = np.where(np.arange(12) < 9, 0.0, -200.0)  # so that the posteriors are beta distributions
    fits["mine"] = replace(
        fits["mine"], posterior=replace(fits["mine"].posterior, log_evidence=sure)
    )
    for by, counts in (("arm", [(9, 0), (0, 3)]), ("site", [(3, 1)] * 3)):
        chosen = fp.compare(fits, method="evidence", by=by)
        alpha = np.add(counts, 1)
        expected = special.beta(*alpha.T).prod() / special.beta(10, 4)
        assert chosen.group_differences()["bayes_factor"].item() == pytest.approx(
            expected, rel=0.02
        )
        shares = chosen.overall().query("model == 'mine'")["frequency"]
        np.testing.assert_allclose(shares, alpha[:, 0] / alpha.sum(axis=1), atol=0.01)
        assert ("favours different frequencies" in chosen.verdict()) == (by == "arm")
        assert_tidy(fp.plot_comparison(chosen, width=3.4))
    assert chosen.assignments()["group"].tolist() == list("xyz" * 4)
    assert "Bayes factor" in report(chosen, tmp_path).text("verdict")
    again = fp.compare(fits, method="evidence", by="site", workers=1)
    pd.testing.assert_frame_equal(again.summary(), chosen.summary())
    for options, message in (
        ({"method": "evidence", "by": "feedback"}, "feedback changes within"),
        ({"method": "evidence", "by": "lab"}, "2 to 64 groups"),
        ({"method": "loo", "by": "arm"}, "by applies to"),
    ):
        with pytest.raises(fp.InputError, match=message):
            fp.compare(fits, **options)


def test_groups_are_compared_in_each_block():
    models = {"chance": fp.Guessing(), "bound": fp.Bound()}
    found = fp.classify(switching(), models, by="subject", **QUICK)
    assert len(found.overall()) == 3 * 4 * 2
    # Four people who each use the same strategy, apart against together: (1/2)^4 / (1/5).
    np.testing.assert_allclose(found.group_differences()["bayes_factor"][1:], 5 / 16, rtol=0.02)
    assert "In block 3 and group 2, bound is" in found.verdict()
    assert_tidy(fp.plot_comparison(found))


def test_evidence_that_is_missing_or_poor_is_named(fits):
    fit = fits["mine"]
    rough = replace(fit.posterior, log_evidence_mcse=np.where(np.arange(12) == 4, 2.0, 0.01))
    found = fp.compare(fits | {"mine": replace(fit, posterior=rough)}, method="evidence")
    assert not found.reliable and "mine cannot be trusted for subject 5" in found.verdict()
    lost = replace(fit.posterior, log_evidence=np.full(12, np.nan))
    with pytest.raises(fp.InputError, match="no log evidence for 12 subjects"):
        fp.compare(fits | {"mine": replace(fit, posterior=lost)}, method="evidence")
    pooled = replace(fit, posterior=replace(lost, hyper=np.zeros((1000, 2))), structure=INDEPENDENT)
    with pytest.raises(fp.InputError, match="'mine' is pooled"):
        fp.compare(fits | {"mine": pooled}, method="evidence")
    with pytest.raises(fp.InputError, match="min_trials"):
        fp.compare(fits, method="evidence", min_trials=4)


def test_units_and_the_order_of_categories_do_not_keep_fits_apart(fits):
    frame, roles = fits["mine"].trials.to_frame(), ["feedback", "response", "subject"]
    other = frame.assign(height=(frame["height"] / 2.54 + 7).round(4), position=-frame["position"])
    other[roles[:2]] = other[roles[:2]].replace({0: "z", 1: "a"})
    one, two = (
        fp.fit(
            LEARNER,
            fp.read_trials(x, features=["height", "position"], **{k: k for k in roles}),
            **QUICK,
        )
        for x in (frame, other)
    )
    assert not np.array_equal(one.trials.response, two.trials.response)
    assert abs(fp.compare({"cm": one, "inches": two}, method="loo").overall()["elpd_diff"][1]) < 1


def test_times_in_seconds_and_milliseconds_compare():
    frame = fp.simulate(fp.Confidence(), seed=1).head(60).to_frame()
    one, two, other = (
        fp.fit(
            fp.Confidence(),
            fp.read_trials(frame.assign(rt=rt), confidence="confidence", rt="rt"),
            **QUICK,
        )
        for rt in (frame["rt"], frame["rt"] * 1000, frame["rt"] + 1)
    )
    found = fp.compare({"s": one, "ms": two}, method="evidence").overall()
    assert np.ptp(found["log_evidence"]) < 0.3
    with pytest.raises(fp.InputError, match="rt columns"):
        fp.compare({"s": one, "later": other})


def test_a_report_says_first_that_the_winner_misses(fits, tmp_path):
    trials = fits["mine"].trials.take(slice(9))
    blunt = fp.fit(fp.Prototype(fixed={"r": 6, "q": 0.05}), trials, **QUICK)
    rivals = {"chance": fp.fit(fp.Guessing(), trials, **QUICK), "blunt": blunt}
    poor, cautions = fp.compare(rivals, method="loo"), []
    page = report([blunt, poor], tmp_path, checks=False, on_caution=cautions.append)
    assert poor.decisive and page.statuses[0] == "caution"
    assert cautions[0].startswith("Even the best of these models, blunt, misses")
    assert "The blunt model was fitted" in page.text("verdict")
    good = fp.compare(rivals | {"sharp": fp.fit(LEARNER, trials, **QUICK)}, method="evidence")
    assert report(good, tmp_path).status("Fit of the best model") == "pass"
    table = good.goodness_of_fit().set_index("model")
    observed = (trials.response == trials.feedback).reshape(9, 8, 8).mean((0, 2))
    assert table["rmsd"]["chance"] == pytest.approx(
        np.sqrt(np.mean((observed - 0.5) ** 2)), abs=0.01
    )
    assert table["consistent"].to_dict() == {"sharp": True, "blunt": False, "chance": False}
    halves = good.goodness_of_fit(by="feedback").query("model == 'blunt'")
    curves = good.predictive("blunt", by="feedback").learning_curves
    assert halves["feedback"].tolist() == ["0", "1"]
    np.testing.assert_allclose(halves["rmsd"] ** 2, [np.mean(x.group.excess**2) for x in curves])
    text = report([good, *rivals.values()], tmp_path, checks=False).text("verdict")
    assert text.index("The blunt model") < text.index("The chance model")
    ends = good.overall()[["frequency_q5", "frequency_q95"]].to_numpy()
    assert has_line(fp.plot_comparison(good).axes[0], x=ends.ravel())
    (axes,) = (figure := fp.plot_learning_curves(good)).axes
    assert "90% band of sharp" in [key.get_text() for key in figure.legends[0].texts]
    assert has_line(axes, y=observed)
    assert has_line(axes, y=good.predictive("blunt").learning_curves[0].group.quantiles[2])


def test_300_people_and_8_models_fit_in_a_column(fits):
    fit, evidence = fits["chance"], np.random.default_rng(1).normal(0, 3, (8, 300))
    everyone = replace(fit.trials.take([0] * 300), subjects=np.arange(300))
    checks = fp.fit(fp.Guessing(), everyone, **QUICK).posterior
    many = {
        f"strategy number {m}": replace(
            fit,
            trials=everyone,
            posterior=replace(checks, log_evidence=x, log_evidence_mcse=np.zeros(300)),
        )
        for m, x in enumerate(evidence)
    }
    chosen = Selection.of(many)
    figure = fp.plot_comparison(chosen, width=3.4)
    assert_tidy(figure)
    stack = np.array([x.get_data().values - x.get_data().baseline for x in figure.axes[1].patches])
    assert figure.get_figheight() < 6 and (np.diff(stack.argmax(0)) >= 0).all()
    np.testing.assert_allclose(stack.sum(1), chosen.probability.sum(0))
    counts = chosen.overall().set_index("model")["subjects_best"]
    assert counts.to_dict() == chosen.assignments()["model"].value_counts().to_dict()
    assert counts.tolist() != np.bincount(chosen.log_evidence.argmax(1)).tolist()
    assert all(f"{model} for {n}" in chosen.verdict() for model, n in counts.items())


def switching(people=4):
    """Each guesses for 100 trials, follows x for 100, and then the diagonal for 130."""
    rng, trial = np.random.default_rng(1), np.tile(np.arange(330), people)
    x, y, coin, noise = rng.normal(size=(4, len(trial)))
    felt = np.select([trial < 100, trial < 200], [coin, x], x + y) + 0.3 * noise
    frame = pd.DataFrame({"subject": np.repeat(range(people), 330), "x": x, "y": y})
    frame = frame.assign(
        feedback=np.where(x + y > 0, "B", "A"),
        response=np.where(felt > 0, "B", "A"),
        part=np.where(trial % 2, "odd", "even"),
    )
    roles = {name: name for name in ("feedback", "response", "subject")}
    return fp.read_trials(frame, features=["x", "y"], **roles)


def test_blocks_may_be_runs_or_columns():
    trials, models = switching(2), {"chance": fp.Guessing(), "biased": fp.Guessing(bias=True)}
    for per, counts in ((100, [100, 100, 130]), (130, [130, 130, 70]), ("part", [165, 165])):
        found = fp.classify(trials, models, per=per, **QUICK)
        assert found.fits["chance"].trials.counts.tolist() == counts * 2
    odd = found.fits["biased"].trials.select("1, block odd")
    assert np.array_equal(odd.response, trials.response[331::2]) and found.blocks == ["even", "odd"]
    for per in (1, "nothing", 2.5):
        with pytest.raises(fp.InputError, match="per"):
            fp.classify(trials, models, per=per)


def test_steady_learners_are_classed_as_learners_in_every_block():
    rng = np.random.default_rng(1)
    stimuli = pd.DataFrame(np.indices([2, 16]).reshape(2, -1).T, columns=["a", "b"])
    stimuli["kind"] = stimuli["a"] ^ (rng.random(32) < 0.25)  # a rule with exceptions
    task = fp.Task.from_table(stimuli, features=["a", "b"], category="kind").replace(blocks=4)
    models = {"exemplar": fp.Exemplar(), "rule": fp.Bound(features=["a"])}
    trials = fp.simulate(models["exemplar"], task, n=8, params={"c": 20}, seed=1)
    later = fp.classify(trials, models, per=32, **QUICK).assignments().query("block != '1'")
    assert (later["model"] == "exemplar").all()
    restarted = replace(trials, restart=trials.position % 32 == 0)  # the negative control
    later = fp.classify(restarted, models, per=32, **QUICK).assignments().query("block != '1'")
    assert (later["model"] == "rule").mean() > 0.5


@pytest.mark.parametrize("per", [16, "feedback"])
def test_a_block_has_the_terms_that_its_trials_have_in_the_whole_sequence(per):
    trials = fp.simulate(LEARNER, n=2, seed=1)
    trials = replace(trials, restart=trials.position % 32 == 0).score_where("trial > 16")
    models = {"learner": LEARNER, "bound": fp.Bound(), "chance": fp.Guessing()}
    found = fp.classify(trials, models, per=per, **QUICK)
    block = trials.position // 16 + 1 if per == 16 else trials.feedback
    terms = LEARNER.log_likelihood(trials.score_where(None), {"r": 2}, pointwise=True)[0]
    expected = pd.Series(terms)[trials.scored].groupby([pd.Series(trials.owner), pd.Series(block)])
    blocks = found.fits["learner"].trials
    totals = LEARNER.log_likelihood(blocks, {"r": 2}, by_subject=True)[0]
    np.testing.assert_allclose(totals, expected.sum())
    assert found.blocks == (["2", "3", "4"] if per == 16 else ["0", "1"])
    # The bound was fitted to the blocks without their history, which must make no difference.
    again = fp.fit(fp.Bound(), blocks, **QUICK).posterior.log_evidence
    np.testing.assert_allclose(found.fits["bound"].posterior.log_evidence, again, atol=0.3)


def test_every_block_is_classified_by_its_bound(tmp_path):
    found = fp.classify(switching(), **QUICK)
    models = found.assignments().pivot(index="subject", columns="block", values="model")
    assert models["1"].str.endswith("guessing").all()
    assert (models["2"] == "rule_x").all() and (models["3"] == "linear").all()
    assert len(found.overall()) == 3 * 7 and "In block 3, linear is" in found.verdict()
    assert_tidy(fp.plot_comparison(found, width=3.4))
    assert len(report(found, tmp_path).figures) == 1
    with pytest.raises(fp.InputError, match="this report runs none"):
        report(found, tmp_path, by="part")
