"""The names under which a population's parameters are reported."""

from typing import NamedTuple

from fastproto.models.parameters import EFFECT_PREFIX

CORRELATIONS = ("correlation", "reliability")  # the kinds of row that are correlations
CORRELATION_PREFIXES = tuple(f"{kind}_" for kind in CORRELATIONS)


class Row(NamedTuple):
    """One reported quantity of a population.

    Attributes:
        kind: ``"mean"``, ``"sd"``, ``"effect"``, ``"correlation"`` or ``"reliability"``.
        other: the contrast of an effect, the second parameter of a correlation, the session of an
            SD, or the two sessions of a reliability if there are more than two.
    """

    kind: str
    parameter: str
    other: str = ""

    @property
    def label(self) -> str:
        """The parameter, followed by any contrast or session."""
        return f"{self.parameter}_{self.other}" if self.other else self.parameter

    @property
    def name(self) -> str:
        if self.kind == "effect":
            return EFFECT_PREFIX + self.label
        if self.kind == "correlation":
            return f"correlation_{self.parameter}_with_{self.other}"
        if self.kind == "reliability":
            return f"reliability_{self.label}"
        return f"pop_{self.label}_{self.kind}"

    @property
    def is_signed(self) -> bool:
        """Whether the question of interest is if it lies above or below zero."""
        return self.kind == "effect" or self.kind in CORRELATIONS
