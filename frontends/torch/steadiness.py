"""Notices code that computes something else in each step, as a batch norm for each step does.

A network is made of the last step's operations. The first steps may differ from that, while delayed signals have yet
to arrive, and the comparison on the sample checks those.
"""

from typing import Any, NamedTuple

import numpy as np
import torch

from axonc.frontends.torch.provenance import (
    Feed,
    Mapping,
    MaxPooling,
    Tensor,
    Unsupported,
    Value,
    elements_in,
    steps_in,
)

CHANGES = Unsupported(
    "weights, factors or wiring that change from step to step, as with a batch norm for each step",
    "a network is the same in every step, so train with one set of parameters for all steps",
)


class Wiring(NamedTuple):
    """All that leads to a feed within one step."""

    sources: set[Value]  # the layers and the input
    delays: list[int]  # of the signals from earlier steps
    maps: list[tuple[Value, Mapping]]  # each with its origin in that step


def wiring_of(feed: Feed) -> Wiring:
    wiring = Wiring(set(), [], [])
    seen = set()
    unread = [feed]
    while unread:
        for value, delay, _, _ in unread.pop().parts:
            origin = value.origin
            if delay:
                wiring.delays.append(delay)
            if delay or value in seen:
                continue
            seen.add(value)
            if isinstance(origin, Mapping):
                wiring.maps.append((value, origin))
                unread += origin.feeds
            elif isinstance(origin, MaxPooling):
                unread.append(origin.feed)
            elif not isinstance(origin, Unsupported):
                wiring.sources.add(value)
    return wiring


def changed(before: Wiring, now: Wiring) -> list[Value] | None:
    """The values that are computed otherwise than in the step before, which may be none. None if nothing changed."""
    if before.sources != now.sources:
        return []
    if before.delays != now.delays:
        return None
    if len(before.maps) != len(now.maps):
        return []
    pairs = zip(before.maps, now.maps, strict=True)
    return [value for (_, old), (value, new) in pairs if not _has_same_numbers(old, new)] or None


def has_new_numbers(old: Any, new: Any) -> bool:
    """Whether two origins of one value read the same signals, with other weights, factors or biases."""
    if not isinstance(old, Mapping) or not isinstance(new, Mapping):
        return False
    old_signals, new_signals = ([part[:2] for feed in each.feeds for part in feed.parts] for each in (old, new))
    return old_signals == new_signals and not _has_same_numbers(old, new)


def _has_same_numbers(old: Mapping, new: Mapping) -> bool:
    pairs = (old.weights, new.weights), (old.factors, new.factors), (old.bias, new.bias)
    return all(_is_same(*pair) for pair in pairs)


def _is_same(old: Any, new: Any) -> bool:
    if old is new or old is None or new is None:
        return old is new
    if torch.is_tensor(old):
        old, new = old.detach(), new.detach()
    return np.array_equal(old, new, equal_nan=True)


def with_steady_start(tags: Tensor, steps: int) -> Tensor | None:
    """Steps that were joined, as if one place in the code had made all of them: the first may have come from another.

    None if the last two came from different places too.
    """
    for axis in range(tags.ndim):
        by_step = tags.movedim(axis, -1)
        if by_step.shape[-1] != steps or (steps_in(by_step) != torch.arange(steps)).any():
            continue
        elements = elements_in(by_step)
        if (elements[..., -1] != elements[..., -2]).any():
            return None
        return (by_step - elements + elements[..., -1:]).movedim(-1, axis)
    return tags
