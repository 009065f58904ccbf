"""A population of subjects, for any model.

On the unconstrained scale, subject j has ``design[j] @ coefficients + sd * z_j``, with z_j standard
normal. The first row of coefficients is the population mean, which has the single-subject prior.
The others are effects, with normal priors. Each SD has an exponential one.

Samplers see these as ``hyper[..., h]``: the [C, d] coefficients row by row, then the G log SDs.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fastproto.data.layout import Layout
from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.kernels.streams import Streams
from fastproto.models.effects.coding import DesignMatrix
from fastproto.models.effects.covariates import design_for
from fastproto.models.model import Model
from fastproto.models.parameters import EFFECT_PREFIX, Values
from fastproto.models.priors import Exponential, Normal

POOLINGS = ("none", "partial")
_NORMAL, _EXPONENTIAL = Normal(), Exponential()  # the standard ones


class Hyperparameters:
    """The names and the prior of a population's own parameters.

    Attributes:
        design: [J, C] ones, then the coded covariates.
        contrasts: each reported effect of a covariate, as [C] weights on the coefficients.
        sd_of: [d] which of the G SDs each coordinate has. Tied coordinates share one.
        sd_names: [G] the reported name of each SD.
        sd_rate: [G] the rate of each SD's prior.
        effect_sd: [d] the prior SD of each effect on a coordinate.
        size: h = C·d + G.
    """

    def __init__(self, model: Model, layout: Layout, design: DesignMatrix) -> None:
        self.model, self.layout, self.space = model, layout, model.space(layout)
        self.design, self.contrasts = design
        owners = [
            name
            for p, _ in self.space.free
            for name in ([p.name] * p.dimension if p.support.tied else p.names)
        ]
        distinct = list(dict.fromkeys(owners))
        self.sd_of = np.array([distinct.index(name) for name in owners], np.int64)
        self.sd_names = [f"pop_{name}_sd" for name in distinct]
        each = [p for p, _ in self.space.free for _ in range(p.dimension)]
        self.sd_rate = np.array([each[owners.index(x)].sd_prior.rate for x in distinct], float)
        self.effect_sd = np.array([p.effect_prior.sd for p in each], float)
        self.size = self.design.shape[1] * self.space.dimension + len(distinct)

    @cached_property
    def units(self) -> np.ndarray:
        """[d] what each coordinate's SD and effects are multiplied by in a summary."""
        given = self.model.units(self.layout)
        return np.array(
            [given.get(p.name, 1.0) for p, _ in self.space.free for _ in range(p.dimension)]
        )

    def split(self, hyper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients ``[..., C, d]`` and the SDs ``[..., G]``."""
        columns, d = self.design.shape[1], self.space.dimension
        coefficients = hyper[..., : columns * d].reshape(*hyper.shape[:-1], columns, d)
        return coefficients, np.exp(hyper[..., columns * d :])

    def join(self, coefficients: np.ndarray, sd: np.ndarray) -> np.ndarray:
        """The inverse of `split`."""
        with np.errstate(divide="ignore"):
            return np.concatenate([coefficients.reshape(*sd.shape[:-1], -1), np.log(sd)], axis=-1)

    def subjects(self, hyper: np.ndarray, z: np.ndarray) -> np.ndarray:
        """theta[..., J, d] from standard normal ``z[..., J, d]``."""
        coefficients, sd = self.split(hyper)
        return self.design @ coefficients + sd[..., None, self.sd_of] * z

    def report(self, hyper: np.ndarray) -> Values:
        """The population rows of a summary, ``[...]`` each.

        ``pop_x_mean`` is transformed back, so it is the x of a typical subject. ``pop_x_sd`` and
        ``effect_x_<contrast>`` are on the unconstrained scale, in the model's `units`.
        """
        coefficients, sd = self.split(hyper)
        sd = sd * self.units[np.unique(self.sd_of, return_index=True)[1]]
        means = self.model.report(self.layout, self.space.constrain(coefficients[..., 0, :]))
        derived = {p.plain_name for p, _ in self.space.free}
        sds = dict(zip(self.sd_names, np.moveaxis(sd, -1, 0), strict=True))
        rows = {}
        for name, mean in means.items():
            if name not in derived:
                rows[f"pop_{name}_mean"] = mean
            if (own := f"pop_{name}_sd") in sds:
                rows[own] = sds[own]
        rows |= sds
        for label, weights in self.contrasts.items():
            shift = weights @ coefficients * self.units
            for p, at in self.space.free:
                each = p.support.of_effects.constrain(shift[..., at])
                for i, name in enumerate(p.names):
                    rows[f"{EFFECT_PREFIX}{name}_{label}"] = each[..., i]
            for name, parts in self.space.contrasts.items():
                terms = (w * rows[f"{EFFECT_PREFIX}{x}_{label}"] for x, w in parts.items())
                rows[f"{EFFECT_PREFIX}{name}_{label}"] = np.sum(list(terms), axis=0)
        return rows

    def log_prior(self, hyper: np.ndarray, *, jacobian: bool = True) -> np.ndarray:
        """[...] the normalised log density of `hyper` or, without `jacobian`, of its values."""
        coefficients, sd = self.split(hyper)
        total = self.space.log_prior(coefficients[..., 0, :], jacobian=jacobian)
        total += self._log_effect_prior(coefficients[..., 1:, :]) + self._log_sd_prior(sd).sum(-1)
        return total + np.log(sd).sum(-1) if jacobian else total

    def _log_effect_prior(self, effects: np.ndarray) -> np.ndarray:
        terms = _NORMAL.log_density(effects / self.effect_sd) - np.log(self.effect_sd)
        return terms.sum(axis=(-2, -1))

    def _log_sd_prior(self, sd: np.ndarray) -> np.ndarray:
        return np.log(self.sd_rate) - self.sd_rate * sd

    def normal_approximation(self) -> tuple[np.ndarray, np.ndarray]:
        """[C, d] each coefficient's prior mean and precision. An effect's prior is just that."""
        points, effects = self.space.prior_points, self.design.shape[1] - 1
        centre = np.pad(points.mean(axis=0)[None], ((0, effects), (0, 0)))
        return centre, np.vstack([1 / points.var(axis=0), *[self.effect_sd**-2] * effects])

    def draw(self, streams: Streams, n: int = 1) -> np.ndarray:
        """hyper[len(streams), n, h] from the prior."""
        shape, rate = (len(streams), n, -1), np.tile(self.sd_rate, n)
        scale = np.tile(self.effect_sd, n * (self.design.shape[1] - 1))
        effects = _NORMAL.quantile(streams.fork("effects").uniform(len(scale))) * scale
        sd = _EXPONENTIAL.quantile(streams.fork("sd").uniform(len(rate))) / rate
        parts = [self.space.draw(streams.fork("mean"), n), effects, np.log(sd)]
        return np.concatenate([part.reshape(shape) for part in parts], axis=-1)

    @cached_property
    def prior_rows(self) -> Values:
        """Fixed prior draws of each population row, for its moments and plots."""
        return self.report(self.draw(Streams.from_seed(0, 1), 8192)[0])


class Population(Hyperparameters):
    """A settled model's population together with its subjects' trials."""

    def __init__(self, model: Model, trials: Trials, covariates: Sequence[str] = ()) -> None:
        if trials.n_subjects < 2:
            raise InputError(
                "pooling='partial' needs two subjects or more; got 1. Name the subject column "
                "with subject=, or use pooling='none'."
            )
        super().__init__(model, trials.layout, design_for(trials, covariates))
        self.trials = trials
