"""This checkout beside an earlier release, in whole-process seconds.

usage: python benchmarks/release.py RELEASE [small] [full] [scale] [--shard 1/3]

RELEASE is a checkout, or a revision of this repository such as 5897eb0. Needs the `local` extra.
"""

import argparse
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from stopwatch import ALL_REDUCE, BENCH, ROOT, TINY, measure, run, side_by_side

SMALL_JOBS = {
    "one two-rank all-reduce": ALL_REDUCE,
    "2,000 of them": [*ALL_REDUCE, "--repeat", "2000"],
    "10,000 tiny one-rank cases": [*TINY, "--repeat", "10000"],
}
EAGER_TORCH = ["--mode", "eager", "--provider", "torch"]


def inside(checkout):
    return {"cwd": checkout, "PYTHONPATH": str(checkout)}


def small(checkouts, options):
    for name, job in SMALL_JOBS.items():
        then, now = side_by_side(*(partial(run, *job, **inside(c)) for c in checkouts.values()))
        print(f"{name}: release {then:.2f} s, this checkout {now:.2f} s: {then / now:.2f}x")


def rate(name, job, checkout):
    """Cases per second, and the ids of the cases."""
    with tempfile.TemporaryDirectory() as out:
        cost = measure([*BENCH, "run", *job, "--out", out], **inside(checkout))
        ids = Path(out, "local", "plan.txt").read_text().split()
    print(
        f"full, {name}: {len(ids):,} cases in {cost.seconds:.1f} s, "
        f"{len(ids) / cost.seconds:.0f} a second, "
        f"{1000 * cost.cpu_seconds / len(ids):.1f} ms of CPU each, {cost.mebibytes:.0f} MiB"
    )
    return len(ids) / cost.seconds, ids


def full(checkouts, options):
    """Of the ops that the release has. Our suite has other cases, so we also run the release's."""
    listing = subprocess.check_output([*BENCH, "plan", *EAGER_TORCH], cwd=checkouts["release"])
    ops = {line.split("/")[0] for line in listing.decode().splitlines() if line[0] != "#"}
    job = ["--suite", "full", *EAGER_TORCH, *(f"--op={op}" for op in sorted(ops))]
    job += ["--shard", options.shard] if options.shard else []
    then, ids = rate(f"the release's {len(ops)} ops", job, checkouts["release"])
    now, _ = rate("this checkout", job, ROOT)
    same, _ = rate("this checkout on the release's cases", [f"--case={i}" for i in ids], ROOT)
    print(f"full: {now / then:.2f}x its cases per second, and {same / then:.2f}x on its own cases")


def scale(checkouts, options):
    for name, checkout in checkouts.items():
        with tempfile.TemporaryDirectory() as out:
            job = [*TINY, "--repeat", str(options.results), "--out", out]
            running = measure([*BENCH, "run", *job], **inside(checkout))
            reporting = measure([*BENCH, "report", out], **inside(checkout))
        print(
            f"{options.results:,} results, {name}: "
            f"run {running.seconds:.1f} s, {running.mebibytes:.0f} MiB; "
            f"reports {reporting.seconds:.1f} s, {reporting.mebibytes:.0f} MiB"
        )


def checked_out(release, folder):
    if Path(release, "bench").is_dir():
        return Path(release).resolve()
    archive = subprocess.check_output(["git", "archive", release], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return Path(folder)


def main():
    parts = {part.__name__: part for part in (small, full, scale)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("release", help="a checkout, or a revision of this repository")
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}; all by default")
    parser.add_argument("--shard", help="of `full`, such as 1/3")
    parser.add_argument("--results", type=int, default=25_000, help="of `scale`")
    options = parser.parse_args()
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"there is no part named {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as folder:
        checkouts = {"release": checked_out(options.release, folder), "this checkout": ROOT}
        for checkout in checkouts.values():
            run(*TINY, **inside(checkout))  # Python compiles its modules once.
        for name in options.parts or parts:
            parts[name](checkouts, options)


if __name__ == "__main__":
    main()
