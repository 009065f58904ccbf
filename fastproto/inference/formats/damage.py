"""Detecting corruption in a stored fit: by its checksum or, in format 1, by consistency checks."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from fastproto.blocks import BLOCK_CELLS, slices
from fastproto.data.trials import Trials
from fastproto.inference.contents import FitContents
from fastproto.inference.convergence import Diagnostics
from fastproto.inference.formats.arviz_tree import posterior_variables

_MARK = b"\nfastproto sha256 "
_TRAILER = len(_MARK) + 2 * hashlib.sha256().digest_size
_LOST_BYTES = 256  # half a disk sector; a shorter run of zeros is not suspicious
_SPELLINGS = 8  # the most spellings of one label in a column, such as a, A and "a "


class DamageError(ValueError):
    """The file's contents differ from what was saved."""


def trailer(content: memoryview) -> bytes:
    """The checksum that is appended to a file. NetCDF readers ignore these trailing bytes."""
    return _MARK + hashlib.sha256(content).hexdigest().encode()


def verified(path: Path) -> bool:
    """Whether the file ends in a checksum. Raises `DamageError` if that does not match."""
    size, digest = path.stat().st_size - _TRAILER, hashlib.sha256()
    with path.open("rb") as file:
        file.seek(max(size, 0))
        if not (stored := file.read()).startswith(_MARK):
            return False
        file.seek(0)
        for part in slices(size, BLOCK_CELLS):
            digest.update(file.read(part.stop - part.start))
    _require(stored == _MARK + digest.hexdigest().encode(), "its checksum does not match")
    return True


def check_consistency(fit: FitContents) -> None:
    """Refuse values that no fit can have. Corruption usually takes the form of a run of zeros."""
    posterior = fit.posterior
    for draws in (posterior.theta, posterior.hyper, *posterior.population.values()):
        _require(draws is None or not _has_zero_run(draws), "some draws are zeroed")
    answered = np.unique(fit.trials.owner[fit.bound.scored])
    _require(posterior.log_evidence[answered].all(), "a log evidence is zeroed")
    for diagnostics in (posterior.diagnostics, posterior.population_diagnostics):
        _require(diagnostics is None or _possible(diagnostics, answered), "a check is zeroed")
    _check_trials(fit.trials)


def same_draws(fit: FitContents, stored: Mapping[str, np.ndarray]) -> bool:
    """Whether the model's current class reproduces the file's ``posterior`` group from theta.

    A changed class alters every draw of a parameter. If only some differ, that is a `DamageError`.
    """
    same = True
    for name, (dimensions, draws) in posterior_variables(fit).items():
        if dimensions[:2] == ("chain", "draw") and name in stored:
            close = np.isclose(draws, stored[name], rtol=1e-9, atol=1e-12, equal_nan=True)
            _require(close.all() or close.mean() < 0.01, f"its two copies of {name} differ")
            same &= bool(close.all())
    if fit.population is not None and fit.posterior.hyper is not None:
        for name, draws in fit.population.report(fit.posterior.hyper).items():
            close = np.isclose(draws, fit.posterior.population.get(name, draws), equal_nan=True)
            _require(close.all() or close.mean() < 0.01, f"its two copies of {name} differ")
    return same


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise DamageError(otherwise)


def _possible(diagnostics: Diagnostics, answered: np.ndarray) -> bool:
    positive = (diagnostics.ess, diagnostics.ess_tail, diagnostics.r_hat, diagnostics.ebfmi)
    pareto_k = diagnostics.pareto_k[answered] if len(diagnostics.ess) > 1 else diagnostics.pareto_k
    return all(x.all() for x in (*positive, diagnostics.mcse_ratio, pareto_k))


def _check_trials(trials: Trials) -> None:
    _require(trials.offsets[0] == 0 and (trials.counts > 0).all(), "its trials are out of order")
    _require(trials.restart[trials.offsets[:-1]].all(), "a subject's first trial is unmarked")
    _require(trials.block is None or trials.block.all(), "some block numbers are zeroed")
    _require(trials.rt is None or not _has_zero_run(trials.rt), "some times are zeroed")
    if trials.stimuli is not None:
        _require(np.sum(~trials.stimuli.any(axis=1)) < 2, "some stimuli are zeroed")
    if trials.table is None or trials.truth is not None:
        return
    for name in ("stimulus", "feedback", "response", "confidence"):
        if (codes := getattr(trials, name)) is not None and _has_zero_run(codes):
            _require(_explained(trials.table, codes), f"its {name} codes contradict its table")


def _has_zero_run(array: np.ndarray) -> bool:
    edges = np.flatnonzero(np.diff(array.ravel() == 0, prepend=False, append=False))
    return bool(np.max(edges[1::2] - edges[::2], initial=0) * array.itemsize >= _LOST_BYTES)


def _explained(table: pd.DataFrame, codes: np.ndarray) -> bool:
    """Whether the user's own columns distinguish the rows with code 0 from the other rows.

    Only columns that are nearly constant over those rows count, as the coded column must be.
    """
    first, alike = codes == 0, codes > 0
    for _, column in table.items():
        values = pd.factorize(column.astype("string"))[0]
        if len(spellings := np.unique(values[first])) <= _SPELLINGS:
            alike &= np.isin(values, spellings)
    return not alike.any()
