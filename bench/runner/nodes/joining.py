"""How the nodes of a job come together, and part."""

import ipaddress
import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path

from bench.model.errors import InfrastructureError
from bench.runner.nodes import agent
from bench.runner.nodes.heartbeat import FAREWELL, keep_in_touch, say
from bench.runner.nodes.introduction import Introduction, compare
from bench.runner.nodes.link import Gate, Link, connect
from bench.runner.nodes.membership import Cluster, Membership, Node, NodeLost, named
from bench.runner.processes import FORK
from bench.system.network import plain
from bench.system.process_tree import on_parent_death

RETRY_SECONDS = 0.2


@contextmanager
def _agent(link: Link, membership: Membership, scratch: Path) -> Iterator[int]:
    """It listens only at the address by which this node is known. Yields its port."""
    with closing(Gate((plain(link.socket.getsockname()[0]), 0), membership.secret)) as gate:
        process = FORK.Process(target=agent.serve, args=(gate, membership.secret, scratch))
        process.start()
    try:
        yield gate.port
    finally:
        process.kill()


def follow(own: Introduction, membership: Membership, scratch: Path) -> None:
    """Serve node 0 until it dismisses this node."""
    link = _reach_leader(own, membership)
    with _agent(link, membership, scratch) as port:
        leader = named(0)
        try:
            link.socket.settimeout(membership.join_seconds)
            link.send_bytes(replace(own, port=port).encode())
            leader = link.receive_bytes().decode()
            word = link.receive_bytes()  # The first beat comes when all have joined.
        except OSError as error:
            raise NodeLost(leader, error.strerror or error) from None
        if word != FAREWELL:
            keep_in_touch({link: leader}, membership.silence_seconds)
    say(FAREWELL, link)


def _reach_leader(own: Introduction, membership: Membership) -> Link:
    give_up, cause = time.monotonic() + membership.join_seconds, "no answer"
    while time.monotonic() < give_up:
        try:
            return connect((membership.leader, membership.port), membership.secret)
        except OSError as error:
            cause = f"{membership.leader}, port {membership.port}: {error.strerror or error}"
        time.sleep(RETRY_SECONDS)
    raise InfrastructureError(
        f"{own} could not reach {named(0)} within {membership.join_seconds} s ({cause})"
    )


@contextmanager
def lead(own: Introduction, membership: Membership, count: int, scratch: Path) -> Iterator[Cluster]:
    """Wait for the others. If one is lost before the block has ended, it raises `NodeLost`."""
    followers: dict[Link, Introduction] = {}
    with ExitStack() as stack:
        try:
            _gather(own, membership, count, followers)
            links = sorted(followers, key=lambda link: followers[link].index)
            notes = list(compare([own, *(followers[link] for link in links)]))
            port = stack.enter_context(_agent(links[0], membership, scratch))
        except InfrastructureError:
            say(FAREWELL, *followers)
            raise
        addressed = [(replace(own, port=port), links[0].socket.getsockname())]
        addressed += [(followers[link], link.socket.getpeername()) for link in links]
        nodes = [Node(n.index, n.name, plain(at[0]), n.port, n.devices) for n, at in addressed]
        with _watching({link: str(followers[link]) for link in links}, membership):
            yield Cluster(nodes, membership, notes)


def _gather(
    own: Introduction, membership: Membership, count: int, joined: dict[Link, Introduction]
) -> None:
    give_up = time.monotonic() + membership.join_seconds
    with closing(_leaders_gate(own, membership)) as gate:
        while missing := set(range(1, count)) - {each.index for each in joined.values()}:
            if not (link := gate.admit(give_up - time.monotonic())):
                absent = " and ".join(map(named, sorted(missing)))
                seconds = membership.join_seconds
                raise InfrastructureError(f"{absent} did not join {own} within {seconds} s")
            with suppress(OSError):  # It will be missed.
                link.socket.settimeout(membership.silence_seconds)
                node = Introduction.decode(link.receive_bytes())
                link.send_bytes(str(own).encode())
                joined[link] = node
                if node.index not in missing:
                    raise InfrastructureError(f"{node} has the number of another node")


def _leaders_gate(own: Introduction, membership: Membership) -> Gate:
    """A name may mean loopback here and another address elsewhere, so it narrows nothing."""
    host = ""
    with suppress(ValueError):
        host = str(ipaddress.ip_address(membership.leader))
    try:
        return Gate((host, membership.port), membership.secret)
    except OSError as error:
        raise InfrastructureError(f"{own} cannot listen for the others: {error.strerror}") from None


@contextmanager
def _watching(peers: dict[Link, str], membership: Membership) -> Iterator[None]:
    """A process of its own keeps in touch, and interrupts this one when a node is lost."""
    ours, theirs = FORK.Pipe()
    watcher = FORK.Process(target=_watch, args=(peers, membership.silence_seconds, theirs))
    watcher.start()
    theirs.close()
    try:
        try:
            yield
        except Exception:
            _dismiss(ours)
            raise
        _dismiss(ours)
    except KeyboardInterrupt:  # If it came from outside, the others will name this node.
        if ours.poll():
            _dismiss(ours)
        raise
    finally:
        watcher.kill()


def _dismiss(watcher: Connection) -> None:
    with suppress(OSError):
        watcher.send(None)
    try:
        losses = list(iter(watcher.recv, None))
    except (EOFError, OSError):
        losses = ["the process that watches the nodes was killed"]
    if losses:
        raise InfrastructureError(losses[0])


def _watch(peers: dict[Link, str], silence: int, supervisor: Connection) -> None:
    """Sends each loss, and then None. The rest stay until the lanes end, lest one be blamed."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    on_parent_death(signal.SIGKILL)
    while peers:
        try:
            keep_in_touch(peers, silence, ending=supervisor)
            break
        except NodeLost as loss:
            peers = {link: name for link, name in peers.items() if name != loss.node}
            supervisor.send(str(loss))
            if not supervisor.poll():
                os.kill(os.getppid(), signal.SIGTERM)
    supervisor.send(None)
    signal.pause()  # Closing the pipe with a message unread could lose ours.
