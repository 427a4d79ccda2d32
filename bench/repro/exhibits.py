"""A call's tensors as text for a bundle's README."""

import math
from collections.abc import Mapping
from itertools import islice, product

import torch

from bench.model.words import aligned
from bench.ops import Expected

MOST_SHOWN, MOST_ROWS = 128, 16
"""Elements of an input, and of an output beside their reference."""


def literal(tensor: torch.Tensor) -> str:
    """Nested lists, with the fewest digits that give each value again in the tensor's dtype."""
    if not tensor.is_floating_point():
        return repr(tensor.tolist())
    exact = tensor.double()
    shortest = exact.clone()
    for digits in range(16, 0, -1):
        rounded = [float(f"{value:.{digits}g}") for value in exact.flatten().tolist()]
        values = torch.tensor(rounded, dtype=torch.float64).view(exact.shape)
        # A reader would take 448 for 450, if FP8 were rounded as far as it can be.
        near = (values - exact).abs() <= 1e-4 * exact.abs()
        shortest = torch.where(near & (values.to(tensor.dtype).double() == exact), values, shortest)
    return repr(shortest.tolist())


def inputs_text(inputs: Mapping[str, torch.Tensor]) -> str:
    lines = []
    for name, tensor in inputs.items():
        small = tensor.numel() <= MOST_SHOWN
        values = literal(tensor.cpu()) if small else "too large to show"
        lines.append(f"{name}: {str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}")
        lines.append(f"  {values}")
    return "\n".join(lines)


def comparison_text(name: str, got: torch.Tensor, expected: Expected) -> str:
    """All of a small output, or else its first wrong elements. Nothing if it is right."""
    if got.shape != expected.value.shape or not got.numel():
        return ""
    got = got.cpu().double()
    if (wrong := expected.compare(got).wrong) is None:
        return ""
    places = (
        product(*map(range, got.shape))
        if got.numel() <= MOST_ROWS
        else map(tuple, wrong.nonzero()[:MOST_ROWS].tolist())
    )
    rows = [(name, "expected", "actual", "")] + [
        (str(list(at)), expected.wanted(at), f"{float(got[at]):.9g}", "wrong" if wrong[at] else "")
        for at in islice(places, MOST_ROWS)
    ]
    return "\n".join([*aligned(rows), f"wrong: {int(wrong.sum())} of {math.prod(got.shape)}"])
