import pytest

from bench.host.store.decoding import convert
from bench.host.store.record import RunRecord
from bench.host.store.run import TargetRun
from bench.model.results import Result


def _result(name="8-normal", status="passed", provider="torch", dtype="float16", **more):
    case_id = f"all_reduce/{provider}/{dtype}/eager/tp1/{name}"
    return Result(case_id, "all_reduce", provider, dtype, "eager", 1, 0, status, **more)


def _finished(folder, results, **facts):
    card = {"platform": "cuda", "name": "Card", "arch": "sm_90", "devices": 1}
    facts["hardware"] = card | facts.get("hardware", {})
    usual = {"target": folder.name, "state": "finished", "canary": {"caught": True}, "harness": "1"}
    run = TargetRun(folder, convert(RunRecord, usual | facts))
    run.planned, run.results = [result.id for result in results], list(results)
    for result in results:
        result.target = run.target
    return run


def _store(folder, results, **facts):
    folder.mkdir(parents=True)
    run = _finished(folder, results, **facts)
    run.save()
    run.save_plan()
    run.save_results()
    return run


@pytest.fixture(scope="session")
def result():
    return _result


@pytest.fixture(scope="session")
def finished():
    """Makes a target's run in memory."""
    return _finished


@pytest.fixture(scope="session")
def store():
    """Writes a target's folder."""
    return _store
