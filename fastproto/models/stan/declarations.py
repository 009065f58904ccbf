"""A parameter's type, prior and unconstrained scale, as a Stan user would write them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastproto.errors import InputError
from fastproto.models import priors, supports
from fastproto.models.parameters import Parameter
from fastproto.models.priors import Prior
from fastproto.models.stan import text


class Scale(NamedTuple):
    """How Stan spells a support. `free` and `bound` go to the unconstrained scale and back."""

    bounds: str = ""
    vector: str = "vector"
    free: str = "{}"
    bound: str = "{}"


_SCALES = {
    supports.Support: Scale(),
    supports.Positive: Scale("<lower=0>", free="log({})", bound="exp({})"),
    supports.Unit: Scale("<lower=0, upper=1>", free="logit({})", bound="inv_logit({})"),
    supports.Correlation: Scale("<lower=-1, upper=1>", free="atanh({})", bound="tanh({})"),
    supports.Ordered: Scale(vector="ordered", free="to_log_gaps({})", bound="from_log_gaps({})"),
    supports.SumToZero: Scale(vector="sum_to_zero_vector"),
    supports.Simplex: Scale(vector="simplex", free="log({})", bound="softmax({})"),
}
_DISTRIBUTIONS = {
    priors.Normal: "normal({mean}, {sd})",
    priors.HalfNormal: "normal(0, {sd})",
    priors.Exponential: "exponential({rate})",
    priors.Beta: "beta({a}, {b})",
    priors.Dirichlet: "dirichlet({concentration})",
}


def scale(p: Parameter) -> Scale:
    """The parameter's support, once it is known that Stan has that and its prior."""
    if type(p.support) not in _SCALES or type(p.prior) not in (*_DISTRIBUTIONS, priors.LKJ):
        raise InputError(
            f"The Stan programs lack the support or the prior of {p.name} ({p.prior}). "
            "Choose a built-in one, or another sampler."
        )
    return _SCALES[type(p.support)]


def on_coordinates(p: Parameter) -> Parameter:
    """The parameter as Stan has it, which for `Differences` is the vector of its coordinates."""
    if not isinstance(p.support, supports.Differences):
        return p
    return replace(p, support=supports.REAL, labels=[str(i + 1) for i in range(p.dimension)])


def declaration(kind: Scale, size: str, name: str, count: str = "") -> str:
    """A number, or a vector of this `size`; or `count` of those."""
    if not size:
        return f"vector{kind.bounds}[{count}] {name};" if count else f"real{kind.bounds} {name};"
    return f"{f'array[{count}] ' if count else ''}{kind.vector}{kind.bounds}[{size}] {name};"


def prior_statement(name: str, prior: Prior, size: str = "") -> str:
    """The statement that gives a variable this prior, up to a constant."""
    settings = {
        key: text.literal(np.array(value)).removesuffix(".0") for key, value in vars(prior).items()
    }
    if isinstance(prior, priors.LKJ):
        return f"({name} + 1) / 2 ~ beta({settings['eta']}, {settings['eta']});  // LKJ"
    if isinstance(prior, priors.Dirichlet) and np.size(prior.concentration) == 1:
        settings["concentration"] = f"rep_vector({np.ravel(prior.concentration)[0]}, {size})"
    return f"{name} ~ {_DISTRIBUTIONS[type(prior)].format(**settings)};"
