"""Fills the page's templates."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from bench.host.history import wording
from bench.host.history.findings import History
from bench.host.reports import grid, text
from bench.host.reports.changes import Changes
from bench.host.reports.page import addresses, charts
from bench.host.reports.page.cases import CaseNotes
from bench.host.reports.page.failures import cards
from bench.host.reports.page.models import ModelView
from bench.host.reports.page.nights import Nights
from bench.host.reports.page.table import ResultTable
from bench.host.reports.pictures import drawings
from bench.host.reports.sharpness import bound_notes
from bench.host.store.folders import write_atomically
from bench.host.store.origin import stack_of
from bench.host.store.target_run import TargetRun
from bench.host.verdict import outcome
from bench.host.verdict.causes import clues, headline
from bench.model.words import counted


def _shown(value: Any) -> Any:
    return text.printable(value) if type(value) is str else value


def _templates(folder: Path) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    helpers = (
        *(counted, text.models_affected, text.moment, text.percent, text.rate, text.shortened),
        *(addresses.address, addresses.case_address, clues, headline, outcome.verdicts),
        *(wording.onset_text, wording.slowdown_text, wording.state_text, wording.suspect_name),
        *(drawings, text.message_of),
    )
    templates.globals |= {helper.__name__: helper for helper in helpers}
    templates.globals["other_page"] = partial(addresses.other_page, here=folder)
    return templates


def write_page(
    folder: Path,
    runs: Sequence[TargetRun],
    changes: Changes | None = None,
    history: History | None = None,
) -> None:
    results = [result for run in runs for result in run.everything]
    nights = Nights(history or History(), folder)
    notes = CaseNotes(runs, nights.red_since)
    table, causes, columns = ResultTable(runs, notes), cards(results), grid.columns(runs)
    templates = _templates(folder)
    templates.globals |= {"table": table, "notes": notes, "nights": nights}
    page = templates.get_template("page.html").render(
        runs=runs,
        headlines=text.headlines(runs),
        total=len(results),
        columns=columns,
        grid=[(run, grid.cells(run, columns)) for run in runs],
        changes=changes,
        problems=[(run.target, problem) for run in runs for problem in outcome.problems(run)],
        broken=[card for card in causes if card.results[0].infrastructure],
        failures=[card for card in causes if card.results[0].red and card.results[0].ran],
        known=[card for card in causes if not card.results[0].red],
        to_tend=[(run.target, note) for run in runs for note in outcome.notes(run)],
        models=ModelView(runs, table),
        history=history,
        skips=charts.skips(results),
        left_out=charts.left_out(runs),
        plan_notes=[(run.target, note) for run in runs for note in run.record.plan_notes],
        errors=charts.worst_errors(results),
        bounds=list(bound_notes(each for run in runs for each in run.record.sharpness)),
        behaviour=charts.behaviour(results),
        kernels=charts.timed_kernels(results),
        stacks=[stack_of(run.record) for run in runs],
    )
    write_atomically(folder / addresses.PAGE, page)
