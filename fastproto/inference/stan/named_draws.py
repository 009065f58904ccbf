"""The draws of a user's own Stan program, as a posterior of one of our models.

Stan's variables are taken to be the rows of a summary, under the same names and in the same
units, with subjects along the first index. A map gives any other names.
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


def posterior_from(
    output: StanOutput,
    names: Mapping[str, str],
    model: Model,
    trials: Trials,
    population: Population | None,
) -> Posterior:
    """The posterior that the output holds. `names` maps our names to Stan's."""
    reader = _Reader(output, names, model, trials)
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


class _Reader:
    def __init__(
        self, output: StanOutput, names: Mapping[str, str], model: Model, trials: Trials
    ) -> None:
        self.output, self.names, self.model, self.trials = output, names, model, trials
        self.space = model.space(trials.layout)
        self.offered = dict.fromkeys(["log_lik"])  # every name that `names` may have
        # Names that differ only in punctuation, as HIV+ and HIV- do, are numbered in their order,
        # as `stan_program` numbers them.
        self.identifier = cache(Identifiers().new)

    def find(self, name: str, sizes: Sequence[int], *, mapped: bool) -> np.ndarray | None:
        """[S, *sizes], under the name that the user gave for it, or else under its own."""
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
        """[S, sets, size] of a parameter, as a whole or number by number, named by `form`."""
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

    def missing(self, name: str) -> InputError:
        return InputError(
            f"The Stan output has no {name}. Say which variable it is, as in "
            f"stan_names={{{name!r}: 'my_name'}}. It has: {self.output.names}."
        )

    def coordinates(self, form: str, sets: int) -> np.ndarray:
        """theta[sets, S, d]."""
        given = {}
        for p, _ in self.space.free:
            x = self.numbers(p, form, sets).swapaxes(0, 1)
            if not np.isfinite(x).all():
                raise InputError(
                    f"The Stan output gives {form.format(p.name)} values that are not finite. "
                    "Is that variable on another scale?"
                )
            if p.support.tied:  # take out the rounding of the file, and no more
                exact = p.support.constrain(p.support.unconstrain(x))
                x = exact if np.abs(x - exact).sum(-1).max() <= 1e-4 else x
            given[p.name] = p.unboxed(x)
        try:
            values, _ = self.model.read_params(self.trials.take(slice(sets)), given)
        except InputError as error:
            raise InputError(f"In the Stan output, {error}") from None
        return self.space.unconstrain(values)

    def hyper(self, population: Population) -> np.ndarray:
        """[S, h], undoing `Population.report`."""
        if not population.is_independent:
            raise InputError("stan_output is read only for independent populations.")
        means = self.coordinates("pop_{}_mean", 1)[0]
        units = self.model.units(self.trials.layout)
        sds = [x for p, _ in self.space.free for x in self.sds(p) / units.get(p.name, 1.0)]
        if not (np.array(sds) > 0).all():
            raise InputError("The Stan output gives a population SD that is not positive.")
        coefficients = means[:, None]
        if population.contrasts:
            shifts = np.stack([self.effects(label) for label in population.contrasts], axis=1)
            weights = np.array(list(population.contrasts.values()))[:, 1:]
            effects = np.linalg.pinv(weights) @ (shifts / population.units)
            coefficients = np.concatenate([coefficients, effects], axis=1)
        return population.join(coefficients, np.log(np.transpose(sds)))

    def sds(self, p: Parameter) -> np.ndarray:
        """[1 or size, S]."""
        whole = Parameter(p.name, p.effect_prior) if p.support.tied else p
        return self.numbers(whole, "pop_{}_sd", 1)[:, 0].T

    def effects(self, label: str) -> np.ndarray:
        """[S, d] one contrast's shift of each coordinate."""
        form = EFFECT_PREFIX + "{}_" + label.replace("{", "{{").replace("}", "}}")
        each = [(p, self.numbers(p, form, 1)[:, 0]) for p, _ in self.space.free]
        return np.hstack([p.support.of_effects.unconstrain(x) for p, x in each])
