"""Other libraries' arrays, in and out through DLPack, without a copy."""

from types import SimpleNamespace

import numpy as np
import pytest

import mpishard as ms
import mpishard.numpy as dnp
from mpishard.testing import assert_array_equal
from tests.support.arrays import host, numbered, on_device
from tests.support.versions import IS_DLPACK_WRITEABLE

pytestmark = pytest.mark.mpi
writes = pytest.mark.skipif(not IS_DLPACK_WRITEABLE, reason="this NumPy imports tensors read-only")


class Tensor:
    """Speaks nothing but DLPack."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()


@writes
def test_any_producer(mesh):
    piece = on_device(mesh, np.full((2, 3), mesh.rank))
    x = ms.from_local(Tensor(piece), mesh)
    x += 1
    assert host(piece).tolist() == [[mesh.rank + 1] * 3] * 2
    assert_array_equal(x[:, 0], np.arange(2 * mesh.size) // 2 + 1)


WRITES = {
    "assignment": lambda a, b: a.__setitem__(..., b),
    "broadcast assignment": lambda a, b: a.__setitem__(..., b[:, 1:2]),
    "in place": lambda a, b: a.__iadd__(b),
    "a corrected ufunc": lambda a, b: a.__imod__(b),
    "masked copy": lambda a, b: np.copyto(a, b, where=b > 0),
    "masked ufunc": lambda a, b: np.negative(b, out=a, where=b > 0),
}


@writes
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("parts", [np.s_[1:, :-1], np.s_[:-1, 1:]])
def test_two_imports_of_one_tensor_are_seen_to_overlap(mesh, write, parts):
    expected = numbered((9, 3))
    tensor = on_device(mesh, expected.copy())
    first, second = (ms.from_local(Tensor(tensor[part]), mesh) for part in parts)
    assert np.may_share_memory(first, second)
    assert np.shares_memory(first, second)
    write(first, second)
    write(*(expected[part] for part in parts))
    assert np.array_equal(host(tensor), expected)


def test_the_cuda_array_interface_alone_makes_a_device_array(mesh):
    if mesh.device == "cpu":
        pytest.skip("needs a GPU")
    piece = on_device(mesh, np.ones(mesh.size))
    foreign = SimpleNamespace(__cuda_array_interface__=piece.__cuda_array_interface__)
    x = ms.from_local(foreign)
    assert (x.device, x.local.data.ptr) == (mesh.device, piece.data.ptr)
    y = ms.distribute(foreign) + foreign
    y[:] = foreign
    assert_array_equal(y + dnp.asarray(foreign, "f4"), 2)


@pytest.mark.mpi(min_size=2)
def test_pytorch(mesh, on_host):
    if mesh.size > 2:
        pytest.skip("slow to import, and the same on any mesh")
    torch = pytest.importorskip("torch")
    piece = torch.full((3, 2), float(mesh.rank)).T
    x = ms.from_local(piece, mesh)
    if IS_DLPACK_WRITEABLE:
        x *= 2
    else:
        with pytest.raises(ValueError, match="read-only"):
            x *= 2
        piece *= 2
    assert piece[1, 2] == 2 * mesh.rank
    torch.from_dlpack(x.local).add_(1)
    assert_array_equal(x, np.repeat(np.float32([1, 3]), 6).reshape(4, 3), strict=True)
    with pytest.raises((BufferError, RuntimeError), match="detach"):
        ms.from_local(torch.ones(2, requires_grad=mesh.rank == 1), mesh)
    weights = torch.ones(2, dtype=torch.bfloat16)
    with pytest.raises(TypeError, match="view"):
        ms.from_local(weights, mesh)
