"""Mutants of real Triton kernels, under the bench and under their libraries' own tests.

docs/mutation.md has the method, and what must be installed.
"""

import argparse
import json
import os
import time
from contextlib import suppress
from pathlib import Path

from bench.providers.vllm import session
from bench.runner.entry import become_fork_server
from bench.system.scratch import scratch_folder
from benchmarks.mutation import labels, report, rules
from benchmarks.mutation.kernels import KERNELS
from benchmarks.mutation.ledger import SIDES, Ledger
from benchmarks.mutation.standing import Standing

COUNT = 200


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.mutation", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    listing = commands.add_parser("list", help="Print the mutants as diffs.")
    running = commands.add_parser("run", help="Run what the folder still lacks, and report.")
    reporting = commands.add_parser("report", help="Report what the folder holds.")
    for command in (listing, running, reporting):
        command.add_argument("--seed", type=int, default=0)
        command.add_argument("--count", type=int, default=COUNT, help="Mutants, of all kernels.")
        command.add_argument("--kernel", action="append", choices=KERNELS, help="Only this one's.")
    for command in (running, reporting):
        command.add_argument("out", type=Path, help="A folder, which several seeds may share.")
    running.add_argument("--vllm", type=Path, required=True, help="A folder with vLLM's tests/.")
    running.add_argument("--aiter", type=Path, required=True, help="One with AITER's op_tests/.")
    running.add_argument("--suite", default="full", help="The bench's, such as full,explore.")
    running.add_argument("--checks", type=int, help="At most so many of a kernel on each side.")
    running.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    running.add_argument("--seconds", type=float, default=float("inf"), help="Stop after these.")
    return parser.parse_args()


def run(options: argparse.Namespace, mutants: list[rules.Mutant], labelled: set[str]) -> None:
    deadline = time.monotonic() + options.seconds
    roots = {"vllm": options.vllm.resolve(), "aiter": options.aiter.resolve()}
    kernels = [KERNELS[name] for name in sorted({mutant.kernel for mutant in mutants})]
    for kernel in kernels:
        if not (file := roots[kernel.library] / kernel.test_file).is_file():
            raise SystemExit(f"--{kernel.library}: there is no {file}")
    # With these, ranks are forked from this process, and asking for a GPU does not open it.
    os.environ.update(session.ENV, PYTORCH_NVML_BASED_CUDA_CHECK="1")
    become_fork_server()
    from benchmarks.mutation.run import Settings, run

    options.out.mkdir(parents=True, exist_ok=True)
    settings = Settings(options.out, roots, options.suite, options.checks, options.jobs, deadline)
    with scratch_folder() as scratch, suppress(KeyboardInterrupt):
        run(kernels, mutants, labelled, settings, scratch)


def main() -> None:
    options = parse()
    sources = {name: kernel.source() for name, kernel in KERNELS.items()}
    everyone = [mutant for source in sources.values() for mutant in rules.mutants_of(source)]
    drawn = rules.draw(everyone, options.count, options.seed)
    mutants = [mutant for mutant in drawn if mutant.kernel in (options.kernel or KERNELS)]
    reasons = labels.reasons(sources, mutants)
    if options.command == "list":
        for mutant in sorted(mutants, key=lambda each: each.id):
            label = f" (equivalent: {reasons[mutant.id]})" if mutant.id in reasons else ""
            print(f"{mutant.id}{label}\n{report.diff(sources[mutant.kernel], mutant)}\n")
        return
    if options.command == "run":
        run(options, mutants, set(reasons))
    if not (plans := options.out / "plans.json").exists():
        raise SystemExit(f"{options.out} holds no run")
    planned, ledger = json.loads(plans.read_text()), Ledger(options.out / "checks.jsonl")
    standings = {
        name: {
            side: Standing(
                ledger, options.out / "variants", name, side, planned.get(name, {}).get(side, [])
            )
            for side in SIDES
        }
        for name in sorted({mutant.kernel for mutant in mutants})
    }
    fates = [report.fate_of(m, standings[m.kernel], reasons.get(m.id, "")) for m in mutants]
    studied = {mutant.id for mutant in rules.draw(everyone, COUNT, seed=0)}
    sides = (side for kernel in standings.values() for side in kernel.values())
    text = "\n".join(report.summary(fates, sides, studied))
    (options.out / f"score-{options.seed}.md").write_text(text)
    survivors = "\n".join(report.survivors(fates, sources))
    (options.out / f"survivors-{options.seed}.md").write_text(survivors)
    print(text)


main()
