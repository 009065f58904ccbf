"""From evidence to a response, for every learner.

    p = (1 − lapse)·softmax(evidence / temperature + bias) + lapse / K

The options are rows of lanes: the lapse, the inverse temperature, then the K biases.
"""

from fastproto.kernels.jit import step
from fastproto.kernels.lanes import Lanes, Rows, at_least, at_most, splat, where
from fastproto.kernels.lanes.elementary import exp

FLOOR = 1e-9  # a response's probability is kept within [FLOOR, 1 − FLOOR]
RUN = 32  # so this many can be multiplied together before a logarithm is needed
LAPSE, SHARPNESS, BIAS = 0, 1, 2


@step
def decide(evidence: Rows, categories: int, options: Rows, has_options: bool) -> None:
    """Replace each category's log evidence by its probability, not yet bounded."""
    if has_options:
        for c in range(categories):
            evidence[c] = evidence[c] * options[SHARPNESS] + options[BIAS + c]
    largest = evidence[0]
    for c in range(1, categories):
        largest = at_least(largest, evidence[c])
    total = splat(evidence, 0.0)
    for c in range(categories):
        evidence[c] = exp(evidence[c] - largest)
        total = total + evidence[c]
    lapse = options[LAPSE] if has_options else splat(evidence, 0.0)
    share, guess = (1.0 - lapse) / total, lapse * (1.0 / categories)
    for c in range(categories):
        evidence[c] = evidence[c] * share + guess


@step
def bounded(probability: Lanes) -> Lanes:
    return at_most(at_least(probability, FLOOR), 1.0 - FLOOR)


@step
def respond(probabilities: Rows, categories: int, chance: Lanes) -> Lanes:
    """The category on whose step of the cumulative distribution the uniform `chance` falls."""
    response, cumulative = splat(probabilities, 0.0), splat(probabilities, 0.0)
    for c in range(categories - 1):
        cumulative = cumulative + probabilities[c]
        response = where(chance > cumulative, c + 1.0, response)
    return response
