"""Other libraries' arrays, in and out through DLPack, without a copy."""

import numpy as np
import pytest

import mpishard as ms
from mpishard.testing import assert_array_equal
from tests.support.arrays import host, on_device

pytestmark = pytest.mark.mpi


class Tensor:
    """Speaks nothing but DLPack."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()


def test_any_producer(mesh):
    piece = on_device(mesh, np.full((2, 3), mesh.rank))
    x = ms.from_local(Tensor(piece), mesh)
    x += 1
    assert host(piece).tolist() == [[mesh.rank + 1] * 3] * 2
    assert_array_equal(x[:, 0], np.arange(2 * mesh.size) // 2 + 1)


@pytest.mark.mpi(min_size=2)
def test_pytorch(mesh, on_host):
    if mesh.size > 2:
        pytest.skip("slow to import, and the same on any mesh")
    torch = pytest.importorskip("torch")
    piece = torch.full((3, 2), float(mesh.rank)).T
    x = ms.from_local(piece, mesh)
    x *= 2
    assert piece[1, 2] == 2 * mesh.rank
    torch.from_dlpack(x.local).add_(1)
    assert_array_equal(x, np.repeat(np.float32([1, 3]), 6).reshape(4, 3), strict=True)
    with pytest.raises((BufferError, RuntimeError), match="detach"):
        ms.from_local(torch.ones(2, requires_grad=mesh.rank == 1), mesh)
    weights = torch.ones(2, dtype=torch.bfloat16)
    with pytest.raises(TypeError, match="view"):
        ms.from_local(weights, mesh)
