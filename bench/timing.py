"""Timing of several contenders in turn, so that a noisy machine treats them alike."""

import time
from collections.abc import Callable, Iterable
from statistics import median

from numba.core import event

Timed = Callable[[], float]  # does its work once and returns the seconds that count

SLOW = 6.0  # seconds: a longer run is steady enough to be timed once
ALLOWANCE = 2.0  # seconds for the turns of one comparison, of which there are three to nine


def stopwatch(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def timed(call: Callable[[], object], per: int = 1) -> Timed:
    return lambda: stopwatch(call) / per


def fastest(variants: Iterable[Timed]) -> Timed:
    return min(variants, key=lambda variant: min(variant(), variant()))


def in_turn(
    benchmark, contenders: dict[str, Timed], quick: bool, brief: bool = False
) -> dict[str, float]:
    """Median seconds of each contender. The first one is what pytest-benchmark records."""
    pause = 0.01 if quick else 0.1  # lets the spinning threads of the last contender go to sleep
    pause = min(pause, 0.05) if brief else pause
    samples = {name: [] for name in contenders}
    first, *others = contenders

    def run(name):
        samples[name].append(contenders[name]())

    def warm_up(name):
        time.sleep(pause)
        compiling = event.TimingListener()
        with event.install_listener("numba:compiler_lock", compiling):
            seconds = stopwatch(lambda: run(name))
        if seconds < SLOW or (compiling.done and compiling.duration > seconds / 50):
            samples[name].clear()
        return seconds + pause

    turn = sum(map(warm_up, contenders))
    repeated = [name for name in others if not samples[name]]

    def run_the_others():
        for name in repeated:
            time.sleep(pause)
            run(name)
        time.sleep(pause)

    rounds = 3 if quick else min(max(int(ALLOWANCE / turn), 3), 9)
    rounds = min(rounds, 3) if brief else rounds
    if (samples[first] and not repeated) or (brief and turn > 1):
        rounds = 1
    benchmark.pedantic(lambda: run(first), setup=run_the_others, rounds=rounds)
    return {name: median(seconds) for name, seconds in samples.items()}
