"""Whatever a rank does, it costs one case."""

import pytest

MISBEHAVES = """
import ctypes, signal, subprocess, sys

@provider("all_reduce", name="mine")
def misbehaves(x, group):
    if x.shape == (128, 8192) and group.rank() == 1:
        print("last words \\x1b[31m\\x00 <b>&", flush=True)
        {act}
    total = x.clone()
    dist.all_reduce(total, group=group)
    return total
"""
THREE_CASES = ("-k", "mine/float16/eager/tp2")


MISDEEDS = {
    "aborts": ("os.abort()", "crash", ["SIGABRT", "in misbehaves"]),
    "reads_null": ("ctypes.string_at(0)", "crash", ["SIGSEGV", "in misbehaves"]),
    "exits": ("sys.exit(0)", "crash", ["exited with code 0"]),
    "leaves_a_child": (
        "os.fork() and os.kill(os.getpid(), 9); time.sleep(99)",
        "crash",
        ["SIGKILL"],
    ),
    "hangs": ("time.sleep(999)", "hang", ["hung", "in misbehaves", "rank 0: timed out waiting"]),
    "raises": (
        "raise ValueError('bad \\udc80 \\x07')",
        "exception",
        ["ValueError: bad", "Traceback"],
    ),
}


@pytest.fixture(scope="module")
def misbehaved(shared_bench):
    body = "".join(
        MISBEHAVES.format(act=act).replace('"mine"', f'"{name}.mine"')
        for name, (act, *_) in MISDEEDS.items()
    )
    return shared_bench.run("--plugin", shared_bench.plugin(body), *THREE_CASES, "--timeout", 5)


@pytest.mark.parametrize("name", MISDEEDS)
def test_one_rank_misbehaves(misbehaved, name):
    _, kind, words = MISDEEDS[name]
    assert misbehaved.code == 1, misbehaved.text
    before, result, after = (r for r in misbehaved.results() if r["provider"] == f"{name}.mine")
    assert (before["status"], result["status"], after["status"]) == ("passed", "error", "passed")
    assert result["kind"] == kind
    assert result["message"].startswith("rank 1: ")
    for word in (*words, "last words"):
        assert word in result["message"]
    assert before["rank_set"] != after["rank_set"]


def test_junit_holds_whatever_the_ranks_printed(misbehaved, check_junit):
    assert len(check_junit(misbehaved.out)) == 3 * len(MISDEEDS)


def test_refusal_must_agree_on_all_ranks(bench):
    plugin = bench.plugin(MISBEHAVES.format(act="raise Unsupported('too large')"))
    outcome = bench.run("--plugin", plugin, *THREE_CASES, "--timeout", 3)
    assert [result["kind"] for result in outcome.results()] == ["", "refusal-mismatch", ""]


def test_a_slow_first_call_has_its_own_deadline(bench):
    plugin = bench.plugin(
        """
        import functools
        build = functools.cache(lambda: time.sleep(3))
        provider("all_reduce", name="mine")(lambda x, group: build() or x)
        """
    )
    outcome = bench.run("--plugin", plugin, "-k", "mine/float16/eager/tp1/8-", "--timeout", 1)
    assert outcome.code == 0, outcome.text


def test_a_result_of_the_wrong_form(bench):
    returned = {
        "wrong-type": "None",
        "wrong-shape": "x[:1]",
        "wrong-dtype": "x.double()",
        "wrong-device": "x.to('meta')",
    }
    lines = (
        f'provider("all_reduce", "{k}.mine")(lambda x, group: {v})' for k, v in returned.items()
    )
    outcome = bench.run(
        "--plugin", bench.plugin("\n".join(lines)), "-k", "mine/float16/eager/tp1/8-"
    )
    assert outcome.code == 1, outcome.text
    assert {r["provider"]: r["kind"] for r in outcome.red()} == {f"{k}.mine": k for k in returned}


@pytest.mark.slow
def test_a_provider_may_compile_itself(bench):
    plugin = bench.plugin(
        """
        copy = lambda x: torch.empty_like(x).copy_(x)
        copy = torch.compile(copy, backend="aot_eager", fullgraph=True)
        provider("all_reduce", name="mine")(lambda x, group: copy(x))
        """
    )
    outcome = bench.run("--plugin", plugin, "-k", "mine/float16/eager/tp1")
    assert outcome.code == 0, outcome.text


def test_garbage_is_collected_between_cases_and_never_in_one(bench):
    """On a GPU, an old graph that is collected during a capture ruins that capture."""
    plugin = bench.plugin(
        """
        import weakref

        class Cycle:
            def __init__(self):
                self.itself = self

        alive = weakref.WeakSet()

        @provider("all_reduce", name="mine")
        def litters(x, group):
            assert not alive, "an earlier case's garbage is still there"
            for _ in range(20_000):
                alive.add(Cycle())
            assert len(alive) == 20_000, "garbage was collected during the call"
            return x
        """
    )
    outcome = bench.run("--plugin", plugin, "-k", "mine/float16/eager/tp1")
    assert outcome.code == 0, outcome.text
    first, *others = (result["rank_set"] for result in outcome.results())
    assert set(others) == {first}


def test_opcheck_accepts_an_empty_view(bench):
    plugin = bench.plugin("""
        @torch.library.custom_op("mine::copy", mutates_args=())
        def copy(x: torch.Tensor) -> torch.Tensor:
            return x.clone()

        copy.register_fake(torch.empty_like)
        provider("all_reduce", name="mine")(lambda x, group: copy(x))
    """)
    case = "all_reduce/mine/float32/opcheck/tp1/0x640-normal-x.sliced"
    outcome = bench.run("--plugin", plugin, "--case", case)
    assert [r["status"] for r in outcome.results()] == ["passed"], outcome.text


def test_opcheck_accepts_an_op_that_writes_fp8_into_an_argument_and_returns_nan(bench):
    plugin = bench.plugin(
        """
        @torch.library.custom_op("mine::encode", mutates_args=["codes"])
        def encode(codes: torch.Tensor, quotients: torch.Tensor) -> torch.Tensor:
            codes.copy_(quotients)
            return quotients * torch.nan

        encode.register_fake(lambda codes, quotients: torch.empty_like(quotients))

        @provider("group_quant", name="mine")
        def quant(x, size):
            groups = x.float().unflatten(-1, (-1, size))
            scales = groups.abs().amax(-1).clamp_min(1e-10) / 448
            codes = torch.empty(x.shape, dtype=torch.float8_e4m3fn)
            encode(codes, (groups / scales[..., None]).flatten(-2))
            return codes, scales
        """
    )
    outcome = bench.run("--plugin", plugin, "--provider", "mine", "--mode", "opcheck")
    assert outcome.code == 0, outcome.text


@pytest.mark.slow
def test_only_a_right_answer_is_timed_and_never_on_a_shared_device(bench):
    plugin = bench.plugin('provider("all_reduce", name="mine")(lambda x, group: x)')
    selection = (
        "--suite",
        "perf",
        "--world-size",
        2,
        "-k",
        "float32/eager/tp2/16x7168",
        "--op",
        "all_reduce",
    )
    results = {r["provider"]: r for r in bench.run("--plugin", plugin, *selection).results()}
    assert (results["mine"]["status"], results["mine"]["speed"]) == ("failed", {})
    assert (results["torch"]["status"], results["torch"]["speed"]) == ("passed", {})

    apart = bench.plugin(
        """
        from bench.platforms import current
        from bench.providers.pytorch import all_reduce
        separate = lambda: setattr(current(), "shares_device", False)
        provider("all_reduce", "apart", setup=separate)(all_reduce)
        """
    )
    outcome = bench.run("--plugin", apart, "--provider", "apart", *selection)
    speed = outcome.results()[0]["speed"]
    assert f"{speed['bus_gb_s']:g} of {speed['ceiling']:g} GB/s (bus)" in outcome.text
    # With two ranks, bus bandwidth equals the message's bytes over the time.
    assert speed["bus_gb_s"] == pytest.approx(16 * 7168 * 4 / speed["us"] / 1000, rel=0.01)
    assert speed["share"] == pytest.approx(speed["bus_gb_s"] / speed["ceiling"], rel=0.01)
