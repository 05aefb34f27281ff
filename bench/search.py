"""The search for the fastest setting with which each peer reaches each gap.

It is slow, so its trials are kept in `results/search/`. Their times only rank the peers, set the
budgets and draw the curves: every ratio comes from a fresh run.
"""

import json
import math

import joblib

from bench import RESULTS
from bench.optimum import solve_tightly
from bench.peers import TOLERANCES, Peer, reason_to_skip
from bench.problems import Problem, constant_objective
from bench.worker import Worker

STRIDE = 4  # rungs per step up a ladder; the last step is then bisected
PATIENCE = 1.5  # a fit may take this many times as long as the leading peer's,
SHORTEST_BUDGET = 0.5  # and always this many seconds


class Search:
    """The peers' trials on one problem, and its optimum F*."""

    def __init__(self, name: str, problem: Problem):
        self.problem = problem
        digest = joblib.hash((problem.y, problem.X.shape, problem.alpha, problem.l1_ratio))
        self._path = RESULTS / "search" / f"{name}-{digest[:8]}.json"
        self._floor = 1e-8 * constant_objective(problem)
        saved = json.loads(self._path.read_text()) if self._path.exists() else {}
        self.optimum: float = saved.get("optimum", math.inf)
        self.trials: dict[str, dict[str, list[dict]]] = saved.get("trials", {})  # by race and peer

    def gap(self, objective: float) -> float:
        return (objective - self.optimum) / max(self.optimum, self._floor)

    def observe(self, objective: float) -> float:
        """F* is the lowest objective that any run has reached."""
        self.optimum = min(self.optimum, objective)
        return objective

    def save(self):
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.write_text(json.dumps({"optimum": self.optimum, "trials": self.trials}))

    def arrivals(self, race: str, gap: float) -> dict[str, dict]:
        """The fastest trial of each peer that reached `gap`, the leader first."""
        best = {}
        for name, trials in self.trials.get(race, {}).items():
            if arrived := [trial for trial in trials if self._reached(trial, gap)]:
                best[name] = min(arrived, key=_seconds)
        return dict(sorted(best.items(), key=lambda item: item[1]["seconds"]))

    def curves(self, gap: float) -> dict[str, list[tuple[float, float]]]:
        """Seconds and gap of every finished trial, by peer, the first to reach `gap` first."""
        points = {name: [] for race in sorted(self.trials) for name in self.arrivals(race, gap)}
        for tried in self.trials.values():
            for name, trials in tried.items():
                finished = [t for t in trials if t.get("objective", math.inf) < math.inf]
                points.setdefault(name, [])
                points[name] += [(t["seconds"], self.gap(t["objective"])) for t in finished]
        return points

    def run(self, race: str, peers: list[Peer], gaps: tuple[float, ...], longest: float):
        """Search for those peers that have not been tried yet. No fit exceeds `longest` seconds."""
        tried = self.trials.setdefault(race, {})
        if self.optimum == math.inf:
            self.observe(solve_tightly(self.problem))
            self.save()
        with Worker(self.problem) as worker:
            for peer in peers:
                if peer.name not in tried and not reason_to_skip(peer, self.problem):
                    leader = self._leading_time(race, min(gaps))
                    budget = min(max(PATIENCE * leader, SHORTEST_BUDGET), longest)
                    tried[peer.name] = []
                    self._tune(worker, race, peer, gaps, budget)
                    self.save()

    def _reached(self, trial, gap):
        return "objective" in trial and self.gap(trial["objective"]) <= gap

    def _leading_time(self, race, gap):
        return min(map(_seconds, self.arrivals(race, gap).values()), default=math.inf)

    def _tune(self, worker, race, peer, gaps, budget):
        trials, last_rung = self.trials[race][peer.name], len(peer.efforts) - 1

        def attempt(variant, rung):
            outcome = worker.fit(peer, variant | {"effort": peer.efforts[rung]}, budget)
            self.observe(outcome.get("objective", math.inf))
            trials.append(outcome | {"variant": variant, "rung": rung})
            return trials[-1]

        def climb(rungs):
            """Until the peer arrives or runs out of time, dropping its weaker variants."""
            variants = peer.variants()
            for rung in rungs:
                finished = [trial for v in variants if "objective" in (trial := attempt(v, rung))]
                if not finished or any(self._reached(trial, min(gaps)) for trial in finished):
                    break
                variants = [trial["variant"] for trial in _survivors(peer, finished)]

        first = TOLERANCES.index(1e-2) if peer.efforts == TOLERANCES else 0
        climb([*range(first, last_rung, STRIDE), last_rung])
        if not any("objective" in trial for trial in trials):
            # Some tolerances apply to a sum over the rows, and are tight even at 1e-2.
            climb(range(0, first, STRIDE))
        furthest = max((t["rung"] for t in trials if "objective" in t), default=-1)
        stopped = min((t["rung"] for t in trials if t["rung"] > furthest), default=furthest)

        for gap in sorted(gaps):
            # Bisect the last step, unless the peer is too slow or too far away to take the lead.
            leader = self._leading_time(race, gap)
            arrived = [trial for trial in trials if self._reached(trial, gap)]
            high = min(t["rung"] for t in arrived) if arrived else stopped
            short = [t for t in trials if t["rung"] < high and "objective" in t]
            low = max((t["rung"] for t in short), default=-1)
            below = [t for t in short if t["rung"] == low]
            if not arrived and not any(self._reached(trial, 100 * gap) for trial in below):
                continue
            if below and min(map(_seconds, below)) > leader:
                continue
            variant = min(arrived or below, key=_seconds if arrived else _objective)["variant"]
            while high - low > 1:
                middle = (low + high) // 2
                trial = attempt(variant, middle)
                if "failure" in trial or self._reached(trial, gap):
                    high = middle
                else:
                    low = middle
            # A contender's threads and memory order are chosen again, at the effort that counts.
            best = self.arrivals(race, gap).get(peer.name)
            if best and best["seconds"] <= PATIENCE * leader:
                for other in peer.variants():
                    if other["rate"] == best["variant"]["rate"]:
                        for _ in range(3 if best["seconds"] < 0.2 else other != best["variant"]):
                            attempt(other, best["rung"])


def setting(peer: Peer, trial: dict) -> dict:
    return trial["variant"] | {"effort": peer.efforts[trial["rung"]]}


def _seconds(trial):
    return trial["seconds"]


def _objective(trial):
    return trial["objective"]


def _survivors(peer, trials):
    if len(peer.rates) > 1:  # rates differ in progress
        return sorted(trials, key=_objective)[: math.ceil(len(trials) / 4)]
    fastest = min(map(_seconds, trials))  # threads and orders differ in time
    slack = 1.5 if fastest < 0.3 else 1
    return [trial for trial in trials if trial["seconds"] <= slack * fastest]
