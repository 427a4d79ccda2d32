"""Providers: their declaration, and the loading of built-in and plug-in files."""

import importlib
import inspect
import pkgutil
import re
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from bench.model.cases import DTYPE_SPELLINGS, DTYPES, MODES, PLATFORMS
from bench.model.departures import for_dtype
from bench.model.domain import Domain
from bench.model.errors import UsageError, unknown
from bench.system import plugin_imports
from bench.system.plugin_files import NEVER_SHADOWED, needs_of, plugin_files

ENTRY_POINT_GROUP = "accel_bench.plugins"
ENTRY_POINT = "the entry point "
"""Begins a plug-in's name where that is no path, but goes on with `NAME = MODULE[:FUNCTION]`."""

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Evidence:
    """Proof that a provider's own kernel handled a call."""

    of: str
    watch: Callable[[], AbstractContextManager[list[str]]]
    """Wraps a call, and yields a list that stays empty unless the kernel ran."""
    ops: tuple[str, ...] = ()
    """How the names of the ops begin that show it in a compiler's graph, if any do."""


@dataclass(frozen=True)
class Rewrite:
    """A compiler pass under test, and the ops that show whether it fired."""

    collective: str
    fused: str
    inductor_options: Callable[[Any], dict[str, Any]]
    """For a dtype, the settings that switch the pass on."""
    expected: bool = True


@dataclass(frozen=True)
class Provider:
    op: str
    name: str
    function: Callable[..., Any]
    modes: Sequence[str] = MODES
    dtypes: Sequence[str] = DTYPES
    domain: Domain = field(default_factory=Domain)
    features: Sequence[str] = ()
    """The op's optional features that it has."""
    departures: Mapping[str, Any] | Callable[[], Mapping[str, Any]] = field(default_factory=dict)
    platforms: Sequence[str] | None = None
    libraries: Sequence[str] = ()
    """Top-level modules without which the provider is left out."""
    env: Mapping[str, str] = field(default_factory=dict)
    """Set before Python starts. Each distinct `env` gets its own ranks."""
    preload: Sequence[str] = ()
    """Modules that are slow to import. Its ranks are forked from a process that has them."""
    tcp_store: bool = False
    """The ranks meet through a TCP store instead of a file."""
    setup: Callable[[], object] | None = None
    """Runs once on every rank, before the first case."""
    factory: bool = False
    """`function` gets a case's arguments once, eagerly, and returns the callable to test."""
    out: bool = False
    """It writes its outputs to tensors that it is given by keyword, and need return nothing."""
    min_ranks: int = 1
    nodes: str = "any"
    """`one` if the ranks reach into each other's memory; `several` if it needs a network."""
    capture: Callable[[], AbstractContextManager[Any]] = nullcontext
    """Surrounds graph recording. May yield the stream to record on."""
    evidence: Evidence | None = None
    rewrite: Rewrite | None = None
    try_first: str = ""
    """A regular expression. Cases whose id it matches run before all others."""

    @property
    def built_in(self) -> bool:
        return getattr(self.function, "__module__", "").startswith("bench.")

    def departures_on(self, hardware: Mapping[str, Any], dtype: str) -> dict[str, Any]:
        """What the hardware declares for this dtype, overridden by what the provider does."""
        from bench.ops import OPS

        own = self.departures() if callable(self.departures) else self.departures
        return for_dtype(hardware, dtype) | for_dtype(own, dtype, OPS[self.op].intermediates)

    def answers_to(self, name: str) -> bool:
        return is_variant(self.name, name)

    def foreign_to(self, platform: str, nodes: int) -> str | None:
        if self.platforms is not None and platform not in self.platforms:
            return f"needs {' or '.join(self.platforms)}"
        if self.nodes == ("one" if nodes > 1 else "several"):
            return "works within one node only" if nodes > 1 else "needs several nodes"
        return None


PROVIDERS: dict[tuple[str, str], Provider] = {}


def is_variant(provider_name: str, selector: str) -> bool:
    """`vllm` selects `vllm` and `vllm.triton`."""
    return provider_name == selector or provider_name.startswith(selector + ".")


_CHOICES = {"modes": MODES, "dtypes": DTYPES, "platforms": PLATFORMS}
_NODES = ("any", "one", "several")


def _words(option: str, given: str | Iterable[object]) -> list[str]:
    """A misspelt word must not leave the provider out in silence."""
    words = [given] if isinstance(given, str) else [str(w).removeprefix("torch.") for w in given]
    if option not in _CHOICES:
        return words
    words = [DTYPE_SPELLINGS.get(word, word) for word in words]
    if not words:
        raise UsageError(f"`{option}` is empty, so the provider could never run")
    for word in words:
        if word not in _CHOICES[option]:
            raise UsageError(unknown(option.removesuffix("s"), word, _CHOICES[option]))
    return words


def _variables(env: object) -> dict[str, str]:
    if not isinstance(env, Mapping):
        raise UsageError(f"`env` must be a mapping from name to text, not {type(env).__name__}")
    for name, value in env.items():
        if not re.fullmatch(r"[^=\0]+", str(name)) or not isinstance(value, str | int | Path):
            raise UsageError(f"`env` must map names to text, which it does not for {name!r}")
    return {str(name): str(value) for name, value in env.items()}


def provider(op: str, name: str, **options: Any) -> Callable[[Function], Function]:
    """Register an implementation of `op`. The options are the fields of `Provider`."""
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise UsageError(f"provider name {name!r} may hold only letters, digits, '_', '.' and '-'")
    options = {key: value for key, value in options.items() if value is not None}
    for key in options.keys() - Provider.__dataclass_fields__.keys():
        raise UsageError(unknown("provider option", key, Provider.__dataclass_fields__))
    for key in options.keys() & {*_CHOICES, "libraries", "preload", "features"}:
        options[key] = _words(key, options[key])
    if options.get("nodes", "any") not in _NODES:
        raise UsageError(unknown("value of `nodes`", options["nodes"], _NODES))
    if "env" in options:
        options["env"] = _variables(options["env"])

    def register(function: Function) -> Function:
        from bench.inputs.domains import check_declared
        from bench.ops import OPS

        if op not in OPS:
            raise UsageError(unknown("op", op, OPS))
        if (op, name) in PROVIDERS:
            raise UsageError(f"duplicate provider: {op} already has one named {name!r}")
        if not callable(departures := options.get("departures", {})):
            for_dtype(departures, "", OPS[op].intermediates)
        declared = Provider(op, name, function, **options)
        check_declared(OPS[op], declared.domain, declared.features, declared.out)
        PROVIDERS[op, name] = declared
        return function

    return register


@dataclass(frozen=True)
class _Plugin:
    name: str
    ops: set[str]
    providers: set[tuple[str, str]]
    """That it registered or replaced."""


_PLUGINS: list[_Plugin] = []


def load(
    plugins: Iterable[str] = (),
    selftest: bool = False,
    around_each: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> None:
    """Register the built-in providers, then those of each plug-in: a file or an entry point."""
    from bench.ops import OPS

    importlib.import_module("bench.providers")
    if selftest:
        importlib.import_module("bench.selftest")
    for name in plugins:
        is_file = not name.startswith(ENTRY_POINT)
        if is_file and plugin_imports.has_run(Path(name).resolve()):
            continue
        ops, providers = set(OPS), dict(PROVIDERS)
        name = str(Path(name).resolve()) if is_file else name
        with around_each():
            (_run_file if is_file else _run_entry_point)(name)
        changed = {key for key, each in PROVIDERS.items() if each is not providers.get(key)}
        if is_file and not changed and OPS.keys() == ops:
            raise UsageError(
                f"plug-in {Path(name).name} registers no provider; use @bench.provider(...)"
            )
        _PLUGINS.append(_Plugin(name, OPS.keys() - ops, changed))


def installed_plugins() -> list[str]:
    """Those that the packages of this Python offer, as `load` takes them."""
    from importlib.metadata import entry_points

    found = entry_points(group=ENTRY_POINT_GROUP)
    return sorted({f"{ENTRY_POINT}{each.name} = {each.value}" for each in found})


def plugins_for(op: str, name: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """A provider's own plug-ins, and the others without whose ops those cannot be loaded."""
    own: list[str] = []
    others: list[str] = []
    needed: set[str] = set()
    for plugin in reversed(_PLUGINS):
        is_own = (op, name) in plugin.providers
        if is_own or plugin.ops & needed:
            (own if is_own else others).insert(0, plugin.name)
            needed |= {its_op for its_op, _ in plugin.providers}
    return tuple(own), tuple(others)


def _cause(error: BaseException) -> str:
    return str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"


def _run_entry_point(name: str) -> None:
    try:
        found = pkgutil.resolve_name(name.rpartition(" = ")[2].partition("[")[0].replace(" ", ""))
        if inspect.isfunction(found) and all(p.function is not found for p in PROVIDERS.values()):
            found()
    except (Exception, SystemExit) as error:
        raise UsageError(_cause(error)) from error


def _run_file(name: str) -> None:
    path = Path(name)
    try:
        plugin_imports.run_plugin(path)
    except (Exception, SystemExit) as error:
        place = _place_of(error, path)
        raise UsageError(f"plug-in {place}: {_cause(error)}{_name_clash(error, path)}") from error


def _place_of(error: BaseException, plugin: Path) -> str:
    """The plug-in's line, and the innermost one in another file of the user's."""
    names = {str(path): name for name, path in plugin_files(plugin).items()}
    frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    frames += [(error.filename or "", error.lineno)] if isinstance(error, SyntaxError) else []
    own = [f"{plugin.name}:{line}" for file, line in frames if file == str(plugin)]
    last = [(file, line) for file, line in frames if file in names][-1:]
    others = [f"in {names[file]}:{line}" for file, line in last if file != str(plugin)]
    return ", ".join([*(own[-1:] or [plugin.name]), *others])


def _name_clash(error: BaseException, plugin: Path) -> str:
    imported = {module.partition(".")[0] for module in needs_of(plugin).modules}
    for name in sorted(imported & NEVER_SHADOWED):
        if f"'{name}'" in str(error) and plugin.with_name(f"{name}.py").is_file():
            return f"; {name}.py beside it cannot take the place of that module, so rename it"
    return ""
