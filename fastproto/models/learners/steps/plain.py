"""A learner's steps run as plain Python on NumPy arrays: for debugging, and to check the rest."""

import copy
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import fastproto
from fastproto.data.trials import ABSENT, Trials
from fastproto.errors import InputError
from fastproto.kernels.learners.choice import LARGEST
from fastproto.models.learners.steps.declared import GROWING, SIZES, STIMULI, Declared
from fastproto.models.learners.steps.memory import grows
from fastproto.models.learners.steps.source import quote
from fastproto.models.parameters import Values

_WHOLE = "an index must be a whole number. State is real, so write int(...)."
_LIBRARIES = (Path(np.__file__).parent, Path(fastproto.__file__).parent)


def run_plainly(
    learner: Any, declared: Declared, trials: Trials, values: Values
) -> tuple[np.ndarray, Values]:
    """The evidence [N, K], and the state that does not grow as [N, ...], before each response.

    `values` has each parameter's value on each row.
    """
    evidence = np.zeros((len(trials), declared.size("category")))
    state = {
        name: np.empty((len(trials), *map(declared.size, axes)))
        for name, axes in declared.state.items()
        if not grows(axes)
    }
    running = _running(learner, declared)
    try:
        with np.errstate(all="ignore"):
            for t in _take_trials(running, declared, trials, values, evidence):
                for name, kept in state.items():
                    kept[t] = getattr(running, name)
    except InputError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [x for x in frames if not any(map(Path(x.filename).is_relative_to, _LIBRARIES))]
        frame, hint = (own or frames)[-1], _WHOLE * ("only integers" in str(error))
        raise InputError(
            f"The {learner.name} model failed as plain Python, with {type(error).__name__}: "
            f"{hint or error}\n{quote(frame.filename, frame.lineno or 0)}"
        ) from error
    return evidence.clip(-LARGEST, LARGEST), state


def _running(learner: Any, declared: Declared) -> Any:
    """A copy of the learner whose state can be assigned, and keeps its shape when it is."""

    def assign(self: Any, name: str, value: Any) -> None:
        if name not in declared.state:
            raise AttributeError(f"a step may change only the state, and {name!r} is not in it")
        if declared.state[name]:
            vars(self)[name][...] = value
        else:
            vars(self)[name] = np.float64(value)

    running: Any = object.__new__(
        type(type(learner).__name__, (type(learner),), {"__setattr__": assign})
    )
    vars(running).update(vars(learner), **copy.deepcopy(declared.constants))
    vars(running).update({name: declared.size(axis) for axis, name in SIZES.items()})
    return running


def _take_trials(
    running: Any, declared: Declared, trials: Trials, values: Values, evidence: np.ndarray
) -> Iterator[int]:
    """Run the steps, and pause on each trial when the response is due."""
    own, features, rewards = vars(running), trials.features, trials.reward.tolist()
    features.flags.writeable = False
    numbers = {name: declared.value(name, values) for name in declared.parameters}
    taught, met = trials.categories_taught.tolist(), dict[tuple[float, ...], int]()
    for t, x in enumerate(features):
        own.update({name: value[t].copy() for name, value in numbers.items()})
        if trials.restart[t]:
            met = {}
            own.update(
                dict.fromkeys((*GROWING, *GROWING.values()), 0), _categories_taught=taught[t]
            )
            own.update(
                {name: np.zeros([0] * len(axes))[()] for name, axes in declared.state.items()}
            )
            _grow(own, declared, met)
            if hasattr(running, "start"):
                running.start()
        own["stimulus"] = met.setdefault(tuple(x.tolist()), len(met))
        own.update(n_stimuli=len(met), trial=own["n_trials"], n_trials=own["n_trials"] + 1)
        _grow(own, declared, met)
        running.weigh(x, evidence[t])
        yield t
        response, category = int(trials.column("response")[t]), int(trials.column("feedback")[t])
        if response != ABSENT and hasattr(running, "after_response"):
            running.after_response(x, response, rewards[t])
        if category != ABSENT and hasattr(running, "learn"):
            running.learn(x, category)


def _grow(own: dict[str, Any], declared: Declared, met: dict[tuple[float, ...], int]) -> None:
    """Bring each array to its present shape, with zeros."""
    if len(own.get(STIMULI, ())) != len(met) or not met:
        own[STIMULI] = np.reshape(list(met), (len(met), declared.size("feature")))
        own[STIMULI].flags.writeable = False
    for name, axes in declared.state.items():
        shape = tuple(own[GROWING[x]] if x in GROWING else declared.size(x) for x in axes)  # type: ignore[index]
        if shape != np.shape(own[name]):
            own[name], earlier = np.zeros(shape), own[name]
            own[name][tuple(map(slice, earlier.shape))] = earlier
