"""The stimuli and categories of the classic tasks, each as a layout and phases."""

from itertools import product

import numpy as np

from fastproto.data.layout import Layout
from fastproto.data.tasks.phase import Phase
from fastproto.data.trials import ABSENT
from fastproto.errors import require_choice, require_count

_KRUSCHKE = ((1, 2), (1, 3), (2, 4), (3, 4), (2, 1), (3, 1), (4, 2), (4, 3))
_SIX_TYPES = ("AAAABBBB", "AABBBBAA", "AAABBABB", "AAABABBB", "AAABBBBA", "ABBABAAB")
_FIVE_FOUR = ("1110", "1010", "1011", "1101", "0111", "1100", "0110", "0001", "0000")


def kruschke(structure: str) -> tuple[Layout, Phase]:
    require_choice("structure", structure, ("condensation", "filtration"))
    raw = np.array(_KRUSCHKE, float)
    layout = Layout.for_features(
        ("height", "position"), raw, standardize=False, categories=("0", "1")
    )
    second = np.arange(8) >= 4 if structure == "condensation" else raw[:, 0] > 2.5
    return layout, Phase.of_table(layout, raw, second)


def shepard(kind: int) -> tuple[Layout, Phase]:
    labels = _SIX_TYPES[require_count("The type", kind, most=len(_SIX_TYPES)) - 1]
    layout, raw = _binary(3)
    return layout, Phase.of_table(layout, raw, [x == "B" for x in labels])


def five_four() -> tuple[Layout, Phase, Phase]:
    """The nine stimuli of the training, and all sixteen of the test."""
    layout, raw = _binary(4)
    trained = [int(code, 2) for code in _FIVE_FOUR]
    labels = np.full(len(raw), ABSENT)
    labels[trained] = [0] * 5 + [1] * 4
    training = Phase.of_table(layout, raw[trained], labels[trained])
    return layout, training, Phase.of_table(layout, raw, labels)


def _binary(features: int) -> tuple[Layout, np.ndarray]:
    """All binary stimuli in order, and a layout in which the values 0 and 1 lie √5 apart."""
    raw = np.array(list(product((0.0, 1.0), repeat=features)))
    names = tuple(f"f{i + 1}" for i in range(features))
    return Layout.for_features(names, raw, standardize=True, categories=("A", "B")), raw
