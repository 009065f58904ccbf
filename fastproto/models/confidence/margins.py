"""The copula's marginal distributions on each trial: expectations, CDFs and random draws."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from fastproto.kernels.copula import likelihood as kernels
from fastproto.kernels.copula.likelihood import (
    CONTAMINANT_SD,
    FIRST,
    NEAREST,
    SECOND,
    SLOPES,
    TIME,
    LearnerTerms,
    Outcomes,
)
from fastproto.models.model import CdfStep


class Margins:
    """Each trial's marginal distributions under ``rows[C, R, n]``. Arrays are [n, N].

    Attributes:
        first_drive, time_drive: the predictors that a learner gives the two margins, or else 0.
    """

    def __init__(self, outcomes: Outcomes, rows: np.ndarray, learner: LearnerTerms) -> None:
        self.outcomes, self.rows, self.learner = outcomes, rows, learner
        self.cell = np.empty(len(outcomes.order), np.intp)
        self.cell[outcomes.order] = np.repeat(np.arange(len(rows)), np.diff(outcomes.offsets))
        drives: Any = 0.0, 0.0
        if len(learner.drive):
            drives = learner.drive.mT
        elif len(learner.log_p):
            drives = [kernels.LEARNER_GAIN * (np.exp(learner.log_p.T) - outcomes.chance)] * 2
        self.first_drive, self.time_drive = drives

    def row(self, index: int) -> np.ndarray:
        """One parameter's value on each trial: [n, N], or [n, 1] if there is only one cell."""
        return self.rows[self.cell if len(self.rows) > 1 else [0], index].T

    def linear(self, margin: int) -> np.ndarray:
        """The linear predictor, which for the time is the mean of y."""
        total = np.zeros((len(self.cell), self.rows.shape[2])).T
        if margin == TIME:
            total += self.row(kernels.MU) + self.row(kernels.TIME_ON_P) * self.time_drive
        elif margin == FIRST:
            total += self.row(kernels.FIRST_ON_P) * self.first_drive
        for column in range(*self.outcomes.columns[margin : margin + 2]):
            total += self.row(SLOPES + column) * self.outcomes.design[:, column]
        return total

    # The ordered outcomes.

    def _cutpoint_rows(self, margin: int) -> range:
        last = self.rows.shape[1] - 1
        return (
            range(last + 1 - self.outcomes.levels, last)
            if margin == FIRST
            else range(last, last + 1)
        )

    def _link(self, x: np.ndarray) -> np.ndarray:
        return special.expit(x) if self.outcomes.logit else special.ndtr(x)

    def expected_level(self, margin: int) -> np.ndarray:
        """The mean level of an ordered outcome, counted from 0."""
        linear = self.linear(margin)
        total = np.zeros_like(linear)
        for index in self._cutpoint_rows(margin):
            total += self._link(linear - self.row(index))
        return total

    def level_step(self, margin: int, *, given_time: bool) -> CdfStep:
        """The CDF step at the observed level, marginally or, if `given_time`, given the time."""
        observed = self.outcomes.codes[:, margin]
        cutpoints = self.rows[:, self._cutpoint_rows(margin)]
        edges = np.pad(cutpoints, [(0, 0), (1, 1), (0, 0)], constant_values=(-np.inf, np.inf))
        if (
            np.ndim(self.first_drive)
            or self.outcomes.columns[margin] < self.outcomes.columns[margin + 1]
        ):
            linear = self.linear(margin).T
            ends = [self._link(edges[self.cell, observed + i] - linear).T for i in (0, 1)]
        else:  # all of a cell's trials have the same steps
            ends = [self._link(edges)[self.cell, observed + i].T for i in (0, 1)]
        if given_time:
            rho, contaminant = self.row(kernels.RHO + margin), self.p_contaminant()
            for p in ends:
                regular = special.ndtr((special.ndtri(p) - rho * self.z) / np.sqrt(1 - rho**2))
                np.copyto(p, regular + contaminant * (p - regular), where=~np.isnan(self.z))
        return CdfStep(*(np.where(observed < 0, np.nan, p) for p in ends))

    # The time.

    def _time(self, y: np.ndarray) -> np.ndarray:
        return np.exp(y.clip(-700, 700)) + self.row(kernels.SHIFT) if self.outcomes.logged else y

    def median_time(self) -> np.ndarray:
        """The median time of a trial that is not a contaminant."""
        return self._time(self.linear(TIME))

    @cached_property
    def _y(self) -> np.ndarray:
        if not self.outcomes.shifted:
            return self.outcomes.y
        rest = self.outcomes.time - self.row(kernels.SHIFT)
        return np.log(np.maximum(rest, NEAREST)) + np.minimum(rest / NEAREST - 1, 0)

    @cached_property
    def z(self) -> np.ndarray:
        """The standardised residual of the time, or of a missed deadline. NaN without either."""
        return (self._y - self.linear(TIME)) / self.row(kernels.SIGMA)

    @property
    def _contaminant_z(self) -> np.ndarray:
        return (self.outcomes.y - self.row(kernels.MU)) / CONTAMINANT_SD

    def p_contaminant(self) -> np.ndarray | float:
        """The probability that a trial is a contaminant, given its time."""
        if not self.outcomes.contaminated:
            return 0.0
        log_slope = np.maximum(self._y, np.log(NEAREST)) if self.outcomes.shifted else self._y
        regular = -0.5 * self.z**2 - log_slope - np.log(self.row(kernels.SIGMA))
        contaminant = -0.5 * self._contaminant_z**2 - self.outcomes.y - np.log(CONTAMINANT_SD)
        return special.expit(special.logit(self.row(kernels.CONTAMINANT)) + contaminant - regular)

    def time_step(self) -> CdfStep:
        """The time's step of its CDF. For a timed-out trial it extends from the deadline to 1."""
        below, late = special.ndtr(self.z), self.outcomes.late >= 0
        if len(self.learner.p_timed_out):
            p = self.learner.p_timed_out.transpose(1, 2, 0)  # [K, n, M]
            gain = self.row(kernels.TIME_ON_P) / self.row(kernels.SIGMA)
            gain, taken = (
                np.broadcast_to(x, below.shape)[:, late] for x in (gain, self.time_drive)
            )
            z = self.z[:, late] + gain * (taken - self.learner.drive_timed_out.transpose(1, 2, 0))
            below[:, late] = (p * special.ndtr(z)).sum(axis=0)
        if self.outcomes.contaminated:
            below += self.row(kernels.CONTAMINANT) * (special.ndtr(self._contaminant_z) - below)
        return CdfStep(below, np.where(late, 1.0, below))

    def draw(self, normal: Callable[[str], np.ndarray], *, second: bool) -> dict[int, np.ndarray]:
        """Simulate [N] zero-based levels and times, keyed by role. It requires n = 1.

        `normal` gives [N] standard normal numbers for a name. `second` adds that outcome.
        """
        z, first = normal("time"), normal("first")
        time, regular = self._time(self.linear(TIME) + self.row(kernels.SIGMA) * z), True
        if self.outcomes.contaminated:
            regular = special.ndtr(normal("contaminant")) >= self.row(kernels.CONTAMINANT)
            contaminant = np.exp((self.row(kernels.MU) + CONTAMINANT_SD * z).clip(-700, 700))
            time = np.where(regular, time, contaminant)

        def mix(index: int, shared: np.ndarray, own: np.ndarray) -> np.ndarray:
            rho = self.row(index) * regular
            return rho * shared + np.sqrt(1 - rho**2) * own

        latents, drawn = {FIRST: mix(kernels.RHO, z, first)}, {TIME: time[0]}
        if second:
            given_time = mix(kernels.PARTIAL, first, normal("second"))
            latents[SECOND] = mix(kernels.RHO_SECOND, z, given_time)
        for margin, x in latents.items():
            noise = special.log_ndtr(x) - special.log_ndtr(-x) if self.outcomes.logit else x
            reached = self.linear(margin) + noise
            drawn[margin] = np.zeros(len(z), np.int16)
            for index in self._cutpoint_rows(margin):
                drawn[margin] += (reached > self.row(index))[0]
        return drawn
