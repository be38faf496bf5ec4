"""The connectors as users write them.

To add one, write a function that returns a `ConnectorSpec`, and mark it `@_listed`. The function checks its own
arguments. Its inner `lay_out` runs later, in `connect`, and checks them against the two ends.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from axonc.compiler.arrays import masked_as_zero
from axonc.compiler.diagnostics import InputError
from axonc.compiler.ir import connectors as ir
from axonc.compiler.ir.convolution import Convolution
from axonc.compiler.ir.expr import Expr, maximum
from axonc.compiler.ir.network import POST, PRE, SYNAPSE
from axonc.compiler.ir.pair_connectors import Symmetric, WithoutSelf
from axonc.compiler.ir.random import Key
from axonc.compiler.ir.shells import Shells
from axonc.compiler.ir.space import DISTANCE, reads_space
from axonc.compiler.ir.types import Array
from axonc.frontends import limits
from axonc.frontends.builder.values import checks
from axonc.frontends.builder.values.checks import ArgumentError
from axonc.frontends.builder.values.terms import Term
from axonc.frontends.builder.values.units import PURE, join, split
from axonc.frontends.builder.wiring import windows
from axonc.frontends.builder.wiring.neuron_numbers import as_in_numpy
from axonc.frontends.builder.wiring.probabilities import by_formula, checked_probability
from axonc.frontends.builder.wiring.selections import Selection
from axonc.frontends.builder.wiring.space import SpaceSpec


@dataclass(slots=True)
class SynapseLayout:
    """A connector, checked against its two ends."""

    # Makes the IR's connector from the key of its random stream.
    connector: Callable[[Key], ir.Connector]
    # Numbers and arrays that tell this layout from others of its kind.
    identity: Any
    # The shape of an array with one value for each synapse. A synapse's id is its place in the flattened array.
    shape: tuple[int, ...]
    # The connector's own weights, if it has any.
    weight: Any = None
    # Each synapse's target and source, if values may also be given as a post-by-pre matrix.
    entries: tuple[Array, Array] | None = None
    # What indexes values and random draws. It is not the id where synapses share their values, as in a kernel.
    index: Expr = SYNAPSE
    # Expressions that also tell this layout from others.
    formulas: tuple[Expr, ...] = ()
    # No synapse is longer, in metres.
    reach: float = np.inf


@dataclass(frozen=True, slots=True)
class ConnectorSpec:
    """A connector with its arguments, such as `random(p = 0.1)`, before its ends are known."""

    kind: str  # the name of the function that made it
    lay_out: Callable[[Selection, Selection], SynapseLayout]  # applies it to the sources and the targets
    # If it can depend on distance: the same connector, measuring that in another way than the populations do.
    in_space: Callable[[SpaceSpec], "ConnectorSpec"] | None = None

    def __repr__(self) -> str:
        return f"the connector {self.kind}(...)"


_DRAWS_PER_NEURON = checks.Range(0, 2**31 - 1)
_DRAWS_IN_ALL = checks.Range(0, 2**40)

CONNECTORS: dict[str, Callable[..., ConnectorSpec]] = {}
_Maker = TypeVar("_Maker", bound=Callable[..., ConnectorSpec])


def _listed(maker: _Maker) -> _Maker:
    CONNECTORS[maker.__name__] = maker
    return maker


@_listed
def all(*, self_connections: bool = True) -> ConnectorSpec:
    """Every source to every target."""
    self_connections = checks.flag("self_connections", self_connections)

    def lay_out(pre: Selection, post: Selection) -> SynapseLayout:
        layout = SynapseLayout(lambda _: ir.AllToAll(pre.size, post.size), (), (post.size, pre.size))
        return _without_self(layout, pre, post) if _skips_self(pre, post, self_connections) else layout

    return ConnectorSpec("all", lay_out)


def _skips_self(pre: Selection, post: Selection, self_connections: bool) -> bool:
    return not self_connections and pre.population is post.population


def _without_self(layout: SynapseLayout, pre: Selection, post: Selection) -> SynapseLayout:
    def connector(key: Key) -> ir.Connector:
        return WithoutSelf(pre.size, post.size, layout.connector(key), pre.neurons, post.neurons)

    return SynapseLayout(connector, (layout.identity, "without self"), layout.shape)


@_listed
def one_to_one() -> ConnectorSpec:
    def lay_out(pre: Selection, post: Selection) -> SynapseLayout:
        if pre.size != post.size:
            sizes = f"'{pre.label}' has {pre.size:,} neurons and '{post.label}' has {post.size:,}"
            raise InputError(f"one_to_one() needs equal sizes: {sizes}", help="slice the larger one")
        return SynapseLayout(lambda _: ir.OneToOne(pre.size, post.size), (), post.shape or (1,))

    return ConnectorSpec("one_to_one", lay_out)


@_listed
def random(p: Any, *, self_connections: bool = True, symmetric: bool = False) -> ConnectorSpec:
    """Each pair with probability p, which is a number, a post-by-pre array, or a formula of the pair.

    If `symmetric`, two different neurons are joined in both directions or not at all, as by a gap junction.
    """
    p = checked_probability(p)
    self_connections = checks.flag("self_connections", self_connections)
    if checks.flag("symmetric", symmetric):
        return _symmetric(random(p))
    if isinstance(p, Term) or p.ndim:
        return _random_by_formula(p, self_connections, SpaceSpec())
    chance = float(p)

    def lay_out(pre: Selection, post: Selection) -> SynapseLayout:
        n_pre = pre.size
        n_post = post.size
        layout = SynapseLayout(lambda key: ir.Random(n_pre, n_post, chance, key), chance, (n_post, n_pre))
        return _without_self(layout, pre, post) if _skips_self(pre, post, self_connections) else layout

    return ConnectorSpec("random", lay_out)


def _symmetric(one_way: ConnectorSpec) -> ConnectorSpec:
    def lay_out(pre: Selection, post: Selection) -> SynapseLayout:
        if pre.population is not post.population or not np.array_equal(pre.neurons.array, post.neurons.array):
            message = (
                f"a symmetric connection needs the same neurons at both ends, not '{pre.label}' and '{post.label}'"
            )
            raise ArgumentError(
                "symmetric", message, "list the pairs with pairs(), and connect them once in each direction"
            )
        whole = one_way.lay_out(pre, post)
        size = max(pre.size, 1)
        reverse = SYNAPSE % size * size + SYNAPSE // size
        return dataclasses.replace(
            whole,
            connector=lambda key: Symmetric(pre.size, post.size, whole.connector(key)),
            identity=(whole.identity, "symmetric"),
            index=maximum(SYNAPSE, reverse),  # both directions share their values and their draws
        )

    in_space = one_way.in_space
    return ConnectorSpec("random", lay_out, (lambda space: _symmetric(in_space(space))) if in_space else None)


def _random_by_formula(p: Term | Array, self_connections: bool, space: SpaceSpec) -> ConnectorSpec:
    def lay_out(pre: Selection, post: Selection) -> SynapseLayout:
        find_space = partial(space.between, pre.population, post.population)
        chance = Term(as_in_numpy("p", p.expr, pre, post)) if isinstance(p, Term) else p
        keyless = by_formula(chance, pre, post, find_space, _skips_self(pre, post, self_connections))
        is_spatial = isinstance(p, Term) and reads_space(p.expr)
        distance = keyless.space.resolved(DISTANCE, PRE, POST) if keyless.space else DISTANCE
        return SynapseLayout(
            lambda key: dataclasses.replace(keyless, key=key),
            identity=(),
            shape=(post.size, pre.size),
            formulas=(keyless.p, distance),
            reach=Shells(keyless.radii, keyless.ceilings).reach if is_spatial else np.inf,
        )

    return ConnectorSpec("random", lay_out, partial(_random_by_formula, p, self_connections))


@_listed
def fixed_in(k: int, replace: bool = True, *, self_connections: bool = True) -> ConnectorSpec:
    """Each target draws k sources."""
    k = checks.whole("k", k, _DRAWS_PER_NEURON)
    replace = checks.flag("replace", replace)
    self_connections = checks.flag("self_connections", self_connections)

    def lay_out(pre: Selection, post: Selection) -> SynapseLayout:
        own = _own_positions(post, pre, self_connections)
        count = _drawable_by_each(k, pre.size, own, replace, "sources")
        return SynapseLayout(
            lambda key: ir.FixedIn(pre.size, post.size, count, key, replace, own),
            _identity(k, replace, own),
            (post.size, count),
        )

    return ConnectorSpec("fixed_in", lay_out)


@_listed
def fixed_out(k: int, replace: bool = True, *, self_connections: bool = True) -> ConnectorSpec:
    """Each source draws k targets."""
    k = checks.whole("k", k, _DRAWS_PER_NEURON)
    replace = checks.flag("replace", replace)
    self_connections = checks.flag("self_connections", self_connections)

    def lay_out(pre: Selection, post: Selection) -> SynapseLayout:
        own = _own_positions(pre, post, self_connections)
        count = _drawable_by_each(k, post.size, own, replace, "targets")
        return SynapseLayout(
            lambda key: ir.FixedOut(pre.size, post.size, count, key, replace, own),
            _identity(k, replace, own),
            (pre.size, count),
        )

    return ConnectorSpec("fixed_out", lay_out)


@_listed
def fixed_total(n: int, replace: bool = True, *, self_connections: bool = True) -> ConnectorSpec:
    """n synapses in all."""
    n = checks.whole("n", n, _DRAWS_IN_ALL)
    replace = checks.flag("replace", replace)
    self_connections = checks.flag("self_connections", self_connections)

    def lay_out(pre: Selection, post: Selection) -> SynapseLayout:
        own = _own_positions(post, pre, self_connections)
        barred = 0 if own is None else int(np.count_nonzero(own >= 0))
        count = _drawable("n", n, pre.size * post.size - barred, replace, "pairs")
        return SynapseLayout(
            lambda key: ir.FixedTotal(pre.size, post.size, count, key, replace, own),
            _identity(n, replace, own),
            (count,),
        )

    return ConnectorSpec("fixed_total", lay_out)


def _identity(count: int, replace: bool, own: Array | None) -> tuple[Any, ...]:
    return (count, replace) if own is None else (count, replace, own)


def _own_positions(drawing: Selection, drawn: Selection, self_connections: bool) -> Array | None:
    """Each drawing neuron's own position among the drawn ones, or -1. None if no neuron is kept from itself."""
    if not _skips_self(drawing, drawn, self_connections):
        return None
    limits.check_array(drawn.population.size)
    position_of = np.full(drawn.population.size, -1, np.int32)
    position_of[drawn.neurons.array] = np.arange(drawn.size)
    if np.count_nonzero(position_of >= 0) < drawn.size:
        message = f"'{drawn.label}' lists a neuron twice, and a fixed number is drawn without self-connections"
        raise ArgumentError("self_connections", message, "list each neuron once")
    own = position_of[drawing.neurons.array]
    return own if (own >= 0).any() else None


def _drawable_by_each(k: int, among: int, own: Array | None, replace: bool, things: str) -> int:
    if own is None:
        return _drawable("k", k, among, replace, things)
    if k and among == 1:
        message = f"a neuron is the only one of its own {things}, so it has none to draw"
        raise ArgumentError("self_connections", message, "leave that neuron out of one end")
    return _drawable("k", k, among - 1, replace, f"other {things}")


def _drawable(name: str, count: int, among: int, replace: bool, things: str) -> int:
    """How many to draw from `among` things: the count, or none if there is nothing to draw from."""
    if among and count > among and not replace:
        message = f"'{name}' is {count:,}, and there are only {among:,} {things} to draw without replacement"
        raise ArgumentError(name, message, "lower it, or set replace = true")
    return count if among else 0


@_listed
def pairs(pre: Any, post: Any) -> ConnectorSpec:
    """A list of synapses, by their places within the two selections. Repeats all count."""

    def lay_out(source: Selection, target: Selection) -> SynapseLayout:
        sources = checks.indices("pre", pre, source.size, source.label)
        targets = checks.indices("post", post, target.size, target.label)
        if len(sources) != len(targets):
            message = f"'pre' has {len(sources):,} indices and 'post' has {len(targets):,}"
            raise ArgumentError("post", message, "give one of each for every synapse")
        return SynapseLayout(
            lambda _: ir.Pairs(source.size, target.size, sources, targets), (sources, targets), sources.shape
        )

    return ConnectorSpec("pairs", lay_out)


@_listed
def matrix(w: Any) -> ConnectorSpec:
    """Weights, post by pre, dense or sparse. A zero or a masked entry is no synapse."""
    values, unit = split(w)
    values = masked_as_zero(values)
    if not hasattr(values, "tocoo") or isinstance(values, Selection):
        values = checks.numbers("w", checks.magnitude("w", values, PURE), unit)

    def lay_out(pre: Selection, post: Selection) -> SynapseLayout:
        shape = (post.size, pre.size)
        _check_matrix_shape(np.shape(values), shape)
        if hasattr(values, "tocoo"):
            sparse = values.reshape(shape).tocoo(copy=True)
            sparse.sum_duplicates()
            sparse.eliminate_zeros()
            rows = sparse.row
            columns = sparse.col
            weights = checks.numbers("w", sparse.data, unit)
        else:
            dense = values.reshape(shape)
            if dense.all():
                return SynapseLayout(lambda _: ir.AllToAll(pre.size, post.size), (), shape, join(dense, unit))
            rows, columns = np.nonzero(dense)
            weights = dense[rows, columns]
        targets = rows.astype(np.int32)
        sources = columns.astype(np.int32)
        connector = ir.Pairs(pre.size, post.size, sources, targets)
        entries = (targets, sources)
        return SynapseLayout(lambda _: connector, entries, weights.shape, join(weights, unit), entries)

    return ConnectorSpec("matrix", lay_out)


def _check_matrix_shape(found: tuple[int, ...], needed: tuple[int, int]) -> None:
    """A flat vector will do where there is only one source or one target."""
    targets, sources = needed
    is_vector = 1 in needed and found == (targets * sources,)
    if found == needed or is_vector:
        return
    message = f"the matrix has shape {found}, and {sources:,} sources onto {targets:,} targets need {needed}"
    remedy = "transpose it, with w.T" if found[::-1] == needed else "a row per target"
    raise ArgumentError("w", message, f"it is read post by pre: {remedy}")


@_listed
def conv(kernel: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1) -> ConnectorSpec:
    """A kernel of weights, [outputs, inputs / groups, window...], slid over sources of shape [channels, ...]."""
    values, unit = split(kernel)
    weights = checks.numbers("kernel", values, unit)

    def lay_out(pre: Selection, post: Selection) -> SynapseLayout:
        geometry = windows.sliding(pre, post, weights.shape, stride, padding, dilation, groups)
        return _shared(geometry, weights.shape, join(weights, unit))

    return ConnectorSpec("conv", lay_out)


@_listed
def pool(window: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1) -> ConnectorSpec:
    """Each target sums a window of its own channel. By default the windows tile the sources."""

    def lay_out(pre: Selection, post: Selection) -> SynapseLayout:
        geometry = windows.pooled(pre, post, window, stride, padding, dilation)
        return _shared(geometry, geometry.kernel_shape)

    return ConnectorSpec("pool", lay_out)


def laid_out_conv(geometry: Convolution, kernel: Array) -> ConnectorSpec:
    """A `conv` for front ends that have checked it themselves. It keeps the kernel, which may be large, uncopied."""
    return ConnectorSpec("conv", lambda pre, post: _shared(geometry, kernel.shape, kernel))


def _shared(geometry: Convolution, shape: tuple[int, ...], weight: Any = None) -> SynapseLayout:
    return SynapseLayout(lambda _: geometry, repr(geometry), shape, weight, index=geometry.entry)


def edges(graph: Any) -> ConnectorSpec:
    """The edges of a networkx graph, both ways if it is undirected.

    Nodes 0 to n - 1 are those neurons. Any other nodes are numbered in the graph's own order.
    """
    numbers = range(len(graph))
    is_numbered = set(graph) == set(numbers)
    neuron_of = {node: place for place, node in enumerate(numbers if is_numbered else graph)}
    listed = [(neuron_of[start], neuron_of[end]) for start, end, _ in _directed_edges(graph)]
    ends = np.array(listed, np.int64).reshape(-1, 2)
    connector = pairs(ends[:, 0], ends[:, 1])

    def lay_out(pre: Selection, post: Selection) -> SynapseLayout:
        # A graph that was made from its edges lacks the nodes that have none.
        neurons = min(pre.size, post.size)
        if not is_numbered and len(neuron_of) < neurons:
            raise InputError(
                f"the graph has {len(neuron_of):,} nodes for {neurons:,} neurons, and they do not count up from 0",
                help=f"add the nodes that have no edges, as with graph.add_nodes_from(range({neurons}))",
            )
        return connector.lay_out(pre, post)

    return ConnectorSpec(connector.kind, lay_out)


def edge_values(graph: Any, attribute: str = "weight") -> Any:
    """One attribute of every edge, in the order of `edges(graph)`."""
    try:
        return join(*split([data[attribute] for _, _, data in _directed_edges(graph)]))
    except KeyError:
        raise InputError(f"an edge of the graph has no '{attribute}'", help="set it on every edge") from None


def _directed_edges(graph: Any) -> Any:
    return graph.to_directed(as_view=True).edges(data=True)
