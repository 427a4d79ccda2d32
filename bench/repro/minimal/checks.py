"""Puts an op's checks of one recorded call as calls of the helpers, and runs those on it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from bench.model.results import Kind
from bench.numerics.encodings import Packed, encoding_named
from bench.ops.checks import Exact, Expected, OneOf, Unchanged
from bench.repro.minimal import helpers
from bench.repro.minimal.journal import Check, Journal, NoScript


@dataclass(frozen=True)
class Subject:
    """A tensor of one call, and how a script refers to it."""

    name: str
    source: str
    tensor: torch.Tensor
    call: int


def check_of(
    journal: Journal, kind: Kind, helper: Callable[..., list[str]], subject: Subject, **given: Any
) -> Check:
    words = [repr(subject.name), subject.source]
    for key, value in given.items():
        is_tensor = isinstance(value, torch.Tensor)
        words.append(f"{key}={journal.keep(key, value) if is_tensor else repr(value)}")
    source = f"{helper.__name__}({', '.join(words)})"
    found = helper(subject.name, subject.tensor, **given)
    return Check(kind, subject.name, subject.call, source, found, subject.call)


def decoded(subject: Subject, expected: Expected) -> Subject:
    """With one element for each value, in the shape of the reference if that is near enough."""
    encoding, (source, tensor) = encoding_named(expected.dtype), (subject.source, subject.tensor)
    if isinstance(encoding, Packed) and tensor.dtype == encoding.dtype:
        source = f"unpacked({source}, {list(map(float, encoding.meanings))})"
        tensor = encoding.values(tensor)
    if tensor.shape != expected.value.shape and tensor.numel() == expected.value.numel():
        source = f"{source}.reshape({tuple(expected.value.shape)})"
        tensor = tensor.reshape(expected.value.shape)
    return replace(subject, source=source, tensor=tensor)


def form_checks(journal: Journal, subject: Subject, expected: Expected) -> Iterator[Check]:
    encoding = encoding_named(expected.dtype)
    shape = encoding.stored_shape(tuple(expected.value.shape))
    form = check_of(
        journal, Kind.WRONG_SHAPE, helpers.wrong_form, subject, dtype=encoding.dtype, shape=shape
    )
    yield from (form, replace(form, kind=Kind.WRONG_DTYPE))
    strides = expected.strides(shape) if callable(expected.strides) else expected.strides
    if strides and not form.found:
        stride = tuple(strides)
        yield check_of(journal, Kind.WRONG_STRIDES, helpers.wrong_strides, subject, stride=stride)


def value_checks(
    journal: Journal, kind: Kind, subject: Subject, expected: Expected
) -> Iterator[Check]:
    """`subject` is decoded. No right answer fails any of these."""
    inner = expected.inside if isinstance(expected, Unchanged) else expected
    if type(expected) is OneOf:
        allowed = _marked(expected.choices | ~expected.bound.isfinite().unsqueeze(-1))
        yield check_of(journal, kind, helpers.wrong_choices, subject, allowed=allowed)
    elif inner.measures_error:
        value, bound = expected.value, _sound_bound(expected)
        yield check_of(journal, kind, helpers.wrong_values, subject, expected=value, bound=bound)
        if isinstance(expected, Exact):
            zero, negative = (value == 0) & (bound == 0), value.signbit()
            yield check_of(
                journal, kind, helpers.wrong_signs, subject, negative=negative, zero=zero
            )
    else:
        raise NoScript(
            f"{subject.name} has many right answers, which only the op's own check knows"
        )


def _marked(mask: torch.Tensor) -> torch.Tensor:
    """The indices of each row's marks, which a reader can follow. A short row repeats its first."""
    most = int(mask.sum(-1).max()) if mask.numel() else 0
    order = mask.byte().argsort(dim=-1, descending=True, stable=True)[..., :most]
    return order.where(mask.gather(-1, order), order[..., :1]).int()


def _sound_bound(expected: Expected) -> torch.Tensor:
    """Infinite wherever the op's own check accepts a value far outside the bound."""
    bound = expected.bound
    for sign in (1, -1) if bound.numel() else ():
        probe = expected.value + sign * (2 * expected.value.abs() + 2 * bound + 1)
        wrong = expected.compare(probe).wrong
        accepted = probe.isfinite() if wrong is None else probe.isfinite() & ~wrong
        bound = bound.masked_fill(accepted, math.inf)
    return bound
