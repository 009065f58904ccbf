"""Each figure draws the numbers of its result, and keeps every label inside its bounds."""

import subprocess
import sys
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy import stats

import fastproto as fp
from fastproto.checks.crosscheck import Crosscheck
from fastproto.report.figures import marks
from fastproto.report.figures.labels import wrapped
from fastproto.studies.running.table import ReplicationTable
from tests.support.report_pages import assert_tidy, has_line, report

MODEL, SHORT = fp.Prototype(priors="chapter"), fp.Task.kruschke(blocks=4)
QUICK = {"seed": 1, "draws": 1000, "workers": 1}


@pytest.fixture(scope="module")
def fit():
    return fp.fit(MODEL, fp.simulate(MODEL, SHORT, n=3, seed=1), seed=1, draws=2000)


@pytest.fixture(scope="module")
def chained(fit):
    """Independent draws, which are as good as perfect chains."""
    checks = fit.posterior.diagnostics
    r_hat = np.broadcast_to([[1.0], [1.005], [1.0]], checks.r_hat.shape)
    checks = replace(checks, sampler=np.full(3, "emcee", object), r_hat=r_hat)
    return replace(fit, posterior=replace(fit.posterior, diagnostics=checks))


@pytest.fixture(scope="module")
def calibration():
    return fp.sbc(MODEL, SHORT, n=100, scenarios=["static", "drift"], **QUICK)


def test_predictive_bands_are_the_checks_own(fit):
    check = fp.posterior_predictive(fit, n=100)
    curve = check.curves["accuracy by block"]
    for subject, bands in ((None, curve.group), (2, curve.subjects[1])):
        figure = fp.plot_predictive(check, subject=subject)
        axes = figure.axes[1]
        assert has_line(axes, curve.x, bands.observed)
        assert has_line(axes, curve.x, bands.quantiles[2])
        for band, rows in zip(axes.collections, ([0, 4], [1, 3]), strict=True):
            assert set(band.get_paths()[0].vertices[:, 1]) == set(bands.quantiles[rows].flat)
    assert_tidy(figure)
    assert_tidy(fp.plot_trials(fit.trials))


def test_an_ellipse_holds_90_percent_of_the_belief(fit):
    model = fp.Prototype(noise_shape=[[1, 0.7], [0.7, 2]], fixed={"r": 0.8, "q": 0.05})
    figure = fp.plot_prototypes(fp.fit(model, fit.trials, seed=1), subject=2)
    states = model.trajectory(fit.trials.select(2), {})
    path, last = states[["mean_1_height", "mean_1_position"]].to_numpy(), states.iloc[-1]
    assert has_line(figure.axes[0], *path.T) and has_line(figure.axes[2], y=path[:, 1])
    covariance = [[last.var_1_height, last.cov_1], [last.cov_1, last.var_1_position]]
    outline = figure.axes[0].lines[-2].get_xydata() - path[-1]
    squared = np.sum(outline @ np.linalg.inv(covariance) * outline, axis=1)
    np.testing.assert_allclose(stats.chi2(2).cdf(squared), 0.9, atol=1e-4)
    assert_tidy(figure)


def test_prototypes_of_one_feature_and_a_later_series(fit):
    frame = fit.trials.to_frame().rename(columns={"subject": "series"})
    names = {name: name for name in ("feedback", "response", "series")}
    result = fp.fit(MODEL, fp.read_trials(frame, features="height", **names), seed=1)
    (axes,) = fp.plot_prototypes(result, series=2).axes
    assert has_line(axes, x=np.arange(33, 65))
    with pytest.raises(fp.InputError, match="series is limited to 3"):
        fp.plot_prototypes(result, series=4)


@pytest.mark.parametrize("law", [stats.norm(3, 0.2), stats.uniform(0, 1)])
def test_densities_are_right_up_to_a_bound(law):
    x, y = marks.density(law.rvs(200_000, random_state=1))
    np.testing.assert_allclose(y, law.pdf(x), atol=0.04 * y.max())


def test_a_band_shows_at_a_point_between_two_gaps():
    axes, x = Figure().subplots(), np.array([0, 1, np.nan, 5, np.nan, 9, 10])
    marks.bands(axes, x, np.arange(5)[:, None] + 0 * x, "blue")
    extents = [path.get_extents().extents for path in axes.collections[0].get_paths()]
    np.testing.assert_allclose(extents, [[0, 0, 1, 4], [4.9, 0, 5.1, 4], [9, 0, 10, 4]])


def test_posteriors_and_intervals(fit):
    figure = fp.plot_subjects(fit, parameters=["q"])
    (axes,) = figure.axes
    rows = fit.summary().query("parameter == 'q'")
    assert has_line(axes, rows["q50"], [0, 1, 2]) and has_line(axes, fit.trials.truth["q"])
    assert has_line(axes, rows[["q5", "q95"]].to_numpy().ravel())
    assert [tick.get_text() for tick in axes.get_yticklabels()] == ["1", "2", "3"]
    one = fp.plot_posterior(fit, subject=3)
    means = [np.trapezoid(x * y, x) for x, y in (line.get_data() for line in one.axes[1].lines[:2])]
    assert means == pytest.approx([-2, fit.draws["log_q"][2].mean()], abs=0.03)
    pairs = fp.plot_pairs(fit, subject=2)
    assert set(pairs.axes[0].lines[0].get_ydata()) <= set(fit.draws["log_q"][1])
    for each in (figure, one, pairs, fp.plot_posterior(fit)):
        assert_tidy(each)


def test_a_posterior_is_drawn_on_the_scale_that_was_named(fit):
    figure = fp.plot_posterior(fit, subject=3, parameters=["r", "log_q"])
    assert [(x.get_xlabel(), x.get_xscale()) for x in figure.axes] == [
        ("r", "log"),
        ("log_q", "linear"),
    ]
    r, density = figure.axes[0].lines[1].get_data()
    mean = np.trapezoid(np.log(r) * density, np.log(r))
    assert mean == pytest.approx(fit.draws["log_r"][2].mean(), abs=0.03)
    assert_tidy(figure)


@pytest.mark.filterwarnings("ignore::fastproto.ConvergenceWarning")
def test_a_population_is_drawn_behind_its_subjects(fit):
    pooled = fp.fit(MODEL, fit.trials, pooling="partial", seed=1, draws=1000)
    centre = np.median(pooled.posterior.population["pop_log_q_mean"])
    assert has_line(fp.plot_subjects(pooled).axes[1], x=[centre, centre])
    names = list(pooled.posterior.population)
    assert [axes.get_xlabel() for axes in fp.plot_posterior(pooled).axes] == names
    assert [axes.get_title("left") for axes in fp.plot_traces(pooled).axes] == names


def test_ranks_show_a_stuck_chain(fit, chained):
    for plot in (fp.plot_traces, fp.plot_ranks):
        with pytest.raises(fp.InputError, match="no chains"):
            plot(fit)
        assert plot(chained).get_suptitle() == "Subject 2"
        assert_tidy(plot(chained))
    theta = chained.posterior.theta.copy()
    theta[1, :500, 0] += 50
    stuck = replace(chained, posterior=replace(chained.posterior, theta=theta))
    apart, mixed = (axes.lines[0].get_ydata() for axes in fp.plot_ranks(stuck).axes)
    assert (apart[1], apart[-1]) == (0, 1) and np.abs(mixed - 0.25).max() < 0.12


def test_scores_and_sensitivity(fit):
    future = fp.lfo(fit, min_trials=28, exact=True)
    rows, figure = future.to_frame().query("subject == 2"), fp.plot_lfo(future, subject=2)
    assert has_line(figure.axes[0], rows["trial"], rows["elpd"])
    assert has_line(figure.axes[1], x=rows.query("refit")["trial"])
    score, pit, check = fp.loo(fit), fp.loo_pit(fit), fp.sensitivity(fit)
    assert has_line(fp.plot_loo(score).axes[1], y=score.pareto_k.reshape(3, -1).max(axis=0))
    gap = np.abs(fp.plot_pit(pit).axes[1].lines[-1].get_ydata()).max()
    assert gap == pytest.approx(pit.summary()["distance"][0], abs=0.006)
    lines = fp.plot_sensitivity(check).axes[0].lines[:-1]
    assert {x for line in lines for x in line.get_xdata()} == set(check.summary()["prior"])
    for each in (figure, fp.plot_loo(score), fp.plot_pit(pit), fp.plot_sensitivity(check)):
        assert_tidy(each)


def test_comparison_and_crosscheck(fit):
    other = fp.fit(fp.Prototype(priors={"log_q": fp.Normal(1, 1)}), fit.trials, seed=2)
    comparison = fp.compare({"usual": fit, "a rather long name": other}, method="loo")
    figure = fp.plot_comparison(comparison)
    assert has_line(figure.axes[0], x=comparison.overall()["elpd_diff"])
    assert has_line(figure.axes[1], x=comparison.by_subject()["elpd_diff"][1::2])
    check = Crosscheck(fit=fit, stan_fit=other, likelihood_difference=0, seconds=1, stan_seconds=1)
    overlay = fp.plot_crosscheck(check, subject=1)
    assert has_line(overlay.axes[1], *marks.density(other.draws["log_q"][0]))
    assert has_line(overlay.axes[-1], y=check.summary()["z"])
    assert_tidy(figure)
    assert_tidy(overlay)


def test_calibration_figures_keep_scenarios_apart(calibration):
    chosen = "scenario == 'drift' and parameter == 'log_q'"
    ecdf, ranks = fp.plot_sbc_ecdf(calibration), fp.plot_sbc_ranks(calibration)
    assert has_line(ecdf.axes[3], y=calibration.ecdf().query(chosen)["difference"])
    counts = list(calibration.histogram(bins=10).query(chosen)["count"])
    assert has_line(ranks.axes[3], y=[counts[0], *counts])
    rounds = calibration.rounds().query("scenario == 'drift'")
    recovery, trouble = fp.plot_recovery(calibration), fp.plot_trouble(calibration)
    assert has_line(recovery.axes[3], rounds["true_log_q"], rounds["mean_log_q"])
    assert trouble.axes[3].collections[0].get_array().min() == rounds["ess"].min()
    for figure in (ecdf, ranks, recovery, trouble):
        assert_tidy(figure)


def test_a_figure_does_not_grow_with_the_replications(calibration):
    def points(copies):
        table = ReplicationTable(calibration.record["columns"], 2, 100 * copies)
        table.done[:] = True
        for name, x in table.numbers.items():
            x[:] = np.tile([cell.numbers[name] for cell in calibration.cells], copies)
        study = fp.Calibration(calibration.record | {"n": 100 * copies}, table)
        return sum(len(line.get_xdata()) for line in fp.plot_recovery(study).axes[0].lines)

    assert points(150) == points(600) < 500


def test_design_and_confusion():
    study = fp.design(MODEL, blocks=[4, 1], precision={"log_q": 9}, n=10, **QUICK)
    figure = fp.plot_design(study)
    rows = study.summary().query("parameter == 'log_q'").sort_values("blocks")
    assert has_line(figure.axes[0], [1, 4], rows["width"]) and has_line(figure.axes[0], y=[9, 9])
    rivals = fp.recover_models({"learning": MODEL, "guessing": fp.Guessing()}, n=20, **QUICK)
    confusion = fp.plot_confusion(rivals)
    written = {text.get_position(): text.get_text() for text in confusion.axes[0].texts}
    assert written[1, 0] == f"{100 * rivals.confusion().loc['learning', 'guessing']:.0f}"
    assert_tidy(figure)
    assert_tidy(confusion)


def test_mistakes_are_explained(fit):
    for name in (name for name in fp.__all__ if name.startswith("plot_")):
        with pytest.raises(fp.InputError, match=r"must come from .* got str"):
            getattr(fp, name)("results")
    with pytest.raises(fp.InputError, match="No subject 'Z'"):
        fp.plot_posterior(fit, subject="Z")
    with pytest.raises(fp.InputError, match=r"'log_r'.* got 'speed'"):
        fp.plot_subjects(fit, parameters=["speed"])


def test_a_report_needs_neither_pyplot_nor_arviz(tmp_path):
    code = (
        "import sys, fastproto as fp; model = fp.Prototype();"
        "fp.write_report(fp.fit(model, fp.simulate(model, seed=1), seed=1), sys.argv[1]);"
        "print({'matplotlib.pyplot', 'arviz', 'scipy.stats'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, tmp_path / "report.html"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "set()\n"


def test_pairs_leave_out_a_contrast_that_follows_from_the_others(with_effects):
    assert "pop_log_r_stage_test_vs_learning_mean" in with_effects.posterior.population
    shown = "".join(x.get_xlabel() + x.get_ylabel() for x in fp.plot_pairs(with_effects).axes)
    shown = shown.replace("\n", "")
    assert "_vs_intervention" in shown and "test_vs_learning" not in shown


def test_a_design_of_many_parameters_is_drawn_by_its_goals():
    model = fp.Prototype(attention=True, lapse=True, temperature=True)
    study = fp.design(model, blocks=[1, 2], precision={"lapse": 1}, n=4, **QUICK)
    assert [axes.get_title("left") for axes in fp.plot_design(study).axes] == ["lapse"]
    assert len(fp.plot_design(study, parameters=study.parameters).axes) > 9


def test_pairs_leave_out_weights_that_only_mirror_each_other(fit):
    attending = fp.fit(fp.Prototype(attention=True), fit.trials.take([0]), seed=1, draws=1000)
    shown = [(axes.get_xlabel(), axes.get_ylabel()) for axes in fp.plot_pairs(attending).axes]
    assert ("log_r", "w_height") in shown and "w_position" not in np.ravel(shown)


@pytest.mark.parametrize("options", [{}, {"attention": True}, {"lapse": True, "temperature": True}])
def test_the_prior_of_a_bias_is_drawn_smooth_wherever_it_stands(options):
    model = fp.Prototype(bias=True, **options)
    fit = fp.fit(model, fp.simulate(model, SHORT, seed=1), **QUICK)
    x, y = fp.plot_posterior(fit, parameters="bias_0").axes[0].lines[0].get_data()
    np.testing.assert_allclose(y, stats.norm(0, 0.5).pdf(x), atol=0.025)


def test_prototypes_are_the_same_when_taken_a_few_draws_at_a_time(fit, monkeypatch):
    whole = fp.plot_prototypes(fit).axes[1].lines[0].get_ydata()
    monkeypatch.setattr("fastproto.checks.trialwise.windows.THREAD_CELLS", 3000)
    np.testing.assert_allclose(fp.plot_prototypes(fit).axes[1].lines[0].get_ydata(), whole)


def many_kinds(features, categories):
    """A fit to every stimulus of some binary features, dealt out among the categories."""
    table = pd.DataFrame(np.indices([2] * features).reshape(features, -1).T).add_prefix("f")
    names = list(table)
    table["kind"] = [f"c{i % categories:02}" for i in table.index]
    task = fp.Task.from_table(table, features=names, category="kind", blocks=2)
    return fp.fit(MODEL, fp.simulate(MODEL, task, seed=1), **QUICK)


def test_every_stimulus_with_feedback_is_named():
    trials = many_kinds(5, 2).trials
    for untaught, shown in ((0, 32), (20, 12)):
        some = replace(trials, feedback=np.where(trials.stimulus < untaught, -1, trials.feedback))
        figure = fp.plot_trials(some)
        names = {tick.get_text() for tick in figure.axes[2].get_xticklabels()}
        assert len(names) == shown and names <= {f"{i:05b}" for i in range(32)}
        assert figure.axes[2].get_xlabel().replace("\n", " ") == "stimulus (f0, f1, f2, f3, f4)"
        assert_tidy(figure)


def test_of_many_categories_a_few_are_drawn_and_each_can_be_told_apart():
    fit = many_kinds(6, 40)
    figure = fp.plot_prototypes(fit)
    assert figure.get_suptitle() == "Subject 1, 6 of 40 categories, 2 of 6 features"
    (legend,) = figure.legends
    assert [key.get_text() for key in legend.texts] == [f"category c0{i}" for i in range(6)]
    assert len({line.get_color() for line in legend.legend_handles}) == 6
    assert figure.axes[0].get_title("left").split()[3:] == ["trials", "14,", "52,", "128"]
    assert_tidy(figure)
    (legend,) = fp.plot_prototypes(fit, categories=["c39", "c07"]).legends
    assert [key.get_text() for key in legend.texts] == ["category c39", "category c07"]
    with pytest.raises(fp.InputError, match="categories must be from 1 to 6"):
        fp.plot_prototypes(fit, categories=fit.trials.layout.categories)


def test_prototypes_are_drawn_on_the_features_that_separate_them():
    table = pd.DataFrame(np.indices([2] * 4).reshape(4, -1).T).add_prefix("f")
    task = fp.Task.from_table(table.assign(kind=table.f3), features=list(table), category="kind")
    model = fp.Prototype(fixed={"r": 1, "q": 0})
    figure = fp.plot_prototypes(fp.fit(model, fp.simulate(model, task, seed=1), **QUICK))
    assert figure.axes[0].get_ylabel() == "f3"


def test_a_mean_says_how_few_subjects_reach_its_last_points(fit):
    table = fit.trials.to_frame().assign(group="A").query("subject == 1 or block < 3")
    columns = {name: name for name in ("subject", "block", "feedback", "response")}
    trials = fp.read_trials(table, features=["height", "position"], **columns)
    (legend,) = fp.plot_trials(trials, by="group").legends
    assert [key.get_text() for key in legend.texts] == ["A (n = 1 to 3)"]
    for result, whom in ((fp.fit(MODEL, trials, **QUICK), "1 to 3"), (fit, "3")):
        figure = fp.plot_predictive(fp.posterior_predictive(result, n=20))
        assert figure.get_suptitle() == f"Mean of {whom} subjects"


def test_a_long_name_is_shown_whole(chained):
    name = "effect_log_r_condition_relearn_vs_new_learn"
    draws = dict(
        zip([*"abcdefg", name], np.random.default_rng(0).normal(size=(8, 2000)), strict=True)
    )
    fit = replace(chained)
    vars(fit)["draws"] = {key: np.tile(x, (3, 1)) for key, x in draws.items()}
    check = fp.sensitivity(chained)
    check.table["parameter"] = name
    for figure in (
        fp.plot_pairs(fit, parameters=["a", name, "b", "c"]),
        fp.plot_traces(fit, parameters=["a", "b", name]),
        fp.plot_sensitivity(check),
    ):
        assert_tidy(figure)
        assert name in [text.get_text().replace("\n", "") for text in figure.findobj(Text)]


@pytest.mark.parametrize("inches", [1.0, 1.2, 1.4, 1.6, 1.8])
def test_a_name_is_broken_between_its_phrases(inches):
    lines = wrapped("effect_log_r_phase_2_vs_0_group_B_vs_A", inches)
    assert "\n" in lines and all(x in lines for x in ("log_r", "phase_2_vs_0", "group_B_vs_A"))


def test_figures_fit_a_journals_column(fit, chained):
    check, comparison = (
        fp.posterior_predictive(fit, n=20),
        fp.compare({"a": fit, "b": fit}, method="loo"),
    )
    results = {
        fp.plot_trials: fit.trials,
        fp.plot_predictive: check,
        fp.plot_generalisation: check,
        fp.plot_traces: chained,
        fp.plot_pit: fp.loo_pit(fit),
        fp.plot_loo: comparison.scores["a"],
        fp.plot_sensitivity: fp.sensitivity(fit),
        fp.plot_comparison: comparison,
        fp.plot_learning_curves: comparison,
    } | dict.fromkeys([fp.plot_posterior, fp.plot_subjects, fp.plot_pairs, fp.plot_prototypes], fit)
    for plot, result in results.items():
        figure = plot(result, width=3.4)
        assert figure.get_figwidth() == 3.4 and min(x.bbox.width for x in figure.axes) > figure.dpi
        assert_tidy(figure)
    with pytest.raises(fp.InputError, match="width must be from 3"):
        fp.plot_trials(fit.trials, width=340)


@pytest.fixture(scope="module")
def with_effects():
    """24 people in two groups and three stages, whose 14 population rows have long names."""
    stages = ("intervention", "learning", "test")
    a, b, c = (fp.Task.kruschke(blocks=1, conditions={"stage": x}) for x in stages)
    model = fp.Prototype(depends_on={"log_r": "stage"})
    trials = fp.simulate(model, a.then(b).then(c), n=24, pooling="partial", effect={}, seed=1)
    trials = replace(trials, table=trials.to_frame().replace({"A": "relearn", "B": "new_learn"}))
    with warnings.catch_warnings(action="ignore", category=fp.ConvergenceWarning):
        return fp.fit(model, trials, pooling="partial", covariates=["group"], **QUICK)


def test_effects_add_up_to_the_rows_that_are_reported(with_effects, tmp_path):
    rows = with_effects.posterior.population
    figure = fp.plot_effects(with_effects, width=3.4)
    for sign in (-0.5, 0.5):
        log_r, log_q, *shifts = (
            rows[f"pop_{x}_mean"] + sign * rows[f"effect_{x}_group_relearn_vs_new_learn"]
            for x in ["log_r", "log_q"]
            + [f"log_r_stage_{stage}_vs_intervention" for stage in ("learning", "test")]
        )
        stages = log_r + np.array([0 * log_r, *shifts]) - sum(shifts) / 3
        assert has_line(figure.axes[0], y=np.median(stages, axis=1))
        assert has_line(figure.axes[1], y=[np.median(log_q)])
        drawn = np.array(figure.axes[0].collections[sign > 0].get_segments())[..., 1]
        np.testing.assert_allclose(drawn.T, np.quantile(stages, [0.05, 0.95], axis=1))
    assert_tidy(figure)
    assert "by condition and group" in report(with_effects, tmp_path, checks=False).text()


def test_effects_of_numbers_without_pooling(fit):
    with pytest.raises(fp.InputError, match="no effects to draw"):
        fp.plot_effects(fit)
    model = fp.Prototype(fixed={"q": 0}, depends_on={"log_r": "trial"})
    sloped = fp.fit(model, fit.trials, **QUICK)
    (axes,) = fp.plot_effects(sloped).axes
    means = sloped.group_fit().posterior.population
    for sign, drawn in zip((-1, 1), axes.collections[0].get_segments(), strict=True):
        each = means["pop_log_r_mean"] + sign * means["pop_log_r_trial_mean"]
        np.testing.assert_allclose(drawn[:, 1], np.quantile(each, [0.05, 0.95]))
    assert [x.get_text() for x in axes.get_xticklabels()] == ["7.267", "25.73"]


def test_a_population_with_effects_fits_one_column_of_one_page(with_effects):
    check = fp.posterior_predictive(with_effects, by=["group", "stage"], n=20)
    of_fits = [fp.plot_posterior, fp.plot_traces, fp.plot_ranks, fp.plot_pairs, fp.plot_subjects]
    results = dict.fromkeys(of_fits, with_effects) | {
        fp.plot_predictive: check,
        fp.plot_generalisation: check,
        fp.plot_sensitivity: fp.sensitivity(with_effects),
    }
    figures = {plot: plot(result, width=3.4) for plot, result in results.items()}
    for figure in figures.values():
        assert_tidy(figure)
    names = [axes.get_xlabel().replace("\n", "") for axes in figures[fp.plot_posterior].axes]
    assert names == list(with_effects.posterior.population)
    assert figures[fp.plot_traces].get_suptitle() == "Population, 12 of 13 parameters"
    assert "2 of 3 statistics" in figures[fp.plot_predictive].get_suptitle().replace("\n", " ")
    assert len(fp.plot_traces(with_effects, parameters=names, width=3.4).axes) == 13
    assert len(fp.plot_predictive(check).axes) == 18
