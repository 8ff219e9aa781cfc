"""Fused time steps, as time over JAX's, where it is installed. Run under mpiexec, through `run`.

"One shard" is the jitted step on this rank's rows, which sends nothing. "Sharded" is the whole problem, which JAX
takes only if the ranks divide its rows. Each gets the better of donating its state and keeping it.
"""

import argparse
import importlib.util
import os
import socket
from functools import partial

import numpy as np
from time_steps import STEPS
from timing import comm, duration, in_turns, ratios, show, show_heading, show_row

import mpishard as ms

STEPS_A_ROUND = 4


class Mutable(np.lib.mixins.NDArrayOperatorsMixin):
    """Lets JAX trace a step that is written for NumPy, assignments included."""

    def __init__(self, value):
        self.value = value

    def __getitem__(self, key):
        return Mutable(self.value[key])

    def __setitem__(self, key, other):
        self.value = self.value.at[key].set(other.value)

    def __array_function__(self, func, types, args, kwargs):
        from jax import numpy as jnp

        return Mutable(getattr(jnp, func.__name__)(*[getattr(each, "value", each) for each in args], **kwargs))

    def __array_ufunc__(self, ufunc, method, *inputs, out=None):
        return self.__array_function__(ufunc, (), inputs, {})

    def __pow__(self, exponent):
        return Mutable(self.value**exponent)

    def sum(self):
        return np.sum(self)

    def max(self):
        return np.max(self)


def start_jax():
    import jax

    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[comm.rank % len(cores)]})  # JAX would take them all
    jax.config.update("jax_enable_x64", True)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = comm.bcast(f"127.0.0.1:{probe.getsockname()[1]}")
    jax.distributed.initialize(address, comm.size, comm.rank, coordinator_bind_address=address)
    return jax


def stepping(step, state, check, finish):
    """Checks the first step, and gives a function that makes some more."""
    state = step(*state)
    check(state)

    def advance():
        nonlocal state
        for _ in range(STEPS_A_ROUND):
            state = step(*state)
        finish(state)

    return advance


def assert_close(expected, found):
    for wanted, given in zip(expected, found, strict=True):
        np.testing.assert_allclose(given, wanted, atol=1000 * np.finfo(wanted.dtype).eps * abs(wanted).max())


def race(jax, step, count, shape, dtype):
    wholes = [np.random.default_rng(seed).random(shape, dtype) for seed in range(count)]
    rows = ms.distribute(wholes[0], root=None).local_slices
    check = partial(assert_close, [each[rows] for each in step(*[whole.copy() for whole in wholes])])
    check_alone = partial(assert_close, step(*[whole[rows].copy() for whole in wholes]))
    state = [ms.distribute(whole, root=None) for whole in wholes]
    runs = {"mpishard": stepping(ms.fuse(step), state, lambda state: check([x.local for x in state]), len)}
    by_rows = jax.NamedSharding(jax.sharding.Mesh(np.array(jax.devices()), ("rows",)), jax.P("rows"))
    for donated in (), range(count):
        jitted = jax.jit(
            lambda *state: [each.value for each in step(*map(Mutable, state))], donate_argnums=tuple(donated)
        )
        state = [jax.device_put(whole[rows].copy(), jax.local_devices()[0]) for whole in wholes]
        runs["one shard", donated] = stepping(jitted, state, check_alone, jax.block_until_ready)
        if shape[0] % comm.size == 0:
            state = [jax.make_array_from_callback(shape, by_rows, whole.copy().__getitem__) for whole in wholes]
            runs["sharded", donated] = stepping(
                jax.jit(jitted, donate_argnums=tuple(donated), out_shardings=by_rows),
                state,
                lambda state: check([x.addressable_data(0) for x in state]),
                jax.block_until_ready,
            )
    in_turns(runs, 2)
    times = in_turns(runs, 5)
    theirs = [min((times[key] for key in times if key[0] == way), default="") for way in ("one shard", "sharded")]
    show_row(step.__name__, duration(times["mpishard"] / STEPS_A_ROUND), *ratios(times["mpishard"], theirs))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small arrays, only to see that it runs")
    quick = parser.parse_args().quick
    if not importlib.util.find_spec("jax"):
        show("JAX is not installed")
        return
    jax = start_jax()
    show_heading("step", "fused", "JAX on one shard", "JAX sharded")
    for step, (count, shape, dtype) in STEPS.items():
        race(jax, step, count, (8 * comm.size,) * len(shape) if quick else shape, dtype)


if __name__ == "__main__":
    main()
