"""Copies files into a Job's pods, and runs Python in them."""

import base64
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.host.backends.command import Chunks
from bench.host.backends.kubernetes.job import Pod, RunningJob
from bench.host.backends.protocol import Interpreter
from bench.host.config.target import Target
from bench.host.store.record import ImageRecord
from bench.model import nodes as contract
from bench.model.errors import Exited, InfrastructureError
from bench.system.caches import FILES
from bench.system.keeper import PIECE_BYTES, Message, as_text

POLL_SECONDS = 0.2
ROUND_SECONDS = 1.0
"""How often the pods other than the first are asked."""
LAST_WORD_SECONDS = 5.0
"""How long the first pod has to report the failure of another."""


@dataclass
class PodInterpreter(Interpreter):
    job: RunningJob
    target: Target
    image: ImageRecord | None = None
    _folders: int = 0
    _commands: int = 0

    def copy_together(self, files: Mapping[str, Path]) -> list[str]:
        folder = f"{FILES}/{self._folders}"
        self._folders += 1
        for name, path in files.items():
            self._write(path, f"{folder}/{name}")
        return [f"{folder}/{name}" for name in files]

    def _write(self, path: Path, inside: str) -> None:
        with path.open("rb") as file:
            for offset in range(0, path.stat().st_size or 1, PIECE_BYTES):
                piece = {"path": inside, "offset": offset, "data": as_text(file.read(PIECE_BYTES))}
                for pod in self.job.pods:
                    self.job.ask(pod, {"do": "write"} | piece)

    def run(self, arguments: Sequence[str]) -> Chunks:
        return self._run(arguments, [{}])

    def run_on_nodes(self, arguments: Sequence[str], nodes: int) -> Chunks:
        env = {contract.SECRET: contract.new_secret(), contract.LEADER: self.job.pods[0].address}
        if self.target.network == "host" and contract.PORT not in self.target.env:
            # Another Job may be on that node.
            env[contract.PORT] = str(random.choice(contract.LEADER_PORTS))
        return self._run(arguments, [env | {contract.INDEX: str(n)} for n in range(nodes)])

    def _run(self, arguments: Sequence[str], envs: Sequence[Mapping[str, str]]) -> Chunks:
        """On as many pods as there are `envs`. The output and the exit code are the first pod's."""
        self._commands += 1
        start = {"do": "start", "number": self._commands, "words": ["python3", *arguments]}
        first, *others = pods = self.job.pods
        for pod, env in zip(pods, envs, strict=False):
            self.job.ask(pod, start | {"env": {**self.target.secret_env, **env}})
        reader, next_round = _Reader(self._commands), 0.0
        failure, give_up = "", float("inf")
        while reader.code is None:
            output, errors = reader.take(self.job.ask(first, reader.request))
            yield output, errors
            if len(output) == PIECE_BYTES or reader.code is not None:
                continue
            if time.monotonic() > give_up:
                raise InfrastructureError(failure)
            if not failure and time.monotonic() > next_round:
                failure = "\n".join(self._failures(others, working=len(envs) > 1))
                next_round = time.monotonic() + ROUND_SECONDS
                give_up = next_round + LAST_WORD_SECONDS if failure else give_up
            time.sleep(POLL_SECONDS)
        if reader.code:
            raise Exited(reader.code)

    def _failures(self, pods: Sequence[Pod], working: bool) -> Iterator[str]:
        """Asking also tells each pod that the host is alive."""
        for pod in pods:
            if not working:
                self.job.attempt(pod, {"do": "greet"})
                continue
            reader, said = _Reader(self._commands), b""
            while (answer := self.job.attempt(pod, reader.request)) and answer["output"]:
                said += b"".join(reader.take(answer))
            if answer and answer["code"]:
                said += reader.take(answer)[1]
                text = said.decode(errors="replace").strip()
                yield f"the runner in {pod} stopped (exit code {reader.code})\n{text}"


@dataclass
class _Reader:
    """How far the host has come in one command's output."""

    number: int
    output_from: int = 0
    errors_from: int = 0
    code: int | None = None

    @property
    def request(self) -> Message:
        positions = {"output_from": self.output_from, "errors_from": self.errors_from}
        return {"do": "read", "number": self.number} | positions

    def take(self, answer: Message) -> tuple[bytes, bytes]:
        output, errors = (base64.b64decode(answer[name]) for name in ("output", "errors"))
        self.output_from += len(output)
        self.errors_from, self.code = answer["errors_until"], answer["code"]
        return output, errors
