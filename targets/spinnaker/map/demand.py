"""What the projections ask of any slice of neurons, without drawing those that are rules.

Neurons are numbered over all populations end to end. A rule counts at its mean. A list is known exactly, row by row,
and so are convolutions until they are too large to list.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from axonc.compiler.analysis.sampling import sample_without_drawing
from axonc.compiler.arrays import ranges, stable_order, starts
from axonc.compiler.ir.bounds import bounds
from axonc.compiler.ir.connectors import AllToAll
from axonc.compiler.ir.convolution import Convolution, whole_kernel
from axonc.compiler.ir.drawing import extremes
from axonc.compiler.ir.expr import Expr
from axonc.compiler.ir.network import Network, Neurons, Projection
from axonc.compiler.ir.types import Array
from axonc.targets.spinnaker.format.deferred_stdp import stage_steps_of
from axonc.targets.spinnaker.format.shared_kernels import SENDERS, kernel_bytes
from axonc.targets.spinnaker.map.entries import SINGLE_ENTRIES
from axonc.targets.spinnaker.map.windows import Windows

_POWERS = 1 << np.arange(16)  # the lengths that a ring can have
_UNSEEN_SHARE = 1e-4  # of delays that are possible, though a sample holds none
_FEW = 4  # synapses; a rule with no more is treated as a list
_MOST_LISTED = 2_000_000  # synapses of all convolutions
_MOST_SENDER_RUNS = 2 * SINGLE_ENTRIES  # of one core: as many entries for single senders, and as many for blocks


class SharedKernel(NamedTuple):
    """A convolution of which cores hold the kernel, in place of rows."""

    projection: Projection
    geometry: Convolution
    kernel: Array


class Inputs(NamedTuple):
    """Each entry is a run of source neurons with synapses on one slice, all early or all late."""

    slice: Array  # which of the slices
    low: Array  # the first source
    high: Array  # after the last
    sources: Array  # how many of the run belong to it
    per_source: Array  # mean synapses from each
    hit: Array  # the chance that a source has any
    stage_steps: Array  # of the delay extension that they pass through, or 0 if they come directly
    stages: Array  # of that extension, as far as they need them; 1 if they come directly
    plastic: Array  # whether the synapses learn
    listed: Array  # whether they are counted exactly, and not at their mean
    shared: Array  # whether they are those of a `SharedKernel`

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    def where(self, chosen: Array) -> Self:
        return type(self)(*(column[chosen] for column in self))


class _Rule(NamedTuple):
    """Synapses that are known by their mean, onto one run of targets."""

    start: int  # the first target
    stop: int  # after the last target
    low: int  # the first source
    high: int  # after the last source
    sources: int  # how many neurons of that run are sources
    degree: float  # mean synapses onto one target
    delay_kind: int  # which distribution of delays it has
    plastic: bool
    slides: bool  # a large convolution: the rule gives only its delays, and its `Windows` give the synapses


class _Delays(NamedTuple):
    """One distribution of delays. A delay is late if it passes through an extension."""

    late_shares: Array  # for each length of ring: 0 or 1 only if that is certain
    longest: int  # as a ring would have to hold it
    stage_steps: int = 0  # of plastic synapses that have an axonal delay. Other stages are as long as the ring
    stages: int = 0  # likewise


class Demand:
    """The synapses of a network, as tables of rules, of convolutions and of listed synapses."""

    def __init__(self, network: Network, input_lags: Sequence[int], shares_kernels: bool) -> None:
        self.first = starts(np.array([population.size for population in network.populations]))
        # Each has its kind of delay, whether it learns, and whether its kernel is shared.
        self._windows: list[tuple[Windows, int, bool, bool]] = []
        # By target population.
        self.shared = [_shared_onto(network, name) if shares_kernels else [] for name in network.by_name]
        self._tabulate(network, dict(zip(network.by_name, input_lags, strict=True)))

        rule_target = self.population_of(self._start)
        rule_delay = self._longest[self._kind]
        listed_target = self.population_of(self._post)
        # The ring must hold what the axon leaves of a plastic delay, and such a synapse cannot use the whole ring.
        self.least_slots = np.ones(len(network.populations), np.int64)
        np.maximum.at(self.least_slots, rule_target, (rule_delay + 1) * self._plastic)
        np.maximum.at(self.least_slots, listed_target, (self._delay + 1) * self._learns)
        self.longest_delay = self.least_slots.copy()  # onto each population, as its rows hold it
        np.maximum.at(self.longest_delay, rule_target, rule_delay)
        np.maximum.at(self.longest_delay, listed_target, self._delay)

    def _tabulate(self, network: Network, lags: Mapping[str, int]) -> None:
        first = dict(zip(network.by_name, self.first.tolist(), strict=False))
        unlisted = _unlisted_convolutions(network)
        shared = {kernel.projection.name for kernels in self.shared for kernel in kernels}
        delay_kinds: dict[tuple[Expr, int, int], int] = {}
        delays = [_Delays(np.zeros(len(_POWERS)), 0)]  # by kind
        rules: list[_Rule] = []
        scattered: list[Array] = []  # rules whose targets are not a run, with a row for each target
        lists = [np.zeros((6, 0), np.int64)]  # as `_keep_lists` names the rows
        for projection in network.projections:
            pre = projection.pre
            post = projection.post
            connector = projection.connector
            source = first[pre.population]
            target = first[post.population]
            lag = lags[post.population]
            learns = projection.plasticity is not None
            stage_steps = stage_steps_of(projection)
            slides = projection.name in unlisted and _is_a_run(pre) and _is_a_run(post)
            is_tiny = isinstance(connector, AllToAll) and connector.expected_count <= _FEW
            if is_tiny or not (connector.is_uniform or slides):
                for part in projection.batches():
                    stages = (part.delay - 1) // stage_steps if stage_steps else 0
                    in_ring = part.delay - stages * stage_steps + lag
                    columns = (part.pre + source, part.post + target, in_ring, learns, stage_steps, stages)
                    lists.append(np.stack(np.broadcast_arrays(*columns)))
                continue

            kind = delay_kinds.setdefault((projection.delay, lag, stage_steps), len(delays))
            if kind == len(delays):
                delays.append(_delays_of(projection, lag, stage_steps))
            senders = pre.extent
            receivers = post.extent
            rule = _Rule(
                start=target + receivers.start,
                stop=target + receivers.stop,
                low=source + senders.start,
                high=source + senders.stop,
                sources=len(pre),
                degree=connector.expected_count / len(post),
                delay_kind=kind,
                plastic=learns,
                slides=slides,
            )
            if slides:
                windows = Windows(unlisted[projection.name], rule.low, rule.start)
                self._windows.append((windows, rule.delay_kind, learns, projection.name in shared))
            if _is_a_run(post):
                rules.append(rule)
            else:
                scattered.append(_for_each_target(rule, target + post.array))
        self._late_shares, self._longest, self._stage_steps, self._stages = map(np.array, zip(*delays, strict=True))
        self._keep_rules(np.concatenate([np.array(rules, float).reshape(-1, len(_Rule._fields)), *scattered]))
        self._keep_lists(np.concatenate(lists, axis=1))

    def _keep_rules(self, table: Array) -> None:
        """`table` has a `_Rule` in each row."""
        *counts, degree, delay_kind, plastic, slides = table.T
        self._start, self._stop, self._low, self._high, self._sources = np.array(counts, np.int64)
        self._degree = degree
        self._kind = delay_kind.astype(np.int64)
        self._plastic = plastic > 0
        self._slides = slides > 0

    def _keep_lists(self, listed: Array) -> None:
        """Sorts by source and then target, so that the synapses of one row lie together."""
        neurons = int(self.first[-1])
        pre, post = listed[:2]
        order = stable_order(pre * neurons + post, neurons**2)
        self._pre, self._post, self._delay, self._learns, self._axon_steps, self._axon_stages = listed[:, order]

    @property
    def listed(self) -> tuple[Array, Array]:
        """The source and the target of each synapse that is known exactly."""
        return self._pre, self._post

    def population_of(self, neurons: Array) -> Array:
        return np.asarray(self.first.searchsorted(neurons, "right") - 1)

    def onto(self, low: Array, high: Array, slots: Array) -> Inputs:
        """The inputs of slices that ascend and do not overlap, whose rings have these numbers of slots."""
        rules = self._rules_onto(low, high, slots)
        windows = self._windows_onto(low, high, slots)
        lists = self._lists_onto(low, high, slots)
        return Inputs.joined([*rules, *windows, *lists])

    def kernel_bytes(self, population: Array, start: Array, stop: Array) -> Array:
        """What the shared kernels take on slices of these populations, with the longest table of senders."""
        total = np.zeros(len(population))
        for number, kernels in enumerate(self.shared):
            if not kernels:
                continue
            own = np.flatnonzero(population == number)
            for _, geometry, kernel in kernels:
                channels = -(-stop[own] // geometry.places) - start[own] // geometry.places
                total[own] += kernel_bytes(channels * kernel[0].size)
            total[own] += (_MOST_SENDER_RUNS + len(kernels)) * SENDERS.itemsize
        return total

    def _early_and_late(self, kind: Array, slots: Array) -> Iterator[tuple[Array, Array, Array]]:
        """The share, stage length and stages of the synapses that come directly, and then of the others."""
        late = self._late_shares[kind, _POWERS.searchsorted(slots)]
        yield 1 - late, np.zeros_like(kind), np.ones_like(kind)
        is_axonal = self._stage_steps[kind] > 0
        stages = np.where(is_axonal, self._stages[kind], (self._longest[kind] - 1) // slots)
        yield late, np.where(is_axonal, self._stage_steps[kind], slots), stages

    def _rules_onto(self, low: Array, high: Array, slots: Array) -> Iterator[Inputs]:
        # Pair each rule with every slice that its targets overlap.
        first_slice = high.searchsorted(self._start, "right")
        stop_slice = np.where(self._slides, first_slice, low.searchsorted(self._stop))
        rule = np.repeat(np.arange(len(first_slice)), stop_slice - first_slice)
        slice = ranges(first_slice, stop_slice)
        targets = np.minimum(self._stop[rule], high[slice]) - np.maximum(self._start[rule], low[slice])
        kind = self._kind[rule]
        sources = self._sources[rule]
        for share, stage_steps, stages in self._early_and_late(kind, slots[slice]):
            per_pair = self._degree[rule] / sources * share
            inputs = Inputs(
                slice=slice,
                low=self._low[rule],
                high=self._high[rule],
                sources=sources,
                per_source=per_pair * targets,
                hit=1 - (1 - np.minimum(per_pair, 1)) ** targets,
                stage_steps=stage_steps,
                stages=stages,
                plastic=self._plastic[rule],
                listed=np.zeros(len(rule), bool),
                shared=np.zeros(len(rule), bool),
            )
            yield inputs.where(share > 0)

    def _windows_onto(self, low: Array, high: Array, slots: Array) -> Iterator[Inputs]:
        for windows, kind, learns, is_shared in self._windows:
            runs = windows.onto(low, high)
            count = len(runs.slice)
            for share, stage_steps, stages in self._early_and_late(np.full(count, kind), slots[runs.slice]):
                slice, first_source, stop_source, sources = runs[:4]
                inputs = Inputs(
                    slice=slice,
                    low=first_source,
                    high=stop_source,
                    sources=sources,
                    per_source=runs.synapses / sources * share,
                    hit=np.ones(count, int),
                    stage_steps=stage_steps,
                    stages=stages,
                    plastic=np.full(count, learns),
                    listed=np.zeros(count, bool),
                    shared=np.full(count, is_shared),
                )
                yield inputs.where(share > 0)

    def _lists_onto(self, low: Array, high: Array, slots: Array) -> Iterator[Inputs]:
        """One input for each row: the synapses of one source on one slice that come the same way."""
        if not len(self._pre):
            return
        slice_of = np.full(self.first[-1], -1, np.int32)
        slice_of[ranges(low, high)] = np.repeat(np.arange(len(low)), high - low)
        slices = slice_of[self._post]
        ring = slots[slices]
        is_axonal = self._axon_stages > 0
        stage_steps = np.where(is_axonal, self._axon_steps, ring * (self._delay > ring))
        stages = np.where(is_axonal, self._axon_stages, np.maximum((self._delay - 1) // ring, 1))
        for steps in np.flatnonzero(np.bincount(stage_steps)).tolist():
            chosen = np.flatnonzero((slices >= 0) & (stage_steps == steps))
            if not len(chosen):
                continue
            pre = self._pre[chosen]
            slice = slices[chosen]
            begins_a_row = (pre[1:] != pre[:-1]) | (slice[1:] != slice[:-1])
            rows = np.flatnonzero(np.r_[True, begins_a_row])
            ones = np.ones(len(rows), np.int64)
            yield Inputs(
                slice=slice[rows],
                low=pre[rows],
                high=pre[rows] + 1,
                sources=ones,
                per_source=np.diff(rows, append=len(pre)),
                hit=ones,
                stage_steps=ones * steps,
                stages=np.maximum.reduceat(stages[chosen], rows),
                plastic=np.maximum.reduceat(self._learns[chosen], rows) > 0,
                listed=np.ones(len(rows), bool),
                shared=np.zeros(len(rows), bool),
            )


def _unlisted_convolutions(network: Network) -> dict[str, Convolution]:
    """All convolutions by name, if together they are too large to list."""
    convolutions = {p.name: p.connector for p in network.projections if isinstance(p.connector, Convolution)}
    synapses = sum(connector.expected_count for connector in convolutions.values())
    return convolutions if synapses > _MOST_LISTED else {}


def _shared_onto(network: Network, target: str) -> list[SharedKernel]:
    """The unlisted convolutions that are static, have one delay, and join whole populations."""
    shared = []
    for projection in network.incoming[target]:
        geometry = projection.connector
        if not isinstance(geometry, Convolution) or not _unlisted_convolutions(network):
            continue
        kernel = whole_kernel(network, projection)
        if kernel is not None:
            shared.append(SharedKernel(projection, geometry, kernel))
    return shared


def _for_each_target(rule: _Rule, targets: Array) -> Array:
    """Rows of the rule, each with one of the targets as its `start` and `stop`."""
    return np.column_stack([targets, targets + 1, np.tile(rule[2:], (len(targets), 1))])


def _is_a_run(neurons: Neurons) -> bool:
    return isinstance(neurons.indices, range) and neurons.indices == neurons.extent


def _delays_of(projection: Projection, lag: int, stage_steps: int) -> _Delays:
    shortest, longest = (int(end) for end in bounds(projection.delay))
    if longest + lag > _POWERS[-1]:  # the expression gives no useful limit
        longest = max(int(extremes(projection, projection.delay)[1]), 1)
    # The longest delay that comes directly, for each length of ring.
    direct = np.full(len(_POWERS), stage_steps) if stage_steps else _POWERS - lag
    delays = sample_without_drawing(projection, projection.delay)
    shares = np.clip((delays[:, None] > direct).mean(axis=0), _UNSEEN_SHARE, 1 - _UNSEEN_SHARE)
    shares = np.where(longest <= direct, 0, np.where(shortest > direct, 1, shares))
    if not stage_steps:
        return _Delays(shares, longest + lag)
    stages, remainder = divmod(longest - 1, stage_steps)
    dendritic = remainder + 1 if shortest == longest else stage_steps
    return _Delays(shares, dendritic + lag, stage_steps, stages)
