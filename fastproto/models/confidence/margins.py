"""The copula's margins on each trial: what they expect, and new outcomes drawn from them."""

import numpy as np
from scipy import special

from fastproto.data.trials import Trials
from fastproto.kernels.copula import likelihood as kernels
from fastproto.kernels.copula.likelihood import FIRST, SECOND, SLOPES, TIME, Outcomes
from fastproto.kernels.streams import Streams
from fastproto.models.model import Step


class Margins:
    """Each trial's marginal distributions under ``rows[J, R, n]``. Arrays are [n, N]."""

    def __init__(self, seen: Outcomes, trials: Trials, rows: np.ndarray, log_p: np.ndarray) -> None:
        """`log_p` is a learner's [N, n] terms, or empty."""
        self.seen, self.trials, self.rows = seen, trials, rows
        self.drive = kernels.LEARNER_GAIN * (np.exp(log_p.T) - seen.guess) if len(log_p) else 0.0

    def row(self, index: int) -> np.ndarray:
        """[n, N], or [n, 1] if there is only one subject."""
        return self.rows[self.trials.owner if len(self.rows) > 1 else [0], index].T

    def linear(self, margin: int) -> np.ndarray:
        """The linear predictor, which for the time is the mean of y."""
        total = np.zeros((len(self.trials), self.rows.shape[2])).T
        if margin == TIME:
            total += self.row(kernels.MU) + self.row(kernels.TIME_ON_P) * self.drive
        elif margin == FIRST:
            total += self.row(kernels.FIRST_ON_P) * self.drive
        for column in range(*self.seen.columns[margin : margin + 2]):
            total += self.row(SLOPES + column) * self.seen.design[:, column]
        return total

    def cutpoint_rows(self, margin: int) -> range:
        last = self.rows.shape[1] - 1
        return (
            range(last + 1 - self.seen.levels, last) if margin == FIRST else range(last, last + 1)
        )

    def link(self, x: np.ndarray) -> np.ndarray:
        return special.expit(x) if self.seen.logit else special.ndtr(x)

    def expected_level(self, margin: int) -> np.ndarray:
        """The mean level of an ordered outcome, counted from 0."""
        linear = self.linear(margin)
        total = np.zeros_like(linear)
        for index in self.cutpoint_rows(margin):
            total += self.link(linear - self.row(index))
        return total

    def step(self, margin: int) -> Step:
        """Where the observed outcome lies in this margin, whatever the other outcomes were."""
        if margin == TIME:
            return Step(*[special.ndtr(self.z())] * 2)
        owner, observed = self.trials.owner, self.seen.codes[:, margin]
        cutpoints = self.rows[:, self.cutpoint_rows(margin)]
        edges = np.pad(cutpoints, [(0, 0), (1, 1), (0, 0)], constant_values=(-np.inf, np.inf))
        if np.ndim(self.drive) or self.seen.columns[margin] < self.seen.columns[margin + 1]:
            linear = self.linear(margin).T
            below, through = (self.link(edges[owner, observed + i] - linear) for i in (0, 1))
        else:  # all of a subject's trials have the same steps
            below, through = (self.link(edges)[owner, observed + i] for i in (0, 1))
        below[observed < 0] = through[observed < 0] = np.nan
        return Step(below.T, through.T)

    def z(self) -> np.ndarray:
        """The time's standardised residual, NaN where it is missing."""
        return (self.seen.time - self.linear(TIME)) / self.row(kernels.SIGMA)

    def draw(self, streams: Streams, *, binary: bool) -> dict[int, np.ndarray]:
        """[N] new outcomes by role, for n = 1: levels from 0, and y. `binary` adds the second."""
        trials = self.trials

        def normal(role: str) -> np.ndarray:
            drawn = streams.fork(role).normal(int(trials.counts.max()))
            return drawn[trials.owner, trials.position]

        def mix(index: int, shared: np.ndarray, own: np.ndarray) -> np.ndarray:
            return self.row(index) * shared + np.sqrt(1 - self.row(index) ** 2) * own

        z, first = normal("time"), normal("first")
        latents = {FIRST: mix(kernels.RHO, z, first)}
        if binary:
            second = mix(kernels.PARTIAL, first, normal("second"))
            latents[SECOND] = mix(kernels.RHO_SECOND, z, second)
        drawn = {TIME: (self.linear(TIME) + self.row(kernels.SIGMA) * z)[0]}
        for margin, x in latents.items():
            noise = special.log_ndtr(x) - special.log_ndtr(-x) if self.seen.logit else x
            reached = self.linear(margin) + noise
            drawn[margin] = np.zeros(len(trials), np.int16)
            for index in self.cutpoint_rows(margin):
                drawn[margin] += (reached > self.row(index))[0]
        return drawn
