"""The portable kernels beside their peers, in one `--suite perf` run on a GPU that has vLLM.

usage: python benchmarks/kernels.py OUT
"""

import json
import re
import subprocess
import sys
from pathlib import Path

BENCH = [sys.executable, "-m", "bench"]
COLUMNS = {
    "eager": ("torch", "eager"),
    "`torch.compile`": ("torch", "compile"),
    "vLLM Triton": ("vllm.triton", "eager"),
    "vLLM CUDA": ("vllm", "eager"),
    "portable": ("portable", "eager"),
}
OPS = ("group_quant", "gated_rms_norm")

selection = ["--suite", "perf", "--dtype", "bfloat16", "--world-size", "1"]
listing = subprocess.check_output([*BENCH, "plan", *selection], text=True)
ids = [line.split("/") for line in listing.splitlines() if line.startswith(OPS)]
chosen = [i for i in ids if (i[1], i[3]) in COLUMNS.values() and i[:2] != [OPS[1], "vllm"]]
subprocess.run([*BENCH, "run", "--out", sys.argv[1], *(f"--case={'/'.join(i)}" for i in chosen)])

speeds = {}
for line in Path(sys.argv[1], "local", "results.jsonl").read_text().splitlines():
    result = json.loads(line)
    row = speeds.setdefault((result["op"], result["id"].split("/")[-1]), {})
    row[result["provider"], result["mode"]] = result["speed"]

print("| Op | Input |", " | ".join(COLUMNS), "| Of copy | Over best peer |")
print("|---" * (len(COLUMNS) + 4) + "|")
for (op, name), row in speeds.items():
    *peers, ours = (row.get(key, {}).get("us") for key in COLUMNS.values())
    times = " | ".join(f"{float(f'{time:.3g}'):g}" if time else "-" for time in (*peers, ours))
    share, gain = row[COLUMNS["portable"]]["share"], min(filter(None, peers)) / ours
    label = " ".join(part for part in name.split("-") if re.match(r"\d+x|.*group", part))
    print(f"| `{op}` | {label} | {times} | {share:.0%} | {gain:.2f}x |")
