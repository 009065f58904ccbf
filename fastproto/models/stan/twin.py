"""A translated learner inside stan/learner.stan, where priors and pooling are data."""

from typing import TYPE_CHECKING, Any

from fastproto.data.trials import Trials
from fastproto.models.model import StanTwin
from fastproto.models.stan import text
from fastproto.models.stan.evidence import column, translate, with_helpers
from fastproto.models.stan.programs import Variant, learner_data, places

if TYPE_CHECKING:
    from fastproto.models.learners.step_learner import StepLearner


def translated_twin(learner: "StepLearner", trials: Trials) -> StanTwin:
    """The program and data of a settled learner.

    Sizes and constants are data too, so the program is built once for all trials.
    """
    space, steps = learner.space(trials.layout), learner.steps(trials.layout)
    varying = {p.shift_of for p in space.parameters if p.shift_of}
    evidence = translate(steps, learner.name, varying)
    data: dict[str, Any] = learner_data(learner, trials)
    declarations, arguments = [], ["stimulus[own]"]

    def declare(kind: str, name: str, value: Any) -> str:
        declarations.append(f"{kind} learner_{name};")
        data[f"learner_{name}"] = value
        return f"learner_{name}"

    for name in evidence.columns:
        known = name if name in data else declare("array[N] int", name, column(trials, name))
        arguments.append(f"{known}[own]")
    arguments += ["K", "F"]
    for i, name in enumerate(evidence.parameters, 1):
        p = steps.declared.parameters[name]
        (first,) = places(space, p.name)
        at = declare("int", f"first_{i}", first)
        if p.labels is not None:
            at += " : " + declare("int", f"last_{i}", first + p.size - 1)
        value = f"trial_values[{':' if p.name in varying else 1}, {at}]"
        arguments.append(value if name == p.name else f"exp({value})")
    for i, x in enumerate(evidence.constants.values(), 1):
        sizes = [declare("int", f"size_{i}_{k}", n) for k, n in enumerate(x.shape, 1)]
        arguments.append(declare(text.real_type(tuple(sizes)), f"constant_{i}", x))
    includes = {
        "evidence_functions.stan": with_helpers(evidence.functions),
        "evidence_data.stan": declarations,
        "evidence.stan": [
            f"array[n] vector[K] evidence = {evidence.name}({', '.join(arguments)});"
        ],
    }
    return StanTwin(Variant("learner", {k: text.laid_out(x) for k, x in includes.items()}), data)
