from functools import partial

import pytest

from bench import timing


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="fewer cases on less data")
    parser.addoption("--peers", default="", help="search only the peers that match this pattern")
    parser.addoption(
        "--no-search", action="store_true", help="race only the peers that were searched before"
    )


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        items[:] = [item for item in items if not item.get_closest_marker("full")]


@pytest.fixture(scope="session")
def quick(request) -> bool:
    return request.config.getoption("quick")


@pytest.fixture
def in_turn(benchmark, quick):
    return partial(timing.in_turn, benchmark, quick=quick)


@pytest.fixture
def record(benchmark):
    """Add a row to a table of the report. Its floats are ratios, and are charted."""

    def add(table: str, row: dict[str, str | float]):
        benchmark.extra_info.setdefault("rows", []).append((table, row))

    return add
