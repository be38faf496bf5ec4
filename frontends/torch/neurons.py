"""Reads the frameworks' neuron modules from their attributes. `frameworks/conventions.py` says what those mean.

A class is known by its package and its name, so no framework is imported. A subclass is read as its base, and the
comparison with the module tells if it behaves otherwise.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, Literal

import numpy as np
import torch
from torch.nn.functional import linear

from axonc.compiler.ir.types import Array
from axonc.frontends.frameworks import conventions
from axonc.frontends.frameworks.neuron import MOST_SPIKES, Firing, Reset, SteppedNeuron
from axonc.frontends.torch.operations import NotSupported
from axonc.frontends.torch.provenance import Tensor, as_floats

# How a call's input is laid out: one step as [trial, ...], or many as [step, trial, ...], [trial, step, ...], or with
# those two axes folded into one.
Axes = Literal["one step", "time first", "batch first", "folded"]
DecaySetter = Callable[[Array], None]

# The frameworks' names for these attributes.
_PARAMETERS = ("alpha", "beta", "spike_threshold", "tau", "threshold", "v_reset", "v_threshold")
_STATES = ("i_syn", "mem", "spk", "syn", "v", "v_mem")


@dataclass(frozen=True)
class NeuronModule:
    """What one module of neurons computes."""

    neuron: SteppedNeuron
    axes: Axes
    # Given what a call returned: the voltages that users can read, of all its steps or of the last.
    membranes: Callable[[Any], list[Any]] = lambda _: []
    drive: Callable[[Tensor], Tensor] | None = None  # the module's own weights on its input
    feedback: Callable[[Tensor], Tensor] | None = None  # its own weights on its spikes of the step before
    feedback_starts_late: bool = False  # whether the bias of those is missing in step 0
    output_gain: Array | float = 1.0
    synapses: SteppedNeuron | None = None  # where each neuron sums several currents: those, which lie side by side
    held_for: int = 0  # if not 0, a call's input has no axis of time, and lasts for so many steps
    dt: float | None = None  # seconds, if the framework has a step
    # Each writes a decay a step back into the module's own parameter: that of "v", or of "i".
    decay_setters: Mapping[str, DecaySetter] = field(default_factory=dict)


def read_neurons(module: Any) -> NeuronModule | None:
    """None if the module holds no neurons of its own. Raises `NotSupported` for neurons of another class."""
    for kind in type(module).__mro__:
        package, _ = _name_of(kind)
        reader = _READERS.get((package, kind.__name__))
        if reader:
            return reader(module)
        if (package, kind.__name__) in _OTHER_NEURONS:
            known = ", ".join(name for owner, name in _READERS if owner == package)
            raise NotSupported(f"{package}'s {type(module).__name__}", f"of its neurons, axonc reads {known}")
    return None


def is_a(module: Any, name: str) -> bool:
    return any(kind.__name__ == name for kind in type(module).__mro__)


def _is_of(module: Any, package: str, name: str) -> bool:
    return (package, name) in map(_name_of, type(module).__mro__)


def _name_of(kind: type) -> tuple[str, str]:
    return kind.__module__.partition(".")[0], kind.__name__


def overrides_methods(module: Any) -> bool:
    """Whether it is of a user's subclass of known neurons, which may then step otherwise than its base."""
    kinds = type(module).__mro__
    if not any(_name_of(kind) in _READERS for kind in kinds):
        return False
    own = takewhile(lambda kind: _name_of(kind)[0] not in conventions.FRAMEWORKS, kinds)
    return any(callable(member) and name != "__init__" for kind in own for name, member in vars(kind).items())


def is_delay(module: Any) -> bool:
    return _is_of(module, "spikingjelly", "Delay")


def is_stateless(module: Any) -> bool:
    return _is_of(module, "norse", "SNNCell") or _is_of(module, "norse", "SNNRecurrentCell")


def step_axes(module: Any) -> Axes:
    """Of a module of SpikingJelly."""
    return "time first" if module.step_mode == "m" else "one step"


def settable_tensors(module: Any) -> tuple[list[Tensor], list[Tensor]]:
    """The parameters and the states of neurons that a module's own code may overwrite between calls."""

    def tensors(names: tuple[str, ...]) -> list[Tensor]:
        held = vars(module) | module._buffers | getattr(module, "_memories", {})
        return [held[name] for name in names if isinstance(held.get(name), torch.Tensor)]

    return tensors(_PARAMETERS), tensors(_STATES)


def _optional(values: Any) -> Array | None:
    return None if values is None else as_floats(values)


def _setter(owner: Any, name: str, from_decay: Callable[[Array], Array] = lambda decay: decay) -> DecaySetter:
    """Writes into a tensor or a number. Neurons that shared a value get their mean, so that its shape stays."""

    def write(decays: Array) -> None:
        old = getattr(owner, name)
        with np.errstate(divide="ignore"):
            values = torch.tensor(from_decay(decays))
        if not isinstance(old, torch.Tensor):
            setattr(owner, name, float(values.mean()))
        elif old.numel() == values.numel():
            old.data = values.reshape(old.shape).to(old.dtype)
        else:
            old.data = (
                (values.sum_to_size(old.shape or (1,)) * old.numel() / values.numel()).reshape(old.shape).to(old.dtype)
            )

    return write


def _snntorch(module: Any) -> NeuronModule:
    if module.inhibition or module.state_quant:
        raise NotSupported("a neuron with snnTorch's `inhibition` or `state_quant`", "turn that option off")
    resets: tuple[Reset, ...] = ("subtract", "zero", "none")
    if is_a(module, "Alpha"):
        alpha, beta, threshold = map(as_floats, (module.alpha, module.beta, module.threshold))
        neuron = conventions.snntorch_alpha(alpha, beta, threshold, reset=resets[int(module.reset_mechanism_val)])
        return NeuronModule(neuron, "one step", membranes=lambda _: [module.mem])
    has_current = hasattr(module, "alpha")
    is_lapicque = is_a(module, "Lapicque")
    beta = 1 - as_floats(module.time_step) / as_floats(module.R * module.C) if is_lapicque else as_floats(module.beta)
    neuron = conventions.snntorch(
        beta,
        as_floats(module.threshold),
        alpha=as_floats(module.alpha) if has_current else None,
        reset=resets[int(module.reset_mechanism_val)],
        reset_delay=is_lapicque or is_a(module, "RSynaptic") or module.reset_delay,
        is_leaky=is_a(module, "Leaky"),
    )
    setters = {"v": _setter(module, "beta"), "i": _setter(module, "alpha")}
    if is_lapicque:
        neuron = replace(neuron, v_keep=beta, v_gain=as_floats(module.time_step) / as_floats(module.C))
        setters = {}
    return NeuronModule(
        neuron,
        "one step",
        membranes=lambda _: [module.mem],
        feedback=getattr(module, "recurrent", None),
        output_gain=as_floats(module.graded_spikes_factor),
        decay_setters=setters,
    )


def _snntorch_parallel(module: Any) -> NeuronModule:
    """`LeakyParallel` is an RNN with a ReLU, whose recurrent weights hold the decays. It has no reset."""
    rnn = module.rnn
    keep = rnn.weight_hh_l0.diagonal()
    if not torch.equal(rnn.weight_hh_l0, keep.diag()):
        raise NotSupported("a LeakyParallel whose voltages feed each other", "leave weight_hh_enable off")
    bias = rnn.bias_ih_l0 + rnn.bias_hh_l0 if rnn.bias else None
    firing = Firing(as_floats(module.threshold), fires_on_tie=False, reset="none", reset_value=0.0)
    return NeuronModule(
        SteppedNeuron(v_keep=as_floats(keep), firing=firing, floor=0.0),
        "time first",
        drive=lambda x: linear(x, rnn.weight_ih_l0, bias),
        output_gain=as_floats(module.graded_spikes_factor),
    )


def _norse_encoder(module: Any) -> NeuronModule:
    """`ConstantCurrentLIFEncoder`: neurons without a synaptic current, which start at 0."""
    p = module.p
    neuron = conventions.norse(
        as_floats(p.tau_mem_inv) * module.dt,
        v_leak=as_floats(p.v_leak),
        v_th=as_floats(p.v_th),
        v_reset=as_floats(p.v_reset),
    )
    return NeuronModule(replace(neuron, v_start=0.0), "time first", held_for=module.seq_length, dt=module.dt)


def _norse(module: Any) -> NeuronModule:
    p = getattr(module.p, "lif", module.p)  # a refractory neuron wraps a plain one

    def share(name: str) -> Array | None:
        return as_floats(getattr(p, name)) * module.dt if hasattr(p, name) else None

    def inverse_time_setter(name: str) -> DecaySetter:
        return _setter(p, name, lambda decay: (1 - decay) / module.dt)

    reset_method = getattr(getattr(p, "reset_method", None), "__name__", "")
    neuron = conventions.norse(
        share("tau_mem_inv"),
        syn_share=share("tau_syn_inv"),
        v_leak=as_floats(getattr(p, "v_leak", 0)),
        v_th=_optional(getattr(p, "v_th", None)),
        v_reset=as_floats(getattr(p, "v_reset", 0)),
        reset="subtract" if reset_method == "reset_subtract" else "zero",
    )
    adapt_share = share("tau_adapt_inv")
    if adapt_share is not None:
        neuron = conventions.norse_adaptive(neuron, adapt_share, as_floats(p.beta), b_start=as_floats(p.v_th))
    if neuron.firing and hasattr(module.p, "rho_reset"):
        neuron = replace(neuron, firing=replace(neuron.firing, silent_steps=math.ceil(module.p.rho_reset)))

    def membranes(result: Any) -> list[Any]:
        return [getattr(result[1], "lif", result[1]).v]

    return NeuronModule(
        neuron,
        "time first" if is_a(module, "SNN") or is_a(module, "SNNRecurrent") else "one step",
        membranes,
        drive=_through(getattr(module, "input_weights", None)),
        feedback=_through(getattr(module, "recurrent_weights", None)),
        dt=module.dt,
        decay_setters={
            state: inverse_time_setter(name)
            for state, name in (("v", "tau_mem_inv"), ("i", "tau_syn_inv"))
            if hasattr(p, name)
        },
    )


def _through(weights: Tensor | None) -> Callable[[Tensor], Tensor] | None:
    return None if weights is None else lambda x: linear(x, weights)


def _sinabs(module: Any) -> NeuronModule:
    adapts = is_a(module, "ALIF")
    threshold = module.b0 if adapts else module.spike_threshold
    subtracts = is_a(module.reset_fn, "MembraneSubtract")
    neuron = conventions.sinabs(
        as_floats(module.alpha_mem_calculated),
        as_floats(threshold) if module.spike_fn else None,
        alpha_syn=_optional(module.alpha_syn_calculated),
        norm_input=module.norm_input,
        most_spikes=_sinabs_most_spikes(module.spike_fn),
        reset="subtract" if subtracts else "zero",
        reset_value=_optional(getattr(module.reset_fn, "subtract_value" if subtracts else "reset_value", None)),
        min_v_mem=_optional(module.min_v_mem),
    )
    if adapts:
        adaptation = as_floats(module.alpha_adapt_calculated), as_floats(module.adapt_scale)
        neuron = conventions.sinabs_adaptive(neuron, *adaptation)

    setters = {}
    for state, part in (("v", "mem"), ("i", "syn")):
        if module.train_alphas:
            setters[state] = _setter(module, f"alpha_{part}")
        elif getattr(module, f"tau_{part}", None) is not None:
            setters[state] = _setter(module, f"tau_{part}", lambda decay: -1 / np.log(decay))
    return NeuronModule(
        neuron,
        "folded" if is_a(module, "SqueezeMixin") else "batch first",
        membranes=lambda _: [module.v_mem, module.recordings.get("v_mem")],
        feedback=getattr(module, "rec_connect", None),
        feedback_starts_late=True,
        decay_setters=setters,
    )


def _sinabs_most_spikes(spike_fn: Any) -> int:
    if getattr(spike_fn, "__name__", "") == "SingleSpike":
        return 1
    return int(getattr(spike_fn, "max_num_spikes_per_bin", None) or MOST_SPIKES)


def _spikingjelly(module: Any) -> NeuronModule:
    tau = getattr(module, "tau", None)
    setters = {"v": _setter(module, "tau", lambda decay: 1 / (1 - decay))} if tau else {}
    if is_a(module, "ParametricLIFNode"):
        tau = 1 / as_floats(module.w.sigmoid())
        setters = {"v": _setter(module, "w", lambda decay: np.log((1 - decay) / decay))}
    if is_a(module, "CUBALIFNode"):
        neuron = conventions.spikingjelly_current_based(
            module.c_decay, module.v_decay, module.v_threshold, module.v_reset
        )
        setters = {"v": _setter(module, "v_decay"), "i": _setter(module, "c_decay")}
    else:
        # An infinite threshold is the usual way to get a layer that is read by its voltage.
        threshold = module.v_threshold if math.isfinite(module.v_threshold) else None
        decay_input = getattr(module, "decay_input", True)
        neuron = conventions.spikingjelly(threshold, module.v_reset, tau=tau, decay_input=decay_input)
    return NeuronModule(
        neuron,
        step_axes(module),
        membranes=lambda _: [module.v, getattr(module, "v_seq", None)],
        decay_setters=setters,
    )


def _spikingjelly_filter(module: Any) -> NeuronModule:
    tau = 1 / as_floats(module.w.sigmoid()) if module.learnable else module.tau
    return NeuronModule(conventions.spikingjelly_filter(tau), step_axes(module))


def _rockpool(module: Any) -> NeuronModule:
    if float(module.noise_std):
        raise NotSupported("a neuron with Rockpool's `noise_std`", "set it to 0")

    def time_setter(name: str) -> DecaySetter:
        return _setter(module, name, lambda decay: -module.dt / np.log(decay))

    if is_a(module, "ExpSynTorch"):
        synapse = conventions.rockpool_synapse(np.exp(-module.dt / as_floats(module.tau)))
        return NeuronModule(synapse, "batch first", dt=module.dt, decay_setters={"v": time_setter("tau")})

    threshold = as_floats(module.threshold)
    more: dict[str, Any] = {"bias": as_floats(module.bias), "most_spikes": int(module.max_spikes_per_dt)}
    if is_a(module, "LIFNeuronTorch"):
        neuron = conventions.rockpool(np.exp(-module.dt / as_floats(module.tau_mem)), threshold, **more)
        return NeuronModule(neuron, "batch first", dt=module.dt, decay_setters={"v": time_setter("tau_mem")})

    setters = {
        "taus": {"v": time_setter("tau_mem"), "i": time_setter("tau_syn")},
        "decays": {"v": _setter(module, "alpha"), "i": _setter(module, "beta")},
        "bitshifts": {
            state: _setter(module, name, lambda decay: -np.log2(1 - decay))
            for state, name in (("v", "dash_mem"), ("i", "dash_syn"))
        },
    }
    beta = np.broadcast_to(as_floats(module.beta), (module.size_out, module.n_synapses)).ravel()
    has_one_current = module.n_synapses == 1
    neuron = conventions.rockpool(as_floats(module.alpha), threshold, beta=beta if has_one_current else None, **more)
    if is_a(module, "aLIFTorch"):
        neuron = conventions.rockpool_adaptive(neuron, as_floats(module.gamma), as_floats(module.w_ahp))
    return NeuronModule(
        neuron,
        "batch first",
        membranes=lambda _: [module._record_dict.get("vmem")],
        feedback=_through(module.w_rec.T if module.w_rec.any() else None),
        synapses=None if has_one_current else conventions.rockpool_synapse(beta),
        dt=module.dt,
        decay_setters=setters[module.leak_mode],
    )


_CLASSES = {
    ("snntorch", _snntorch): "Leaky RLeaky Synaptic RSynaptic Lapicque Alpha",
    ("snntorch", _snntorch_parallel): "LeakyParallel",
    ("norse", _norse_encoder): "ConstantCurrentLIFEncoder",
    ("norse", _norse): (
        "LIFCell LIF LIFRecurrentCell LIFRecurrent LIFBoxCell LICell LI LILinearCell LIBoxCell IAFCell IAF "
        "LSNNCell LSNN LSNNRecurrentCell LSNNRecurrent LIFRefracCell LIFRefracRecurrentCell"
    ),
    ("sinabs", _sinabs): "LIF ALIF",
    ("spikingjelly", _spikingjelly): "IFNode LIFNode ParametricLIFNode CUBALIFNode SimpleIFNode SimpleLIFNode",
    ("spikingjelly", _spikingjelly_filter): "SynapseFilter",
    ("rockpool", _rockpool): "LIFTorch aLIFTorch LIFNeuronTorch ExpSynTorch",
}
_READERS = {(package, name): reader for (package, reader), names in _CLASSES.items() for name in names.split()}
# The bases of the frameworks' other neurons.
_OTHER_NEURONS = {
    ("snntorch", "SpikingNeuron"),
    *(("norse", name) for name in ("SNNCell", "SNN", "SNNRecurrentCell", "SNNRecurrent")),
    ("sinabs", "StatefulLayer"),
    ("spikingjelly", "BaseNode"),
    ("rockpool", "LIFBaseTorch"),
}
