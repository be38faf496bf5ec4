"""Takes off a module's last operations, which only turn each step's output into an answer.

A module may return `log_softmax(voltages.max(0))`. The network then ends at the voltages, and its readout is "highest".
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from axonc.compiler.ir.types import Array
from axonc.frontends.torch.calling import Trace
from axonc.frontends.torch.provenance import Feed, Mapping, Readout, Value

_Operation = Callable[[Array], Array]  # on [trial, step, element]; a summary over time leaves one step
_SOFTMAXES: dict[str, _Operation] = {
    "softmax": partial(special.softmax, axis=2),
    "log_softmax": partial(special.log_softmax, axis=2),
}
_SUMMARIES: dict[str, _Operation] = {
    "mean": lambda values: values.mean(axis=1, keepdims=True),
    "highest": lambda values: values.max(axis=1, keepdims=True),
    "last": lambda values: values[:, -1:],
}


@dataclass(frozen=True)
class Ending:
    feed: Feed  # what the module's result is made of, in each step
    readout: str | None  # how the module sums up the steps, or None if it returns each of them
    operations: tuple[_Operation, ...]  # those taken off, the last one first

    def applied_to(self, values: Array) -> Array:
        """The module's result, from the feed's values as [trial, step, element]."""
        for operation in reversed(self.operations):
            values = operation(values)
        return values


def ending_of(trace: Trace) -> Ending:
    feed = trace.output
    readout = None
    operations: list[_Operation] = []
    while feed.only_value and not readout:
        origin = feed.only_value.origin
        counter = integrator_of(feed.only_value)
        if isinstance(origin, Readout) and origin.function in _SOFTMAXES:
            operations.append(_SOFTMAXES[origin.function])
            feed = origin.feed
        elif trace.returns_each_step:
            break
        elif isinstance(origin, Readout):
            readout = "highest"
            feed = origin.feed
        elif isinstance(origin, Mapping) and origin.scale is not None and origin.scale > 0:
            operations.append(partial(np.multiply, origin.scale))
            readout = "mean" if origin.is_over_time else None
            feed = origin.feeds[0]
        elif counter and counter.keep == 1:
            operations.append(partial(np.multiply, trace.steps))
            readout = "mean"
            feed = counter.term
        else:
            break
    if not trace.returns_each_step:
        readout = readout or ("mean" if _follows_a_sum_over_time(feed) else "last")
        operations.append(_SUMMARIES[readout])
    return Ending(feed, readout, tuple(operations))


def _follows_a_sum_over_time(feed: Feed) -> bool:
    """Whether only linear maps lie between such a sum and this feed, as in a classifier that is given rates."""
    seen = set()
    unread = [feed]
    while unread:
        for part in unread.pop().parts:
            origin = part.value.origin
            if not isinstance(origin, Mapping) or origin in seen:
                continue
            if origin.is_over_time:
                return True
            seen.add(origin)
            unread += origin.feeds
    return False


class Integrator(NamedTuple):
    keep: float
    term: Feed


def integrator_of(total: Value) -> Integrator | None:
    """Recognises `total = keep * total + term`, as people write a count or a leaky readout."""
    origin = total.origin
    if not isinstance(origin, Mapping) or origin.make is not None or len(origin.feeds) != 2:
        return None
    for old, term in (origin.feeds, origin.feeds[::-1]):
        before = old.delayed(-1).only_value
        if before is total:
            return Integrator(1.0, term)
        scaled = before.origin if before else None
        if isinstance(scaled, Mapping) and scaled.scale is not None and scaled.feeds[0].only_value is total:
            if before and not before.is_steady:
                return None
            return Integrator(scaled.scale, term)
    return None
