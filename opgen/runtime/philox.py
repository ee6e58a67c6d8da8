"""Counter-based random draws in NumPy: the reference for random.h and random.cuh.

The generator is Philox4x32-10 (Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy
as 1, 2, 3", 2011). Its key is `key`, and its counter is a 64-bit position followed by `stream`.

Positions come in groups of 32. A group's bits are words 0 and 1 of each of its positions, then
words 2 and 3 of each, which is the order that vector code makes them in. Element i takes the i-th
32 bits of that sequence, or for float64 the i-th 64; a Bernoulli draw always takes 32.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from opgen.runtime.planner import divide_up
from opgen.runtime.streams import DISTRIBUTIONS

_GROUP_POSITIONS = 32
_GROUP_BYTES = 16 * _GROUP_POSITIONS
_GROUPS_IN_CACHE = 256
_LOW_WORD = 0xFFFFFFFF


def threshold(p: float) -> int:
    """The number of 32-bit words, out of 2**32, that count as a success."""
    if not 0 <= p <= 1:
        raise ValueError(f"a probability must lie between 0 and 1, not {p}")
    return int(float(p) * 2**32 + 0.5)


def draw(
    kind: str,
    key: int,
    stream: int,
    count: int,
    dtype: DTypeLike,
    p: float,
    shift: float,
    scale: float,
) -> np.ndarray:
    """Elements 0 to count - 1 of a draw: `shift + scale * base`, in float32 or float64."""
    if kind not in DISTRIBUTIONS:
        raise ValueError(f"unknown kind of draw {kind!r}; the kinds are {', '.join(DISTRIBUTIONS)}")
    real: np.dtype[Any] = np.dtype(dtype)
    if real not in (np.float32, np.float64):
        raise TypeError(f"draws are computed in float32 or float64, not {real}")
    if not (0 <= key < 2**64 and 0 <= stream < 2**64):
        raise ValueError(f"key and stream must fit in 64 unsigned bits, not {key} and {stream}")
    if count < 0:
        raise ValueError(f"cannot draw {count} elements")

    groups = np.arange(divide_up(count, _group_size(kind, real)))
    return _groups_of_values(kind, key, stream, groups, real, p, shift, scale)[:count]


def draw_at(
    kind: str, key: int, stream: int, indices: np.ndarray, real: np.dtype[Any], *numbers: float
) -> np.ndarray:
    """The elements of `draw` at `indices`. It is quickest if they rise. `numbers` are as there."""
    size = _group_size(kind, real)
    groups, offsets = np.divmod(indices.ravel(), size)
    starts = np.diff(groups, prepend=-1) != 0
    values = _groups_of_values(kind, key, stream, groups[starts], real, *numbers)
    return values[(np.cumsum(starts) - 1) * size + offsets].reshape(indices.shape)


def _group_size(kind: str, real: np.dtype[Any]) -> int:
    return _GROUP_BYTES // (4 if kind == "bernoulli" else real.itemsize)


def _groups_of_values(
    kind: str, key: int, stream: int, groups: np.ndarray, real: np.dtype[Any], *numbers: float
) -> np.ndarray:
    p, shift, scale = numbers
    width = _GROUP_BYTES // _group_size(kind, real)
    bits = _groups_of_bits(int(key), int(stream), groups).view(f"<u{width}")
    if kind == "normal":
        base = _normal(bits)
    elif kind == "uniform":
        base = _unit(bits)
    elif kind == "bernoulli":
        base = (bits < threshold(p)).astype(real)
    else:
        below_one = np.nextafter(real.type(1), real.type(0))
        base = -np.log(-np.log1p(-np.minimum(_open_unit(bits), below_one)))

    start, step = real.type(shift), real.type(scale)
    values = start + step * base.reshape(-1)
    if kind == "uniform":
        end = start + step
        values[values == end] = np.nextafter(end, start)
    return values


def words(key: int, stream: int, positions: np.ndarray) -> list[np.ndarray]:
    """Philox4x32-10's four words at each uint64 position, as uint64 arrays."""
    a, b = positions & _LOW_WORD, positions >> 32
    c, d = np.full_like(a, stream & _LOW_WORD), np.full_like(a, stream >> 32)
    for turn in range(10):
        left, right = a * 0xD2511F53, c * 0xCD9E8D57
        a = (right >> 32) ^ b ^ ((key + turn * 0x9E3779B9) & _LOW_WORD)
        c = (left >> 32) ^ d ^ (((key >> 32) + turn * 0xBB67AE85) & _LOW_WORD)
        b, d = right & _LOW_WORD, left & _LOW_WORD
    return [a, b, c, d]


def _groups_of_bits(key: int, stream: int, groups: np.ndarray) -> np.ndarray:
    """An array with the axes (group, half, position)."""
    bits = np.empty((len(groups), 2, _GROUP_POSITIONS), "<u8")
    for first in range(0, len(groups), _GROUPS_IN_CACHE):
        part, own = (array[first : first + _GROUPS_IN_CACHE] for array in (bits, groups))
        positions = own[:, None] * _GROUP_POSITIONS + np.arange(_GROUP_POSITIONS)
        a, b, c, d = words(key, stream, positions.astype(np.uint64))
        part[:, 0], part[:, 1] = a | (b << 32), c | (d << 32)
    return bits


def _unit(bits: np.ndarray) -> np.ndarray:
    """Uniform on [0, 1)."""
    if bits.itemsize == 4:
        return (bits >> 8).astype(np.float32) * 2.0**-24
    return (bits >> 12).astype(np.float64) * 2.0**-52


def _open_unit(bits: np.ndarray) -> np.ndarray:
    """Uniform on (0, 1], with extra bits near 0 in float32, where they make the tails."""
    if bits.itemsize == 4:
        return (bits >> 1).astype(np.float32) * 2.0**-31 + 2.0**-32
    return _unit(bits) + 2.0**-53


def _normal(bits: np.ndarray) -> np.ndarray:
    """Box and Muller's transform: a group's first half gives radii, its second half angles."""
    radius_bits, angle_bits = bits[:, 0], bits[:, 1]
    # The angle stays within pi/4 of zero; its two lowest bits mirror it to the other quarters.
    half_step = 2.0**-25 if bits.itemsize == 4 else 2.0**-53
    angle = (_unit(angle_bits) - 0.5 + half_step) * (np.pi / 2)
    radius = np.sqrt(-2 * np.log(_open_unit(radius_bits)))
    radius = np.where(angle_bits & 2, -radius, radius)
    cos, sin, swap = radius * np.cos(angle), radius * np.sin(angle), (angle_bits & 1) == 1
    return np.stack([np.where(swap, sin, cos), np.where(swap, cos, sin)], axis=1)
