import numpy as np
import pytest

from mpishard._device import pool
from mpishard._settings import settings

BYTES = np.dtype(np.uint8)


@pytest.fixture(autouse=True)
def empty_pool():
    pool._idle.clear()


@pytest.mark.parametrize("keep", [lambda a: a[5:][::2], memoryview, np.from_dlpack, lambda a: a.view(np.int8).T])
def test_memory_is_reused_only_when_nothing_refers_to_it(keep):
    first = pool.empty((1 << 20,), BYTES)
    address, kept = first.ctypes.data, keep(first)
    del first
    second = pool.empty((1 << 20,), BYTES)
    assert second.ctypes.data != address
    del kept
    assert pool.empty((1 << 20,), BYTES).ctypes.data == address


def test_idle_memory_is_capped_and_given_back_on_a_miss():
    arrays = [pool.empty((100 << 20,), BYTES) for _ in range(5)]
    arrays.clear()
    assert [memory.size >> 20 for memory in pool._idle] == [100, 100]
    larger = pool.empty((150 << 20,), BYTES)
    assert (larger.nbytes >> 20, pool._idle) == (150, [])


@pytest.mark.skipif(pool._MOST_BYTES < 1 << 30, reason="this machine has too little memory for each core")
def test_large_temporaries_are_kept_only_while_large_arrays_are_in_use():
    arrays = [pool.empty((320 << 20,), BYTES) for _ in range(5)]
    del arrays[1:]
    assert [memory.size >> 20 for memory in pool._idle] == [320] * 3
    arrays.clear()
    assert pool._idle == []


@pytest.mark.parametrize(("cap", "kept"), [(0, 0), (2.5 * 2**20, 2)])
def test_the_users_cap(monkeypatch, cap, kept):
    monkeypatch.setattr(settings(), "pool_bytes", cap)
    pool._idle.clear()
    arrays = [pool.empty((2**20,), np.dtype("u1")) for _ in range(4)]
    del arrays
    assert len(pool._idle) == kept
