"""Fits in a child process, so that one which overruns its time budget can be ended."""

import logging
import multiprocessing
import os
import pickle
import tempfile
import warnings

from bench.peers import Fitter, Peer
from bench.problems import Problem

# A plain fork is unsafe once OpenMP has run. The fork server saves each child the imports.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([__name__, "sklearn.linear_model", "glum", "cyanure.estimators"])


class Worker:
    def __init__(self, problem: Problem):
        self._problem = problem
        self._file = self._process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop()
        if self._file:
            self._file.close()

    def fit(self, peer: Peer, setting: dict, budget: float) -> dict:
        """Return `seconds` and `objective`, or else `failure`, which says what happened."""
        if self._process is None:
            self._start()
        self._pipe.send((peer, setting))
        try:
            self._pipe.recv()  # the untimed preparation is over
            if self._pipe.poll(budget):
                self._pipe.recv()  # so is the fit
                return self._pipe.recv()
            failure = {"failure": f"not within {budget:.2g} s"}
        except EOFError:
            failure = {"failure": "crashed"}
        self._stop()
        return failure

    def _start(self):
        if self._file is None:
            self._file = tempfile.NamedTemporaryFile()  # noqa: SIM115
            pickle.dump(self._problem, self._file, protocol=5)
            self._file.flush()
        self._pipe, far_end = _context.Pipe()
        self._process = _context.Process(
            target=_serve, args=(self._file.name, far_end), daemon=True
        )
        self._process.start()
        far_end.close()

    def _stop(self):
        if self._process:
            self._process.kill()
            self._process.join()
            self._process = None


def _serve(path, pipe):
    warnings.simplefilter("ignore")
    logging.disable()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # some solvers print from C
    with open(path, "rb") as file:
        problem = pickle.load(file)
    # NumPy asks for huge pages when it allocates, and pickle does not.
    fitter = Fitter(Problem(**vars(problem) | {"X": problem.X.copy()}))
    del problem
    while True:
        fit = fitter.prepare(*pipe.recv())
        pipe.send("ready")
        try:
            seconds, model = fit()
        except Exception as error:
            pipe.send("done")
            pipe.send({"failure": f"raised {type(error).__name__}"})
        else:
            pipe.send("done")
            pipe.send({"seconds": seconds, "objective": fitter.objective(model)})
