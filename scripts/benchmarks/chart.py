"""A chart of mpishard's time over each contender's."""

from collections.abc import Mapping

from matplotlib.figure import Figure

_MARKERS = "osDv^P<>"


def draw(ratios: Mapping[str, Mapping[str, float]], title: str, path: str) -> None:
    """`ratios` has, for each case, each contender that ran it."""
    figure = Figure(figsize=(8, 1.6 + 0.25 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    contenders = dict.fromkeys(name for row in ratios.values() for name in row)
    for name, marker in zip(contenders, _MARKERS, strict=False):
        points = [(row[name], place) for place, row in enumerate(ratios.values()) if name in row]
        axes.scatter(*zip(*points, strict=True), 28, marker=marker, label=name)
    axes.axvline(1, color="black")
    axes.set(
        xscale="log", xlabel="mpishard's time over the other's (left of the line: mpishard is faster)", title=title
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(ratios)), list(ratios))
    axes.set_ylim(len(ratios) - 0.5, -0.5)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=len(contenders), frameon=False, columnspacing=0.6, handletextpad=0)
    figure.savefig(path, dpi=100)
