"""Each cell's random numbers, straight from its seed.

Word k of a cell's stream is SplitMix64 (Steele, Lea & Flood 2014) of its seed and k. Having no state,
it costs nothing to start, and a spectrum's noise is drawn in one vectorised loop.
"""

import numpy as np

from farm.jit import kernel

#: The first words of a stream describe the source, and the rest are its noise.
SOURCE_DRAWS = 3
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_SQRT_HALF_BITS = 0x3F3504F3
_f32 = np.float32


@kernel()
def _mix(word: np.uint64) -> np.uint64:
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@kernel()
def _word(seed: np.uint64, index: int) -> np.uint64:
    return _mix(_mix(seed) + np.uint64(index + 1) * _GOLDEN)


@kernel()
def fill_uniform(seeds: np.ndarray, out: np.ndarray) -> None:
    """Fill `out[draw, cell]` with the source's draws, uniform in (0, 1)."""
    for draw in range(SOURCE_DRAWS):
        for cell in range(seeds.size):
            out[draw, cell] = ((_word(seeds[cell], draw) >> np.uint64(12)) + 0.5) * 2.0**-52


# Box–Muller. Series good to 1e-6 stand in for log, sin and cos, which would not vectorise.


@kernel(fastmath={"contract"})
def _radius(word: np.int32) -> np.float32:
    """√(−2 ln u), which reaches 6.6."""
    uniform = (_f32(np.int32(word & 0x7FFFFFFF)) + _f32(0.5)) * _f32(2.0**-31)
    bits = _f32(uniform).view(np.int32)
    exponent = np.int32(np.int32(bits - _SQRT_HALF_BITS) >> 23)
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    s = (mantissa - _f32(1)) / (mantissa + _f32(1))
    q = s * s
    series = s * (_f32(2) + q * (_f32(2 / 3) + q * (_f32(2 / 5) + q * _f32(2 / 7))))
    return np.sqrt(_f32(-2) * (_f32(exponent) * _f32(np.log(2)) + series))


@kernel(fastmath={"contract"})
def _direction(word: np.int32) -> tuple[np.float32, np.float32]:
    quarter = _f32(word) * _f32(np.pi / 2**33)  # of the angle, so within ±π/4
    q = quarter * quarter
    sin = quarter * (_f32(1) - q * (_f32(1 / 6) - q * (_f32(1 / 120) - q * _f32(1 / 5040))))
    cos = _f32(1) - q * (_f32(1 / 2) - q * (_f32(1 / 24) - q * (_f32(1 / 720) - q * _f32(1 / 40320))))
    sin, cos = _f32(2) * sin * cos, cos * cos - sin * sin
    return cos * cos - sin * sin, _f32(2) * sin * cos


@kernel(fastmath={"contract"})
def fill_normal(seeds: np.ndarray, out: np.ndarray) -> None:
    """Fill `out[cell, channel]` with white noise of unit variance."""
    pairs = (out.shape[1] + 15) // 16 * 8  # whole vectors
    words, radii, drawn = np.empty(pairs, np.uint64), np.empty(pairs, _f32), np.empty(2 * pairs, _f32)
    halves = words.view(np.int32)
    for cell in range(seeds.size):
        seed = seeds[cell]
        # Short loops, so that the processor overlaps their passes.
        for pair in range(pairs):
            words[pair] = _word(seed, SOURCE_DRAWS + pair)
        for pair in range(pairs):
            radii[pair] = _radius(halves[pair])
        for pair in range(pairs):
            cos, sin = _direction(halves[pairs + pair])
            drawn[pair], drawn[pairs + pair] = radii[pair] * cos, radii[pair] * sin
        for channel in range(out.shape[1]):
            out[cell, channel] = drawn[channel]
