"""Makes a provider of `decode_step` from one that writes a cache and one that reads it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.model.domain import Domain
from bench.registry import PROVIDERS, Provider, provider

if TYPE_CHECKING:
    from torch import Tensor

Function = Callable[..., Any]


def write_then_attend(
    write: Function,
    attend: Function,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slots: Tensor,
    block_tables: Tensor,
    lengths: Tensor,
    scale: float,
    rope: int = 0,
    **scales: Tensor,
) -> Any:
    """`attend` is a `paged_attention`, or with `rope` an `mla_decode`."""
    unused = query.new_ones((), dtype=torch.float32)
    both_scales = scales.get("key_scale", unused), scales.get("value_scale", unused)
    written = key, value, key_cache, value_cache, slots, *both_scales
    reading = block_tables, lengths, scale
    if not rope:
        write(*written)
        return attend(query.flatten(1), key_cache, value_cache, *reading, **scales).view_as(query)
    write(*written, rope=rope)
    latent_scale = {"cache_scale": scales["key_scale"]} if scales else {}
    return attend(query[:, None], key_cache[:, :, 0], *reading, **latent_scale)[:, 0]


def _function(part: Provider) -> Function:
    if not part.factory:
        return part.function
    return lambda *args, **features: part.function(*args, **features)(*args, **features)


def _set_up(*parts: Provider) -> None:
    for part in parts:
        if part.setup:
            part.setup()


def _register(name: str, writer: Provider, reader: Provider, domain: Domain) -> None:
    """It has the reader's features, limits and evidence."""
    write, attend = _function(writer), _function(reader)
    features = [each for each in ("cache", "padding") if each in reader.features]
    if "cache" in writer.domain.sizes and "cache" in features:
        features.remove("cache")

    @provider(
        "decode_step",
        name,
        modes=[mode for mode in reader.modes if mode in writer.modes],
        dtypes=[dtype for dtype in reader.dtypes if dtype in writer.dtypes],
        departures=reader.departures,
        platforms=reader.platforms,
        libraries=reader.libraries,
        env=reader.env,
        preload=reader.preload,
        setup=partial(_set_up, writer, reader),
        evidence=reader.evidence,
        features=[*features, *(["rope"] if "rope" in domain.sizes else [])],
        domain=domain,
    )
    def step(*arguments: Any, **features: Any) -> Any:
        return write_then_attend(write, attend, *arguments, **features)


def _domain(reader: Provider, *kept: str, **sizes: Any) -> Domain:
    """An engine passes slices of a fused projection, and caches that lie side by side."""
    limited = {name: each for name, each in reader.domain.sizes.items() if name in kept}
    views = dict.fromkeys(("query", "key", "value", "key_cache", "value_cache"), ("sliced",))
    return Domain(sizes={"sequences": range(1, 1 << 16), **limited, **sizes}, layouts=views)


def paged_step(name: str, writer: str, reader: str) -> None:
    attend = PROVIDERS["paged_attention", reader]
    domain = _domain(attend, "heads", "head", "group", "block")
    _register(name, PROVIDERS["cache_write", writer], attend, domain)


def latent_step(name: str, writer: str, reader: str) -> None:
    attend = PROVIDERS["mla_decode", reader]
    group = attend.domain.sizes.get("heads", range(1, 129))
    domain = _domain(attend, "block", group=group, heads=(1,), head=(512,), rope=(64,))
    _register(name, PROVIDERS["cache_write", writer], attend, replace(domain, layouts=()))
