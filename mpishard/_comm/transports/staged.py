"""For GPUs under an MPI that is not CUDA-aware: it sees only pinned host memory."""

from collections.abc import Callable, Sequence

import numpy as np

from mpishard._comm.transports import mpi
from mpishard._device.interface import Array

STAGING_LIMIT = 32 << 20


class StagedTransport(mpi.GpuTransport):
    is_staged = True

    @property
    def limit(self) -> int:
        return min(super().limit, STAGING_LIMIT)

    def _expose(
        self, arrays: Sequence[Array], read: int, written: int
    ) -> tuple[list[Array], Callable[[], None] | None]:
        views = list(map(mpi.as_bytes, arrays))
        on_gpu = {index: view for index, view in enumerate(views) if not isinstance(view, np.ndarray)}
        if not on_gpu:
            return views, None
        pinned = self._gpu.lend_pinned([view.size for view in on_gpu.values()])
        for (index, view), buffer in zip(on_gpu.items(), pinned.buffers, strict=True):
            views[index] = buffer
            if index < read and view.size:
                pinned.start_download(buffer, view)
        self._gpu.synchronize()

        def deliver() -> None:
            for index, view in on_gpu.items():
                if index >= len(views) - written and view.size:
                    pinned.start_upload(view, views[index])
            pinned.give_back()

        return views, deliver
