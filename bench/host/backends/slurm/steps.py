"""One task on each of several nodes of the current Slurm job."""

import os
import random
import signal
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress

from bench.host.backends.command import Chunks, output_of
from bench.host.backends.slurm.jobs import ask_slurm
from bench.model import nodes
from bench.model.errors import InfrastructureError, UsageError

STOP = signal.SIGUSR2
"""srun passes this on. SIGTERM would make it kill the tasks, and leave their containers running."""
STRAGGLER_SECONDS = 20
"""Once one task has ended, srun ends the others after so long."""
_REDIRECTIONS = (
    *("SLURM_LABELIO", "SLURM_STDOUTMODE", "SLURM_STDERRMODE"),
    *("SRUN_OUTPUT", "SRUN_ERROR"),
)


def inherited() -> dict[str, str]:
    """This process's variables, without a site's that would change a step's output."""
    return {name: value for name, value in os.environ.items() if name not in _REDIRECTIONS}


def node_names(count: int) -> list[str]:
    allocation = os.environ.get("SLURM_JOB_NODELIST")
    names = ask_slurm("scontrol", "show", "hostnames", allocation).split() if allocation else []
    if len(names) < count:
        raise UsageError(
            f"the target needs {count} nodes; start this command under `salloc --nodes={count}`"
        )
    return names[:count]


def _likely_free_port() -> int:
    """This process is on node 0 as a rule. If it is not, a port that is taken gives an error."""
    ports = nodes.LEADER_PORTS
    for port in random.SystemRandom().sample(ports, 100):
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("", port))
            return port
    raise InfrastructureError(f"no free port between {ports[0]} and {ports[-1]}")


def run_step(count: int, words: Sequence[str], env: Mapping[str, str]) -> Chunks:
    """`words` follow srun's options. Each task finds its number in SLURM_NODEID."""
    names = node_names(count)
    address = ask_slurm("sinfo", "--noheader", "--all", f"--nodes={names[0]}", "--format=%o")
    meeting = {
        nodes.LEADER: address.partition("\n")[0] or names[0],
        nodes.NAMES: ",".join(names),
        nodes.PORT: str(_likely_free_port()),
    }
    srun = [
        *("srun", f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1", "--export=ALL"),
        *(f"--nodelist={','.join(names)}", "--kill-on-bad-exit=0", f"--wait={STRAGGLER_SECONDS}"),
    ]
    return output_of([*srun, *words], {**meeting, **env, nodes.SECRET: nodes.new_secret()}, STOP)
