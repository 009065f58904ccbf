"""Each support's density, Jacobian and draws must describe one distribution."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastproto as fp
from fastproto.kernels.streams import Streams
from fastproto.models import supports
from fastproto.models.parameters import Space

ABC = ("a", "b", "c")
PARAMETERS = {
    "real": (fp.Parameter("x", fp.Normal(1, 2)), stats.norm(1, 2)),
    "half": (fp.Parameter("x", fp.HalfNormal(3), supports.POSITIVE), stats.halfnorm(0, 3)),
    "rate": (fp.Parameter("x", fp.Exponential(2), supports.POSITIVE), stats.expon(0, 0.5)),
    "unit": (fp.Parameter("x", fp.Beta(1, 9), supports.UNIT), stats.beta(1, 9)),
    "rho": (fp.Parameter("x", fp.LKJ(2), supports.CORRELATION), stats.beta(2, 2, -1, 2)),
    "simplex": (
        fp.Parameter("x", fp.Dirichlet([1, 2, 3]), supports.SIMPLEX, ABC),
        stats.beta(1, 5),
    ),
    "centred": (
        fp.Parameter("x", fp.Normal(4, 1), supports.SUM_TO_ZERO, ABC),
        stats.norm(0, (2 / 3) ** 0.5),
    ),
    "ordered": (
        fp.Parameter("x", fp.Normal(0, 1), supports.ORDERED, ABC[:2]),
        stats.skewnorm(-1),  # the smaller of two standard normals
    ),
}


@pytest.mark.parametrize(("parameter", "first"), PARAMETERS.values(), ids=PARAMETERS)
def test_density_and_draws_agree_with_scipy(parameter, first):
    space = Space([parameter], {}, {})
    axis = np.linspace(-16, 16, 20_001 if space.dimension == 1 else 601)
    grid = np.stack(np.meshgrid(*[axis] * space.dimension), axis=-1).reshape(-1, space.dimension)
    x = space.flatten(space.constrain(grid))[parameter.names[0]]

    def moments(jacobian):
        mass = np.exp(space.log_prior(grid, jacobian=jacobian)) * np.diff(axis)[0] ** grid.shape[1]
        return [mass.sum(), mass @ x, mass @ x**2]

    expected = [1, first.mean(), first.moment(2)]
    assert_allclose(moments(True), expected, atol=1e-4)
    if parameter.support not in (supports.REAL, supports.SUM_TO_ZERO):
        assert not np.allclose(moments(False), expected, atol=1e-2)

    theta = space.draw(Streams.from_seed(1, 4000))[:, 0]
    drawn = space.flatten(space.constrain(theta))[parameter.names[0]]
    assert (
        stats.kstest(drawn, first.cdf).pvalue > 0.001 > stats.kstest(1.5 * drawn, first.cdf).pvalue
    )
    assert_allclose(space.unconstrain(space.constrain(theta)), theta, atol=1e-8)


@pytest.mark.parametrize(
    "make", [lambda: fp.Normal(0, 0), lambda: fp.Beta("1"), lambda: fp.LKJ(np.nan)]
)
def test_impossible_priors_are_refused(make):
    with pytest.raises(fp.InputError):
        make()


def test_a_prior_on_a_logarithm_cannot_be_so_wide_that_the_peak_is_missed():
    layout = fp.Task.kruschke().layout
    assert fp.Prototype(priors={"log_r": fp.Normal(0, 20)}).space(layout).dimension == 2
    with pytest.raises(fp.InputError, match="log_r is limited to 20"):
        fp.Prototype(priors={"log_r": fp.Normal(0, 1000)}).space(layout)
