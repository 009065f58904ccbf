"""Prior predictive simulation: what models expect, under their priors or at chosen values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from fastproto import limits
from fastproto.blocks import CACHE_CELLS, block_size, slices
from fastproto.checks.predictive import Predictive
from fastproto.checks.predictive.curves import QUANTILES, Bands, Curve, mean_present
from fastproto.checks.predictive.replays import replay_curves, statistics_of
from fastproto.checks.predictive.streaming import StreamingQuantiles
from fastproto.checks.wording import count
from fastproto.data.layout import Layout
from fastproto.data.tasks.task import Task
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_count, require_distinct
from fastproto.kernels.lanes import WIDE
from fastproto.kernels.streams import Streams, resolve_seed
from fastproto.models.grid import Grid, GridLike
from fastproto.models.model import Model, require_model
from fastproto.models.parameters import Values
from fastproto.models.simulation import draw_values, read_given, simulate_agents, task_for
from fastproto.parallel import progress_bar, thread_map, worker_count

MODEL, SCENARIO = "model", "scenario"  # the columns that label the cases, besides the grid's
_REFERENCE_TRIALS = 2**14  # the number of simulated trials that determine the statistics' bins
_BATCHES_EACH = 2  # batches that a thread simulates before the results are accumulated
_MOST_DESCRIBED = 9  # the most combinations of model and scenario that a verdict describes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PriorPredictive(Predictive):
    """The result of `prior_predictive`, with a subset for each model, scenario and grid point.

    Attributes:
        models: each model and the layout of its trials, by label. A single model has the label "".
        tasks: each model's task in the first scenario. Empty if trials were given.
        varied: the names of the parameters in the grid.
    """

    models: dict[str, tuple[Model, Layout]]
    tasks: dict[str, Task]
    varied: tuple[str, ...]

    def summary(self) -> pd.DataFrame:
        """The bands and the ``mean``, after columns for the model, the scenario and the grid."""
        return super().summary().assign(mean=np.hstack([x.mean for x in self.curves.values()]))

    def verdict(self) -> str:
        """What each model does in each scenario, and how that changes along the grid."""
        cases: dict[str, list[Predictive]] = {}
        for where, part in self.split():
            label = ", ".join(f"{k} = {x}" for k, x in where.items() if k not in self.varied)
            cases.setdefault(label, []).append(part)
        sentences = []
        for label, parts in list(cases.items())[:_MOST_DESCRIBED]:
            words = self._along_grid(parts) if self.varied else _verdict_alone(parts[0])
            sentences.append(f"With {label}: {words[0].lower()}{words[1:]}" if label else words)
        if len(self.varied) > 1:
            sentences.append("Each figure is averaged over the rest of the grid.")
        if len(cases) > _MOST_DESCRIBED:
            sentences.append(f"The summary has {count(len(cases) - _MOST_DESCRIBED, 'more case')}.")
        return " ".join(sentences)

    def _along_grid(self, parts: list[Predictive]) -> str:
        """Describe one statistic at the smallest and largest grid value of each parameter.

        The statistic is the end of the learning curve or, without one, the point that changes most.
        """
        points = pd.DataFrame([next(iter(part.curves.values())).subset for part in parts])
        statistics = [
            curves
            for curves in zip(
                *(x.learning_curves or x.curves.values() for x in parts), strict=False
            )
            if all(np.array_equal(curve.x, curves[0].x) for curve in curves)
        ]
        findings: dict[str, list[str]] = {}
        for name in [x for x in self.varied if points[x].nunique() > 1] or self.varied[:1]:
            changes = [_change(curves, points[name]) for curves in statistics]
            _, what, values = max(changes, default=(0, "", ""))
            findings.setdefault(what, []).append(values)
        findings.pop("", None)
        sentences = [f"The {what} is {'; '.join(values)}." for what, values in findings.items()]
        return " ".join(sentences) or "The summary has the statistics at each point."


def _change(curves: Sequence[Curve], values: pd.Series) -> tuple[float, str, str]:
    """How one point of a statistic changes between the ends of a grid axis.

    Returns:
        The change in widths of the 90% band, a description of the point, and one of its two values.
    """
    measure, centres = centres_of(curves)
    ends = pd.DataFrame(centres).groupby(values).mean().iloc[[0, -1]]
    widths = mean_present(np.array([x.group.quantiles[-1] - x.group.quantiles[0] for x in curves]))
    moved = np.nan_to_num(np.ptp(ends.to_numpy(), axis=0) / np.maximum(widths, 1e-9), nan=-1)
    at = np.flatnonzero(moved >= 0)[-1] if curves[0].is_learning_curve else moved.argmax()
    statistic, each = curves[0].statistic, []
    for value, centre in ends[at].items():
        level = value if isinstance(value, str) else f"{value:.4g}"
        each.append(f"{centre:.2f} at {values.name} = {level}")
    point = f"{statistic.y_label} at {curves[0].point(at)}"
    what = f"mean {point}" if measure == "mean" else f"median over agents of the {point}"
    return moved[at], what, " and ".join(dict.fromkeys(each))


def centres_of(curves: Sequence[Curve]) -> tuple[str, list[np.ndarray]]:
    """The means of one statistic's curves if it is a proportion, and otherwise their medians.

    The mean of an unbounded statistic, such as a time, would be dominated by the prior's tail.
    """
    if all(not ((x.group.quantiles < 0) | (x.group.quantiles > 1)).any() for x in curves):
        return "mean", [x.mean for x in curves]
    return "median", [x.group.quantiles[2] for x in curves]


def _verdict_alone(part: Predictive) -> str:
    """The verdict on one case, without the labels that distinguish it from the others."""
    curves = {name: replace(curve, subset={}) for name, curve in part.curves.items()}
    return Predictive.verdict(replace(part, curves=curves))


def prior_predictive(
    model: Model | Mapping[str, Model],
    task: Task | Trials | None = None,
    *,
    n: int = 500,
    grid: GridLike | None = None,
    scenarios: str | Sequence[str] | None = None,
    seed: int | None = None,
    workers: int | None = None,
) -> PriorPredictive:
    """Simulate from the prior predictive distribution of one or more models.

    All cases use common random numbers, which makes comparisons between them more precise. Agents
    are reduced to their statistics in batches, so memory does not grow with n. Above 4,096 agents
    the quantiles are approximate, and almost always within 0.4 percentile points.

    Args:
        model: one model, or a dict of models by label.
        task: a task for n simulated agents; by default the model's own. Or trials, which are
            replicated n times and compared with the observed outcomes. All subjects then share each
            prior draw, so the group's bands do not narrow with its size.
        n: the number of agents for each model, scenario and grid point.
        grid: parameter values to use in place of prior draws: lists by parameter, which are
            crossed, or a table with a row for each point. Other parameters keep their priors.
        scenarios: the names of the scenarios to simulate; by default the task's own.
        seed: the random seed; by default a new one, which the result records.
        workers: the number of threads; by default one per core.

    Returns:
        A `PriorPredictive`, with `summary()` and `verdict()`.

    Examples:
        >>> models = {"chapter": fp.Prototype(priors="chapter"), "default": fp.Prototype()}
        >>> fp.prior_predictive(models, task, seed=1).summary()
        >>> fp.prior_predictive(fp.Prototype(), task, grid={"r": [0.5, 3]}, seed=1).verdict()

    References:
        Gabry, J., Simpson, D., Vehtari, A., Betancourt, M., & Gelman, A. (2019). Visualization in
        Bayesian workflow. Journal of the Royal Statistical Society A, 182, 389–402.
    """
    replays = isinstance(task, Trials)
    n = require_count("n", n, least=20, most=limits.DRAWS if replays else limits.AGENTS)
    seed, workers = resolve_seed(seed), worker_count(workers)
    points = None if grid is None else Grid(grid)
    if replays and scenarios is not None:
        raise InputError("scenarios= needs a task, because trials keep their recorded feedback.")
    named = _labelled(model)
    each_scenario = require_distinct("scenarios", scenarios, None)
    size = len(named) * len(each_scenario) * (points.size if points else 1)
    require_count("The number of models × scenarios × grid points", size, most=limits.CASES)

    models, tasks, cases = {}, {}, []
    for label, each in named.items():  # validate everything before simulating anything
        if isinstance(task, Trials):
            each = each.resolve(task)
            layout = task.layout
            variants = list[Task | Trials]([task])
        else:
            own = task_for(each, task)
            varied = [own if x is None else own.replace(scenario=x) for x in each_scenario]
            each = each.resolve_task(own)
            tasks[label] = varied[0]
            variants = [*varied]
            layout = each.task_layout(own)
        models[label], values = (each, layout), _grid_values(each, layout, points, label)
        for (scenario, on), (point, given) in product(
            zip(each_scenario, variants, strict=True), values
        ):
            labels = {name: x for name, x in ((MODEL, label), (SCENARIO, scenario)) if x}
            cases.append((labels | point, each, on, given))

    curves: dict[str, Curve] = {}
    with progress_bar(n * len(cases), "prior predictive", unit="agent") as bar:
        for labels, each, on, given in cases:
            if isinstance(on, Trials):
                found = _replayed(each, on, given, n, seed, workers)
                bar.update(n)
            else:
                found = _simulated(each, on, given, n, seed, workers, bar.update)
            curves |= {x.name: x for x in (replace(curve, subset=labels) for curve in found)}
    return PriorPredictive(
        kind="prior",
        curves=curves,
        subjects=task.subjects if isinstance(task, Trials) else np.arange(0),
        features=layout.features,
        n=n,
        seed=seed,
        models=models,
        tasks=tasks,
        varied=tuple(points.axes) if points else (),
    )


def _labelled(given: Model | Mapping[str, Model]) -> dict[str, Model]:
    if not isinstance(given, Mapping):
        require_model(given)
        return {"": given}
    if not given or not all(isinstance(label, str) and label for label in given):
        raise InputError(
            f"Several models must be a dict with text as labels; got the labels {list(given)}."
        )
    for label, model in given.items():
        require_model(model, f"The model {label!r}")
    return dict(given)


def _grid_values(
    model: Model, layout: Layout, grid: Grid | None, label: str
) -> list[tuple[dict[str, Any], Values]]:
    """Each grid point in the user's units, with its values on the model's scale."""
    if grid is None:
        return [({}, {})]
    grid.require_vectors(model.space(layout).parameters)
    argument = f"grid, for the model {label!r}," if label else "grid"
    return [
        (point, read_given(model, layout, grid[np.array([i])], argument=argument))
        for i, point in enumerate(grid.labels().to_dict("records"))
    ]


def _replayed(
    model: Model, trials: Trials, given: Values, n: int, seed: int, workers: int
) -> list[Curve]:
    space = model.space(trials.layout)
    theta = space.draw(Streams.from_seed(seed, 1).fork("prior"), n)
    for p, at in space.free:
        if p.name in given:
            theta[..., at] = p.support.unconstrain(p.boxed(given[p.name]))
    theta = np.broadcast_to(theta, (trials.n_subjects, *theta.shape[1:]))
    return list(replay_curves(model, trials, theta, seed, None, workers).values())


def _simulated(
    model: Model,
    task: Task,
    given: Values,
    n: int,
    seed: int,
    workers: int,
    advance: Callable[[int], object],
) -> list[Curve]:
    """The curves of the agents that `simulate` would make. The first batch determines the bins."""

    def agents(batch: slice) -> Trials:
        streams = Streams.from_seed(seed, np.arange(batch.start, batch.stop))
        return simulate_agents(model, task, draw_values(model, task, streams, given), streams)

    def measure(batch: slice) -> list[np.ndarray]:
        return [x.values for x in bound.statistics(agents(batch))]

    def record(results: list[np.ndarray]) -> None:
        for distribution, values in zip(distributions, results, strict=True):
            distribution.add(values)
        advance(len(results[0]))

    batches = slices(n, block_size(task.n_trials, 2 * CACHE_CELLS, multiple=len(WIDE)))
    first = agents(batches.pop(0))
    reference = first.take(slice(block_size(task.n_trials, _REFERENCE_TRIALS, multiple=16)))
    statistics = statistics_of(bound := model.resolve(reference).bind(reference), first)
    del first
    distributions = [StreamingQuantiles() for _ in statistics]
    record([x.values for x in statistics])
    for some in slices(len(batches), 1 if workers == 1 else _BATCHES_EACH * workers):
        for results in thread_map(measure, batches[some], workers=workers):
            record(results)
    curves = []
    for statistic, distribution in zip(statistics, distributions, strict=True):
        quantiles, mean = distribution.summarise(list(QUANTILES.values()))
        group = Bands(quantiles, None, np.nan)
        curves.append(Curve(statistic=statistic.without_subjects(), group=group, mean=mean))
    return curves
