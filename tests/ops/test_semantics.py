"""What values alone do not show: traffic, memory, aliasing and errors. And inputs on which other libraries failed."""

import tracemalloc

import numpy as np
import pytest

import mpishard as ms
import mpishard.numpy as dnp
from mpishard._device import pool
from mpishard._device.host import keep_temporaries_mapped
from mpishard._ops.ordering import sorting
from mpishard._primitives import contraction
from mpishard.testing import assert_allclose, assert_array_equal
from tests.support.arrays import by_the_fallback, host, numbered, on_device

pytestmark = pytest.mark.mpi


@pytest.fixture(autouse=True)
def nothing_gathered():
    with ms.options(gather_limit=0):
        yield


@pytest.fixture
def whole():
    return numbered((24, 10))


@pytest.fixture
def rows(mesh, whole):
    return ms.distribute(whole, mesh)


def on_the_last_ranks(mesh, values, first):
    return ms.distribute(
        values, mesh, sizes={0: [*[0] * mesh.size, first, len(values) - first][-mesh.size :]} if mesh.size > 1 else None
    )


def test_moments_of_uneven_and_empty_shards(mesh):
    mean = ms.distribute(np.arange(12, dtype="f4").reshape(3, 4), mesh).mean()
    assert (mean, type(mean)) == (5.5, np.float32)
    assert on_the_last_ranks(mesh, np.arange(5.0), 1).var(ddof=1) == 2.5
    assert (ms.distribute(np.arange(5.0), mesh) + 1e9).std() == np.sqrt(2)
    assert dnp.full(7, 100000001.0).mean() == 100000001


def test_nan_on_each_rank_in_turn(mesh):
    for rank in range(mesh.size):
        x = dnp.arange(float(mesh.size))
        x[rank] = np.nan
        assert np.isnan([x.max(), x.min(), np.median(x)]).all()
        assert x.argmax() == x.argmin() == rank


@pytest.mark.wide
def test_a_full_reduction_has_the_same_bits_everywhere(rng, meshes):
    for mesh in meshes:
        x = ms.distribute(rng.standard_normal((50, 7)) * 10.0 ** rng.integers(-8, 8, (50, 7)), mesh)
        results = [x.sum(), x.std(), x[3].sum(), x.astype("f4").sum(), np.vdot(x, x), np.logaddexp.reduce(x, None)]
        assert len(set(mesh.comm.allgather(b"".join(result.tobytes() for result in results)))) == 1


def test_a_pending_sum_is_made_before_any_computation(mesh):
    x = ms.from_local(on_device(mesh, np.full(3, 1.2 / mesh.size)), mesh, ms.Partial())
    assert_array_equal(x.astype(int), 1)
    assert x[1:].T.real.placements == (ms.Partial(),)
    for write in (lambda: x.fill(0), lambda: x.__iadd__(1), lambda: x.__setitem__(0, 1)):
        with pytest.raises(ValueError, match="Partial"):
            write()


def test_overlapping_update(mesh):
    x = dnp.ones(20000)
    x[1:] += x[:-1]
    assert_array_equal(x, [1] + [2] * 19999)


def test_views_and_aligned_work_send_nothing(rows, whole):
    with ms.trace() as seen:
        row = rows[5]
        row += 1
        rows[0, :] = rows[7, 3] = 0
        rows[rows > 200] = -1
        views = [rows[::-3, None, 2:].T, np.flip(rows), rows.reshape(24, 2, 5), rows.diagonal(), np.sin(rows) * whole]
        views += [rows.sum(1), rows.cumsum(1), np.fft.rfft(rows), np.sort(rows), rows @ np.eye(10), rows[:, [3, 1]]]
    assert not seen.calls
    whole[5] += 1
    whole[0, :] = whole[7, 3] = 0
    assert_array_equal(rows, np.where(whole > 200, -1, whole))


def test_shifted_operands_send_only_boundary_rows(rows, whole):
    out = np.zeros_like(rows)
    with ms.trace() as seen:
        out[1:-1] = rows[2:] + rows[:-2]
    assert seen.bytes_sent <= 3 * whole[0].nbytes
    with ms.trace() as seen:
        assert np.roll(rows, 1, axis=0).layout is rows.layout
    assert seen.bytes_sent <= whole[0].nbytes


def test_a_reshape_is_a_view_where_it_can_be_and_says_so_where_not(mesh, rows, whole):
    rows.reshape(-1, copy=False)[17] = whole.reshape(-1)[17] = 0
    # With one row a rank, the local piece of this is contiguous; but NumPy copies, and so must every rank.
    rows[:: 24 // mesh.size, :3].ravel()[0] = whole[:: 24 // mesh.size, :3].ravel()[0] = -5
    assert_array_equal(rows, whole)
    with pytest.raises(ValueError, match="without a copy"):
        rows.T.reshape(-1, copy=False)


def test_read_only_results_refuse_writes_on_every_rank(rows):
    for frozen in (rows[5, 3, ...], np.broadcast_to(rows, (2, 24, 10))[1], rows.diagonal(), rows.imag):
        with pytest.raises(ValueError, match="read-only"):
            frozen += 1
        fresh = frozen.copy()
        fresh += 1
    assert (rows[5, 3, ...] + 1, rows[5, 3], type(rows[5, 3])) == (55, 54, np.float64)


def test_bad_indices_raise_on_every_rank(mesh, rows):
    index = ms.distribute(np.array([0] * (mesh.size - 1) + [24]), mesh)
    for key in (24, (0, -11), index, [1, -25], 1.0, np.ones(23, bool), (0, 0, 0), (..., ...), ([0, 1], [0, 1, 2]), "a"):
        with pytest.raises(IndexError):
            rows[key]
        with pytest.raises(IndexError):
            rows[key] = 0
    with pytest.raises(TypeError):
        rows[1.0:]
    assert_array_equal(dnp.arange(13)[[3, 12, 6]], [3, 12, 6])


def test_python_protocols(rows, whole):
    assert [float(row[2]) for row in rows[:3]] == [3, 13, 23]
    assert (len(rows), 17 in rows, -1 in rows, list(range(9))[dnp.array(4)], f"{dnp.array(0.5):.2f}") == (
        24,
        True,
        False,
        4,
        "0.50",
    )
    assert_array_equal(rows[dnp.array(2), True], whole[2, True])
    with pytest.raises(ValueError, match="ambiguous"):
        bool(rows)
    with pytest.raises(TypeError, match="unhashable"):
        hash(rows)


def test_records_dates_and_strings(mesh, on_host):
    records = np.array([(n, (n, -n)) for n in range(7)], [("id", "i4"), ("xy", "f8", 2)])
    x = ms.distribute(records, mesh)
    x["xy"][:, 1] = x["id"]
    assert_array_equal(x[::-1]["xy"], np.abs(records[::-1]["xy"]))
    days = np.array(["2001-03-01", "1999-01-01", "2030-12-31"], "M8[D]")
    assert (np.ptp(ms.distribute(days, mesh)), np.diff(ms.distribute(days, mesh)).sum()) == (
        np.ptp(days),
        days[2] - days[0],
    )
    assert_array_equal(np.unique(ms.distribute(["b", "a", "cc", "a"], mesh)), ["a", "b", "cc"])


def test_the_fallback_is_bounded_and_loses_no_write(mesh, rows, whole):
    with pytest.raises(NotImplementedError, match=r"numpy\.polydiv has no distributed form.*192 bytes.*gather_limit"):
        np.polydiv(rows[:, 0], [1, -1])
    square = rows.T @ rows
    assert_allclose(np.linalg.eigvalsh(square)[-1], np.linalg.eigvalsh(whole.T @ whole)[-1])
    np.place(square, np.eye(10), [0])
    assert square.trace() == 0
    with ms.options(gather_limit=2000):
        assert np.polydiv(rows[:, 0], [1, -1])[0].placements == (ms.Replicate(),)
        assert_array_equal(np.polydiv(rows[:, 0], [1, -1])[0], np.polydiv(whole[:, 0], [1, -1])[0])
        assert rows.tolist() == whole.tolist()
        assert_allclose(np.fft.fft(rows[:, 0]), np.fft.fft(whole[:, 0]))
        with pytest.raises(ValueError, match="read-only"):
            by_the_fallback(lambda array: array.fill(0), rows)
        with pytest.raises(np.linalg.LinAlgError):
            np.linalg.cholesky(-rows[:10])


@pytest.mark.mpi(min_size=2)
def test_debug_mode_catches_operands_that_differ(mesh, rows):
    with ms.options(debug=True):
        for call in (
            lambda: rows + mesh.rank,
            lambda: rows * np.full(10, mesh.rank),
            lambda: rows.__setitem__(0, mesh.rank),
        ):
            with pytest.raises(ms.CollectiveMismatchError, match=r"value|checksum"):
                call()
        with pytest.raises(ms.CollectiveMismatchError, match=r"(?s)max.*min"):
            rows.min() if mesh.rank else rows.max()


def test_meshes_do_not_mix(rows, whole):
    with pytest.raises(ValueError, match=r"redistribute\(mesh=\)"):
        rows + ms.distribute(whole, ms.DeviceMesh(names="other"))
    assert_array_equal(rows + ms.distribute(whole, ms.DeviceMesh()), 2 * whole)


def test_a_slab_fft_costs_one_transpose(mesh):
    x = dnp.random.default_rng(0).random((11, 10, 8), np.float32)
    for transform in (np.fft.rfftn, np.fft.irfftn):
        with ms.trace() as seen:
            x = transform(x)
        assert len(seen.calls) == (mesh.size > 1)
        assert (x.shape, x.dtype) == (((11, 10, 5), "c8") if transform is np.fft.rfftn else ((11, 10, 8), "f4"))


def test_column_then_row_parallel_costs_one_reduction(mesh):
    first, second = ms.distribute(numbered((6, 24)), mesh, ms.Shard(1)), ms.distribute(numbered((24, 6)), mesh)
    with ms.trace() as seen:
        result = np.tanh(np.ones((5, 6)) @ first) @ second
    assert [call.pattern for call in seen.calls] == ["Allreduce"] * (mesh.size > 1)
    assert_allclose(result, np.tanh(np.ones((5, 6)) @ numbered((6, 24))) @ numbered((24, 6)))


@pytest.mark.wide
def test_matrices_on_a_grid_multiply_in_panels(grid, monkeypatch):
    monkeypatch.setattr(contraction, "PANEL_BYTES", 8)
    whole, inner_lengths = numbered((24, 24)), []

    def spy(a, b):
        inner_lengths.append(a.shape[1])
        return a @ b

    x = ms.distribute(whole, grid)
    result = contraction.contract(spy, [x, x], ["ik", "kj"], ("i", "j"))
    assert_array_equal(result, whole @ whole)
    assert result.layout is x.layout
    assert max(inner_lengths) <= 24 // grid.shape[0]


@pytest.mark.wide
def test_tsqr_stays_orthogonal_at_condition_1e10(rng, meshes):
    left, right = (np.linalg.qr(rng.standard_normal(shape))[0] for shape in ((200, 12), (12, 12)))
    whole = left * np.logspace(0, -10, 12) @ right
    for mesh in meshes:
        q, r = np.linalg.qr(ms.distribute(whole, mesh))
        assert_allclose(q.T @ q, np.eye(12), atol=1e-12, rtol=0)
        assert_allclose(q @ r, whole, atol=1e-14, rtol=0)


def test_least_squares_gives_all_four_results(rng, mesh):
    a, b = rng.standard_normal((30, 3)), rng.standard_normal(30)
    for matrix in (a, a[:, [0, 1, 1]]):
        for ours, theirs in zip(
            np.linalg.lstsq(ms.distribute(matrix, mesh), b), np.linalg.lstsq(matrix, b), strict=True
        ):
            assert_allclose(ours, theirs, atol=1e-12, strict=True)


@pytest.mark.wide
@pytest.mark.parametrize("keys", ["equal", "few", "random", "sorted"])
def test_sorting_is_balanced_while_it_runs(rng, mesh, keys, monkeypatch):
    whole = {
        "equal": np.zeros(6000),
        "few": rng.integers(3, size=6000),
        "random": rng.random(6000),
        "sorted": np.arange(6000),
    }[keys]
    x, held, original = ms.distribute(whole, mesh), [], sorting.with_new_rows
    monkeypatch.setattr(sorting, "with_new_rows", lambda x, block: held.append(len(block)) or original(x, block))
    assert_array_equal(np.sort(x), np.sort(whole))
    assert len(held) == (mesh.size > 1)  # one rank just sorts
    assert sum(held) <= 1.25 * len(x.local)
    assert_array_equal(np.argsort(x), np.argsort(whole, kind="stable"))
    assert np.sort(x).layout is x.layout


LARGE = {
    "sum": lambda x: x.sum(0),
    "var": lambda x: x.var(),
    "argmax": lambda x: x.argmax(),
    "cumsum": lambda x: x.cumsum(0),
    "misaligned": lambda x: x + x.T,
    "reshape": lambda x: x.T.reshape(300, -1),
    "concatenate": lambda x: np.concatenate([x[:300], x[300:]]),
    "roll": lambda x: np.roll(x, 300, 0),
    "pad": lambda x: np.pad(x, 3, "wrap"),
    "gradient": lambda x: np.gradient(x, axis=0),
    "mask": lambda x: x[x > 0.5],
    "diagonal": lambda x: x.trace(),
    "histogram": lambda x: np.histogram(x[:, ::4]),
    "random": lambda x: dnp.random.default_rng(0).normal(size=x.shape),
    "meshgrid": lambda x: dnp.meshgrid(x[0], x[:, 0]),
    "stencil": lambda x: ms.stencil(lambda a: a[2:, 2:] + a[:-2, :-2], x, halo=1, mode="wrap"),
}


@pytest.mark.mpi(min_size=4)
@pytest.mark.parametrize("name", LARGE)
def test_no_rank_holds_the_whole_array(on_host, name):
    x = dnp.random.default_rng(0).random((600, 600))
    keep_temporaries_mapped()  # allocates once in a process
    pool._idle.clear()
    tracemalloc.start()
    LARGE[name](x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes


def test_np_save_and_load(mesh, rows, whole, mpi_tmp_path):
    np.save(mpi_tmp_path / "rows", rows)
    assert np.array_equal(np.load(mpi_tmp_path / "rows.npy"), whole)
    assert np.array_equal(host(dnp.load(mpi_tmp_path / "rows.npy").local), whole[rows.local_slices])


def test_rows_times_vectors_of_every_length(meshes):
    whole = numbered((9, 9)) * (1 + 2j)
    for mesh in meshes:
        a, b = ms.distribute(whole, mesh), ms.distribute(whole[0], mesh)
        for i in range(9):
            for product in (np.matmul, np.vdot):
                assert product(a[i, :i], b[:i]) == product(whole[i, :i], whole[0, :i])
                assert product(b[i:], a[i, ::-1][i:]) == product(whole[0, i:], whole[i, ::-1][i:])
                assert product(b[::-1], a[i]) == product(whole[0, ::-1], whole[i])


@pytest.mark.mpi
@pytest.mark.parametrize("placement", [ms.Shard(0), ms.Shard(1), ms.Replicate()])
def test_the_short_ways_of_a_network_layer(rng, placement):
    whole, gain, weights = rng.random((7, 6), np.float32), rng.random(6), rng.random((6, 5), np.float32)

    def layer(x, w):
        centred = x - x.mean(axis=-1, keepdims=True)
        scores = np.exp(centred * gain - centred.max(1, keepdims=True))
        return scores / scores.sum(-1, keepdims=True), -x @ w, x.mean(0), x.mean(), x.min(keepdims=True)

    x, w = ms.distribute(whole, placements=placement), ms.distribute(weights, placements=ms.Replicate())
    for found, expected in zip(layer(x, w), layer(whole, weights), strict=True):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.mpi
@pytest.mark.parametrize("values", [[1, 7, 0, 7, 0], [1, 9, np.nan, 3, np.nan], [-0.0, 0.0, -0.0, 0], [-np.inf] * 4])
def test_a_vectors_extreme_is_its_first(values):
    whole = np.array(values, float)
    for key in np.s_[:], np.s_[::-1]:
        x = ms.distribute(whole)[key]
        assert (x.argmax(), x.argmin()) == (whole[key].argmax(), whole[key].argmin())
        assert type(x.argmax()) is np.intp
