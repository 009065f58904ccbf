"""Each learner's likelihood as the best plain Numba loop that we could write: one value at a time.

They have every shortcut of ours. The sizes are constants, parameters' functions are worked out
once, two categories take one exponential, and probabilities are multiplied so that few logarithms
are taken. Each maker returns a function of the trials' arrays and of ``values[P, n]``.
"""

import math

import numba
import numpy as np

FLOOR = 1e-9
TABULATED = 64  # the most distinct stimuli whose similarities are kept in a table
jit = numba.njit(error_model="numpy", fastmath={"contract"})
inline = numba.njit(error_model="numpy", fastmath={"contract"}, inline="always")


def arrays(trials):
    """One subject's stimuli as they first appear, and each trial's stimulus, feedback, response."""
    _, first, stimulus = np.unique(trials.stimulus, return_index=True, return_inverse=True)
    order = first.argsort()
    return (
        trials.features[first[order]],
        order.argsort()[stimulus],
        trials.feedback,
        trials.response,
    )


@inline
def include(total, product, p, t):
    product *= min(max(p, FLOOR), 1 - FLOOR)
    return (total + math.log(product), 1.0) if t % 32 == 31 else (total, product)


@inline
def softmax_of(evidence, categories, response):
    odds = 1.0
    for k in range(categories):
        if k != response:
            odds += math.exp(evidence[k] - evidence[response])
    return 1 / odds


def kalman(categories, features):
    """The loop of the step learner in `learners.py`."""

    @jit
    def run(stimuli, stimulus, feedback, response, values):
        out, mean = np.empty(values.shape[1]), np.empty((categories, features))
        variance, spread, evidence = np.empty((3, categories))
        for i in range(len(out)):
            r, q, total, product = math.exp(values[0, i]), math.exp(values[1, i]), 0.0, 1.0
            mean[:], variance[:] = 2.5, 10.0
            for t in range(len(stimulus)):
                s, y = stimulus[t], feedback[t]
                for c in range(categories):
                    variance[c] += q
                    spread[c], distance = variance[c] + r, 0.0
                    for f in range(features):
                        distance += (stimuli[s, f] - mean[c, f]) ** 2
                    evidence[c] = -0.5 * distance / spread[c]
                odds, chosen = 1.0, response[t]
                for c in range(categories):
                    if c != chosen:
                        ratio = spread[chosen] / spread[c]
                        factor = ratio ** (features // 2) * (
                            math.sqrt(ratio) if features % 2 else 1
                        )
                        odds += factor * math.exp(evidence[c] - evidence[chosen])
                p = 1 / odds
                total, product = include(total, product, p, t)
                gain = variance[y] / (variance[y] + r)
                variance[y] *= 1 - gain
                for f in range(features):
                    mean[y, f] += gain * (stimuli[s, f] - mean[y, f])
            out[i] = total + math.log(product)
        return out

    return run


@jit
def prototype(stimuli, stimulus, feedback, response, values):
    """Two categories and two features, by spreads and odds as in our tuned kernel."""
    out, mean, spread, misfit = (
        np.empty(values.shape[1]),
        np.empty((2, 2)),
        np.empty(2),
        np.empty(2),
    )
    for i in range(len(out)):
        unit, total, product = math.exp(-values[0, i]), 0.0, 1.0
        growth = math.exp(values[1, i]) * unit
        mean[:], spread[:] = 2.5, 10 * unit + growth + 1
        for t in range(len(stimulus)):
            x, y, c = stimuli[stimulus[t], 0], stimuli[stimulus[t], 1], response[t]
            ratio = spread[c] / spread[1 - c]
            for k in range(2):
                inverse, a, b = 1 / spread[k], x - mean[k, 0], y - mean[k, 1]
                misfit[k] = (a * a + b * b) * inverse
                if k == feedback[t]:
                    spread[k] = 2 + growth - inverse
                    mean[k, 0], mean[k, 1] = x - inverse * a, y - inverse * b
                else:
                    spread[k] += growth
            odds = ratio * math.exp(0.5 * unit * (misfit[c] - misfit[1 - c]))
            total, product = include(total, product, 1 / (1 + odds), t)
        out[i] = total + math.log(product)
    return out


@jit
def exemplar(stimuli, stimulus, feedback, response, values):
    """With few stimuli, each one's sums are kept and updated.

    With many, a similarity is a product with no exponential, and each category lists its members.
    """
    out, count, trials = np.empty(values.shape[1]), len(stimuli), len(stimulus)
    few, table = count <= min(TABULATED, trials // 2), np.empty((TABULATED, TABULATED))
    strength, sums, factors = np.empty((2, count)), np.empty((2, count)), np.empty((4, count))
    members, sizes = np.empty((2, 4, trials)), np.empty(2, np.int64)
    for i in range(len(out)):
        c, background = math.exp(values[0, i]), math.exp(values[2, i])
        retention, known, total, product = math.exp(-math.exp(values[1, i])), 0, 0.0, 1.0
        strength[:], sizes[:], scale = 0.0, 0, 1.0
        for t in range(trials):
            s, y = stimulus[t], feedback[t]
            if s == known:
                known += 1
                for f in range(2):
                    factors[f, s] = math.exp(0.5 * c * (stimuli[s, f] - 2.5))
                    factors[2 + f, s] = 1 / factors[f, s]
                sums[0, s] = sums[1, s] = 0.0
                for e in range(known if few else 0):
                    table[s, e] = table[e, s] = by_products(factors, s, factors, e)
                    for k in range(2):
                        sums[k, s] += table[s, e] * strength[k, e]
            scale *= retention
            if scale < 1e-20:
                for k in range(2):
                    for e in range(known if few else 0):
                        strength[k, e] *= scale
                        sums[k, e] *= scale
                    for e in range(sizes[k]):
                        members[k, 0, e] *= scale
                        members[k, 2, e] *= scale
                scale = 1.0
            if not few:
                for k in range(2):
                    sums[k, s] = summed_similarities(factors, s, members[k], sizes[k])
            first, second = background + scale * sums[0, s], background + scale * sums[1, s]
            p = (second if response[t] else first) / (first + second)
            total, product = include(total, product, p, t)
            change = 1 / scale
            if few:
                strength[y, s] += change
                for e in range(known):
                    sums[y, e] += change * table[s, e]
            else:  # the first feature's factors carry the member's strength
                for f in range(4):
                    members[y, f, sizes[y]] = factors[f, s] * (1.0 if f % 2 else change)
                sizes[y] += 1
        out[i] = total + math.log(product)
    return out


@inline
def lesser(a, b):
    return a if a < b else b


@inline
def by_products(a, s, b, e):
    """The rows are exp(u) for both features, and then exp(−u)."""
    first = lesser(a[0, s] * b[2, e], a[2, s] * b[0, e])
    return first * lesser(a[1, s] * b[3, e], a[3, s] * b[1, e])


@numba.njit(error_model="numpy", fastmath=True)
def summed_similarities(factors, s, members, size):
    """The sum may be reordered, which lets the compiler vectorise it over the members."""
    total = 0.0
    for e in range(size):
        total += by_products(factors, s, members, e)
    return total


@jit
def delta(stimuli, stimulus, feedback, response, values):
    out, weight, output = np.empty(values.shape[1]), np.empty((2, 3)), np.empty(2)
    for i in range(len(out)):
        phi, rate, total, product = math.exp(values[0, i]), math.exp(values[1, i]), 0.0, 1.0
        weight[:] = 0.0
        for t in range(len(stimulus)):
            a, b, c = stimuli[stimulus[t], 0] - 2.5, stimuli[stimulus[t], 1] - 2.5, response[t]
            for k in range(2):
                output[k] = weight[k, 0] * a + weight[k, 1] * b + weight[k, 2]
                change = rate * ((1.0 if k == feedback[t] else -1.0) - output[k])
                weight[k, 0] += change * a
                weight[k, 1] += change * b
                weight[k, 2] += change
            p = 1 / (1 + math.exp(phi * (output[1 - c] - output[c])))
            total, product = include(total, product, p, t)
        out[i] = total + math.log(product)
    return out


@jit
def alcove(stimuli, stimulus, feedback, response, values):
    """Of two outputs, the second is the negative of the first."""
    out, (weight, activation) = np.empty(values.shape[1]), np.empty((2, len(stimuli)))
    for i in range(len(out)):
        c, phi, rate = math.exp(values[0, i]), math.exp(values[1, i]), math.exp(values[2, i])
        step, known, total, product = 2 * c * math.exp(values[3, i]), 0, 0.0, 1.0
        weight[:], alpha, beta = 0.0, 0.5, 0.5
        for t in range(len(stimulus)):
            s, output, target = stimulus[t], 0.0, 1.0 - 2 * feedback[t]
            x, y, known = stimuli[s, 0], stimuli[s, 1], max(known, s + 1)
            a, b = -c * alpha, -c * beta
            for j in range(known):
                activation[j] = math.exp(a * abs(stimuli[j, 0] - x) + b * abs(stimuli[j, 1] - y))
                output += weight[j] * activation[j]
            p = 1 / (1 + math.exp(2 * phi * output * (2 * response[t] - 1)))
            total, product = include(total, product, p, t)
            error, a, b = target * max(1 - target * output, 0.0), 0.0, 0.0
            for j in range(known):
                blame = weight[j] * activation[j]
                weight[j] += rate * error * activation[j]
                a += blame * abs(stimuli[j, 0] - x)
                b += blame * abs(stimuli[j, 1] - y)
            alpha, beta = max(alpha - step * error * a, 0.0), max(beta - step * error * b, 0.0)
        out[i] = total + math.log(product)
    return out


@jit
def sustain(stimuli, stimulus, feedback, response, values):
    """One value at a time has only its own clusters to visit, and can index its winner."""
    out, trials, span = np.empty(values.shape[1]), len(stimulus), math.sqrt(5)
    position, weight = np.empty((trials, 2)), np.empty(trials)
    label, activation, tuning = np.empty(trials, np.int64), np.empty(trials), np.empty(2)
    for i in range(len(out)):
        focus, competition = math.exp(values[0, i]), math.exp(values[1, i])
        consistency, rate = math.exp(values[2, i]), 1 / (1 + math.exp(-values[3, i]))
        tuning[:], clusters, total, product = 1.0, 0, 0.0, 1.0
        for t in range(trials):
            x, y = stimuli[stimulus[t]], feedback[t]
            share, best = 1 / (1 + (tuning[1] / tuning[0]) ** focus), 0.0
            for j in range(clusters):
                first = math.exp(-tuning[0] / span * abs(x[0] - position[j, 0]))
                second = math.exp(-tuning[1] / span * abs(x[1] - position[j, 1]))
                activation[j] = share * first + (1 - share) * second
                best = max(best, activation[j])
            winner, rivals, output, p = 0, 0.0, 0.0, 0.5
            for j in range(clusters - 1, -1, -1):
                winner = j if activation[j] >= best - 1e-12 else winner
                rivals += (activation[j] / best) ** competition
            if clusters:
                output = best / rivals
                gap = -weight[winner] if label[winner] == response[t] else weight[winner]
                p = 1 / (1 + math.exp(consistency * output * gap))
            total, product = include(total, product, p, t)
            if not clusters or label[winner] != y:
                winner, clusters, output = (
                    clusters,
                    clusters + 1,
                    1 / (1 + rivals * best**competition),
                )
                position[winner, 0], position[winner, 1] = x[0], x[1]
                weight[winner], label[winner] = 0.0, y
            weight[winner] += rate * output * max(1 - output * weight[winner], 0.0)
            for f in range(2):
                miss = tuning[f] / span * abs(x[f] - position[winner, f])
                position[winner, f] += rate * (x[f] - position[winner, f])
                tuning[f] += rate * math.exp(-miss) * (1 - miss)
        out[i] = total + math.log(product)
    return out


@jit
def bound(stimuli, stimulus, feedback, response, values):
    out = np.empty(values.shape[1])
    for i in range(len(out)):
        total, product = 0.0, 1.0
        for t in range(len(stimulus)):
            a, b = stimuli[stimulus[t], 0] - 2.5, stimuli[stimulus[t], 1] - 2.5
            z = (values[0, i] * a + values[1, i] * b + values[2, i]) * (2 * response[t] - 1)
            total, product = include(total, product, 0.5 * math.erfc(-z * 0.5**0.5), t)
        out[i] = total + math.log(product)
    return out
