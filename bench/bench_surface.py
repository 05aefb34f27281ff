"""Every call, model, storage and shape beside its best peer. The aim is that no cell is slower."""

from statistics import median

import pytest

from bench.cells import CELLS
from bench.report import duration
from bench.rivals import Contest, pools
from bench.timing import stopwatch

SHORTEST = 0.02  # seconds: a quicker call is repeated


def repeated(call, threads=None):
    def seconds():
        with pools().limit(limits=threads):
            times = [stopwatch(call)]
            while sum(times) < SHORTEST:
                times.append(stopwatch(call))
        return median(times)

    return seconds


@pytest.mark.full
@pytest.mark.parametrize("cell", CELLS, ids=lambda cell: f"{cell.size}, {cell}")
def bench_surface(cell, in_turn, record):
    contest = Contest(cell)
    ours, peers = contest.ours(), contest.theirs()
    if cell.call == "fit" and cell.rate == "auto":
        assert contest.gap_of(ours()) <= contest.gap
    contenders = {"fastgd": repeated(ours)} | {name: repeated(*peers[name]) for name in peers}
    seconds = in_turn(contenders, brief=True)
    best = min(peers, key=seconds.get, default=None)
    row = {"cell": str(cell), "best peer": best or "none arrives"}
    row["its time"] = duration(seconds[best]) if best else ""
    row["fastgd"] = duration(seconds["fastgd"])
    row["speed-up"] = seconds[best] / seconds["fastgd"] if best else "only fastgd arrives"
    record(f"Surface, {cell.size}, {cell.group}", row)
