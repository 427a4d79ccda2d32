"""Keeps one set of ranks warm. Lanes and the shrinker both run their cases through this."""

import math
import secrets
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from bench import platforms
from bench.inputs.payloads import draw_payload
from bench.model.cases import Case
from bench.model.job import Job
from bench.model.results import Kind
from bench.model.stack import Hardware
from bench.model.topology import Topology
from bench.runner.launch.local import LocalLauncher
from bench.runner.launch.protocol import Launcher, LaunchError, RankSet
from bench.runner.messages import Command, Debugging, InputSource, Phase, RankConfig, Start
from bench.runner.nodes.launcher import NodesLauncher
from bench.runner.nodes.membership import Cluster, NodeLost
from bench.runner.outcomes import Outcome, Seat
from bench.runner.supervisor.collector import Collector
from bench.runner.supervisor.deadlines import Allowance
from bench.runner.supervisor.sanitizing import slowed, with_findings
from bench.runner.supervisor.seeds import SeedQueue

_AT_START = Allowance(case=8, first_call=8)
"""Sets only how often the ranks' work is sampled: start-up has a deadline of its own."""
_NO_DEADLINE = Allowance(case=math.inf, first_call=math.inf)


class RankPool:
    """Ranks that an outcome shows to be unhealthy are stopped at once."""

    def __init__(
        self,
        job: Job,
        hardware: Hardware,
        scratch: Path,
        lane: int = 0,
        cluster: Cluster | None = None,
    ) -> None:
        self._job, self._lane = job, lane
        self._ranks: RankSet | None = None
        self.platform = platforms.of(hardware)
        self.sanitizes = job.sanitize
        self._debugging = Debugging(job.debugger, job.debug_rank) if job.debug else None
        checker = self.platform.require_checker() if job.sanitize else None
        self._launcher: Launcher = (
            NodesLauncher(cluster) if cluster else LocalLauncher(scratch, checker)
        )
        self._devices = (
            [node.devices for node in cluster.nodes]
            if cluster
            else [range(self.platform.device_count)] * job.nodes
        )
        self.inputs: InputSource = draw_payload
        """Applies to the next ranks that are started."""
        self.config: RankConfig | None = None
        """Of the ranks that are warm, if any are."""
        self.name = ""
        """Of the ranks that were started last, as are `topology` and `seats`."""
        self.topology: Topology
        self.seats: Sequence[Seat] = ()
        self.announced = SeedQueue()

    def start(self, config: RankConfig, case: Case) -> Outcome:
        """Replace the ranks with new ones for `case`. The outcome is passed if they are ready."""
        self.stop()
        self._last_config, first_device = config, self._lane * config.world_size
        hardware, selftest = self.platform.hardware, self._job.selftest
        self.topology = Topology.of(config.world_size, self._devices, first_device)
        start = Start(
            config, hardware, self.topology, selftest, self.inputs, self.sanitizes, self._debugging
        )
        try:
            self._ranks = self._launcher.start(start)
            self._collector = Collector(self._ranks, verbose=self._job.verbose)
            self.config, self.name = config, secrets.token_hex(4)
            outcome = self._collect(case, Phase.START_UP, _AT_START)
        except LaunchError as error:
            outcome = _launcher_failed(error)
        if outcome.status == "passed":
            self.seats = outcome.seats
            outcome = self._off_the_fabric() or outcome
        if outcome.status != "passed":
            self.stop()
        return outcome

    def _off_the_fabric(self) -> Outcome | None:
        fabric = self._job.fabric
        for seat in self.seats if fabric else ():
            if seat.transport and seat.transport.fabric not in (fabric, None):
                message = f"the target names {fabric}, but {seat.host} uses {seat.transport.name}"
                return Outcome("error", Kind.START_UP, message, healthy=False)
        return None

    def restart(self, case: Case) -> Outcome:
        return self.start(self._last_config, case)

    def _collect(self, case: Case, phase: Phase, allowance: Allowance) -> Outcome:
        allowance = _NO_DEADLINE if self._debugging else allowance
        if not self.sanitizes:
            return self._collector.collect(case, phase, allowance, self.announced.lag)
        assert self._ranks
        outcome = self._collector.collect(case, phase, slowed(allowance))
        return with_findings(outcome, self._ranks.findings(all_answered=outcome.healthy))

    def announce(self, seeds: Sequence[int]) -> None:
        """The next commands are a `CheckCase` of one case for each of these. They go as one."""
        watched = self._job.verbose or self._debugging or self.sanitizes  # A log is of one seed.
        self.announced.announce(() if watched else seeds)

    def run(self, command: Command, allowance: Allowance) -> Outcome:
        assert self._ranks
        try:
            if message := self.announced.to_send(command):
                self._ranks.send(message)
            outcome = self._collect(command.case, Phase.CASE, allowance)
        except LaunchError as error:
            outcome = _launcher_failed(error)
        if not outcome.healthy or (self.announced and not outcome.lets_seeds_follow):
            self.stop()
            self.platform.clear_stale_locks()
        return outcome

    def stop(self) -> None:
        ranks, self._ranks, self.config = self._ranks, None, None
        self.announced.announce(())
        if ranks:
            ranks.kill()

    def close(self) -> None:
        with suppress(NodeLost):  # Node 0 watches the others, and will say so.
            self.stop()
        self._launcher.close()


def _launcher_failed(error: LaunchError) -> Outcome:
    return Outcome("error", Kind.START_UP, str(error), healthy=False)
