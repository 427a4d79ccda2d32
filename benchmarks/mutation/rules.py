"""The fixed rules that change a kernel's source in one place, and the draw among the changes."""

import ast
import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, zip_longest
from typing import NamedTuple, TypeVar

T = TypeVar("T")

NARROWER = {"float32": "float16", "int64": "int32"}
_INDEX_WORD = re.compile(r"pid|offs|offsets?|idx")
_HINTS = ("assume", "static_assert", "device_assert")


@dataclass(frozen=True)
class Source:
    """A kernel's text from its `def` on, as Triton holds it."""

    name: str
    text: str
    first_line: int
    """In the library's file."""

    @cached_property
    def function(self) -> ast.FunctionDef:
        (function,) = ast.parse(self.text).body
        assert isinstance(function, ast.FunctionDef)
        return function

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()[:12]

    def of(self, node: ast.expr) -> str:
        return self.text[self.span(node)]

    def span(self, node: ast.expr) -> slice:
        assert node.end_lineno and node.end_col_offset is not None
        start = self._offset(node.lineno, node.col_offset)
        return slice(start, self._offset(node.end_lineno, node.end_col_offset))

    def _offset(self, line: int, byte: int) -> int:
        lines = self.text.splitlines(keepends=True)
        return sum(map(len, lines[: line - 1])) + len(lines[line - 1].encode()[:byte].decode())


@dataclass(frozen=True)
class Mutant:
    kernel: str
    rule: str
    place: str
    """The line in the library's file, and the column."""
    how: str
    text: str
    block: range
    """The lines of the innermost branch or loop that holds the change."""

    @property
    def id(self) -> str:
        return f"{self.kernel}:{self.place}:{self.rule}:{self.how}"


class Change(NamedTuple):
    how: str
    replacement: str


def _called(node: ast.AST) -> str:
    is_method = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
    return node.func.attr if is_method else ""  # type: ignore[attr-defined]


def _differ_in_one_word(first: str, second: str) -> bool:
    ours, theirs = first.split("_"), second.split("_")
    return len(ours) == len(theirs) and sum(map(str.__ne__, ours, theirs)) == 1


def _is_fixed_at_compile_time(source: Source, node: ast.expr) -> bool:
    constants = {
        each.arg
        for each in source.function.args.args
        if each.annotation and source.of(each.annotation).endswith("constexpr")
    }
    return all(each.id in constants for each in ast.walk(node) if isinstance(each, ast.Name))


def drop_mask(source: Source, node: ast.expr) -> Iterator[Change]:
    """A load or a store loses its mask, or a mask loses one of its two conditions."""
    if isinstance(node, ast.Call) and (unmasked := {"load": 1, "store": 2}.get(_called(node))):
        kept = [each for each in node.keywords if each.arg not in ("mask", "other")]
        if node.args[unmasked:] or kept != node.keywords:
            yield Change("whole", ast.unparse(ast.Call(node.func, node.args[:unmasked], kept)))
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd):
        yield Change("left", f"({source.of(node.right)})")
        yield Change("right", f"({source.of(node.left)})")


def move_comparison(source: Source, node: ast.expr) -> Iterator[Change]:
    """The limit of `<`, `<=`, `>` or `>=` moves by one, in either direction."""
    if (
        isinstance(node, ast.Compare)
        and [type(op) for op in node.ops] in ([ast.Lt], [ast.LtE], [ast.Gt], [ast.GtE])
        and not _is_fixed_at_compile_time(source, node)
    ):
        for how, step in (("up", ast.Add()), ("down", ast.Sub())):
            limit = ast.BinOp(node.comparators[0], step, ast.Constant(1))
            yield Change(how, ast.unparse(ast.Compare(node.left, node.ops, [limit])))


def narrow_type(source: Source, node: ast.expr) -> Iterator[Change]:
    """A float32 cast or accumulator becomes float16, and an int64 offset int32."""
    if isinstance(node, ast.Attribute) and (narrower := NARROWER.get(node.attr)):
        yield Change(narrower, f"{source.of(node.value)}.{narrower}")


def swap_stride(source: Source, node: ast.expr) -> Iterator[Change]:
    """A stride gives way to one whose name differs in one word: another axis, or another tensor."""
    strides = [each.arg for each in source.function.args.args if "stride" in each.arg]
    if isinstance(node, ast.Name) and node.id in strides:
        yield from (
            Change(other, other) for other in strides if _differ_in_one_word(node.id, other)
        )


def swap_index(source: Source, node: ast.expr) -> Iterator[Change]:
    """An index gives way to an earlier one of a like name, or a quotient to its remainder."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        earlier = {
            each.id
            for statement in ast.walk(source.function)
            if isinstance(statement, ast.Assign) and (statement.end_lineno or 0) < node.lineno
            for each in statement.targets
            if isinstance(each, ast.Name) and any(map(_INDEX_WORD.fullmatch, each.id.split("_")))
        }
        if node.id in earlier:
            like = sorted(other for other in earlier if _differ_in_one_word(node.id, other))
            yield from (Change(other, other) for other in like)
    if isinstance(node, ast.BinOp) and not _is_fixed_at_compile_time(source, node):
        for old, new, how in (
            (ast.FloorDiv, ast.Mod, "remainder"),
            (ast.Mod, ast.FloorDiv, "quotient"),
        ):
            if isinstance(node.op, old):
                yield Change(how, ast.unparse(ast.BinOp(node.left, new(), node.right)))


RULES: dict[str, Callable[[Source, ast.expr], Iterator[Change]]] = {
    rule.__name__.replace("_", "-"): rule
    for rule in (drop_mask, move_comparison, narrow_type, swap_stride, swap_index)
}


def _expressions(block: Sequence[ast.stmt]) -> Iterator[tuple[ast.expr, range]]:
    """Each with the lines of its block."""
    lines = range(block[0].lineno, (block[-1].end_lineno or 0) + 1)
    for statement in block:
        own = (each for each in ast.iter_child_nodes(statement) if isinstance(each, ast.expr))
        yield from ((node, lines) for node in chain.from_iterable(map(_computed, own)))
        for inner in filter(None, (getattr(statement, name, []) for name in ("body", "orelse"))):
            yield from _expressions(inner)


def _computed(node: ast.AST) -> Iterator[ast.expr]:
    """Hints to the compiler, and the question which type a tensor has, compute nothing."""
    asks_for_type = isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq | ast.NotEq)
    if _called(node) in _HINTS or (asks_for_type and re.search(r"\bd?type\b", ast.unparse(node))):
        return
    if isinstance(node, ast.expr):
        yield node
    for child in ast.iter_child_nodes(node):
        yield from _computed(child)


def mutants_of(source: Source) -> list[Mutant]:
    """Every change that the rules allow."""
    mutants: dict[str, Mutant] = {}
    shift = source.first_line - 1
    for node, lines in _expressions(source.function.body):
        # Nested operations may begin at one place, but their right operands never do.
        anchor = node.right if isinstance(node, ast.BinOp) else node
        place, span = f"{anchor.lineno + shift}:{anchor.col_offset}", source.span(node)
        block = range(lines.start + shift, lines.stop + shift)
        for name, rule in RULES.items():
            for how, replacement in rule(source, node):
                text = source.text[: span.start] + replacement + source.text[span.stop :]
                mutants.setdefault(text, Mutant(source.name, name, place, how, text, block))
    return list(mutants.values())


def _in_turns(groups: Iterable[Sequence[T]]) -> list[T]:
    return [each for turn in zip_longest(*groups) for each in turn if each is not None]


def draw(mutants: Iterable[Mutant], count: int, seed: int) -> list[Mutant]:
    """Kernels take turns, and so do a kernel's rules and a rule's places.

    A larger count only adds to the mutants of a smaller one.
    """

    def shuffled(group: Iterable[Mutant], levels: Sequence[str]) -> list[Mutant]:
        if not levels:
            return list(group)
        parts = defaultdict(list)
        for each in group:
            parts[f"{seed}/{each.kernel}/{getattr(each, levels[0])}"].append(each)
        order = sorted(parts, key=lambda key: hashlib.sha256(key.encode()).digest())
        return _in_turns(shuffled(parts[key], levels[1:]) for key in order)

    return shuffled(mutants, ("kernel", "rule", "place", "id"))[:count]
