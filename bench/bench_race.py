"""The race: seconds to come within a gap of the optimum, on raw data."""

import math
import re

import pytest

from bench import peers
from bench.cases import choices, model
from bench.problems import PROBLEMS, UNUSUAL, objective
from bench.report import duration
from bench.search import Search, setting
from bench.timing import stopwatch

GAPS = (1e-6, 1e-3)
RACES = {"solvers": (GAPS, 3), "stochastic": ((1e-3,), 1)}  # gaps, and multiple of the time limit
CLOSE = 1.3  # a runner-up within this factor of the leader is timed again too


class Entry:
    """A contender that keeps its last model, to be scored once the timing is over."""

    def __init__(self, fit, score):
        self._fit, self._score = fit, score

    def __call__(self) -> float:
        seconds, self._model = self._fit()
        return seconds

    def objective(self) -> float:
        return self._score(self._model)


class Track:
    """One problem, with the entries of fastgd and of the leading peers."""

    def __init__(self, name, problem, quick, searched: str | None):
        self._searched = searched
        self.name, self.problem = name, problem
        self.fields = {
            "solvers": peers.solvers(problem)[: 3 if quick else None],
            "stochastic": peers.stochastic_solvers(problem),
        }
        self._time_limit = 0.5 if quick else peers.time_limit(problem)
        self.search = Search(name, problem)
        self._fitter = peers.Fitter(problem)

    def ours(self, **parameters) -> Entry:
        problem = self.problem

        def fit():
            ours = model(problem.kind, alpha=problem.alpha, l1_ratio=problem.l1_ratio, **parameters)
            return stopwatch(lambda: ours.fit(problem.X, problem.y)), ours

        return Entry(fit, lambda ours: objective(problem, ours.coef_, ours.intercept_))

    def leaders(self, races, gap) -> dict[str, Entry]:
        """The fastest peer to `gap` and a close runner-up, after searching if need be."""
        arrivals = []
        for race in races:
            gaps, patience = RACES[race]
            untried = [peer for peer in self.fields[race] if self._may_search(peer)]
            self.search.run(race, untried, gaps, patience * self._time_limit)
            trials = self.search.arrivals(race, gap)
            for peer in self.fields[race]:
                if peer.name in trials and not peers.reason_to_skip(peer, self.problem):
                    arrivals.append((peer, trials[peer.name]))
        arrivals.sort(key=lambda arrival: arrival[1]["seconds"])
        fitter = self._fitter
        return {
            peer.name: Entry(fitter.prepare(peer, setting(peer, trial)), fitter.objective)
            for peer, trial in reversed(arrivals[:2])  # SAG and SAGA run in both races
            if trial["seconds"] <= CLOSE * arrivals[0][1]["seconds"]
        }

    def _may_search(self, peer) -> bool:
        return self._searched is not None and bool(re.search(self._searched, peer.name))

    def run(self, in_turn, entries: dict) -> dict:
        """Seconds and gap of each entry."""
        seconds = in_turn(entries)
        values = {key: self.search.observe(entry.objective()) for key, entry in entries.items()}
        self.search.save()
        return {key: (seconds[key], self.search.gap(values[key])) for key in entries}

    def standing(self, race, peer, gap) -> str:
        """How a peer fared in the search."""
        if reason := peers.reason_to_skip(peer, self.problem):
            return f"skipped: {reason}"
        if trial := self.search.arrivals(race, gap).get(peer.name):
            return _cell(trial["seconds"], self.search.gap(trial["objective"]))
        trials = self.search.trials[race].get(peer.name)
        if trials is None:
            return "not searched"
        failure = next((t["failure"] for t in reversed(trials) if "failure" in t), "never arrives")
        best = min(trial.get("objective", math.inf) for trial in trials)
        return f"{failure} (gap {self.search.gap(best):.0e})" if best < math.inf else failure


@pytest.fixture(scope="module", params=choices(PROBLEMS, quick=["tall_linear", "tall_logistic"]))
def track(request, quick):
    build = PROBLEMS[request.param]
    try:
        problem = build(scale=0.03) if quick else build()
    except (ImportError, FileNotFoundError) as error:
        pytest.skip(f"no data for {request.param}: {error}")
    option = request.config.getoption
    return Track(request.param, problem, quick, None if option("no_search") else option("peers"))


def bench_full_batch_race(track, in_turn, record, benchmark):
    entries = {"defaults": track.ours(), "tol=1e-3": track.ours(tol=1e-3)}
    leaders = {gap: track.leaders(RACES, gap) for gap in GAPS}
    entries |= {(name, gap): entry for gap in GAPS for name, entry in leaders[gap].items()}
    results = track.run(in_turn, entries)

    for gap, settings in zip(GAPS, (["defaults"], ["defaults", "tol=1e-3"]), strict=True):
        name, rival = _winner({name: results[name, gap] for name in leaders[gap]})
        row = {"problem": track.name, "fastest peer": name, "its time": _cell(*rival)}
        row |= {f"fastgd, {key}": _cell(*results[key]) for key in settings}
        row |= {f"speed-up, {key}": _speedup(results[key], rival, gap) for key in settings}
        record(f"Race to a {_power(gap)} gap" + ", unusual tables" * (track.name in UNUSUAL), row)
    _record_search(record, track, "solvers")

    curve = [results["defaults"], results["tol=1e-3"]]
    for early in (track.ours(tol=1e-1), track.ours(tol=1e-2)):
        curve.append((early(), track.search.gap(early.objective())))
    curves = {"fastgd": curve} | track.search.curves(min(GAPS))
    benchmark.extra_info["curves"] = track.name, curves


def bench_stochastic_race(track, in_turn, record):
    gap, methods = 1e-3, ("minibatch", "sgd")
    leaders = track.leaders(["stochastic"], gap)
    entries = {(method, gap): track.ours(method=method, tol=gap) for method in methods}
    entries |= {method: track.ours(method=method) for method in methods}
    results = track.run(in_turn, entries | leaders)

    name, rival = _winner({name: results[name] for name in leaders})
    if not track.fields["stochastic"]:
        name = "none has this loss"
    for method in methods:
        row = {"problem": track.name, "best stochastic peer": name, "its time": _cell(*rival)}
        row["fastgd, defaults"] = _cell(*results[method])
        row["fastgd, tol=1e-3"] = _cell(*results[method, gap])
        row["speed-up, tol=1e-3"] = _speedup(results[method, gap], rival, gap)
        record(f"Stochastic race to a 1e-3 gap, {method}", row)
    _record_search(record, track, "stochastic")


def _record_search(record, track, race):
    for peer in track.fields[race]:
        row = {f"to {_power(gap)}": track.standing(race, peer, gap) for gap in RACES[race][0]}
        record(f"Peer search, {race}", {"problem": track.name, "peer": peer.name} | row)


def _winner(results):
    return min(results.items(), key=lambda item: item[1], default=("none arrives", (None, None)))


def _speedup(ours, rival, gap):
    if ours[1] > gap:
        return "fastgd misses the gap"
    return "only fastgd arrives" if rival[0] is None else rival[0] / ours[0]


def _cell(seconds, gap):
    return "" if seconds is None else f"{duration(seconds)} (gap {gap:.0e})"


def _power(gap):
    return f"1e{math.log10(gap):.0f}"
