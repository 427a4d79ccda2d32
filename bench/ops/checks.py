"""What an output is held to. Each kind of check knows how to compare, and how to word itself."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

from bench.lazy import torch
from bench.model.cases import Shape

Position = tuple[int, ...]
Key = Any
"""What may stand between brackets after a tensor. It leaves a packed last axis whole."""


@dataclass(frozen=True)
class Comparison:
    excess: torch.Tensor | None = None
    """Each element's error as a share of its bound. None if all is right."""
    wrong: torch.Tensor | None = None
    share: float | None = None
    """The worst of those shares, if all is right."""
    observed: dict[str, str] = field(default_factory=dict)
    """Behaviour that the contract leaves open."""
    jointly: str = ""
    """What is wrong with the elements as a whole, where no single one can be blamed."""


@dataclass(frozen=True)
class Expected:
    """Each element must be within `bound` of `value`."""

    value: torch.Tensor
    bound: torch.Tensor
    """Where it or `value` is not finite, the element is not judged."""
    dtype: str
    """The name of a dtype of torch's, or of a packed encoding."""
    strides: Shape | Callable[[Shape], Shape | None] | None = None
    """A function of the whole output's shape is also checked where the oracle sees only a part."""
    choices: torch.Tensor | None = None
    """Makes this a `OneOf`."""

    measures_error: ClassVar[bool] = True
    """Whether the distance from `value` means anything."""

    def ready(self) -> Expected:
        """The check in the form in which it is used."""
        if self.choices is not None:
            return OneOf(self.value, self.bound, self.dtype, self.strides, choices=self.choices)
        if math.isfinite(self.value.sum()):
            return self
        return replace(self, bound=self.bound.masked_fill(~self.value.isfinite(), math.inf))

    def compare(self, got: torch.Tensor) -> Comparison:
        """For fp64 values, of which there is at least one."""
        excess = self._excess(got)
        if (worst := float(excess.amax())) <= 1:
            return Comparison(share=worst)
        observed = {}
        if (undefined := self.value.isnan()).any():
            kept = got[undefined].isnan()
            became = "NaN" if kept.all() else "partly NaN" if kept.any() else "a number"
            observed["of a NaN"] = became
        return self._conclude(excess, excess <= 1, observed)

    def _excess(self, got: torch.Tensor) -> torch.Tensor:
        return (got - self.value).abs_().div_(self.bound.clamp_min(1e-300))

    def _conclude(
        self, excess: torch.Tensor, right: torch.Tensor, observed: dict[str, str]
    ) -> Comparison:
        judged = self.bound.isfinite()
        if (wrong := judged & ~right).any():
            return Comparison(excess, wrong, observed=observed)
        share = float(excess.masked_fill_(~judged, 0).nan_to_num_(0).max())
        return Comparison(share=share, observed=observed)

    def wanted(self, at: Position) -> str:
        return f"{float(self.value[at]):.9g}, bound {float(self.bound[at]):.3g}"

    def judged_share(self) -> float:
        if math.isfinite(self.bound.sum()):
            return 1.0
        return int(self.bound.isfinite().count_nonzero()) / self.bound.numel()

    def selected(self, axis: int, index: torch.Tensor) -> Self:
        """The check of these positions along one axis of `value`."""
        return self.mapped(lambda tensor: tensor.index_select(axis % self.value.ndim, index))

    def mapped(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Self:
        tensors = {each.name: getattr(self, each.name) for each in fields(self)}
        return replace(
            self,
            **{
                name: change(tensor)  # type: ignore[arg-type]
                for name, tensor in tensors.items()
                if isinstance(tensor, torch.Tensor)
            },
        )


class Exact(Expected):
    """A copy: the sign of zero counts, infinity stays, and NaN must stay NaN."""

    def ready(self) -> Expected:
        return self

    def compare(self, got: torch.Tensor) -> Comparison:
        value = self.value
        if torch.equal(got.view(torch.int64), value.view(torch.int64)):
            return Comparison(share=0.0)
        excess = self._excess(got)
        right = (excess <= 1) & ((got.signbit() == value.signbit()) | (self.bound > 0))
        right |= (got.isnan() & value.isnan()) | (got.isinf() & (got == value))
        return self._conclude(excess, right, {})


@dataclass(frozen=True)
class OneOf(Expected):
    """Rows of distinct indices. Along one more axis, `choices` marks those that each may hold.

    Where the bound leaves the choice open, an index must still be in range, and once in its row.
    """

    choices: torch.Tensor = field(kw_only=True)

    measures_error = False

    def ready(self) -> Expected:
        return self

    def compare(self, got: torch.Tensor) -> Comparison:
        index = got.long().clamp(0, self.choices.shape[-1] - 1)
        allowed = self.choices.gather(-1, index.unsqueeze(-1)).squeeze(-1) | ~self.bound.isfinite()
        rows = torch.atleast_1d(got)
        repeated = (rows.unsqueeze(-1) == rows.unsqueeze(-2)).tril(-1).any(-1).view_as(got)
        wrong = ~allowed | (index != got) | repeated
        return Comparison(wrong.double(), wrong) if wrong.any() else Comparison(share=0.0)

    def wanted(self, at: Position) -> str:
        allowed = self.choices[at].nonzero().flatten().tolist()
        if not self.bound[at].isfinite():
            return f"any index below {self.choices.shape[-1]}, once in its row"
        return f"one of {allowed[:8]}{' and more' if len(allowed) > 8 else ''}, once in its row"


@dataclass(frozen=True, kw_only=True)
class Unchanged(Expected):
    """A buffer that keeps its values, except where the call writes."""

    written: torch.Tensor
    inside: Expected
    outside: Exact

    @classmethod
    def except_at(cls, written: torch.Tensor, inside: Expected, outside: Exact) -> Unchanged:
        written, inside = written.expand_as(outside.value), inside.ready()
        value = torch.where(written, inside.value, outside.value)
        bound = torch.where(written, inside.bound, outside.bound)
        return cls(value, bound, inside.dtype, written=written, inside=inside, outside=outside)

    def ready(self) -> Expected:
        return self

    def compare(self, got: torch.Tensor) -> Comparison:
        inside = self.inside.compare(torch.where(self.written, got, self.inside.value))
        outside = self.outside.compare(torch.where(self.written, self.outside.value, got))
        if inside.wrong is None and outside.wrong is None:
            return inside
        nothing = torch.zeros_like(self.written)
        wrong = [nothing if part.wrong is None else part.wrong for part in (inside, outside)]
        return Comparison(self._excess(got), wrong[0] | wrong[1], observed=inside.observed)

    def wanted(self, at: Position) -> str:
        if self.written[at]:
            return self.inside.wanted(at)
        return f"{float(self.value[at]):.9g}, as before the call, which must not write there"

    def judged_share(self) -> float:
        """What was left alone must not pass for evidence of what was written."""
        bounds = self.bound[self.written]
        return float(bounds.isfinite().double().mean()) if bounds.numel() else 1.0


@dataclass(frozen=True, kw_only=True)
class Scattered(Expected):
    """The entries `key` of a buffer that otherwise keeps its bits. `value` has only those."""

    key: Key
    inside: Expected

    def ready(self) -> Expected:
        return replace(
            self, inside=replace(self.inside, value=self.value, bound=self.bound).ready()
        )

    def within(self, before: Exact) -> Unchanged:
        """The same check, of the whole buffer."""

        def spread(entries: torch.Tensor) -> torch.Tensor:
            whole = entries.new_zeros(before.value.shape)
            whole[self.key] = entries
            return whole

        written = spread(torch.ones_like(self.value, dtype=torch.bool))
        return Unchanged.except_at(written, self.inside.mapped(spread), before)
