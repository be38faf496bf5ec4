"""Reads a trained PyTorch module, and checks the result against the module itself, layer by layer.

For the check, each layer is fed what the module's own layers gave. So a difference shows in the layer that causes it,
and a spike that float32 rounds one way and float64 the other cannot spread.
"""

from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from axonc.api.running import run
from axonc.compiler.diagnostics import InputError, Span, note, warn
from axonc.compiler.ir.network import Network
from axonc.compiler.ir.types import Array
from axonc.frontends.nir.network import build_network
from axonc.frontends.nir.timestep import given_seconds
from axonc.frontends.torch.chance import keeping_random_states, random_states
from axonc.runtime.checks.expected import OUTPUT, agrees, output_values
from axonc.runtime.recording.recording import Recording

if TYPE_CHECKING:
    from axonc.frontends.torch.calling import Trace

DEFAULT_DT = 1e-3  # seconds, for the frameworks that only count steps
_FLOAT32_MARGIN = 1e-5  # the share of its threshold within which float32 cannot tell whether a neuron fires
_RESULT_ERROR = 1e-3  # the share of its largest value by which a sum over time or a softmax may drift in float32
_MOST_FOR_REFERENCE = 20_000_000  # synapses times steps, up to which interpreting is quicker than compiling C
_COST_OF_A_STEP = 5_000  # on the interpreter, in synapses
# Gains and offsets for the input of a subclass of neurons: far above the sample's range, far below it, and weak.
_STRESSES = ((30.0, 0.7), (-30.0, -0.7), (3.0, 0.3), (0.3, 0.1))
_ROUNDED_SHARE = 1e-3  # of a layer's neurons, which may differ through float32 alone under such an input


class _Expected(NamedTuple):
    """What the module gave for one population."""

    label: str
    span: Span | None
    values: Array  # [trial, step, neuron], with NaN where the module did not show it
    is_subclass: bool


def from_torch(module: Any, sample: Any, *, output: int = 0, dt: object = None) -> Network:
    """A module of snnTorch, Norse, sinabs, SpikingJelly or Rockpool, with the populations `input` and `output`.

    `sample` is an input of [trial, step, ...], on which every layer is compared with the module's. `output` chooses
    among the module's results. `dt` is the length of a step in seconds: by default the module's own, or else 1 ms.
    """
    trace, fed = traced(module, sample, output)
    return checked_network(trace, fed, dt)


def checked_network(trace: "Trace", fed: Array, dt: object) -> Network:
    from axonc.frontends.torch.ending import ending_of
    from axonc.frontends.torch.graph import OUTPUT_NAME, GraphBuilder

    seconds = _own_dt(trace) if dt is None else given_seconds(dt)
    network = build_network(GraphBuilder(trace, seconds).graph, seconds, Span("<module>", 0))
    _compare_layers(trace, fed, seconds)
    if any(layer.is_subclass for layer in trace.layers):
        _compare_subclasses(trace, fed, seconds)
    network = replace(network, reading=(f"dt = {seconds:g} s", "from = PyTorch"))
    readout = ending_of(trace).readout
    if readout is None or readout == "mean":  # the default readout already ranks by the mean, or by the count of spikes
        return network
    return network.with_readouts({OUTPUT_NAME: readout})


def traced(module: Any, sample: Any, output: int) -> "tuple[Trace, Array]":
    """The module's run on the sample, and the sample as an array."""
    if find_spec("torch") is None:
        raise InputError("reading a module needs PyTorch", help='install it, or the extra: pip install ".[torch]"')
    from axonc.frontends.torch.branches import require_no_chance, require_one_network
    from axonc.frontends.torch.calling import trace
    from axonc.frontends.torch.provenance import as_floats

    try:
        fed = as_floats(sample)
    except (TypeError, ValueError):
        raise InputError("the sample must be a tensor or an array of numbers, of [trial, step, ...]") from None
    if fed.ndim < 3 or not fed.size or not np.isfinite(fed).all():
        message = f"the sample has shape {list(fed.shape)}, and must hold finite numbers as [trial, step, ...]"
        raise InputError(
            message, help="one trial is sample[None]; hold an image with image[:, None].expand(-1, steps, ...)"
        )
    with keeping_random_states():
        before = random_states()
        found = trace(module, fed, output)
        if random_states() != before:
            require_no_chance(found)
        require_one_network(found)
    return found, fed


def _own_dt(trace: "Trace") -> float:
    return next((layer.module.dt for layer in trace.layers if layer.module.dt), DEFAULT_DT)


class _Comparison(NamedTuple):
    """Each dictionary is by population."""

    expected: dict[str, _Expected]
    found: dict[str, Array]
    passes: dict[str, Array]  # [trial, neuron]
    needs_margin: bool  # whether some neuron differs with its exact threshold


def _compared(trace: "Trace", fed: Array, dt: float) -> _Comparison:
    """A neuron passes if it equals the module's with its threshold, or with one that float32 cannot tell from it."""
    first_run = None
    passes: dict[str, Array] = {}
    for factor in (1, 1 + _FLOAT32_MARGIN, 1 - _FLOAT32_MARGIN):
        expected, found = _run_layers_apart(trace, fed, dt, factor)
        first_run = first_run or found
        for name, own in expected.items():
            agrees_throughout = np.asarray(agrees(found[name], own.values).all(axis=1))
            passes[name] = agrees_throughout | passes.get(name, False)
        if all(own.all() for own in passes.values()):
            break
    assert first_run
    return _Comparison(expected, first_run, passes, needs_margin=factor != 1)


def _compare_layers(trace: "Trace", fed: Array, dt: float) -> None:
    expected, found, passes, needs_margin = _compared(trace, fed, dt)
    for name, own in expected.items():
        if not passes[name].all():
            raise _difference(own, found[name], passes[name])
    _compare_result(trace, expected[OUTPUT].values if OUTPUT in expected else found[OUTPUT])
    if needs_margin:
        note("a voltage comes within float32's rounding of its threshold, so a few spikes may differ from the module's")
    silent = [own.label for own in expected.values() if not np.nan_to_num(own.values).any()]
    if silent:
        warn(f"on this sample nothing comes out of {', '.join(silent)}, so that was not checked", help="give real data")


def _compare_subclasses(trace: "Trace", fed: Array, dt: float) -> None:
    """A subclass is read as its base, from which it may differ only at inputs that the sample does not reach."""
    from axonc.frontends.torch.branches import quietly
    from axonc.frontends.torch.escapes import is_own_check
    from axonc.frontends.torch.module_tracer import Stress

    for gain, offset in _STRESSES:
        try:
            with quietly(), keeping_random_states():
                stressed = trace.again(stress=Stress(gain, offset))
        except Exception as error:
            if is_own_check(error):  # the module may refuse such an input
                continue
            raise
        expected, _, passes, _ = _compared(stressed, fed, dt)
        for name, own in expected.items():
            if own.is_subclass and np.mean(~passes[name]) > _ROUNDED_SHARE:
                raise InputError(
                    f"{own.label} is of a subclass that steps otherwise than the framework's neurons",
                    own.span,
                    notes=[f"they agree on the sample, but not if the layer's input x is {gain:g} * x {offset:+g}"],
                    help="use the framework's own class, or write the neuron in a .nn file",
                )


def _compare_result(trace: "Trace", output: Array) -> None:
    """The module's last operations must turn the network's `output` into what the module returned."""
    from axonc.frontends.torch.ending import ending_of

    help = "return each step's spikes or voltages, or their sum, mean, maximum or last value"
    returned = trace.output_values
    if returned is None:
        raise InputError("the module returns neither a result for each step, nor one for the whole run", help=help)
    found = ending_of(trace).applied_to(output)
    differs = ~(abs(found - returned) <= _RESULT_ERROR * abs(returned).max())
    if differs.any():
        trial, step, element = np.argwhere(differs)[0]
        ours = found[trial, step, element]
        theirs = returned[trial, step, element]
        place = f"step {step} of trial {trial}" if trace.returns_each_step else f"trial {trial}"
        detail = f"in {place}, element {element} is {ours:.6g}, and the module's {theirs:.6g}"
        raise InputError("the output differs from the module's", notes=[detail], help=help)


def _run_layers_apart(
    trace: "Trace", fed: Array, dt: float, threshold_factor: float
) -> tuple[dict[str, _Expected], dict[str, Array]]:
    """What the module gave and what the network gives, by population, in the order in which the module runs them."""
    from axonc.frontends.torch.graph import INPUT_NAME, OUTPUT_NAME, GraphBuilder, Variant, given_name
    from axonc.frontends.torch.layers import whole_run

    builder = GraphBuilder(trace, dt, Variant(is_cut=True, threshold_factor=threshold_factor))
    network = build_network(builder.graph, dt, Span("<module>", 0))
    trials, steps = fed.shape[:2]
    inputs = {INPUT_NAME: fed}
    expected = {}
    for name, (layer, is_membrane) in sorted(
        builder.populations.items(), key=lambda item: trace.layers.index(item[1].layer)
    ):
        values = whole_run(layer.membranes if is_membrane else layer.outputs, steps)
        inputs[given_name(name)] = np.nan_to_num(values).reshape(trials, steps, *layer.shape)
        if not is_membrane:
            values = values / np.broadcast_to(layer.module.output_gain, layer.shape).ravel()
        expected[name] = _Expected(f"layer '{layer.name}'", layer.span, values, layer.is_subclass)

    recording = _run(network, inputs, trials * steps)
    return expected, {name: output_values(network[name], recording) for name in {*expected, OUTPUT_NAME}}


def _run(network: Network, inputs: dict[str, Array], steps: int) -> Recording:
    synapses = sum(projection.connector.expected_count for projection in network.projections)
    is_small = (synapses + _COST_OF_A_STEP) * steps <= _MOST_FOR_REFERENCE
    return run(network, inputs=inputs, engine="reference" if is_small else "native")


def _difference(expected: _Expected, found: Array, passes: Array) -> InputError:
    differs = ~agrees(found, expected.values) & ~passes[:, None, :]
    step, trial, neuron = np.argwhere(differs.swapaxes(0, 1))[0]
    ours = found[trial, step, neuron]
    theirs = expected.values[trial, step, neuron]
    wrong_neurons = np.count_nonzero(~passes.all(axis=0))
    return InputError(
        f"{expected.label} differs from the module's",
        expected.span,
        notes=[
            f"in step {step} of trial {trial}, neuron {neuron} gives {ours:.6g}, and the module's {theirs:.6g}",
            f"{wrong_neurons:,} of its {passes.shape[1]:,} neurons differ, although they get the module's own input",
        ],
        help="see whether forward changes a state, forgets to pass it on or gives each step its own parameters, "
        "or a subclass changes the neuron",
    )
