"""A layout as a text picture."""

import itertools
from collections.abc import Sequence

from mpishard._layout.boxes import whole_box
from mpishard._layout.layout import Layout, placements_of, ranks_meeting

_MOST_BLOCKS = 8  # along one axis; the middle ones are elided beyond that


def describe_ranks(ranks: Sequence[int], separator: str = ",") -> str:
    """Ascending ranks with runs shortened, as in `0-3,7`."""
    runs = [[rank for _, rank in run] for _, run in itertools.groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])]
    words = [f"{run[0]}-{run[-1]}" if len(run) > 2 else separator.join(map(str, run)) for run in runs]
    return separator.join(words if len(words) <= _MOST_BLOCKS else [*words[: _MOST_BLOCKS - 1], "...", words[-1]])


def draw(layout: Layout) -> str:
    """A grid of the blocks, each with the ranks that hold it; one grid for each block of further split axes."""
    shape = layout._shape
    lines = [f"shape {shape} on mesh {layout._mesh_shape}: {list(placements_of(layout))}"]
    if 0 in shape:
        return f"{lines[0]}\nno elements"
    split_axes = [axis for axis, split in enumerate(layout._splits) if split.mesh_axes]
    other_axes = [axis for axis in reversed(range(len(shape))) if axis not in split_axes]
    shown = sorted((split_axes[-2:] + other_axes)[:2])
    for page in itertools.product(*(_ranges(layout, axis) for axis in split_axes[:-2])):
        if None in page:
            lines.append("...")
            continue
        fixed = {axis: extent for axis, extent in zip(split_axes, page, strict=False) if extent}
        lines += [f"axis {axis}, {start}:{stop}" for axis, (start, stop) in fixed.items()]
        lines += _grid(layout, shown, fixed)
    return "\n".join(lines)


def _ranges(layout: Layout, axis: int) -> list[tuple[int, int] | None]:
    ranges: list[tuple[int, int] | None] = [(a, b) for a, b in itertools.pairwise(layout._splits[axis].bounds) if a < b]
    return ranges if len(ranges) <= _MOST_BLOCKS else [*ranges[: _MOST_BLOCKS - 2], None, ranges[-1]]


def _grid(layout: Layout, shown: list[int], fixed: dict[int, tuple[int, int]]) -> list[str]:
    def cell(*extents: tuple[int, int] | None) -> str:
        if None in extents:
            return "..."
        narrowed = fixed | {axis: extent for axis, extent in zip(shown, extents, strict=True) if extent}
        box = tuple(narrowed.get(axis, extent) for axis, extent in enumerate(whole_box(layout._shape)))
        ranks = ranks_meeting(layout, box)
        if len(ranks) == 1:
            return f"rank {ranks[0]}"
        return f"{'sum of' if layout._partial else 'ranks'} {describe_ranks(ranks)}"

    def label(extent: tuple[int, int] | None) -> str:
        return f"{extent[0]}:{extent[1]}" if extent else "..."

    if not shown:
        return [cell()]
    columns = _ranges(layout, shown[-1])
    rows = [(row,) for row in _ranges(layout, shown[0])] if len(shown) == 2 else [()]
    header = [" \\ ".join(f"axis {axis}" for axis in shown), *map(label, columns)]
    body = [["".join(map(label, row)), *(cell(*row, column) for column in columns)] for row in rows]
    margin, *widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]

    def line(texts: list[str], bar: str) -> str:
        cells = (f" {text:^{width}} {bar}" for text, width in zip(texts[1:], widths, strict=True))
        return f"{texts[0]:>{margin}} {bar}{''.join(cells)}".rstrip()

    rule = " " * (margin + 1) + "+" + "".join("-" * (width + 2) + "+" for width in widths)
    return [line(header, " "), rule, *(text for row in body for text in (line(row, "|"), rule))]


def format_table(rows: Sequence[Sequence[str]], first_number: int | None = None) -> str:
    """Aligned columns; those from `first_number` on are flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    text_columns = len(widths) if first_number is None else first_number
    return "\n".join(
        "  ".join(
            cell.ljust(widths[column]) if column < text_columns else cell.rjust(widths[column])
            for column, cell in enumerate(row)
        ).rstrip()
        for row in rows
    )
