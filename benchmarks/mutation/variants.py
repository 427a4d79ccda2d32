"""Triton compiles a variant of a kernel for each set of types, constants and alignments.

The control notes the variants that each check launches. A mutant whose IR equals the original's
in all of them cannot be seen by that check, and need not run.
"""

import hashlib
import importlib
import pickle
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.mutation.kernels import Kernel

UNCOMPILABLE = "!"


@dataclass(frozen=True)
class Variant:
    specialisation: tuple[Any, Any, Any]
    """The signature, the constants and the attributes."""
    digest: str
    """Of the original's IR."""
    lines: frozenset[int]
    """Those of the library's file from which any IR came."""


@cache
def load_variant(folder: Path, name: str) -> Variant:
    variant: Variant = pickle.loads((folder / name).read_bytes())
    return variant


def jit_function(kernel: Kernel) -> Any:
    from triton.runtime.jit import JITFunction

    function = getattr(importlib.import_module(kernel.module), kernel.function)
    while not isinstance(function, JITFunction):  # Heuristics wrap it.
        function = function.fn
    return function


def target_of(arch: str) -> Any:
    from triton.backends.compiler import GPUTarget

    return GPUTarget("cuda", int(arch.removeprefix("sm_")), 32)


class Subject:
    """The kernel in this process, which opens no device, and in those that are forked from it."""

    def __init__(
        self, kernel: Kernel, text: str | None, arch: str, folder: Path, scratch: Path
    ) -> None:
        """`text` takes the place of the kernel's source. `folder` keeps the variants."""
        self._function, self._target = jit_function(kernel), target_of(arch)
        self._folder, self._scratch, self._launches = folder, scratch, scratch / "launches"
        self._differs: dict[str, bool] = {}
        self._launches.touch()
        if text is not None:
            self._function._unsafe_update_src(text)
        self._watch_launches()

    def _watch_launches(self) -> None:
        from triton.errors import TritonError

        run, names = self._function.run, {}

        def watched(*arguments: Any, **options: Any) -> Any:
            try:
                compiled = run(*arguments, **options)
            except TritonError:
                self._note(UNCOMPILABLE)
                raise
            if compiled not in names:
                source = compiled.src
                names[compiled] = source.hash()[:16]
                specialisation = (source.signature, source.constants, source.attrs)
                (self._scratch / names[compiled]).write_bytes(pickle.dumps(specialisation))
            self._note(names[compiled])
            return compiled

        self._function.run = watched

    def _note(self, name: str) -> None:
        with self._launches.open("a") as file:
            file.write(f"{name}\n")

    def launched(self) -> list[str]:
        """The variants since the last call."""
        names = sorted(set(self._launches.read_text().split()))
        self._launches.write_text("")
        return names

    def keep(self, names: Iterable[str]) -> None:
        """For the control only."""
        for name in names:
            if not (self._folder / name).exists():
                specialisation = pickle.loads((self._scratch / name).read_bytes())
                unfinished = self._folder / f"{name}.{self._scratch.name}"
                variant = Variant(specialisation, *self._lower(specialisation))
                unfinished.write_bytes(pickle.dumps(variant))
                unfinished.replace(self._folder / name)

    def differs(self, name: str) -> bool:
        """Raises what Triton raises, if the source does not compile."""
        if name not in self._differs:
            variant = load_variant(self._folder, name)
            self._differs[name] = self._lower(variant.specialisation)[0] != variant.digest
        return self._differs[name]

    def _lower(self, specialisation: tuple[Any, Any, Any]) -> tuple[str, frozenset[int]]:
        """The first stage of `triton.compile`, which takes a small part of its time."""
        from triton._C.libtriton import ir
        from triton.compiler import ASTSource, make_backend

        backend, context = make_backend(self._target), ir.context()
        options, source = backend.parse_options({}), ASTSource(self._function, *specialisation)
        ir.load_dialects(context)
        backend.load_dialects(context)
        builtins = backend.get_codegen_implementation(options), backend.get_module_map()
        module = source.make_ir(self._target, options, *builtins, context)
        file = re.escape(self._function.fn.__code__.co_filename)
        lines = frozenset(map(int, re.findall(rf'"{file}":(\d+)', module.str())))
        lowered = backend.make_ttir(module, {}, options, self._target.arch).str_nodebug()
        return hashlib.sha256(lowered.encode()).hexdigest(), lines
