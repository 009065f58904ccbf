"""Converting the draws of a user's own Stan program to a fastproto posterior.

Stan's variables must have the names and units of a summary's rows, with subjects along the first
index. A mapping can supply other names.
"""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from fastproto.compiler.backends.stan.names import Identifiers
from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.inference.posterior import CHAINS, Posterior
from fastproto.inference.samplers.chains import population_posterior, subject_posterior
from fastproto.inference.stan.csv_files import StanOutput
from fastproto.models.model import Model
from fastproto.models.parameters import EFFECT_PREFIX, Parameter
from fastproto.models.population import Population
from fastproto.models.population.rows import Row
from fastproto.models.priors import Normal


def posterior_from(
    output: StanOutput,
    names: Mapping[str, str],
    model: Model,
    trials: Trials,
    population: Population | None,
) -> Posterior:
    """The posterior that the output holds. `names` maps our names to Stan's."""
    reader = _Reader(output, names, model, trials, population.shared if population else ())
    theta = reader.coordinates("{}", trials.n_subjects).swapaxes(0, 1)
    theta = theta.reshape(CHAINS, -1, *theta.shape[1:])
    hyper = None if population is None else reader.hyper(population)
    if unknown := names.keys() - reader.offered:
        raise InputError(
            f"stan_names maps this model's names to Stan's, and {min(unknown)!r} is not among "
            f"those that this fit needs: {', '.join(reader.offered)}."
        )
    count, energy = output.divergences, output.energy
    if population is not None and hyper is not None:
        hyper = hyper.reshape(CHAINS, -1, population.size)
        return population_posterior(
            "stan", population, hyper, theta, divergences=count, energy=energy
        )
    return Posterior.concatenate(
        [
            subject_posterior("stan", model, trials.layout, own, divergences=count, energy=energy)
            for own in np.moveaxis(theta, 2, 0)
        ]
    )


class _MissingError(InputError):
    """The output has no variable for a quantity."""


class _Reader:
    def __init__(
        self,
        output: StanOutput,
        names: Mapping[str, str],
        model: Model,
        trials: Trials,
        shared: Sequence[str],
    ) -> None:
        self.output, self.names, self.model, self.trials = output, names, model, trials
        self.space, self.shared = model.space(trials.layout), shared
        self.offered = dict.fromkeys(["log_lik"])  # the valid keys of `names`
        # Names that differ only in punctuation, as HIV+ and HIV- do, are numbered in their order,
        # as `stan_program` numbers them.
        self.identifier = cache(Identifiers().new)

    def find(self, name: str, sizes: Sequence[int], *, mapped: bool) -> np.ndarray | None:
        """The draws [S, *sizes] of a variable, under its mapped name or else its own."""
        self.offered[name] = None
        reference = self.names.get(name, "") if mapped else self.identifier(name)
        if not (name in self.names if mapped else reference in self.output.variables):
            return None
        x = self.output.get(reference)
        if [n for n in x.shape[1:] if n != 1] != [n for n in sizes if n != 1]:
            raise InputError(
                f"In the Stan output, {reference} has the sizes {list(x.shape[1:])}, where {name} "
                f"needs {list(sizes)}, any subjects first. If Stan fitted other subjects, list "
                "them in subjects=, in Stan's order."
            )
        return x.reshape(len(x), *sizes)

    def numbers(self, p: Parameter, form: str, sets: int) -> np.ndarray:
        """The draws [S, sets, size] of a parameter, stored whole or by element.

        `form` gives the variable's name.
        """
        plain = p.plain_name if form in ("{}", "pop_{}_mean") else None
        found = []
        for mapped in (True, False):
            found.append(self.find(form.format(p.name), (sets, p.size), mapped=mapped))
            each = [self.find(form.format(name), (sets, 1), mapped=mapped) for name in p.names]
            if len(present := [x for x in each if x is not None]) == p.size:
                found.append(np.concatenate(present, axis=-1))
            if plain and (x := self.find(form.format(plain), (sets, 1), mapped=mapped)) is not None:
                with np.errstate(all="ignore"):
                    found.append(np.log(x))
            if found := [x for x in found if x is not None]:
                return found[0]
        raise self.missing(form.format(p.name))

    def shared_numbers(self, p: Parameter) -> np.ndarray:
        """[S, 1, size] of a parameter that everyone shares, as ``pop_x_mean`` or else as ``x``."""
        try:
            return self.numbers(p, "pop_{}_mean", 1)
        except _MissingError:
            return self.numbers(p, "{}", 1)

    def missing(self, name: str) -> InputError:
        return _MissingError(
            f"The Stan output has no {name}. Say which variable it is, as in "
            f"stan_names={{{name!r}: 'my_name'}}. It has: {self.output.names}."
        )

    def coordinates(self, form: str, sets: int) -> np.ndarray:
        """The unconstrained draws ``theta[sets, S, d]``."""
        given = {}
        for p, _ in self.space.free:
            x = self.shared_numbers(p) if p.name in self.shared else self.numbers(p, form, sets)
            x = np.broadcast_to(x, (len(x), sets, p.size)).swapaxes(0, 1)
            if not np.isfinite(x).all():
                raise InputError(
                    f"The Stan output gives {form.format(p.name)} values that are not finite. "
                    "Is that variable on another scale?"
                )
            if p.support.tied:  # correct only the file's rounding error
                exact = p.support.constrain(p.support.unconstrain(x))
                x = exact if np.abs(x - exact).sum(-1).max() <= 1e-4 else x
            given[p.name] = p.unboxed(x)
        try:
            values, _ = self.model.read_params(self.trials.take(slice(sets)), given)
        except InputError as error:
            raise InputError(f"In the Stan output, {error}") from None
        return self.space.unconstrain(values)

    def hyper(self, population: Population) -> np.ndarray:
        """The population's draws ``hyper[S, h]``. This is the inverse of `Population.report`."""
        coefficients = self.coordinates("pop_{}_mean", 1)[0][:, None]
        if population.contrasts:
            shifts = np.stack([self.effects(population, x) for x in population.contrasts], axis=1)
            weights = np.array(list(population.contrasts.values()))[:, 1:]
            effects = np.linalg.pinv(weights) @ (shifts / population.units)
            coefficients = np.concatenate([coefficients, effects], axis=1)
        covariance, count = population.covariance, len(coefficients)
        sds = [
            self.sd(*each) for each in zip(covariance.sd_rows, covariance.sd_owners, strict=True)
        ]
        sd = np.reshape(sds, (-1, count)).T / population.sd_units
        if not (sd > 0).all():
            raise InputError("The Stan output gives a population SD that is not positive.")
        correlations = np.reshape([self.scalar(x) for x in covariance.pair_rows], (-1, count)).T
        try:
            return population.join(coefficients, covariance.unconstrain(sd, correlations))
        except np.linalg.LinAlgError:
            raise InputError("The Stan output gives correlations that no population has.") from None

    def scalar(self, row: Row) -> np.ndarray:
        """[S] a row of the population that is one number."""
        return self.numbers(Parameter(row.name, Normal()), "{}", 1)[:, 0, 0]

    def sd(self, row: Row, owner: str) -> np.ndarray:
        """[S] one SD, which may be part of a vector of them."""
        (p,) = (p for p, _ in self.space.free if p.name == owner)
        if row.other or p.support.tied:
            return self.scalar(row)
        return self.numbers(p, "pop_{}_sd", 1)[:, 0, p.names.index(row.parameter)]

    def effects(self, population: Population, label: str) -> np.ndarray:
        """[S, d] one contrast's shift of each coordinate, which is zero where it has no effect."""
        form = EFFECT_PREFIX + "{}_" + label.replace("{", "{{").replace("}", "}}")
        affected = population.affected[population.contrasts[label] != 0].all(axis=0)
        parts = [
            p.support.of_effects.unconstrain(self.numbers(p, form, 1)[:, 0])
            for p, at in self.space.free
            if affected[at].all()
        ]
        given = np.hstack(parts)
        shifts = np.zeros((len(given), self.space.dimension))
        shifts[:, affected] = given
        return shifts
