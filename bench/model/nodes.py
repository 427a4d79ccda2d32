"""What a back end tells each node of a job. All nodes run one command, with these variables."""

import os

INDEX = "BENCH_NODE"
"""From 0. Node 0 leads: it plans, supervises and prints the events."""
HOST_NAME = "BENCH_HOST_NAME"
"""Of the machine, which a container cannot see. It is set for a single node too."""
NAMES = "BENCH_NODE_NAMES"
"""Optional: of all nodes, with commas between them, so that one which never joins is named."""
SECRET = "BENCH_NODE_SECRET"
LEADER = "BENCH_LEADER"
"""The name or address of node 0."""
PORT = "BENCH_LEADER_PORT"
JOIN_SECONDS = "BENCH_JOIN_SECONDS"
SILENCE_SECONDS = "BENCH_SILENCE_SECONDS"

MAX_NODES = 64
LEADER_PORTS = range(20_000, 30_000)
"""Below those that Linux and Kubernetes hand out by themselves."""
FABRICS = ("infiniband", "efa")


def new_secret() -> str:
    return os.urandom(32).hex()


def host_name() -> str:
    return os.environ.get(HOST_NAME) or os.environ.get("SLURMD_NODENAME") or os.uname().nodename
