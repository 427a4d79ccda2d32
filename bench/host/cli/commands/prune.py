"""`bench prune`."""

import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import typer
from rich.filesize import decimal

from bench.host.cli.options import PruneOptions
from bench.host.history.index import FILE, Index
from bench.host.history.nights import nights_in
from bench.host.pruning.items import Item
from bench.host.pruning.runs import RECENT, StoredRun, judged, run_items
from bench.host.pruning.slots import slot_items
from bench.host.reports.terminal import Terminal, print_error
from bench.host.store.folders import dated_runs, runs_folder
from bench.model.errors import BenchError, Exit, InfrastructureError, UsageError
from bench.model.words import counted
from bench.system.neuron_chips import compile_cache_home


def prune(folder: Path | None, options: PruneOptions) -> Exit:
    if options.engine and not (options.images or options.caches):
        raise UsageError("--engine goes with --images or --caches")
    folder, terminal = folder or runs_folder(nightly=True), Terminal()
    runs = judged(nights_in(folder)[::-1], options.keep)
    sections, code = {"run": list(run_items(runs, folder))}, Exit.GREEN
    before = time.time() - options.days * 86_400
    with ExitStack() as stack:
        if options.images or options.caches:
            try:
                sections |= _in_engine(stack, [*runs, *_other_runs(folder)], options, before)
            except InfrastructureError as error:
                print_error(f"the engine's images and caches are left alone: {error}")
                code = Exit.INFRASTRUCTURE
        if options.caches:
            slots = slot_items(compile_cache_home(), before)
            sections.setdefault("compile cache", []).extend(slots)
        for noun, items in sections.items():
            _show(noun, items, terminal)
        doomed = [item for items in sections.values() for item in items if not item.kept]
        summary = _summary(sections)
        if not doomed:
            terminal.print("nothing to delete")
        elif options.yes or (_can_ask() and typer.confirm(f"Delete {summary}?")):
            failed = _delete(doomed)
            _forget_deleted(folder)
            terminal.print(f"deleted {summary}" + (f", but for {failed}" if failed else ""))
            code = Exit.INFRASTRUCTURE if failed else code
        else:
            terminal.print(f"nothing was deleted; --yes deletes {summary}")
    return code


def _can_ask() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def _other_runs(folder: Path) -> list[StoredRun]:
    """Those in the usual folders, which this command leaves alone. They need their images too."""
    parents = {runs_folder(nightly).resolve() for nightly in (True, False)} - {folder.resolve()}
    runs = [StoredRun.read(run) for parent in sorted(parents) for run in dated_runs(parent)]
    for run in runs:
        run.kept.append("it is in another folder")
    return runs


def _in_engine(
    stack: ExitStack, runs: Sequence[StoredRun], options: PruneOptions, before: float
) -> dict[str, list[Item]]:
    from bench.host.backends.engine.client import engine
    from bench.host.pruning.images import Inventory

    used: dict[str, str] = {}
    for run in (run for run in runs if run.kept):
        for record in run.records.values():
            images = [record.image, *(machine.image for machine in record.shards.values())]
            for image in filter(None, images):
                used = dict.fromkeys((image.id, image.tag, image.stack), run.folder.name) | used
    # A target that has not started has not yet said which image it takes.
    busy = next((f"{run.folder.name} is in progress" for run in runs if run.in_progress), "")
    client = stack.enter_context(engine(options.engine))
    with client.explaining():
        inventory = Inventory(client, used, before, busy)
        images_found = {"image": list(inventory.images())} if options.images else {}
        return images_found | (
            {"compile cache": list(inventory.volumes())} if options.caches else {}
        )


def _show(noun: str, items: Sequence[Item], terminal: Terminal) -> None:
    terminal.print(f"{noun}s: {len(items)}", "bold")
    recent = [item for item in items if item.kept.startswith(RECENT)]
    if recent:
        terminal.print(f"  keep    the latest {len(recent)}")
    for item in items:
        if not item.kept:
            size = "" if item.size is None else f" ({decimal(item.size)})"
            terminal.print(f"  delete  {item.name}{size}", "red")
        elif item not in recent:
            terminal.print(f"  keep    {item.name}: {item.kept}")


def _summary(sections: Mapping[str, Sequence[Item]]) -> str:
    counts = {noun: sum(not item.kept for item in items) for noun, items in sections.items()}
    return ", ".join(counted(count, noun) for noun, count in counts.items() if count)


def _delete(items: Iterable[Item]) -> int:
    """Returns how many could not be deleted."""
    failed = 0
    for item in items:
        try:
            item.delete()
        except (BenchError, OSError) as error:
            print_error(f"cannot delete {item.name}: {error}")
            failed += 1
    return failed


def _forget_deleted(folder: Path) -> None:
    if (folder / FILE).exists():
        with closing(Index(folder)) as index:
            index.keep_only([night.name for night in folder.iterdir()])
