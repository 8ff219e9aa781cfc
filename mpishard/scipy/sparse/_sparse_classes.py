"""SciPy's sparse classes. They differ only in the format that they name, and in what `*` and `**` mean."""

from typing import Any, NoReturn

from scipy.sparse import sparray, spmatrix

from mpishard.scipy.sparse._sparse_base import CLASSES, isspmatrix
from mpishard.scipy.sparse._sparse_indexing import Indexing

_HELP = """A sparse {kind} of which each rank of a mesh holds a run of rows. Making one is collective.

    It takes what `scipy.sparse.{name}` does, with DistArrays in place of any arrays. Any rank may hold any entry, and
    entries at one place are summed. Plain arrays and matrices must be the same on every rank; see `from_local`.

    Args:
        mesh: by default that of the DistArrays, or else the default mesh. The rows are split over all its axes.
        sizes: how many rows each rank holds, as in `{{0: (3, 0, 7)}}`.
    """


class _Named(Indexing):
    def __init_subclass__(cls) -> None:
        if cls.__base__ is _Named:  # and not a user's subclass
            cls.format, kind = cls.__name__.split("_")
            cls._is_matrix, cls.__module__ = kind == "matrix", "mpishard.scipy.sparse"
            cls.__doc__ = _HELP.format(kind=kind, name=cls.__name__)
            CLASSES[cls.format, cls._is_matrix] = cls

    def get_shape(self) -> tuple[int, int]:
        return self.shape

    def set_shape(self, *shape: object) -> NoReturn:
        """SciPy's own would change a gathered copy."""
        raise AttributeError(f"a distributed {type(self).__name__} cannot change its shape; slice or stack it")

    resize = set_shape


# The second bases are for `isinstance`. They do not make SciPy take these for its own.
class csr_array(_Named, sparray): ...  # type: ignore[misc]


class csc_array(_Named, sparray): ...  # type: ignore[misc]


class coo_array(_Named, sparray): ...  # type: ignore[misc]


class csr_matrix(_Named, spmatrix): ...  # type: ignore[misc]


class csc_matrix(_Named, spmatrix): ...  # type: ignore[misc]


class coo_matrix(_Named, spmatrix): ...  # type: ignore[misc]


def isspmatrix_csr(x: Any) -> bool:
    return isspmatrix(x) and x.format == "csr"


def isspmatrix_csc(x: Any) -> bool:
    return isspmatrix(x) and x.format == "csc"


def isspmatrix_coo(x: Any) -> bool:
    return isspmatrix(x) and x.format == "coo"
