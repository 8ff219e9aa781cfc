import copy
import dataclasses
import functools
import pickle

import numpy as np
import pytest

import mpishard as ms

pytestmark = pytest.mark.mpi


class Neuron:
    def __init__(self):
        self.potential = np.zeros(())

    def forward(self, x, leak=1.0):
        self.potential = leak * self.potential + x
        return self.potential

    def __call__(self, x=None, leak=1.0):
        return self.forward(getattr(x, "local", x), leak)


@dataclasses.dataclass(frozen=True, slots=True)
class Gain:
    factor: float

    def __call__(self, x):
        return self.factor * x


class SelfCopying(Neuron):
    def __deepcopy__(self, memo):
        return SelfCopying()

    def __reduce__(self):
        return type(self), ()


def test_a_wrong_input_is_refused_before_it_touches_the_state(mesh):
    source = Neuron()
    layer = ms.shard_checked(source, -1, 3 * mesh.size)
    assert isinstance(layer, Neuron)
    layer(np.ones(3))
    layer(x=np.ones((5, 3)), leak=2.0)
    with pytest.raises(ValueError, match=rf"3 of {3 * mesh.size}, along axis -1.*\(5, 1\)"):
        layer(np.ones((5, 1)))
    with pytest.raises(TypeError, match="first positional argument or as x="):
        layer(leak=0.5)
    assert np.array_equal(layer.potential, np.full((5, 3), 3.0))
    assert (type(source), source.potential) == (Neuron, 0)
    assert layer.forward(np.ones(1))[0, 0] == 4


def test_the_axis_must_exist_and_a_distarray_counts_by_its_shard(grid):
    with pytest.raises(ValueError, match=r"axis 1, which an input of shape \(4,\) does not have"):
        ms.shard_checked(Neuron(), 1)(np.ones(4))
    width = 2 * grid["tp"].size
    x = ms.distribute(np.ones((3, width)), grid, [ms.Replicate(), ms.Shard(1)]).to_device("cpu")
    assert ms.shard_checked(Neuron(), 1, width, mesh=grid["tp"])(x).shape == (3, 2)


@pytest.mark.parametrize("module", [Neuron(), Gain(2.0), SelfCopying()])
@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_copies_keep_the_check(mesh, module, clone):
    layer = clone(ms.shard_checked(module, 0, 2 * mesh.size))
    assert isinstance(layer, type(module))
    assert np.array_equal(layer(np.ones(2)), copy.deepcopy(module)(np.ones(2)))
    with pytest.raises(ValueError, match="this rank's share"):
        layer(np.ones(3))


def test_wrapping_again(mesh):
    layer = ms.shard_checked(Neuron(), 0, mesh.size)
    assert ms.shard_checked(layer, 0, mesh.size, mesh=mesh) is layer
    with pytest.raises(ValueError, match="already checked for axis=0"):
        ms.shard_checked(layer, 1, mesh.size)


@pytest.mark.parametrize(
    "module", [lambda x: x, len, Neuron, Neuron().forward, 3, functools.partial(len)], ids=range(6)
)
def test_only_instances_of_callable_classes(module):
    with pytest.raises(TypeError, match="class"):
        ms.shard_checked(module, 0)


@pytest.mark.mpi(min_size=2)
def test_global_size_must_divide(mesh):
    with pytest.raises(ValueError, match=f"multiple of the mesh's {mesh.size} ranks"):
        ms.shard_checked(Neuron(), 0, mesh.size + 1)
