"""The public names are a promise."""

from pathlib import Path

import numpy as np
import pytest

from tests.support import surface


def test_signatures_are_the_recorded_ones():
    def promised(lines):
        """The saves have the parameters of whichever NumPy is installed."""
        return [line.partition("(")[0] if line.startswith("mpishard.numpy.save") else line for line in lines]

    recorded = (Path(__file__).parent / "public_signatures.txt").read_text().splitlines()
    assert promised(surface.signatures()) == promised(recorded)


@pytest.mark.parametrize("module", [m for m in surface.MODULES if m is not surface.ms.numpy], ids=lambda m: m.__name__)
def test_nothing_else_looks_public(module):
    ours = {name for name, value in vars(module).items() if not name.startswith("_") and surface.is_ours(value)}
    assert ours <= set(module.__all__)


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="the list follows a NumPy that has all the functions")
def test_the_generated_docs_are_current():
    for path, page in surface.generated_pages():
        assert path.read_text() == page, "run python -m tests.support.surface"
