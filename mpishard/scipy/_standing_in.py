"""How a distributed form takes the place of one of SciPy's functions."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

from mpishard._array.provenance import as_call
from mpishard._array.registry import NoDistributedForm
from mpishard._ops.fallback import on_whole_arrays
from mpishard._primitives.arguments import holds_distributed
from mpishard._user_frames import stack_level_of_user


def stands_for(
    original: Callable[..., Any], applies_to: Callable[[object], bool] = holds_distributed
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """SciPy's `original`, with its name, signature and help, whose distributed calls go to the decorated function.

    That raises `NoDistributedForm`, naming the argument, for what it does not cover. Small arrays are then gathered.
    """

    def decorate(distributed: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            try:
                return distributed(*args, **kwargs)
            except NoDistributedForm as gap:
                reason = str(gap)
            return on_whole_arrays(original, args, kwargs, reason)

        @functools.wraps(original)
        def public(*args: Any, **kwargs: Any) -> Any:
            if any(map(applies_to, (*args, *kwargs.values()))):
                return as_call(original.__name__, run, args, kwargs)
            return original(*args, **kwargs)

        # As SciPy names it for users, and where pickle finds it.
        public.__module__ = "mpishard." + original.__module__.partition("._")[0]
        return public

    return decorate


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """At the user's line, as SciPy's own function would."""
    warnings.warn(message, category, stack_level_of_user())
