"""`tofile`."""

import numpy as np
import pytest

import mpishard as ms
from tests.support.arrays import numbered
from tests.support.differential import KINDS, laid_out

pytestmark = pytest.mark.mpi


@pytest.mark.parametrize("options", [{}, {"sep": ", "}, {"sep": "\n", "format": "%.2f"}], ids=str)
def test_the_file_is_numpys(folder, mesh, rng, options, small_tiles):
    ours, theirs = folder / "ours", folder / f"rank {mesh.rank}"
    for kind, shape in zip(KINDS, [(5, 3), (2, 17), (3, 4), (9,), (4, 3), (3, 2), (), (0, 2), (2, 3)], strict=True):
        whole = np.array(numbered(shape) / 3)
        laid_out(whole, mesh, kind, rng).tofile(ours, **options)
        whole.tofile(theirs, **options)
        assert ours.read_bytes() == theirs.read_bytes(), kind


def test_a_failure_is_on_every_rank_and_keeps_the_old_file(folder, mesh):
    x, path = ms.distribute(numbered((1,)), root=None), folder / "raw"
    x.tofile(str(path))
    with pytest.raises(TypeError, match="not enough arguments"):
        x.tofile(path, ",", "%d and %d")
    with path.open("rb") as file, pytest.raises(TypeError, match="pass a str or a Path"):
        x.tofile(file)
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        x.tofile(folder / "missing" / "raw")
    assert np.fromfile(path).tolist() == [1]
