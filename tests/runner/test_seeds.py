"""Ranks go on to a case's further seeds by themselves, and each fault still lands on its seed."""

import pytest

SEEDS, FAULTY = 24, 11
PLUGIN = f"""
from bench.inputs.payloads import draw_payload
from bench.planning.named import case_named

def register(name, fault, **options):
    @provider("all_reduce", name, modes="eager", **options)
    def all_reduce(x, group):
        case = case_named(f"all_reduce/torch/float32/eager/tp{{group.size()}}/64-normal")
        marked = draw_payload(case, case.sample, f"{FAULTY}/{{group.size()}}/0/0")["x"][-1]
        total = x.clone()
        error = fault() if torch.equal(x, marked) else 0
        dist.all_reduce(total, group=group)
        return total + error

def refuse():
    raise Unsupported("not this one")

register("crashes", lambda: os._exit(1))
register("hangs", lambda: time.sleep(60))
register("raises", lambda: 1 / 0)
register("errs", lambda: 1, env={{"FROM_A_FORK_SERVER": "1"}})
register("refuses", refuse)
"""


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_fault_of_the_last_rank_is_laid_on_its_seed_and_on_no_other(bench, ranks):
    kinds = {"crashes": "crash", "hangs": "hang", "raises": "exception", "errs": "wrong-value"}
    kinds["refuses"] = "unsupported" if ranks == 1 else "refusal-mismatch"
    cases = [f"--case=all_reduce/{name}/float32/eager/tp{ranks}/64-normal" for name in kinds]
    outcome = bench.run("--plugin", bench.plugin(PLUGIN), *cases, "--repeat", SEEDS, "--timeout", 4)
    for name, kind in kinds.items():
        found = [(r["seed"], r["kind"]) for r in outcome.results() if r["provider"] == name]
        assert found == [(seed, kind if seed == FAULTY else "") for seed in range(SEEDS)]


@pytest.mark.slow
def test_a_seed_that_was_prepared_ahead_is_judged_as_it_is_alone(bench):
    cases = ["matmul_reduce_scatter/torch/float32/eager/tp2/4x64x24-normal-dim0"]
    cases += ["silu_and_mul/torch/float32/eager/tp1/4x256-scales-again"]
    words = [*(f"--case={case}" for case in cases), "--repeat", 40]

    def figures(*more):
        results = bench.run(*words, *more).results()
        return {(r["id"], r["seed"]): (r["status"], r["error_share"], r["judged"]) for r in results}

    ahead = figures()
    assert len(ahead) == 80
    assert len(set(ahead.values())) > 10
    assert ahead == figures("--verbose")  # That keeps a log of each seed, so each is asked alone.
