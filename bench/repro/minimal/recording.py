"""A trial that also writes a journal: each call, what it did beneath, and how to check it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from bench.inputs.destinations import out_arguments
from bench.inputs.oracle import Payload, expect
from bench.model.cases import Case
from bench.model.results import Kind
from bench.ops import Expected, op_of
from bench.registry import Provider
from bench.repro import exhibits
from bench.repro.minimal import helpers
from bench.repro.minimal.checks import Subject, check_of, decoded, form_checks, value_checks
from bench.repro.minimal.journal import Check, Exhibit, Journal, NoScript, Obstacle, Start
from bench.repro.minimal.naming import Names
from bench.repro.minimal.tracer import Tracer
from bench.runner.messages import Phase
from bench.runner.outcomes import Outcome
from bench.runner.rank.context import Rank
from bench.runner.rank.judging.records import Record
from bench.runner.rank.trial import Trial
from bench.system.plugin_imports import MODULE_PREFIX

MODES = ("eager", "compile")
MOST_CALLS = 12
MOST_ELEMENTS = 1 << 25
"""Of a tensor in fp64, on the CPU."""


@dataclass(frozen=True)
class _Call:
    variables: dict[str, str]
    """Of its tensors, by their names."""
    returned: list[Any]


class RecordingTrial(Trial):
    def __init__(
        self, folder: Path, kind: Kind, rank: Rank, case: Case, provider: Provider, seed: int
    ) -> None:
        """It prepares the checks for a failure of this `kind`."""
        self._kind, self._op, platform = kind, op_of(case), rank.platform
        self._journal = Journal(folder / f"{rank.number}.journal")
        function = provider.function
        inner = function.func if isinstance(function, partial) else function
        module = str(getattr(inner, "__module__", ""))
        loaded = provider.setup() if provider.setup and provider.built_in else None
        start = Start(
            opening=platform.opening(),
            backend=platform.backend,
            compile_backend=platform.compile_backend,
            env=provider.env,
            modules=[loaded.__name__] if isinstance(loaded, ModuleType) else [],
            built_in=module.startswith("bench."),
            module=module,
            has_setup=provider.setup is not None,
        )
        self._journal.add(start)
        # A plug-in may register a library's function as it is.
        adapter = module if module.startswith(MODULE_PREFIX) else "bench"
        self._tracer = Tracer(self._journal, adapter, Names(start.modules), platform.exposes_memory)
        self._calls: list[_Call] = []
        if case.mode in MODES:
            call = self._traced_factory if provider.factory else self._traced
            # Evidence puts functions of its own in the place of the library's.
            provider = replace(provider, function=partial(call, function), evidence=None)
        super().__init__(rank, case, provider, seed)

    def _tensors(self, args: Any, kwargs: dict[str, Any]) -> dict[str, torch.Tensor]:
        names = [name for name, each in self._op.signature.items() if not each.when]
        given = dict(zip(names, args, strict=False)) | kwargs
        return {name: value for name, value in given.items() if isinstance(value, torch.Tensor)}

    def _traced_factory(self, factory: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        tensors = self._tensors(args, kwargs)
        return partial(self._traced, self._tracer.run(factory, args, kwargs, tensors, True))

    def _traced(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or (call := len(self._calls)) == MOST_CALLS:
            return function(*args, **kwargs)
        tensors = self._tensors(args, kwargs)
        watches = self._kind == Kind.INPUT_MODIFIED
        before = {name: tensors[name].cpu().clone() for name in self._read_only() if watches}
        result = self._tracer.run(function, args, kwargs, tensors)
        variables = {name: self._tracer.variable_of(each) for name, each in tensors.items()}
        returned = list(result) if isinstance(result, tuple | list) else [result]
        self._calls.append(_Call(variables, returned))
        for name, values in before.items():
            subject = Subject(name, variables[name], tensors[name], call)
            self._check(helpers.wrong_values, subject, expected=values.double(), bound=0)
        for variable, (tensor, around) in self._tracer.placed.items():
            if self._kind == Kind.OUT_OF_BOUNDS and tensor.untyped_storage().nbytes() < 1 << 26:
                name = variable if variable in variables.values() else "a new tensor"
                subject = Subject(name, variable, tensor, call)
                self._check(helpers.stray_writes, subject, around=around)
        return result

    def _read_only(self) -> Iterator[str]:
        for name, tensor in self._op.signature.items():
            if not (tensor.written or (self._departures.in_place and tensor.may_be_overwritten)):
                yield name

    def _check(self, helper: Callable[..., list[str]], subject: Subject, **given: Any) -> None:
        self._journal.add(check_of(self._journal, self._kind, helper, subject, **given))

    def run(self) -> Outcome:
        first = self.caller.draw_payloads()[0]
        self._journal.add(Exhibit(self._inputs_text(first)))
        outcome = super().run()
        if outcome.status == "error":  # The device may be lost.
            return outcome
        self._rank.begin(Phase.JUDGING)
        records, shown = self.caller.records, False
        if self._case.mode == "compile" and len(records) > 1:
            records = records[1:]  # The first compiled call has the inputs of the eager one.
        if self._op.oracle_elements(first.sample) > MOST_ELEMENTS:
            self._journal.add(Obstacle("its reference is too large to be stored"))
            return outcome
        for number, record in enumerate(records):
            if shown and number >= MOST_CALLS:
                break
            expected = self._expected(record)
            exhibit = self._exhibit(number, record, expected)
            if not shown and (exhibit.comparison or number == len(records) - 1):
                self._journal.add(exhibit)
                shown = True
            if number < len(self._calls):
                self._add_checks(number, record, expected)
        return outcome

    def _expected(self, record: Record) -> dict[str, Expected]:
        rank = self.caller.arguments.group_rank
        try:
            checks = expect(self._case, record.payload, rank, self._departures, may_flush=True)
        except (IndexError, RuntimeError, ValueError):
            if not record.payload.actual:
                raise
            self._journal.add(Obstacle("no reference follows from what the call returned"))
            return {}
        found = dict(zip(self._op.results, checks, strict=True))
        if (sample := record.payload.sample).tiled:
            rows = torch.arange(sample.shape[self._op.row_axis])
            for name, check in found.items():
                axis = self._op.row_axis_of(name)
                found[name] = check.selected(axis, rows % check.value.shape[axis])
        return found

    def _inputs_text(self, payload: Payload) -> str:
        return exhibits.inputs_text({name: payload.own[name] for name in self._op.signature})

    def _exhibit(self, number: int, record: Record, expected: dict[str, Expected]) -> Exhibit:
        outputs = dict(zip(self._op.results, record.first_seen, strict=True))
        tables = (
            exhibits.comparison_text(
                name, decoded(Subject(name, "", outputs[name], number), check).tensor, check
            )
            for name, check in expected.items()
        )
        return Exhibit(
            self._inputs_text(record.payload),
            "\n\n".join(filter(None, tables)),
            {name: each.cpu() for name, each in outputs.items() if each.numel() <= MOST_ELEMENTS},
        )

    def _subjects(self, number: int, record: Record) -> dict[str, Subject]:
        """`_r0`, `_r1` and so on stand for what the call returned."""
        variables = self._calls[number].variables
        outs = out_arguments(self._op) if self._provider.out else {}
        written = {name: variables[name] for name in self._op.buffers}
        written |= {name: variables[keyword] for keyword, name in outs.items()}
        return {
            name: Subject(name, written.get(name, f"_r{n}"), record.first_seen[n], number)
            for n, name in enumerate(self._op.results)
        }

    def _add_checks(self, number: int, record: Record, expected: dict[str, Expected]) -> None:
        subjects = self._subjects(number, record)
        for position, (name, check) in enumerate(expected.items()):
            try:
                for each in self._checks(subjects, name, position, record, check):
                    self._journal.add(each)
            except NoScript as reason:
                self._journal.add(Obstacle(str(reason), is_final=False))

    def _checks(
        self,
        subjects: dict[str, Subject],
        name: str,
        position: int,
        record: Record,
        check: Expected,
    ) -> Iterator[Check]:
        kind, subject, journal = self._kind, subjects[name], self._journal
        if kind in (Kind.WRONG_SHAPE, Kind.WRONG_DTYPE, Kind.WRONG_STRIDES):
            returned = self._calls[subject.call].returned[position : position + 1]
            as_returned = returned[0] if returned and subject.source[0] == "_" else subject.tensor
            yield from form_checks(journal, replace(subject, tensor=as_returned), check)
        if kind == Kind.RANKS_DISAGREE:
            source = f"ranks_differ({name!r}, {subject.source}, group)"
            yield Check(
                kind, name, subject.call, source, ["against the first rank's"], subject.call
            )
        last_call = subject.call
        if kind == Kind.RESULT_OVERWRITTEN and position < len(record.kept):
            subject, last_call = (
                replace(subject, tensor=record.kept[position]),
                len(self._calls) - 1,
            )
        elif kind != Kind.WRONG_VALUE:
            return
        if (subject := decoded(subject, check)).tensor.shape != check.value.shape:
            return
        premises = [
            check_of(
                journal,
                kind,
                helpers.wrong_values,
                other,
                expected=other.tensor.cpu().double(),
                bound=0,
            ).source
            for other in map(subjects.__getitem__, self._op.results[name].depends_on.split())
        ]
        for each in value_checks(journal, kind, subject, check):
            yield replace(each, last_call=last_call, premises=premises)
