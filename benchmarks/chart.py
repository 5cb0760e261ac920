"""Draws each row's geometric mean and worst case, relative to its goal."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.report import Report, caption
from benchmarks.summary import attainment, format_score

MET, MISSED = "tab:blue", "tab:orange"


def draw(report: Report, path: Path) -> None:
    rows = report.rows
    figure = Figure(figsize=(11, 1.5 + 0.22 * len(rows)))
    axes = figure.subplots()
    for y, row in enumerate(rows):
        goal, colour = row.goal, MET if row.met else MISSED
        worst, mean = (attainment(goal, x, goal.target) for x in (row.worst, row.geometric_mean))
        axes.plot([worst, mean], [y, y], color=colour, marker="|")
        axes.plot(mean, y, "o", color=colour)
        label = f"{format_score(goal, row.geometric_mean)} (goal {format_score(goal, goal.target)})"
        axes.annotate(label, (mean, y), (6, -3), textcoords="offset points", fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.margins(x=0.2)
    axes.set_ylim(len(rows), -1)
    axes.set_yticks(range(len(rows)), [f"{row.goal.work} ({row.mode})" for row in rows], fontsize=8)
    axes.set_xlabel("Worst case (tick) and geometric mean (dot) relative to the goal; blue is met")
    axes.set_title(caption(report))
    figure.savefig(path, bbox_inches="tight")
