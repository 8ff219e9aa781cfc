"""Which GPU belongs to this process."""

import os
import re

from mpishard._device.interface import Device

_LOCAL_RANK_VARIABLES = (
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "PALS_LOCAL_RANKID",
    "FLUX_TASK_LOCAL_ID",
    "SLURM_LOCALID",
)
_bound: list[Device] = []


def device_kind(name: object) -> str:
    """Which of "cpu" and "cuda" a device's name belongs to."""
    if not isinstance(name, str) or not re.fullmatch(r"cpu|cuda(:[0-9]+)?", name):
        raise ValueError(f"device must be 'cpu', 'cuda' or this rank's 'cuda:N', not {name!r}")
    return name.partition(":")[0]


def launcher_local_rank() -> int | None:
    """This process's number on its node, where the launcher tells it."""
    return next((int(os.environ[name]) for name in _LOCAL_RANK_VARIABLES if os.environ.get(name, "").isdigit()), None)


def own_gpu(local_rank: int) -> Device | str:
    """This process's GPU, chosen once; or the reason why it has none."""
    if not _bound:
        try:
            from mpishard._device.cuda import bind

            _bound.append(bind(local_rank))
        except (ImportError, AttributeError) as error:  # a stray folder named cupy imports, but is empty
            return f"CuPy cannot be imported ({str(error).strip().splitlines()[0]})"
        except RuntimeError as error:
            return f"CuPy finds no GPU ({error})"
    return _bound[0]
