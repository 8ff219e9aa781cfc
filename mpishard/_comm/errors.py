"""Errors that concern more than one rank."""

import pickle


class CollectiveMismatchError(RuntimeError):
    """In debug mode: the ranks of a mesh did not make the same collective call with the same arguments."""

    __module__ = "mpishard"


def portable(error: Exception, rank: int) -> Exception:
    """A copy of `error` that other ranks can unpickle and raise, and that says where it arose."""
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note(f"(found on mesh rank {rank})")
    return copy
