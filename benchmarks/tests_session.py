"""How long `scripts/nox -s tests` takes on two cores after its install, and where the time goes.

usage: python benchmarks/tests_session.py [CHECKOUT ...] [-- PYTEST_OPTION ...]

The default is this checkout. Name a second one, such as a release, to time both in one run.
A missing rig skips its tests and flatters the time, so start the rigs as `.ci/run` does.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

CORES, DEAREST = 2, 8


def measure(checkout, options):
    """Prints the figures, and returns the session's exit code."""
    session = [checkout / "scripts" / "nox", "--session", "tests"]
    subprocess.run([*session, "--install-only"], cwd=checkout, check=True)
    with tempfile.TemporaryDirectory() as folder:
        report, began = Path(folder, "junit.xml"), time.monotonic()
        command = [*session, "--", "--quiet", f"--junitxml={report}", *options]
        code = subprocess.run(command, cwd=checkout, check=False).returncode
        seconds = time.monotonic() - began
        if not report.exists():
            sys.exit(f"{checkout}: the session ended with code {code} and no report")
        tests = list(ElementTree.parse(report).iter("testcase"))
    skipped = sum(test.find("skipped") is not None for test in tests)
    print(f"{checkout}: {seconds:.0f} s, exit code {code}, {len(tests)} tests, {skipped} skipped")
    by_module = Counter()
    for test in tests:
        by_module[test.get("classname")] += float(test.get("time"))
    for module, own in by_module.most_common(DEAREST):
        print(f"{own:7.1f} s  {module}")
    return code


def main(words):
    split = words.index("--") if "--" in words else len(words)
    checkouts = [Path(word).resolve() for word in words[:split]] or [Path(__file__).parents[1]]
    for checkout in checkouts:
        if not (checkout / "scripts" / "nox").exists():
            sys.exit(f"{checkout} is no checkout of accel-bench\n\n{__doc__}")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    return max(measure(checkout, words[split + 1 :]) for checkout in checkouts)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
