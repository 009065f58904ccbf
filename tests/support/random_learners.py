"""Random well-typed learners, and the comparison of each back end with plain Python on them.

A template's holes are typed: R real, I integer, B boolean, V a vector over the features, M a matrix
of categories by features, K a category and F a feature. Templates are dealt like cards, so that a
few learners use them all.
"""

import linecache
import math
import random
import re
from dataclasses import replace

import numpy as np
from scipy import special

import fastproto as fp
from fastproto.compiler import ir
from fastproto.compiler.interface import CAPACITY
from fastproto.compiler.operations import evaluate
from fastproto.models.learners.runner import Compiled, Interpreted
from tests.support.cases import make_trials, random_trials

LEAVES = {
    "R": """
    self.a; self.b; self.w[$F]; x[$F]; self.level; self.mean[$K, $F]; self.seen[-1]; r; s; 0.7; -1.3
    """,
    "I": "i; j; self.trial; self.stimulus; self.n_stimuli; self.n_features; 2; -3",
    "B": "self.b > 0.1; x[0] > 2.5; self.level < 0.05; self.trial % 3 == 1; r >= s + 0.01",
    "V": "x; self.w; self.mean[$K]; v; self.stimuli[0]",
    "M": "self.mean",
    "K": "0; -1; i % self.n_categories; self.trial % 2",
    "F": "0; -2; j % self.n_features; 1",
}
BRANCHES = {
    "R": """
    $R + $R; $R - $R; $R * $R; $R / (1.5 + abs($R)); -$R; $R ** 2; $R ** 3; float($I); $I / 7
    (0.5 + abs($R)) ** math.tanh($R); 2 ** ($I % 5 - 2); ($R + 0.013) // 0.37; ($R + 0.013) % -0.37
    min($R, $R); max($R, $R, 0.1); $R if $B else $R; fp.where($B, $R, $I); np.clip($R, -0.4, 1.1)
    np.floor($R + 0.013); np.ceil($R + 0.013); np.trunc($R + 0.013); np.rint($R + 0.013)
    math.copysign($R, $R + 0.013); math.fmod($R + 0.013, 0.71); np.sign($R + 0.013)
    math.exp(min($R, 2)); math.log(0.1 + abs($R)); math.sqrt(abs($R) + 0.01); math.erf($R)
    math.erfc($R); math.lgamma(0.5 + abs($R)); math.gamma(1.5 + math.sin($R)); special.expit($R)
    math.log1p(abs($R)); math.expm1(math.cos($R)); math.log2(1 + abs($R)); math.log10(1 + abs($R))
    math.tan(math.atan($R) / 2); math.sinh(math.asin(0.9 * math.tanh($R)))
    math.cosh(math.acos(0.9 * math.tanh($R))); math.atan2($R + 0.013, $R); np.logaddexp($R, $R)
    math.hypot($R, $R); math.fabs($I) / self.n_categories; math.asinh($R); special.ndtr($R)
    finite(np.maximum(np.sqrt($R + 0.013), np.sqrt($R + 0.013)))
    finite(np.minimum(np.sqrt($R + 0.013), np.sqrt($R + 0.013)))
    finite(max(np.sqrt($R + 0.013), np.sqrt($R + 0.013))); finite(min($R, np.log($R + 0.013)))
    np.sum($V); ($V).mean(); np.max($V); ($M).min(); $V @ $V; np.linalg.norm($V); ($V)[$F]
    np.prod(np.tanh($V)); np.std($M); np.median($V); special.logsumexp($V)
    self.seen[$I :].sum(); self.seen[$I : $I].sum(); np.sum(self.seen[$I :: -2])
    sum($R * x[f] for f in range(self.n_features)); math.prod(math.cos(y + $R) for y in $V)
    min((y for y in $V if y > 0.513), default=$R); self.first_above($V, $R)
    [sum(abs(x[f] - self.mean[i, f]) for f in range(2)) for i in range(self.n_categories)][$K]
    sum(math.exp(-self.a * np.abs(self.stimuli[e] - x).sum()) for e in range(self.n_stimuli))
    np.average($V, weights=x**2); np.interp($R, [-1, 0.3, 2], $V); np.ptp($V); np.var($V, ddof=1)
    np.nan_to_num(np.sqrt($R + 0.013)); np.heaviside($V + 0.013, 0.5).sum(); np.diff($V).max()
    np.linalg.inv(np.outer($V, x) / 99 + np.eye(3))[1, 0]; np.append($V, self.seen).mean()
    np.linalg.cholesky(np.diag(x**2 + 1) + math.sin($R) / 4)[2, 1]; ($M).reshape(-1)[$I % 9]
    np.linalg.det(np.outer($V, $V) / 9 + np.eye(len(x))); x[x > $R + 0.013].sum()
    self.largest_below($V, $R) or 0.3; self.smoothed($V, $R); np.fmin(np.sqrt($R + 0.013), $R)
    np.fmax($R, np.log($R + 0.013)); np.sinc($R); math.radians($R); np.rad2deg($R) / 50
    np.nansum(np.sqrt($V + 0.013)); np.nanmean(np.sqrt(np.append($V, 1) + 0.013))
    np.nanmax(np.log(np.append($V, 1) + 0.013)); np.nanmin($M); np.vdot($M, $M) / 9
    np.quantile($V, 0.3); np.cov($V); np.tril($M, -1).sum(); np.hstack(($V, $R))[3]
    np.percentile($M, 50 + 49 * math.sin($R)); np.corrcoef($V + x, TILT)[0, 1]
    np.cov($M, rowvar=False)[0, 1]; np.triu($M).sum(); np.delete($V, $F)[1]; np.take($M, $I % 9)
    np.unique(np.round($V + 0.013))[-1]; np.repeat($V, 2)[3]; np.tile($V, 2)[4]
    np.convolve($V, x)[3] / 9; np.atleast_1d($R)[0]; np.linalg.matrix_power(np.tanh($M), 2)[0, 1]
    sum([y * z for y in $V for z in x if z > y + 0.013]) / 9; np.hstack(($M, $M))[1, 4]
    """,
    "I": """
    $I + $I; $I - $I; $I * $I % 11; -$I; abs($I); $I // 2; $I // (-1 - abs($I)); $I % (1 + abs($I))
    min($I, $I); max($I, $I); int($B); int(3 * math.tanh($R) + 0.013); round(math.sin($R) * 3)
    math.floor(2 * math.sin($R) + 0.013); $I if $B else $I; $I & $I; $I | 5; $I ^ $I; $I >> 1
    1 << abs($I) % 4; ($I + 70000) * ($I + 90000) % 7; int(np.argmax($V + TILT))
    len(self.seen[$I :]); sum(1 for y in $V if y > $R + 0.013); ($I) ** 2 % 5
    len(np.where($V > 0.513)[0]); int(np.argsort($V + TILT)[0])
    int(np.digitize($R + 0.013, [-1, 0.3, 2])); int(np.digitize($R + 0.013, [2, 0.3]))
    """,
    "B": """
    $R < $R + 0.013; $R >= $R + 0.013; $I <= $I; $I > $I; $I == $I; $I != $I; not $B; $B and $B
    $B or $B; -0.513 < $R <= 1.013; $I in (0, 2); any(y > $R + 0.013 for y in $V)
    np.all($V > 0.013); np.allclose($V, x); np.array_equal($V, x); np.logical_xor($B, $I)
    np.isin($I, [0, 2]); np.isneginf(np.log(abs($I))); self.largest_below($V, $R) is None
    """,
    "V": """
    $V + $V; $V * $R; $R - $V; np.tanh($V); np.abs($V); np.where($V > 0.513, $V, $R); ($V)[::-1]
    ($M).mean(axis=0); ($M)[$K]; np.cumsum($V); np.sort($V); special.softmax($V); np.roll($V, $I)
    np.linspace($R, $R, 3); x[np.argsort(self.w)]; np.isclose($V, x) + 0.5
    np.maximum($V, $V); np.array([$R + f for f in range(self.n_features)]); np.full(len(x), $R)
    np.linalg.norm($M, axis=1) @ self.mean / 9; np.linalg.solve(np.diag(1 + x**2) + 0.1, $V)
    np.flip($V); np.cumprod(np.tanh($V)); np.cross($V, x) / 3; np.logspace(0, math.sin($R), 3)
    np.vstack(($V, $V, $M))[$I % 5]; np.column_stack(($V, $M))[:, $I % 4]; np.flip($M, axis=1)[0]
    np.stack([$V, $V], axis=1).sum(axis=1); np.expand_dims($V, 1)[:, 0]; np.atleast_2d($V)[0]
    """,
    "M": "$M - $V; $M * $R; np.sin($M); $M - np.max($M, axis=1, keepdims=True); ($M).T.T",
    "K": "$I % self.n_categories; int(np.argmin(($M)[:, 0] + np.arange(self.n_categories) / 77))",
    "F": "$I % self.n_features; max($I % 2, 0) - 2",
}
STATEMENTS = """
    r = math.tanh($R); s += math.sin($R); r, s = s, r / 2; i = $I % 7 - 3; j = $I % 5; r = $I % 3
    v = np.tanh($V); v[$F] = math.cos($R); v += np.sin($V) / 3; self.level = math.sin($R)
    self.mean[$K] += self.w * (np.sin($V) - self.mean[$K]) / 2; self.mean -= self.mean[$K] / 2
    self.mean = np.tanh($M); self.mean[$K, $F] = math.cos($R); self.seen[-1] = math.sin($R)
    self.seen[1:] = self.seen[:-1]; self.seen[$I :] *= 0.9; v[v > 0.313] = math.sin($R)
    self.mean[:, $F] += self.bump($R) / 4; s = math.sin(self.level + self.bump($R))
    if $B:|$S; if $B:|$S|<else:|$S; if $B:|$S|<elif $B:|$S|<else:|$S; for j in range($I % 4):|$S|$S
    for i in range($I % 3, $I % 6, 2):|$S; for y in (x * $R)[::-1]:|s = math.sin(s + y)|$S
    for j in range($I % 3, 4):|$S|if $B:|    break|$S; for i in range(3):|if $B:|    continue|$S
    for j, y in enumerate(x):|if $B:|    self.level = math.sin(s + y)|    return|$S
    v[np.argsort(x)] = np.sin($V); v[x > 2.513] += np.sin($V)[x > 2.513]; v[[0, $F]] *= 0.5
    np.fill_diagonal(self.mean, math.sin($R))
    best = None|<for y in $V:|if best is None or y > best + 0.013:|    best = y|<r = math.sin(best)
    best = None|<if $B:|best = $I % 4|<s = math.sin($R) if best is None else best / 4
    kept = []|<for y in $V:|if $B:|    kept.append(y)|<r = math.sin(kept.pop()) if kept else 0.2
    kept = [0.5]|<for j in range(self.n_stimuli):|kept.extend([$R, j])|<s = math.sin(np.mean(kept))
    rows = []|<for i in range(2):|rows.append($V)|<v = np.tanh(np.array(rows).sum(axis=0))
    n = 0|<while $B and n < 3:|n += 1|s = math.sin(s + $R)
"""
SOURCE = """\
def finite(y):
    return 7.0 if np.isnan(y) else y

class Random(fp.StepLearner):
    name = "random_{seed}"
    parameters = (
        fp.Parameter("log_a", fp.Normal(0, 0.5)),
        fp.Parameter("b", fp.Normal(0, 1)),
        fp.Parameter("w", fp.Dirichlet(2), labels="feature"),
    )
    state = dict(level=(), mean=("category", "feature"), seen=("trial",), trace=({length},))

    def bump(self, by):
        self.level = math.cos(self.level + by)
        return self.level

    def first_above(self, values, limit):
        for y in values:
            if y > limit + 0.013:
                return y
        return limit / 2

    def largest_below(self, values, limit):
        below = [y for y in values if y < limit + 0.013]
        if len(below) > 0:
            return max(below) + 9

    def smoothed(self, values, rate):
        previous, total = None, 0.0
        for i, y in enumerate(values):
            if i > 0:
                total += math.sin(rate * (y - previous))
            previous = y
        return total

    def weigh(self, x, evidence):
        self.act(x)
        evidence[:] = np.sin(self.mean.sum(axis=1))
        evidence[0] += math.sin(self.level + self.seen.sum() + self.trace.sum())

    def learn(self, x, category):
        self.mean[category] += (x / 3 - self.mean[category]) / 3

    def act(self, x):
        r, s, i, j, v = self.b / 2, x[0] / 3, self.trial % 4, 1, x - 2.4
{body}
"""

# Learners that store stimuli, for the passes. $D is a distance, and $W the features' weights.
EXEMPLAR_PARTS = {
    "W": "self.w; self.tuning; (np.exp(self.w) / self.a); self.w; (self.tuning - 0.2)",
    "D": """
    $W @ abs(gap); np.sum($W * gap**2); math.sqrt(self.w @ (gap * gap))
    sum($W[f] * abs(x[f] - self.stimuli[e, f]) for f in range(3)); self.w @ abs(gap) / self.a
    np.sum(np.exp(self.w * gap)); 400 * np.sum(self.w * abs(gap))
    """,
    "S": "math.exp(-self.a * $D); math.exp(-$D); 1 / (1 + self.a * $D**2); math.exp(-$D)",
    "sum": """
    for e, gap in enumerate(self.stimuli - x):|total += $S * self.strength[e]
    for e in range(self.n_stimuli):|gap = x - self.stimuli[e]|total += self.strength[e] * $S * i
    for k in range(3):|for e in range(self.n_stimuli):|    gap = self.stimuli[e] - x|    $A
    total += np.exp(-self.a * abs(self.stimuli - x) @ $W) @ self.strength
    for e, y in enumerate(self.stimuli):|gap = y - x|if e != 1:|    total += $S * self.strength[e]
    """,
    "A": "total[k] += $S * self.strength[e, k]; total[k] += $S * self.strength[e, 0]",
    "decay": """
    self.strength *= math.exp(-self.a); pass; self.strength /= 1 + 1e9 * self.a
    if self.b > 0:|self.strength *= 0.5; self.strength[1:] *= 0.5; self.strength *= self.tuning[0]
    """,
    "store": """
    self.strength[self.stimulus, category] += 1; self.strength[self.stimulus, category] += self.a
    self.strength[self.stimulus, category] += 1; self.strength[self.stimulus, category] = self.a
    if x[0] > 2:|self.strength[0, category] += 2; self.strength[self.stimulus] += self.tuning
    """,
}
EXEMPLAR_SOURCE = """\
class Random(fp.StepLearner):
    name = "exemplars_{seed}"
    parameters = (
        fp.Parameter("log_a", fp.Normal(0, 0.5)),
        fp.Parameter("b", fp.Normal(0, 1)),
        fp.Parameter("w", fp.Dirichlet(2), labels="feature"),
    )
    state = dict(strength=("stimulus", "category"), tuning=("feature",))

    def start(self):
        self.tuning[:] = self.w

    def weigh(self, x, evidence):
        total, i = np.zeros(self.n_categories), self.trial % 3 + 1
{weigh}
        evidence[:] = np.sin(np.log(total + 1e-40) / 9) + np.tanh(total)

    def learn(self, x, category):
        self.tuning[category] = special.expit(self.tuning[category] * self.b + x[0] - 2.5)
{learn}
"""


def _cards(text):
    return [x.strip() for x in re.split("[;\n]", text) if x.strip()]


def _is_scalar(template):
    return not re.search(r"\$[VM]|self\.s| for |\[", template)


class Dealer:
    """Writes code. Each deck is dealt to its end before it is shuffled again."""

    def __init__(self, seed):
        self.rng, self.decks = random.Random(seed), {}

    def deal(self, cards):
        if not self.decks.get(cards):
            deck = _cards(cards)
            self.decks[cards] = self.rng.sample(deck, len(deck))
        return self.decks[cards].pop()

    def fill(self, template, depth):
        def hole(match):
            is_leaf = depth <= 0 or self.rng.random() < 0.25
            return (
                f"({self.fill(self.deal((LEAVES if is_leaf else BRANCHES)[match[1]]), depth - 1)})"
            )

        return re.sub(r"\$([RIBVMKF])", hole, template)

    def statement(self, depth, template=None):
        """Its lines. In a template, | begins an indented line and |< one that is not."""
        template = template or self.deal(STATEMENTS)
        while "|" in template and depth <= 0:
            template = self.deal(STATEMENTS)
        first, *rest = template.split("|")
        lines = [self.fill(first, 2)]
        for part in rest:
            inner = self.statement(depth - 1) if part == "$S" else [self.fill(part.lstrip("<"), 1)]
            lines += [line if part[0] == "<" else f"    {line}" for line in inner]
        return lines

    def learner(self, seed, length):
        lines = []
        for place in range(length):
            lines += self.statement(2)
            lines.append(
                f"self.trace[{place}] = r + s + i + j + v[0] + math.sin({self.fill('$R', 2)})"
            )
        return self.assemble(seed, length, lines)

    def sweep(self, seed):
        """A learner with every template on scalars once, on operands that a parameter reaches."""
        lines = ["i = int(self.b * 3 + 0.013)", "for j in range(i % 3): r += 0.1"]
        for x in (x for kind in "RIB" for x in _cards(BRANCHES[kind])):
            if _is_scalar(x):
                operands = {
                    "R": ["r", "self.a", "self.w[0]"],
                    "I": ["i", "(i + 1)"],
                    "B": ["(r > 0)"],
                }
                code = re.sub(r"\$(.)", lambda y: self.rng.choice(operands[y[1]]), x)  # noqa: B023
                lines.append(f"self.trace[{len(lines) % 8}] += {code}")
        return self.assemble(seed, 8, ["self.trace[:] = 0", "r = self.b + s", *lines])

    def exemplar_learner(self, seed):
        def fill(part):
            text = self.deal(EXEMPLAR_PARTS[part])
            return re.sub(
                r"\$(.)", lambda x: f"({fill(x[1])})" if x[1] in "DS" else fill(x[1]), text
            )

        def lines(*parts):
            return "\n".join(" " * 8 + fill(x).replace("|", "\n" + " " * 12) for x in parts)

        source = EXEMPLAR_SOURCE.format(
            seed=seed, weigh=lines("decay", "sum"), learn=lines("store")
        )
        return learner_from(source, f"<random {seed}>")

    def every_template(self, seed):
        """Learners that together have each template on arrays, and each statement."""
        lines = []
        for x in (x for cards in BRANCHES.values() for x in _cards(cards) if not _is_scalar(x)):
            lines.append([f"self.trace[0] += np.sum(np.sin(1.0 * ({self.fill(x, 0)})))"])
        lines += [self.statement(1, x) for x in _cards(STATEMENTS)]
        last = "self.trace[1] += r + s + v.sum()"
        return [
            self.assemble(f"{seed}_{k}", 2, [y for x in lines[k::16] for y in (*x, last)])
            for k in range(16)
        ]

    def assemble(self, seed, length, lines):
        body = "\n".join(f"        {line}" for line in lines)
        return learner_from(SOURCE.format(seed=seed, length=length, body=body), f"<random {seed}>")


def learner_from(source, file):
    linecache.cache[file] = (len(source), None, source.splitlines(True), file)
    names = {"np": np, "math": math, "special": special, "fp": fp, "__name__": __name__}
    exec(compile(source, file, "exec"), names := names | {"TILT": np.array([0.0, 0.011, 0.029])})
    return names["Random"]()


def source_of(model):
    return "".join(linecache.getlines(type(model).weigh.__code__.co_filename))


def random_learners(seed, count, length):
    dealer = Dealer(seed)
    return [dealer.learner(f"{seed}_{k}", length) for k in range(count)]


def exemplar_learners(seed, count):
    dealer = Dealer(seed)
    return [dealer.exemplar_learner(f"{seed}_e{k}") for k in range(count)]


COMPILED = [Dealer(0).sweep("sweep"), *random_learners(1, 1, 5)]  # by the tests, for each back end


def case(model, seed, n=5):
    """Trials with repeated stimuli and two subjects, and theta[J, n, d]."""
    trials = random_trials(seed, counts=(7, 3), features=3, categories=3)
    trials = replace(trials, stimulus=trials.stimulus % 5)
    if "strength" in model.state:
        trials = _stimulus_sets(seed)
    shape = (trials.n_subjects, n, model.space(trials.layout).dimension)
    return trials, np.random.default_rng(seed).normal(size=shape)


def _stimulus_sets(seed):
    """Three subjects: binary stimuli and then another value, a few others, and all distinct."""
    rng, counts = np.random.default_rng(seed), (16, 6, 6)
    corners = np.where(rng.permutation(8)[:6, None] >> np.arange(3) & 1, [3.1, 2.0, 4.0], 1.5)
    others = rng.normal(2.5, 1.1, (10, 3))
    binary = corners[[*range(6), *rng.integers(6, size=7)]]
    features = np.vstack([binary, others[[0]], corners[:2], others[[1, 2, 1, 3, 2, 1]], others[4:]])
    feedback, response = rng.integers(3, size=(2, sum(counts)))
    feedback[rng.random(len(feedback)) < 0.15] = -1
    return make_trials(features, feedback, response, counts=counts, categories=3)


def in_python(model, trials, theta):
    """[n, N, K] probabilities, masked from where they are sensitive to rounding."""
    plain, constrain = Interpreted(model, trials.layout), model.space(trials.layout).constrain

    def run(nudge):
        nudged = replace(trials, stimuli=trials.stimuli + nudge)
        return plain.trace(nudged, constrain(theta + nudge), theta.shape[1], state=False)[0]

    p = run(0)
    unstable = (np.maximum(abs(run(1e-11) - p), abs(run(-1e-11) - p)) > 1e-7).any(axis=2)
    unstable = np.logical_or.accumulate(unstable, axis=1)
    return np.ma.array(p, mask=np.broadcast_to(unstable[..., None], p.shape))


def in_numba(model, trials, theta, backend):
    runner, values = Compiled(model, trials.layout), model.space(trials.layout).constrain(theta)
    width = (0,) * (4 if backend == "simd" else 1)
    out = runner.run(
        getattr(runner, backend), trials, values, theta.shape[1], width, "probabilities"
    )
    return out.probabilities.transpose(2, 0, 1)


@np.errstate(all="ignore")
def in_ir(model, trials, theta):
    """The optimised IR, interpreted. This tests the front end and the passes without compiling."""
    runner, values = Compiled(model, trials.layout), model.space(trials.layout).constrain(theta)
    code, found = runner.simd, np.zeros((theta.shape[1], len(trials), 3))
    program, interface = code.program, runner.declared.interface
    for lane, t in np.ndindex(found.shape[:2]):
        if trials.restart[t]:
            own = {name: x[trials.owner[t], lane] for name, x in values.items()}
            series = trials.stimulus[trials.restart.cumsum() == trials.restart[: t + 1].sum()]
            memory = {CAPACITY["stimulus"]: len({*series}), CAPACITY["trial"]: len(series)}
            memory |= {
                x: np.full(
                    [evaluate(n, memory) for n in x.shape],
                    np.nan if x.role == ir.Role.TABLE else 0.0,
                )
                for x in program.buffers(*ir.Role)
            }
            memory |= {
                x: np.array(runner.declared.value(name, own)) for name, x in code.parameters.items()
            }
            memory |= program.constants
            memory |= {x: np.array(evaluate(y, memory)) for x, y in program.derived.items()}
            met, head = {}, t
            _interpret(program.steps["start"], memory)
        stimulus = met.setdefault(trials.stimulus[t], len(met))
        counters = {
            "stimulus": stimulus,
            "n_stimuli": len(met),
            "trial": t - head,
            "n_trials": t - head + 1,
        }
        counters["category"] = int(trials.feedback[t])
        memory |= {ir.Var(name, ir.Type.INT): n for name, n in counters.items()}
        memory |= {interface.x: trials.features[t], interface.evidence: found[lane, t]}
        _interpret(program.steps["weigh"], memory)
        if trials.feedback[t] >= 0:
            _interpret(program.steps["learn"], memory)
    return special.softmax(found, axis=2)


def _interpret(block, memory):
    for x in block:
        if isinstance(x, ir.Assign) and isinstance(x.target, ir.Var):
            memory[x.target] = np.asarray(evaluate(x.value, memory)).item()
        elif isinstance(x, ir.Assign):
            index = tuple(int(evaluate(i, memory)) for i in x.target.args)
            memory[x.target.buffer][index] = evaluate(x.value, memory)
        elif isinstance(x, ir.If):
            _interpret(x.body if evaluate(x.test, memory) else x.orelse, memory)
        elif isinstance(x, ir.Loop):
            for i in range(int(evaluate(x.start, memory)), int(evaluate(x.stop, memory))):
                memory[x.counter] = i
                if not evaluate(x.test, memory):
                    break
                _interpret(x.body, memory)
        else:
            assert evaluate(x.test, memory), f"{x.message}\n{x.line}"


def largest_difference(expected, found):
    """NaN counts as a difference."""
    difference = np.ma.array(np.nan_to_num(abs(expected.data - found), nan=1), mask=expected.mask)
    return difference.max() if difference.count() else 0.0


def operations_in(program):
    statements = (x for x, _ in ir.walk(program.statements))
    roots = [*(y for x in statements for y in ir.expressions(x)), *program.derived.values()]
    return {x.op for x in ir.nodes(*roots) if isinstance(x, ir.Apply)}
