"""`read_trials`, and the reader of a task's stimulus table."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from fastproto import limits
from fastproto.data.layout import Layout
from fastproto.data.reading import options
from fastproto.data.reading.choices import read_answer_key, read_choices
from fastproto.data.reading.features import distinct_rows, read_features
from fastproto.data.reading.joining import load_table
from fastproto.data.reading.lookups import (
    stimuli_shown,
    with_stimulus_columns,
    with_subject_columns,
)
from fastproto.data.reading.options import OneOrMore, column_names, label_list
from fastproto.data.reading.ordering import trial_order
from fastproto.data.reading.plausibility import check_columns, check_keys
from fastproto.data.reading.ratings import read_ratings
from fastproto.data.reading.rewards import check_behaviour, read_rewards, reward_scale
from fastproto.data.reading.sources import Source
from fastproto.data.reading.times import read_times
from fastproto.data.tables.expressions import matching_rows, scored_rows, with_derived
from fastproto.data.trials import ABSENT, Trials
from fastproto.errors import InputError, as_list, require_count


def read_trials(
    source: Source | Iterable[Source],
    *,
    features: OneOrMore = None,
    nominal: OneOrMore = None,
    feedback: str | None = None,
    correct: str | None = None,
    category: str | None = None,
    response: str | None = None,
    reward: str | None = None,
    loss: str | None = None,
    outcomes: OneOrMore | Mapping[object, str] = None,
    subject: OneOrMore = None,
    trial: str | None = None,
    series: OneOrMore = None,
    restart_where: str | None = None,
    restart_on_change: OneOrMore = None,
    block: OneOrMore = None,
    confidence: str | None = None,
    rt: str | None = None,
    levels: Iterable[object] | None = None,
    bins: int | None = None,
    deadline: float | None = None,
    categories: Iterable[object] | None = None,
    derive: Mapping[str, str] | None = None,
    where: str | None = None,
    score_where: str | None = None,
    no_feedback_where: str | None = None,
    swap_responses_where: str | None = None,
    minimal_feedback: bool = False,
    missing: object = None,
    fill: Mapping[str, object] | None = None,
    other_responses: str = "error",
    trust: OneOrMore = None,
    stimuli: Source | None = None,
    stimulus: str | None = None,
    subject_table: Source | None = None,
    subject_key: OneOrMore = None,
    standardize: bool = True,
    scale: Trials | None = None,
    columns: OneOrMore = None,
    sheet: OneOrMore = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
) -> Trials:
    """Read a table with one trial per row. Print the result to see what was read.

    Columns whose values are implausible for their role are refused, with an error that names the
    file, the row and the remedy.

    Args:
        source: a DataFrame, a text, xlsx, parquet, JSON or R file, a pattern with ``*``, or a list.
        features: the columns that describe the stimulus, as numbers or as words.
        nominal: those of them whose numbers are only labels, without an order.
        feedback: the column of the category shown as correct. Empty means no feedback.
        correct: the column of right or wrong. With two categories, it replaces `feedback`
            or `response`.
        category: the column of the true category, if the feedback could be false. Accuracy is
            computed from it, while learners see the feedback.
        response: the column of the category chosen. Empty means a missed response.
        reward: the column of what the choice paid. Empty means that no reward was shown.
        loss: a column of losses, with either sign, which are taken off the reward.
        outcomes: for each option, the column of what it would have paid: a list or a dict.
        subject: the column or columns that identify a person. Without it, each file is one.
        trial: the column that orders the trials. Without it, row order is trial order.
        series: the column or columns whose every value starts learning afresh.
        restart_where: starts learning afresh on each row that meets this filter.
        restart_on_change: the column or columns whose every change starts learning afresh.
        block: the column or columns of blocks, across which learning goes on.
        confidence, rt: the columns of ratings and response times.
        levels: the rating scale, lowest first. By default, the numbers that the data span.
        bins: the most levels to keep. By default, more than 15 are grouped into 11.
        deadline: the time, in the file's units, at which a trial timed out.
        categories: the categories, in order. By default, those given as feedback.
        derive: new columns, such as ``{"phase": "trial // 300", "arms": "image[0]"}``.
        where: keeps only the rows that meet it, such as ``"trial < 300 and task == 'A'"``.
        score_where: scores only the rows that meet it. A model still learns from the others.
        no_feedback_where: marks the rows that list a category but did not show it.
        swap_responses_where: marks the rows on which the two response keys were exchanged.
        minimal_feedback: people were told only right or wrong.
        missing: a code for no value, a list of them, or ``{column: codes}``.
        fill: what the empty cells of a column mean, such as ``{"key": "no-go"}``.
        other_responses: ``"missing"`` counts a response that is no category as missed.
        trust: columns whose values are right, though they look like a mistake.
        stimuli: a table or file with one row per stimulus, holding its name and features.
        stimulus: the column of stimulus names in both. By default, the one that they share.
        subject_table: a table or file with one row per subject, whose columns the trials gain.
        subject_key: its columns that identify a person. By default, those of `subject`.
        standardize: put features, rewards and times on the scales that the priors assume.
        scale: other trials, whose scales and groups of ratings these then share.
        columns: the names of all the columns of text files that have no header.
        sheet: a workbook's sheets, or an RData file's data frames. By default, the one that fits.
        decimal: ``","`` or ``"."``, for files whose numbers do not show which they use.
        encoding: the encoding of text files.

    Returns:
        The trials, ordered by subject, series and trial number.

    Examples:
        >>> table = pd.DataFrame({"size": [1, 4, 2], "cat": list("ABA"), "key": list("AAA")})
        >>> fp.read_trials(table, features="size", feedback="cat", response="key")
    """
    options.check_values(given := dict(locals()))
    named = column_names(given)
    given_levels = label_list("levels", levels, limits.LEVELS)
    given_categories = label_list("categories", categories, limits.CATEGORIES)

    literal = given_levels + given_categories
    load = partial(load_table, named=named, labels=literal, decimal=decimal, encoding=encoding)
    sheets, header = ([str(name) for name in as_list(names)] for names in (sheet, columns))
    answers = named["rt"] + named["confidence"] + named["response"] if deadline else []
    table = load(source, sheets=sheets, columns=header, answers=answers)
    table = options.with_file_columns(table, given)
    if stimuli is not None:
        table = with_stimulus_columns(table, catalogue := load(stimuli))
    if subject_table is not None:
        keys = [str(x) for x in as_list(subject_key or subject)]
        subjects = load(subject_table, named={"subject": keys, "trust": keys, "stimulus": []})
        table = with_subject_columns(table, subjects)
    table = options.without_missing(options.with_filled(table, fill or {}), missing)
    for name, expression in (derive or {}).items():
        table = with_derived(table, str(name), expression)
    options.require_columns(table)
    if where is not None:
        if not (kept := matching_rows(table, where, "where")).any():
            raise InputError(f"{table.name}: no row meets where={where!r}. Check its values.")
        table.notes.append(f"rows left out by where: {np.sum(~kept):,} of {len(table):,}")
        table = table.take(np.flatnonzero(kept))
    rows, structure = trial_order(table, restart_where)

    withheld = np.zeros(len(table), bool)
    if no_feedback_where is not None:
        withheld = matching_rows(table, no_feedback_where, "no_feedback_where")
    swapped = None
    if swap_responses_where is not None:
        swapped = matching_rows(table, swap_responses_where, "swap_responses_where")
        table.notes.append(f"rows whose response was swapped: {swapped.sum():,}")
    labels, arrays = read_choices(table, withheld, swapped, given_categories, other_responses)
    has_feedback = arrays.get("feedback", np.full(len(table), ABSENT)) != ABSENT
    if minimal_feedback:
        arrays["minimal"] = has_feedback
        arrays.setdefault("category", arrays["feedback"])
    layout, base = Layout(), Layout() if scale is None else scale.layout
    if named["features"]:
        shown = table if stimuli is None else stimuli_shown(table, catalogue)
        tables = {name: shown if shown.has(name) else table for name in named["features"]}
        trained = rows[has_feedback[rows]] if has_feedback.any() else rows
        layout, raw = read_features(tables, trained, bool(standardize) if scale is None else base)
    layout = replace(layout, categories=labels)
    if has_rewards := bool(named["reward"] or named["outcomes"]):
        rewards = read_rewards(
            table, arrays["response"], labels, outcomes, ordered=bool(categories)
        )
        for amounts in rewards.values():
            amounts[withheld] = np.nan
        unit = base.reward_scale or (reward_scale(rewards["payoff"][rows]) if standardize else 1.0)
        layout = replace(layout, reward_scale=unit)
        arrays |= {name: amounts / unit for name, amounts in rewards.items()}
        arrays.setdefault("feedback", np.full(len(table), ABSENT))
    for name in named["confidence"]:
        ratings, edges, arrays["confidence"] = read_ratings(table, name, given_levels, bins, base)
        layout = replace(layout, levels=ratings, level_edges=edges)
    for name in named["rt"]:
        times, arrays["timed_out"] = read_times(table, name, deadline, arrays)
        unit = float(np.nanmedian(times)) if standardize else 1.0
        unit = unit if scale is None or scale.rt is None else base.rt_scale
        layout = replace(layout, rt_scale=unit, deadline=deadline and float(deadline))
        arrays["rt"] = times / unit
    if score_where is not None and not (scored := scored_rows(table, score_where)).all():
        arrays["scored"] = scored
    arrays = {name: array[rows] for name, array in arrays.items() if array is not None}
    if named["features"]:
        distinct, arrays["stimulus"] = distinct_rows(raw.T.take(rows, axis=1).T)
        arrays["stimuli"] = layout.scale(distinct)
    elif has_rewards:  # there is one stimulus, which has no features
        arrays |= {"stimuli": np.empty((1, 0)), "stimulus": np.zeros(len(table))}
    trials = Trials(layout=layout, table=table.take(rows).frame, **structure, **arrays)
    if has_rewards:
        check_behaviour(table, trials)
    if named["response"] and has_feedback.any():
        check_columns(table, trials)
        if named["feedback"]:
            check_keys(table, trials)
    if "response" in arrays and has_feedback.any():
        trials = trials.with_responses(arrays["response"])
    for name in named["category"]:  # last, since the checks above concern the feedback shown
        trials = replace(trials, category=read_answer_key(table, name, labels, withheld)[rows])
    return replace(trials, notes=tuple(dict.fromkeys(table.notes)))


def read_stimuli(
    source: Source,
    *,
    features: OneOrMore,
    category: str | None,
    standardize: bool,
    nominal: OneOrMore = None,
) -> tuple[Layout, np.ndarray, np.ndarray]:
    """Read a task's stimuli: the layout, [S, F] features in the user's units and [S] categories.

    A stimulus without a category is a transfer item. Its category is `ABSENT`, and it does not
    affect the scale. A table with fewer than two categories can only be a later phase, so it is not
    standardised.
    """
    named = column_names(
        {"features": features, "category": category, "trust": features, "nominal": nominal}
    )
    if not (names := named["features"]):
        raise InputError("A stimulus table needs features=.")
    options.require_columns(table := load_table(source, named))
    require_count("The number of stimuli", len(table), most=limits.TRIALS)
    codes, labels = np.full(len(table), ABSENT), list[str]()
    for name in named["category"]:
        codes, labels = table.labels(name, most=limits.CATEGORIES)
    require_count("The number of categories", len(labels), least=0, most=limits.CATEGORIES)
    trained = (codes != ABSENT) | (not labels)
    standardize = bool(standardize) and len(labels) > 1
    layout, raw = read_features(dict.fromkeys(names, table), trained, standardize)
    return replace(layout, categories=tuple(labels)), raw, codes
