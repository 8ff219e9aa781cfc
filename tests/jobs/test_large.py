import os

import pytest

from tests.support.jobs import run_script

NEEDED_BYTES = 14 << 30


@pytest.mark.slow
@pytest.mark.skipif(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") < NEEDED_BYTES, reason="needs 14 GiB")
def test_messages_and_offsets_beyond_2_to_the_31(tmp_path):
    source = """
        import numpy as np
        import mpishard as ms

        mesh = ms.DeviceMesh()
        rows, columns = 36_100, 65_536  # 2.2 GiB
        down, across = (np.arange(rows) % 251).astype(np.uint8), (np.arange(columns) % 241).astype(np.uint8)

        def check(block, where=(slice(None), slice(None))):
            assert block.shape == (len(down[where[0]]), len(across[where[1]]))
            assert all(np.array_equal(row, across[where[1]] + offset) for row, offset in zip(block, down[where[0]]))

        # Rank 1's piece alone is longer than 2**31 bytes.
        x = ms.distribute(down[:, None] + across if mesh.rank == 0 else None, sizes={0: (100, rows - 100)})
        check(x.local, x.local_slices)
        check(ms.unshard(x))
        x = x.redistribute(ms.Shard(1))
        check(x.local, x.local_slices)
        check(ms.unshard(x))
    """
    assert run_script(tmp_path, source, ranks=2, seconds=300)[:2] == (0, "")
