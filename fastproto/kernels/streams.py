"""Counter-based random streams, whose numbers depend only on a seed and an index.

This is a counter-based generator. Each data set, agent or replication has a 64-bit key, and its
i-th number is SplitMix64's hash of the key and i. There is no state between calls, so the results
cannot depend on how the work is divided among threads or processes.
"""

import hashlib
import math
import secrets
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastproto.errors import require_count
from fastproto.kernels.jit import inlined, kernel
from fastproto.kernels.lanes import Lanes, fraction_of_bits, mix_bits

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST, _SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def _hash(z: Any) -> Any:
    z = (z ^ (z >> np.uint64(30))) * _FIRST
    z = (z ^ (z >> np.uint64(27))) * _SECOND
    return z ^ (z >> np.uint64(31))


_compiled_hash = inlined(_hash)


@inlined
def child(key: np.uint64, i: int) -> np.uint64:
    """Derive the key of a child stream. This consumes uniform number i."""
    return _compiled_hash(key + np.uint64(i + 1) * _GOLDEN)


@inlined
def uniform(key: np.uint64, i: int) -> float:
    """The i-th number of a stream, strictly between 0 and 1."""
    return (np.int64(child(key, i) >> np.uint64(12)) + 0.5) * 2.0**-52


@inlined
def uniforms(keys: Lanes, i: int) -> Lanes:
    """The SIMD form of `uniform`, where each lane holds the bits of one key."""
    bits = mix_bits(mix_bits(keys, np.uint64(i + 1) * _GOLDEN, 30, _FIRST), 0, 27, _SECOND)
    return fraction_of_bits(mix_bits(bits, 0, 31, 1)) - (1.0 - 2.0**-53)


@inlined
def normal(key: np.uint64, i: int) -> float:
    """The i-th standard normal number of a stream. It consumes uniforms 2i and 2i + 1."""
    radius = math.sqrt(-2.0 * math.log(uniform(key, 2 * i)))
    return radius * math.cos(2.0 * math.pi * uniform(key, 2 * i + 1))


@inlined
def shuffle(key: np.uint64, used: int, items: np.ndarray) -> None:
    """Shuffle up to 2**20 items in place.

    It consumes at most one uniform per item, starting after the first `used`.

    One 44-bit fraction serves several swaps, as digits in a mixed radix, until 16 bits are used.
    """
    fraction, spent = np.uint64(0), 2**16
    for i in range(len(items) - 1, 0, -1):
        spent *= i + 1
        if spent > 2**16:
            fraction, spent = np.uint64(np.int64(uniform(key, used + i) * 2.0**44)), i + 1
        product = fraction * np.uint64(i + 1)
        other, fraction = product >> np.uint64(44), product & np.uint64(2**44 - 1)
        items[i], items[other] = items[other], items[i]


@kernel
def _fill_uniform(keys: np.ndarray, out: np.ndarray) -> None:
    for j in range(len(keys)):
        for i in range(out.shape[1]):
            out[j, i] = uniform(keys[j], i)


def resolve_seed(seed: int | None) -> int:
    """The seed to use and to record: the one given, or a fresh one."""
    return secrets.randbits(32) if seed is None else require_count("seed", seed, least=0)


def _digest(label: object) -> np.uint64:
    return np.uint64(int.from_bytes(hashlib.blake2b(str(label).encode(), digest_size=8).digest()))


@dataclass(frozen=True, eq=False)
class Streams:
    """J independent streams. They have no state, so call `fork` for each separate use."""

    keys: np.ndarray

    @classmethod
    def from_seed(cls, seed: int, indices: int | np.ndarray) -> Self:
        """The streams with these indices, or the first `indices` if that is a number."""
        chosen = indices if isinstance(indices, np.ndarray) else np.arange(indices)
        return cls(_hash(_digest(seed) + chosen.astype(np.uint64) * _GOLDEN))

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(np.ascontiguousarray(self.keys[index]))

    def fork(self, purpose: str) -> Self:
        """J new streams, independent of these and of those for any other purpose."""
        return type(self)(_hash(self.keys ^ _digest(purpose)))

    def split(self, count: int) -> Self:
        """`count` new streams for each of these, grouped by parent: J·count in all."""
        steps = np.arange(count, dtype=np.uint64) * _GOLDEN
        return type(self)(_hash(self.fork("split").keys[:, None] + steps).ravel())

    def uniform(self, n: int) -> np.ndarray:
        """[J, n] numbers strictly between 0 and 1."""
        out = np.empty((len(self), n))
        _fill_uniform(self.keys, out)
        return out

    def normal(self, n: int) -> np.ndarray:
        """[J, n] standard normal numbers."""
        from scipy.special import ndtri

        return ndtri(self.uniform(n))

    def generator(self, j: int = 0) -> np.random.Generator:
        """A NumPy generator seeded by stream j, for libraries that need one."""
        return np.random.default_rng(int(self.keys[j]))


def lattice(n: int, dimensions: int) -> np.ndarray:
    """[dimensions, n] low-discrepancy points in the unit cube (Richtmyer's sequence).

    Any run of consecutive points is a shifted copy of any other, and so is as uniform.
    """
    primes: list[int] = []
    candidate = 2
    while len(primes) < dimensions:
        if all(candidate % prime for prime in primes):
            primes.append(candidate)
        candidate += 1
    return np.clip(np.outer(np.sqrt(primes) % 1, np.arange(1, n + 1)) % 1, 1e-12, 1 - 1e-12)
