"""Kernels take the checksums that guard a pullback, and agree with the kernel that only does so."""

import ml_dtypes
import numpy as np
import pytest

from opgen import ops
from opgen.runtime.cuda import turns

CALLS = {"elu": [()], "softmax": [()], "swiglu": [(), ()], "rms_norm": [(), (0,)]}


@pytest.fixture(params=["in turns", "streamed"])
def alone(request, cupy, monkeypatch):
    """The sizes of the arrays that no kernel took on its way."""
    from opgen.runtime.cuda import checksums

    sizes, add = [], checksums.Checksum.add

    def adding(checksum, arrays):
        sizes.extend(array.size for array in arrays)
        add(checksum, arrays)

    monkeypatch.setattr(checksums.Checksum, "add", adding)
    monkeypatch.setattr(checksums, "_LEAST_WATCHED_BYTES", 1)
    monkeypatch.setattr(turns, "_LEAST_ENTRIES", 1 if request.param == "in turns" else 2**30)
    return sizes


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("name", CALLS)
def test_a_write_to_any_entry_is_seen(cupy, alone, name, dtype):
    op, host = getattr(ops, name), np.random.default_rng(0).uniform(1, 2, (5, 200)).astype(dtype)
    inputs = [cupy.asarray(host[index]) for index in CALLS[name]]
    y, pullback = type(op)(op.record).vjp(*inputs)
    seed, out = cupy.asarray(host), tuple(map(cupy.empty_like, inputs))

    def is_spoilt(**options):
        (found,) = {bool(np.isnan(g.get().astype("f4")).all()) for g in pullback(seed, **options)}
        return found

    assert not is_spoilt()
    assert host.size not in alone
    assert not is_spoilt(out=out)
    saved = y if "y" in pullback.saved else inputs[0]
    before = saved.copy()
    for spoilt in (before[::-1], -before, *(written(before, n) for n in (0, 501, 999))):
        saved[...] = spoilt
        assert is_spoilt() and is_spoilt(out=out)
    saved[...] = before
    assert not is_spoilt()


def written(array, place):
    bits = array.get().view(f"u{array.itemsize}")
    bits.flat[place] ^= 1
    copy = array.copy()
    copy.set(bits.view(array.dtype))
    return copy


def test_a_result_that_is_made_in_parts_is_not_taken_for_written(cupy, alone):
    from opgen.runtime.cuda.checksums import Checksum, Watch

    whole, watch = cupy.ones(64, "f4"), Watch((), ["y"])
    watch.over(ops.square, whole[:32])
    assert (
        len({each.slots.get().sum(dtype="u4") for each in (watch.of([whole]), Checksum([whole]))})
        == 1
    )
