import pytest

import mpishard as ms
from tests.support import fusion


@pytest.fixture(autouse=True)
def unfused_unless_asked():
    with ms.options(fuse=False):
        yield


@pytest.fixture(params=fusion.WAYS)
def way(request, monkeypatch, mesh):
    """Fusion takes small arrays too, once it is switched on."""
    if mesh.device != "cpu" and request.param == "strips":
        pytest.skip("a GPU has one way")
    fusion.force(monkeypatch, request.param)
    return request.param if mesh.device == "cpu" else "kernel"
