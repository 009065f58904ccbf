"""Tasks: what a simulated agent is shown, and how feedback is decided."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from fastproto import limits
from fastproto.data.layout import Layout, as_tuples
from fastproto.data.reading.reader import read_stimuli
from fastproto.data.reading.sources import Source
from fastproto.data.tasks import classics
from fastproto.data.tasks.bandit import BanditPhase
from fastproto.data.tasks.phase import Phase
from fastproto.data.tasks.settings import TRAINING, read_gaussians, with_settings
from fastproto.data.tasks.timeline import Timeline
from fastproto.data.trials import ABSENT, Trials
from fastproto.errors import InputError, require_count
from fastproto.kernels.scenario import Schedule
from fastproto.kernels.streams import Streams


@dataclass(frozen=True, kw_only=True, repr=False)
class Task:
    """An experimental design for simulation: a sequence of phases, each made of blocks of trials.

    Make one with ``from_table``, ``gaussian``, ``kruschke``, ``shepard``, ``five_four``, ``bandit``
    or ``without_stimuli``. Those methods and ``replace`` take the following settings.

    Keyword Args:
        blocks: how many times a table's stimuli are shown. By default 8.
        trials: the length in trials, in place of ``blocks``.
        block_size: the number of trials in a block, for a task that is not a table of stimuli.
        shuffle: by default each agent gets a new random order in every block. False keeps the
            order of the table.
        feedback: True names the category, ``"minimal"`` says only right or wrong, and False gives
            no feedback.
        frequency: how often a stimulus is shown in a block: one number per stimulus, or a dict by
            category.
        validity: the probability that the feedback is the stimulus's category, and not a random
            other one: one number, one per stimulus, or a dict by category.
        scenario: ``"static"`` by default. ``"contingent_shift"`` rotates the labels by one after
            ``streak`` consecutive correct responses. Under ``"drift"`` the category centres take a
            normal step before every trial. A table's stimuli then belong to the nearest centre,
            and Gaussian stimuli are sampled around their own.
        streak: the number of consecutive correct responses before a shift. By default 8.
        drift_sd: the SD of each step of the drift, on the model's feature scale. By default 0.05.
        phase: the name in the trials' column ``phase``. By default P1, P2 and so on.
        conditions: further columns, such as ``{"session": "A"}``. Blocks cycle through a list.

    Examples:
        >>> training = fp.Task.kruschke(blocks=16, phase="training")
        >>> both = training.then(training.replace(blocks=2, feedback=False, phase="test"))
        >>> fp.simulate(fp.Prototype(), both, n=20, seed=1)
    """

    is_own: ClassVar[bool] = False  # whether the sequences are those of the user's `Trials`

    layout: Layout
    phases: tuple[Phase, ...]

    # Constructors.

    @staticmethod
    def from_table(
        table: Source,
        *,
        features: str | Sequence[str],
        category: str | None,
        nominal: str | Sequence[str] | None = None,
        standardize: bool = True,
        **settings: Any,
    ) -> "Task":
        """A task with one stimulus for each row of a table.

        Args:
            table: a DataFrame or a file, which is read as ``read_trials`` would read it.
            features: the columns that describe a stimulus.
            category: the column of categories. A row without one is a transfer item, and every row
                is if this is ``None``.
            nominal: the features whose numbers are only labels.
            standardize: whether to put the features on the scale that the priors assume.
            **settings: those of ``Task``. Here ``frequency`` and ``validity`` may name columns.

        Examples:
            >>> stimuli = pd.DataFrame({"size": [1, 2, 3, 4], "kind": ["A", "A", "B", "B"]})
            >>> fp.Task.from_table(stimuli, features="size", category="kind", blocks=12)
        """
        layout, raw, labels = read_stimuli(
            table, features=features, category=category, standardize=standardize, nominal=nominal
        )
        for name in ("frequency", "validity"):
            if isinstance(column := settings.get(name), str):
                read = read_stimuli(table, features=column, category=category, standardize=False)
                settings[name] = read[1][:, 0]
        return _from_phase(layout, Phase.of_table(layout, raw, labels), **settings)

    @staticmethod
    def gaussian(
        categories: Mapping[str, tuple[Any, Any]],
        *,
        features: str | Sequence[str],
        standardize: bool = True,
        **settings: Any,
    ) -> "Task":
        """A task whose stimuli are sampled from a multivariate normal for each category.

        Args:
            categories: for each category, its mean and its covariance matrix or variances, in the
                user's units.
            features: the names of the features.
            standardize: whether to put the features on the scale that the priors assume.
            **settings: those of ``Task``. By default there are 300 ``trials`` and the
                ``block_size`` is 50. Giving a ``drift_sd`` makes the means drift.

        Examples:
            >>> fp.Task.gaussian({"A": ([40, 60], 100), "B": ([60, 40], 100)}, features=["x", "y"])
        """
        names = (features,) if isinstance(features, str) else tuple(features)
        if not 0 < len({x for x in names if isinstance(x, str)}) == len(names) <= limits.FEATURES:
            raise InputError(
                f"features must be 1 to {limits.FEATURES} different names; got {features!r}."
            )
        means, covariances = read_gaussians(categories, len(names))
        labels = tuple(map(str, categories))
        raw = Layout.for_features(names, means, standardize=False, categories=labels)
        phase = replace(
            Phase.of_table(raw, means, range(len(labels))),
            covariances=as_tuples(covariances),
            block_size=50,
            trials=300,
        )
        task = _from_phase(raw, phase, **settings)
        weights = task.phases[0].frequency
        mean = np.average(means, axis=0, weights=weights)
        squares = (means - mean) ** 2 + covariances.diagonal(axis1=1, axis2=2)
        deviations = np.sqrt(np.average(squares, axis=0, weights=weights)) * [[-1], [1]]
        # The two points one SD from the mean have the mean and variance of the whole mixture.
        return task.on_scale(Layout.for_features(names, mean + deviations, standardize=standardize))

    @staticmethod
    def kruschke(*, structure: str = "condensation", **settings: Any) -> "Task":
        """The condensation or filtration task, with eight stimuli on two features.

        Args:
            structure: ``"condensation"``, which needs both features, or ``"filtration"``, in which
                height alone decides the category.
            **settings: those of ``Task``.

        Examples:
            >>> fp.Task.kruschke(structure="filtration", scenario="drift")

        References:
            Kruschke, J. K. (1993). Human category learning: Implications for backpropagation
            models. Connection Science, 5, 3–36.
        """
        return _from_phase(*classics.kruschke(structure), **settings)

    @staticmethod
    def shepard(kind: int, /, **settings: Any) -> "Task":
        """One of the six Shepard–Hovland–Jenkins category structures, on three binary features.

        Args:
            kind: the type, from 1 to 6.
            **settings: those of ``Task``.

        Examples:
            >>> fp.Task.shepard(2, blocks=32)

        References:
            Shepard, R. N., Hovland, C. I., & Jenkins, H. M. (1961). Learning and memorization of
            classifications. Psychological Monographs, 75(13), 1–42.
        """
        return _from_phase(*classics.shepard(kind), **settings)

    @staticmethod
    def five_four(*, test_blocks: int = 1, **settings: Any) -> "Task":
        """The 5-4 category structure, on four binary features.

        The phase ``training`` has nine stimuli. The phase ``test`` adds the seven transfer items,
        and has no feedback.

        Args:
            test_blocks: the length of the test phase, or 0 for none.
            **settings: those of ``Task``, for the training phase.

        Examples:
            >>> fp.Task.five_four(blocks=16, test_blocks=2)

        References:
            Medin, D. L., & Schaffer, M. M. (1978). Context theory of classification learning.
            Psychological Review, 85(3), 207–238.
        """
        layout, trained, every = classics.five_four()
        training = _from_phase(layout, trained, **{"phase": "training"} | settings)
        if not require_count("test_blocks", test_blocks, least=0):
            return training
        test = _from_phase(layout, every, blocks=test_blocks, feedback=False, phase="test")
        return training.then(test.replace(conditions=settings.get("conditions", {})))

    @staticmethod
    def bandit(
        options: Mapping[str, float],
        *,
        win: float | None = None,
        loss: float | None = None,
        sd: float | None = None,
        standardize: bool = True,
        **settings: Any,
    ) -> "Task":
        """A multi-armed bandit: each choice among the options is followed by a reward.

        The payoffs rotate by one option after every ``reverse_every`` trials or, in the scenario
        ``"contingent_shift"``, after a ``streak`` of best choices. With a ``drift_sd``, in the
        payoffs' own units, each of them follows a random walk.

        Args:
            options: each option's probability of a win or, with ``sd``, its mean reward.
            win: the reward for a win. By default 1.
            loss: the reward otherwise. By default 0.
            sd: the SD of normal noise around the mean rewards.
            standardize: whether to put the rewards on the scale that the priors assume.
            **settings: those of ``Task``, and ``reverse_every``. By default there are 100
                ``trials`` and the ``block_size`` is 10.

        Examples:
            >>> fp.Task.bandit({"A": 0.8, "B": 0.2}, trials=100, reverse_every=40)
        """
        phase = BanditPhase.of_options(options, win=win, loss=loss, sd=sd)
        scale = phase.reward_scale if standardize else 1.0
        layout = Layout(categories=tuple(map(str, options)), reward_scale=scale)
        return _from_phase(layout, phase, **settings)

    @staticmethod
    def without_stimuli(*, trials: int = 500, **settings: Any) -> "Task":
        """A task for a model that needs no stimuli. Each trial is a block of its own.

        Args:
            trials: the number of trials.
            **settings: those of ``Task`` that do not concern stimuli.

        Examples:
            >>> fp.Task.without_stimuli(trials=200, conditions={"contrast": ["low", "high"]})
        """
        return _from_phase(Layout(), Phase(trials=trials), **settings)

    def replace(self, **settings: Any) -> "Task":
        """A copy of this task with other settings in every phase.

        If some phase has feedback, the phases without feedback keep their length and scenario.

        Args:
            **settings: those of ``Task``.

        Examples:
            >>> task.replace(blocks=16, feedback="minimal")
        """
        others = {name: value for name, value in settings.items() if name not in TRAINING}
        phases = [
            with_settings(phase, self.layout, settings if phase in self._training else others)
            for phase in self.phases
        ]
        return _from_phases(self.layout, phases)

    def then(self, other: "Task", *, restart: bool = False) -> "Task":
        """This task followed by another, both on the feature scale of the first with feedback.

        Args:
            other: the task that follows.
            restart: whether learning starts afresh in it. By default learning continues.

        Examples:
            >>> task.then(task.replace(blocks=2, feedback=False))
        """
        if not isinstance(other, Task) or self.is_own or other.is_own:
            raise InputError(f"then joins two tasks, such as Task.kruschke(); got {other!r}.")
        if (self.layout.reward_scale is None) != (other.layout.reward_scale is None):
            raise InputError("then joins a bandit only to another bandit.")
        taught = [task for task in (self, other) if any(phase.teaches for phase in task.phases)]
        categories = tuple(dict.fromkeys(self.layout.categories + other.layout.categories))
        layout = replace((taught or [self])[0].layout, categories=categories)
        first, *rest = other._with_layout(layout).phases
        return _from_phases(
            layout, [*self._with_layout(layout).phases, replace(first, restart=restart), *rest]
        )

    def on_scale(self, layout: Layout) -> "Task":
        """The same stimuli and rewards on the scales of another layout.

        Use it to simulate with parameter values that were fitted to other trials.

        Args:
            layout: the ``layout`` of those trials.

        Examples:
            >>> task.on_scale(trials.layout)
        """
        copied = ("features", "feature_slope", "feature_shift", "nominal")
        scale = {x: getattr(layout, x) for x in copied}
        if self.layout.reward_scale and layout.reward_scale:
            scale["reward_scale"] = layout.reward_scale
        return self._with_layout(replace(self.layout, **scale))

    def _with_layout(self, layout: Layout) -> "Task":
        if sorted(layout.features) != sorted(self.layout.features):
            raise InputError(
                f"The features must be {', '.join(layout.features) or 'none'} throughout; got "
                f"{', '.join(self.layout.features) or 'none'}."
            )
        return self if layout == self.layout else self._converted(layout)

    def _converted(self, layout: Layout) -> "Task":
        return _from_phases(
            layout, [phase.with_layout(self.layout, layout) for phase in self.phases]
        )

    # Properties.

    @property
    def n_trials(self) -> int:
        """The number of trials of one agent, or the largest number if agents differ."""
        return sum(phase.trials for phase in self.phases)

    @property
    def _training(self) -> list[Phase]:
        return [phase for phase in self.phases if phase.teaches] or list(self.phases)

    @property
    def blocks(self) -> int:
        """The number of blocks in the first phase with feedback."""
        return self._training[0].blocks

    @property
    def scenario(self) -> str:
        """The scenario of the phases with feedback, joined by ``+`` if they differ."""
        return "+".join(dict.fromkeys(phase.scenario for phase in self._training))

    @property
    def stimuli(self) -> tuple[tuple[float, ...], ...]:
        """[S][F] each phase's stimuli, or category means, on the model's feature scale."""
        return tuple(row for phase in self.phases for row in phase.stimuli)

    @property
    def labels(self) -> tuple[int, ...]:
        """[S] the category of each, as an index into ``layout.categories``, or `ABSENT`."""
        return tuple(label for phase in self.phases for label in phase.labels)

    @property
    def is_table(self) -> bool:
        """Whether this is one table with full feedback on every trial, which has a `schedule`."""
        if len(self.phases) != 1 or not (phase := self.phases[0]).is_table:
            return False
        return phase.feedback is True and ABSENT not in phase.labels

    @property
    def streaks(self) -> np.ndarray | None:
        """[T] the streak that would rotate the labels, or inf. None if no trial rotates them."""
        return self._timeline.streaks

    def spec(self) -> dict[str, Any]:
        """The task as JSON data with every setting explicit, from which `from_spec` rebuilds it."""
        return asdict(self) | {"layout": self.layout.spec()}

    @staticmethod
    def from_spec(spec: Mapping[str, Any]) -> "Task":
        phases = [
            (BanditPhase if "payoffs" in each else Phase)(
                **{k: as_tuples(x) for k, x in each.items()}
            )
            for each in spec["phases"]
        ]
        return _from_phases(Layout.from_spec(spec["layout"]), phases)

    def __repr__(self) -> str:
        return f"Task({'; then '.join(phase.describe() for phase in self.phases)})"

    # Generating trials.

    @cached_property
    def _timeline(self) -> Timeline:
        return Timeline(self.layout, self.phases)

    @property
    def n_sequences(self) -> int:
        """The number of distinct sequences that agents cycle through, or 1 for a shared task."""
        return 1

    def for_agents(self, numbers: np.ndarray) -> "Task":
        """The task for the agents with these zero-based numbers, if agents' sequences differ."""
        return self

    @cached_property
    def example(self) -> Trials:
        """Trials with every value of every column, against which to resolve a model."""
        return self.draw(Streams.from_seed(0, 1))

    def draw(self, streams: Streams) -> Trials:
        """The trials of each stream's agent, with a placeholder for each response.

        `feedback` holds the scheduled category on every trial that gives feedback. Label rotations
        and the effects of responses are applied later.
        """
        return self._timeline.draw(streams)

    def schedule(self, streams: Streams) -> Schedule:
        """The result of `draw` as plain arrays, for a task that `is_table`."""
        if not self.is_table:
            raise InputError("This model needs a task with stimuli, such as Task.kruschke().")
        return self._timeline.schedule(streams)

    def trials(self, agents: int, **columns: np.ndarray) -> Trials:
        """The trials of `agents` agents, from their ``[agents, n_trials]`` columns."""
        return self._timeline.trials(agents, **columns)


def _from_phases(layout: Layout, phases: Sequence[Phase]) -> Task:
    require_count("The number of trials", sum(x.trials for x in phases), most=limits.TRIALS)
    return Task(layout=layout, phases=tuple(phases))


def _from_phase(layout: Layout, phase: Phase, /, **settings: Any) -> Task:
    return Task(layout=layout, phases=(phase,)).replace(**settings)
