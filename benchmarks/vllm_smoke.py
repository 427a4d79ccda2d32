"""`bench run --provider vllm` with empty compile caches and then again, and where the time goes.

usage: python -m benchmarks.vllm_smoke OUT [MORE ARGUMENTS OF bench run]
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.caches import with_caches_in


def measure(out: Path, caches: Path, arguments: list[str]) -> None:
    command = [sys.executable, "-m", "bench", "run", "--provider=vllm", f"--out={out}", *arguments]
    began = time.perf_counter()
    ended = subprocess.run(command, env=with_caches_in(caches), capture_output=True, text=True)
    seconds, file = time.perf_counter() - began, out / "local" / "results.jsonl"
    if not file.exists():
        sys.exit(ended.stdout + ended.stderr)
    results = [json.loads(line) for line in file.read_text().splitlines()]
    statuses = dict(Counter(result["status"] for result in results))
    print(f"{out.name}: {seconds:.1f} s, exit {ended.returncode}, {len(results)} cases {statuses}")

    # The first case on a set of ranks also imports vLLM.
    firsts = {r["rank_set"]: r for r in reversed(results) if r.get("rank_set")}.values()
    by_mode, by_provider = Counter[str](), Counter[str]()
    for result in (result for result in results if result not in firsts):
        by_mode[result["mode"]] += result["seconds"]
        by_provider[f"{result['op']}/{result['provider']}"] += result["seconds"]
    opening = sum(result["seconds"] for result in firsts)
    print(f"  the first cases of {len(firsts)} sets of ranks, over all lanes: {opening:.1f} s")
    for totals in (by_mode, by_provider):
        print("  the rest:", ", ".join(f"{name} {s:.1f} s" for name, s in totals.most_common(12)))


if len(sys.argv) < 2:
    sys.exit(__doc__)
with tempfile.TemporaryDirectory() as folder:
    for name in ("cold", "warm"):
        measure(Path(sys.argv[1], name), Path(folder), sys.argv[2:])
