"""Put a benchmark's table into docs/performance.md, and derive the summary, the targets and the chart anew."""

import argparse
import re
import statistics
from pathlib import Path

from chart import draw
from mpi4py import MPI

PAGE = Path(__file__).resolve().parents[2] / "docs" / "performance.md"
LIBRARIES = ("MPICH", "Open MPI")
PEERS = ("Heat", "DTensor", "mpi4py-fft", "pylops-mpi")
NEW_SOLVERS = "shallow_water maxwell cahn_hilliard"

# What the page leads with: the part and its case.
HEADLINES = {
    "`unshard` by columns": ("race", "unshard1_wide"),
    "`redistribute`": ("race", "reshard"),
    "a Jacobi step in plain NumPy": ("race", "jacobi"),
    "the same by `ms.stencil`": ("race", "stencil"),
    "a matrix product": ("race", "matmul"),
    "`rfftn` and its inverse": ("race", "rfftn_box"),
    "a Taylor-Green step, fused": ("race", "taylor_green_fused"),
    "a token of distilgpt2": ("tokens", "token"),
    "a sum of 64 numbers": ("race", "sum_tiny"),
}
# The part, the cases (several stand for their geometric mean), the column, and the target.
TARGETS = {
    "`rfftn` and its inverse, 160 x 200 x 216, over mpi4py-fft": ("race", "rfftn_box", "mpi4py-fft", 0.85),
    "the same without ducc0": ("race", "rfftn_box_numpy", "mpi4py-fft", 0.85),
    "a fused Taylor-Green step, over mpi4py-fft": ("race", "taylor_green_fused", "mpi4py-fft", 0.8),
    "that step without ducc0": ("race", "taylor_green_fused_numpy", "mpi4py-fft", 0.8),
    "`unshard` by columns, 3200 x 5600, over hand-written": ("race", "unshard1_wide", "by hand", 0.7),
    "`stencil`, 3500 x 2100, over hand-written": ("race", "stencil_tall", "by hand", 0.5),
    "a sum of 64 numbers, over hand-written": ("race", "sum_tiny", "by hand", 2.5),
    "a token of distilgpt2, over serial NumPy": ("tokens", "token", "NumPy", 0.75),
    "fused `jacobi`, over NumPy on one shard": ("fusion", "jacobi", "fused", 0.3),
    "fused `heat_3d`": ("fusion", "heat_3d", "fused", 0.3),
    "fused `burgers`": ("fusion", "burgers", "fused", 0.25),
    "fused `gray_scott`": ("fusion", "gray_scott", "fused", 0.2),
    "fused `conjugate_gradient`": ("fusion", "conjugate_gradient", "fused", 0.45),
    "fused `option_prices`": ("fusion", "option_prices", "fused", 0.8),
    "three further fused solvers, geometric mean": ("fusion", NEW_SOLVERS, "fused", 0.35),
}


def section(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<=<!-- generated: {name} -->\n)(\|.*\n)*")


def ratios_in(page: str, part: str, library: str) -> dict[str, dict[str, float]]:
    """By case and column. Durations, and contenders without a time, are left out."""
    lines = section(f"{part}, {library}").search(page)[0].splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    return {
        row[0]: {title: float(cell) for title, cell in zip(rows[0], row, strict=True) if re.fullmatch(r"[\d.]+", cell)}
        for row in rows[2:]
    }


def table(titles: list[str], rows: list[list[object]]) -> str:
    def text(cell: object) -> str:
        return f"{cell:.2f}" if isinstance(cell, float) else "" if cell is None else str(cell)

    return "".join(
        f"| {' | '.join(map(text, row))} |\n" for row in [titles, ["---", *["---:"] * len(titles[1:])], *rows]
    )


def headlines(page: str) -> dict[str, dict[str, float]]:
    found = {label: ratios_in(page, part, LIBRARIES[0]).get(case, {}) for label, (part, case) in HEADLINES.items()}
    shown = ("by hand", "NumPy", *PEERS)
    return {label: {name: row[name] for name in shown if name in row} for label, row in found.items()}


def summary(page: str) -> str:
    rows = [
        [label, row.get("by hand"), row.get("NumPy"), max((row[peer] for peer in PEERS if peer in row), default=None)]
        for label, row in headlines(page).items()
    ]
    return table(["case", "over hand-written mpi4py", "over serial NumPy", "over the fastest peer"], rows)


def targets(page: str) -> str:
    def measured(library: str, part: str, cases: str, column: str) -> float | None:
        found = [ratios_in(page, part, library).get(case, {}).get(column) for case in cases.split()]
        return None if None in found else round(statistics.geometric_mean(found), 2)

    rows = []
    for label, (*where, target) in TARGETS.items():
        figures = [measured(library, *where) for library in LIBRARIES]
        met = [name for name, figure in zip(LIBRARIES, figures, strict=True) if figure and figure <= target]
        rows.append(
            [label, target, *figures, "yes" if len(met) == len(LIBRARIES) else f"{met[0]} only" if met else "no"]
        )
    return table(["case", "target", *LIBRARIES, "met"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part")
    parser.add_argument("table", help="in Markdown, as the part prints it")
    args = parser.parse_args()
    name = f"{args.part}, {MPI.get_vendor()[0]}"
    page, found = section(name).subn(lambda _: args.table, PAGE.read_text(encoding="utf-8"), count=1)
    if not found:
        print(f"not recorded: {PAGE.name} has no table for {name}")
        return
    page = section("summary").sub(summary(page), page)
    PAGE.write_text(section("targets").sub(targets(page), page), encoding="utf-8")
    ratios = {label.replace("`", ""): row for label, row in headlines(page).items()}
    draw(ratios, f"2 ranks, {LIBRARIES[0]}", str(PAGE.with_name("benchmarks.png")))


if __name__ == "__main__":
    main()
