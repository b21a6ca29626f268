"""The options and the fixture that all benchmark cases share."""

import pytest

PEERS = "faiss-cpu", "usearch", "torch", "spams-bin", "ikpls", "cca-zoo"


def pytest_addoption(parser):
    parser.addoption("--small", action="store_true", help="run each case at a small size")


@pytest.fixture(scope="session")
def small(request):
    return request.config.getoption("--small")


@pytest.fixture
def race(benchmark, small):
    """Time one contestant of a race, and return its result.

    `work` names the row of the performance table, and `who` the contestant: "xmodal", a rival,
    or a variant such as "xmodal, 2 threads". Other keywords are recorded with the time; `share`
    says that only so much of the work was done.
    """

    def run(work, who, function, *, rounds=3, warm=True, **facts):
        benchmark.group = work
        benchmark.extra_info.update(who=who, **facts)
        return benchmark.pedantic(
            function, rounds=1 if small else rounds, warmup_rounds=int(warm and not small)
        )

    return run


def pytest_benchmark_update_json(config, benchmarks, output_json):
    """Describe the machine after the run, when every rival's BLAS has been loaded."""
    from bench.pages import machine

    output_json["machine_info"]["summary"] = machine(*PEERS)
