"""Charts of the ratios, and of gap against time."""

import math

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from bench.report import ratio_columns

# Okabe and Ito's colours, which suit colour-blind readers.
BLUE, ORANGE, GREEN, PINK, GREY = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#CCCCCC"
SMALLEST_GAP = 1e-9


def ratio_chart(title: str, rows: list[dict]) -> Figure:
    """One panel for each column of ratios, with bars that start from 1."""
    columns = ratio_columns(rows)
    figure = Figure((3.5 + 4 * len(columns), 1.3 + 0.26 * len(rows)), layout="constrained")
    figure.suptitle(title)
    panels = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
    for axes, column in zip(panels, columns, strict=True):
        ratios = [row[column] if isinstance(row[column], float) else 1.0 for row in rows]
        axes.barh(range(len(rows)), [ratio - 1 for ratio in ratios], left=1, color=BLUE)
        for place, (row, ratio) in enumerate(zip(rows, ratios, strict=True)):
            label = f"{ratio:.1f}x" if isinstance(row[column], float) else row[column]
            axes.text(max(ratio, 1), place, f" {label}", va="center", fontsize=9)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(xscale="log", xlabel=column, xlim=(0.8 * min(*ratios, 1), 2 * max(*ratios, 1)))
        _plain_log_ticks(axes.xaxis)
    panels[0].set_yticks(range(len(rows)), [next(iter(row.values())) for row in rows])
    panels[0].set_ylim(len(rows) - 0.4, -0.6)
    return figure


def gap_chart(problems: dict[str, dict[str, list]]) -> Figure:
    """One panel for each problem. The first curve is fastgd's; the next three peers are named."""
    width = min(len(problems), 4)
    height = math.ceil(len(problems) / width)
    figure = Figure((max(4.2 * width, 7), 0.5 + 3.3 * height), layout="constrained")
    figure.suptitle("Gap against time: each point is a whole fit (peers' from their search)")
    for index, (problem, curves) in enumerate(problems.items()):
        axes = figure.add_subplot(height, width, index + 1)
        colours = iter([BLUE, ORANGE, GREEN, PINK])
        for name, points in curves.items():
            if frontier := _frontier(points):
                colour = next(colours, GREY)
                named = {"label": name, "zorder": 3, "marker": "o", "markersize": 4}
                style = {"marker": ".", "linewidth": 1} if colour == GREY else named
                axes.loglog(*zip(*frontier, strict=True), color=colour, **style)
        for gap in (1e-3, 1e-6):
            axes.axhline(gap, color="black", linestyle=":", linewidth=0.8)
        axes.set(title=problem, xlabel="seconds", ylabel="gap", ylim=(SMALLEST_GAP / 3, 1e4))
        axes.set_yticks([1, 1e-3, 1e-6, SMALLEST_GAP], ["1", "1e-3", "1e-6", "≤ 1e-9"])
        _plain_log_ticks(axes.xaxis, steps=(1, 3))
        axes.legend(fontsize=7, loc="upper right")
    return figure


def _frontier(points):
    """The fits that no faster fit beats."""
    kept = []
    for seconds, gap in sorted(map(tuple, points)):
        gap = max(gap, SMALLEST_GAP)
        if gap < (kept[-1][1] if kept else math.inf):
            kept.append((seconds, gap))
    return kept


def _plain_log_ticks(axis, steps=(1, 2, 5)):
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())
