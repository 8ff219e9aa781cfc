"""The rules of the house that an import contract cannot state."""

import ast
from collections import Counter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "mpishard"
LOWER_FLOORS = {"_engine", "_comm", "_fusion", "_device", "_layout"}
# The pytest plugin keeps whole jobs in step, on a communicator of its own.
ABOVE_THE_ENGINE = [
    path
    for path in PACKAGE.rglob("*.py")
    if path.relative_to(PACKAGE).parts[0] not in LOWER_FLOORS and path.name != "_plugin.py"
]


def trespasses(source):
    """The lines that touch a mesh's communicators, or ask whether an array or a device is the host's."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(attr="_comms" | "comm") | ast.Name(id="HOST"):
                yield node.lineno
            case ast.Compare() | ast.Call(func=ast.Name(id="isinstance")):
                parts = [node.left, *node.comparators] if isinstance(node, ast.Compare) else node.args[1:]
                named = {ast.unparse(part) for whole in parts for part in getattr(whole, "elts", [whole])}
                is_about_device = any(name.endswith((".device", "_device.kind", "_device.name")) for name in named)
                if "np.ndarray" in named or (is_about_device and named & {"'cpu'", "'cuda'"}):
                    yield node.lineno


def test_nothing_above_the_engine_touches_communicators_or_tests_for_the_device():
    assert [f"{path}:{line}" for path in ABOVE_THE_ENGINE for line in trespasses(path.read_text())] == []


@pytest.mark.parametrize(
    "line",
    [
        "mesh._comms.step()",
        "mesh.comm.Barrier()",
        "mesh._device is HOST",
        "type(block) is np.ndarray",
        "isinstance(block, (int, np.ndarray))",
        "x.device != 'cpu'",
        "mesh._device.kind == 'cuda'",
    ],
)
def test_the_rule_sees_each_way_to_break_it(line):
    assert list(trespasses(line))


def test_no_module_name_means_two_things():
    names = Counter(path.stem.strip("_") for path in PACKAGE.rglob("*.py") if path.stem != "__init__")
    assert [name for name, count in names.items() if count > 1] == []
