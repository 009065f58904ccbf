"""Describing the cells of a sweep in which recovery fails, as a few rectangular regions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fastproto.checks.wording import and_list, count

_MOST_REGIONS = 3
_MOST_STARTS = 24  # cells from which a region is grown


def describe_regions(cells: pd.DataFrame, failing: np.ndarray, noun: str = "cell") -> str:
    """A phrase like "where q ≤ 0.02 and trials = 64; where r = 8; and in 2 other cells".

    `cells` has a column for each factor of the sweep. A region contains failing cells only. Regions
    are chosen greedily, each time the one that adds the most cells to those already described.
    """
    cells = cells[sorted(cells, key=lambda name: cells[name].dtype.kind not in "iuf")]
    factors = [pd.factorize(cells[name], sort=True) for name in cells]
    codes = np.array([own for own, _ in factors])
    ordered = [cells[name].dtype.kind in "iuf" for name in cells]
    uncovered, phrases = failing.copy(), list[str]()
    while uncovered.any() and len(phrases) < _MOST_REGIONS:
        starts = np.flatnonzero(uncovered)[:: -(-int(uncovered.sum()) // _MOST_STARTS)]
        orders = [np.roll(np.arange(len(codes)), shift) for shift in range(len(codes))]
        grown = [_grow(codes, failing, ordered, i, order) for i in starts for order in orders]
        inside = max(grown, key=lambda inside: ((inside & uncovered).sum(), inside.sum()))
        uncovered &= ~inside
        conditions = [
            _condition(str(name), levels, np.unique(own[inside]), is_ordered)
            for name, (own, levels), is_ordered in zip(cells, factors, ordered, strict=True)
        ]
        phrases.append(f"where {and_list(filter(None, conditions))}")
    if uncovered.any():
        phrases.append(f"in {count(int(uncovered.sum()), f'other {noun}')}")
    return and_list(phrases, "; ", "; and ")


def _grow(
    codes: np.ndarray, failing: np.ndarray, ordered: Sequence[bool], start: int, order: np.ndarray
) -> np.ndarray:
    """[cells] the region around one cell, widened as far as possible along each factor in turn."""
    within = codes == codes[:, [start]]
    for factor in order:
        own = codes[factor]
        within[factor] = True
        blocked = own[within.all(axis=0) & ~failing]
        if ordered[factor]:
            below = blocked[blocked < own[start]].max(initial=-1)
            above = blocked[blocked > own[start]].min(initial=len(own))
            within[factor] = (below < own) & (own < above)
        else:
            within[factor] = ~np.isin(own, blocked)
    return np.asarray(within.all(axis=0))


def _condition(name: str, levels: pd.Index, taken: np.ndarray, ordered: bool) -> str:
    """A phrase for the factor's levels with the indices `taken`, or "" if that is every level."""
    if len(taken) == len(levels):
        return ""
    if not ordered:
        return f"{name} is {' or '.join(levels[taken])}"
    low, high = (
        f"{levels[i]:.4g}" if levels[i] % 1 else f"{levels[i]:.0f}" for i in taken[[0, -1]]
    )
    if len(taken) == 1:
        return f"{name} = {low}"
    if taken[0] == 0:
        return f"{name} ≤ {high}"
    return f"{name} ≥ {low}" if taken[-1] == len(levels) - 1 else f"{low} ≤ {name} ≤ {high}"
