"""Runs a target under srun, in the site's own container."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.host.backends.command import Chunks, output_of
from bench.host.backends.protocol import Backend, Interpreter, Say
from bench.host.backends.slurm.steps import inherited, run_step
from bench.host.config.target import Slurm, Target
from bench.model.nodes import INDEX
from bench.system import harness
from bench.system.scratch import copy_files, scratch_folder

_PREPEND_PATHS = 'export PYTHONPATH="$0${PYTHONPATH:+:$PYTHONPATH}"'
_ONE_ROCM_MASK = '[ -z "$ROCR_VISIBLE_DEVICES" ] || unset HIP_VISIBLE_DEVICES CUDA_VISIBLE_DEVICES'
"""Slurm sets each mask to the same numbers, but HIP would apply its own to what ROCR left."""
_NUMBER_THE_NODE = f'export {INDEX}="$SLURM_NODEID"'
_OF_THIS_PYTHON = ("PYTHONPATH", "PYTHONHOME")


@dataclass
class SrunBackend(Backend):
    target: Target
    slurm: Slurm

    @contextmanager
    def open(
        self, say: Say, shared: Path = Path(), with_devices: bool = True
    ) -> Iterator[Interpreter]:
        with scratch_folder(shared, ".harness-") as folder:
            copy_files(harness.files(), folder)
            yield SrunInterpreter(self.target, self.slurm, folder)


@dataclass
class SrunInterpreter(Interpreter):
    target: Target
    slurm: Slurm
    folder: Path
    """Shared with the nodes. It holds the harness and every file that was copied in."""

    def copy_together(self, files: Mapping[str, Path]) -> list[str]:
        return [*map(str, copy_files(files, Path(tempfile.mkdtemp(dir=self.folder))).values())]

    def run(self, arguments: Sequence[str]) -> Chunks:
        allocation = [] if "SLURM_JOB_ID" in os.environ else self.slurm.flags
        words, env = self._task(arguments)
        return output_of(["srun", "--ntasks=1", *allocation, "--export=ALL", *words], env)

    def run_on_nodes(self, arguments: Sequence[str], nodes: int) -> Chunks:
        return run_step(nodes, *self._task(arguments, _NUMBER_THE_NODE))

    def _task(self, arguments: Sequence[str], *script: str) -> tuple[list[str], dict[str, str]]:
        """What follows srun's own options, and its environment."""
        target = self.target
        own = [word.replace("{harness}", str(self.folder)) for word in self.slurm.srun_args]
        # Sites mount the home folder, whose ~/.local would shadow the image's torch.
        env = {"PYTHONNOUSERSITE": "1"} | target.env
        paths = os.pathsep.join(filter(None, [str(self.folder), env.pop("PYTHONPATH", "")]))
        script += (_PREPEND_PATHS, *([_ONE_ROCM_MASK] if target.platform == "rocm" else []))
        # An image's own variables outrank inherited ones. Secrets stay off the command line.
        shown = [f"{name}={value}" for name, value in env.items() if name not in target.secret_env]
        inside = ["sh", "-c", "; ".join([*script, 'exec env "$@"']), paths, *shown]
        kept = {k: v for k, v in inherited().items() if k not in _OF_THIS_PYTHON}
        python = str(target.python or "python3")
        return [*own, *inside, python, "-P", *arguments], kept | env
