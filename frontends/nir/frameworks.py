"""Reads a NIR graph as the framework that exported it means it.

An exporter writes its neurons' parameters into NIR's fields, but NIR's equations are not the framework's. So each
function here undoes one exporter, back to the framework's own parameters. `frameworks/conventions.py` does the rest.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from axonc.compiler.diagnostics import InputError, note, suggest
from axonc.compiler.ir.types import Array
from axonc.frontends.frameworks import conventions
from axonc.frontends.frameworks.neuron import MOST_SPIKES, Reset, SteppedNeuron
from axonc.frontends.nir.graph import INPUT, OUTPUT, STEPPED, Graph, Node
from axonc.frontends.nir.neurons import OLD_DEFAULTS, RESETS, neuron_fields

STANDARD = "nir"  # in place of a framework: NIR's own meaning
READINGS = (*conventions.FRAMEWORKS, STANDARD)
# In seconds: the step that each exporter assumes unless it is told another. sinabs counts time in steps.
EXPORTER_DT = {"snntorch": 1e-4, "norse": 1e-3, "sinabs": 1.0, "spikingjelly": 1e-4, "rockpool": 1e-3}
_LONGEST_NORSE_TAU = 1.0  # seconds


@dataclass(frozen=True)
class Choices:
    """What a file cannot say of one node. None leaves the framework's default."""

    reset: Reset | None = None
    spikes: str | None = None  # "one" or "several" in a step
    reset_delay: bool | None = None  # of snnTorch
    norm_input: bool | None = None  # of sinabs
    floor: float | None = None  # the least that v can be

    def most_spikes(self, default: int) -> int:
        return {"one": 1, "several": MOST_SPIKES, None: default}[self.spikes]


_WORDS: dict[str, Mapping[str, Any]] = {
    "reset": {word: word for word in RESETS},
    "spikes": {"one": "one", "several": "several"},
    "reset_delay": {"true": True, "false": False},
    "norm_input": {"true": True, "false": False},
}
_ONLY_FOR = {"reset_delay": "snntorch", "norm_input": "sinabs"}


def node_choices(graph: Graph, framework: str, reset: Reset | None, params: Mapping[str, object]) -> dict[str, Choices]:
    """For each node with neurons. `params` has the choices for single nodes, as {"NODE.reset": "none"}."""
    choices = {name: Choices(reset) for name, node in graph.nodes.items() if neuron_fields(node.type)}
    options = [field.name for field in fields(Choices)]
    for key, given in params.items():
        name, _, option = key.rpartition(".")
        if name not in choices or option not in options:
            known = [f"{node}.{option}" for node in choices for option in options]
            raise InputError(f"a NIR file has no params, and '{key}' is no choice for a node", help=suggest(key, known))
        if option != "reset" and framework == STANDARD:
            raise InputError(f"'{key}' is a choice of the training frameworks", help="name yours with --from")
        if _ONLY_FOR.get(option, framework) != framework:
            raise InputError(f"'{key}' is a choice of {_ONLY_FOR[option]}, not of {framework}", help="leave it out")
        choices[name] = replace(choices[name], **{option: _chosen_value(key, option, given)})
    return choices


def _chosen_value(key: str, option: str, given: Any) -> Any:
    if option not in _WORDS:
        try:
            return float(given)
        except (TypeError, ValueError):
            raise InputError(f"'{key}' is a number, not {given!r}") from None
    word = str(given).lower()
    if word not in _WORDS[option]:
        raise InputError(f"'{key}' is {' or '.join(_WORDS[option])}, not '{given}'", help=suggest(word, _WORDS[option]))
    return _WORDS[option][word]


def exporter_dt(graph: Graph, framework: str) -> float:
    """Rockpool's files tell their step, as r = (tau / dt) exp(-dt / tau). The others are taken to have the default."""
    leaky = [node for node in graph.nodes.values() if "v_leak" in neuron_fields(node.type)]
    if framework != "rockpool" or not leaky:
        return EXPORTER_DT[framework]
    from scipy.special import lambertw

    tau = _tau(leaky[0]).flat[0]
    gain = leaky[0].numbers("r").flat[0]
    if tau <= 0 or gain <= 0:
        raise leaky[0].error("its time constant and its r must be above 0", "check --from")
    return float(f"{tau * lambertw(1 / gain).real:.5g}")


def as_framework_means(graph: Graph, framework: str, dt: float, choices: Mapping[str, Choices]) -> Graph:
    """The graph, with each of its neurons replaced by the framework's own."""
    nodes = dict(graph.nodes)
    for name, chosen in choices.items():
        node = nodes[name]
        neuron = _READERS[framework](node, graph, dt, chosen)
        if neuron is None:
            raise node.error(f"{framework}'s exporter writes no such node", "check --from, or give --from nir")
        if neuron.firing:
            most_spikes = chosen.most_spikes(neuron.firing.most_spikes)
            neuron = replace(neuron, firing=replace(neuron.firing, most_spikes=most_spikes))
        if chosen.floor is not None:
            neuron = replace(neuron, floor=chosen.floor)
        if chosen.reset == "none" and is_last(graph, name):
            neuron = neuron.membrane()
        nodes[name] = replace(
            node, type=STEPPED, written_type=node.type, fields={"neuron": neuron, "stored_shape": _stored_shape(node)}
        )
    return Graph(_without_leading_axes(nodes, framework), graph.edges, graph.metadata)


def is_last(graph: Graph, name: str) -> bool:
    return all(graph.nodes[following].type == OUTPUT for following in graph.after[name])


def _stored_shape(node: Node) -> tuple[int, ...]:
    shapes = [np.shape(node.fields[name]) for name in neuron_fields(node.type) if name in node.fields]
    return max(shapes, key=np.prod, default=()) or (1,)


def _without_leading_axes(nodes: dict[str, Node], framework: str) -> dict[str, Node]:
    """Rockpool stores the shape of the sample that it was exported with, batch and time included."""
    if framework != "rockpool":
        return nodes
    for name, node in nodes.items():
        if node.type in (INPUT, OUTPUT) and "shape" in node.fields:
            nodes[name] = replace(node, fields={"shape": np.array(node.sizes("shape")[-1:])})
    return nodes


def _tau(node: Node) -> Array:
    return node.numbers("tau_mem" if "tau_mem" in neuron_fields(node.type) else "tau")


def _positive(node: Node, values: Array) -> Array:
    if values.min() <= 0:
        raise node.error(f"a time constant is {values.min():g}, and must be above 0", "check --from")
    return values


def _optional(node: Node, name: str) -> Array | None:
    """A field, or None if nodes of this type have none."""
    return node.numbers(name, OLD_DEFAULTS.get(name)) if name in neuron_fields(node.type) else None


def _snntorch(node: Node, graph: Graph, dt: float, chosen: Choices) -> SteppedNeuron | None:
    """It writes tau = dt / (1 - beta) without clamping beta, so tau may be infinite or negative."""
    if node.type not in ("LIF", "CubaLIF"):
        return None

    def decay(name: str) -> Array:
        tau = node.numbers(name, may_be_infinite=True)
        if not tau.all():
            raise node.error(f"its {name} is 0", "check --from")
        # The exporter's own precision gives back the decay that was trained.
        return (1 - dt / tau).astype(np.float32).astype(float)

    has_current = node.type == "CubaLIF"
    # A recurrent class is exported as a neuron with a loop through one weight node of the same name.
    own_prefix = node.name.rpartition(".")[0] + "."
    is_recurrent = any(
        other.startswith(own_prefix) and node.name in graph.after[other] for other in graph.after[node.name]
    )
    # `RSynaptic` always resets late.
    reset_delay = chosen.reset_delay is not False or (is_recurrent and has_current)
    return conventions.snntorch(
        decay("tau_mem" if has_current else "tau"),
        node.numbers("v_threshold"),
        alpha=decay("tau_syn") if has_current else None,
        reset=chosen.reset or "subtract",
        reset_delay=reset_delay,
        is_leaky=not has_current and not is_recurrent,
    )


def _norse(node: Node, graph: Graph, dt: float, chosen: Choices) -> SteppedNeuron | None:
    """It writes each time constant multiplied by dt, which its early versions did not."""
    if node.type in ("I", "Threshold"):
        return None
    mem_share = None
    syn_share = None
    if node.type != "IF":
        tau = _positive(node, _tau(node))
        factor = dt
        if dt < 1 and tau.min() / dt > _LONGEST_NORSE_TAU:
            note(f"the time constants of '{node.name}' are in seconds, as early versions of Norse wrote them")
            factor = 1.0
        mem_share = dt * factor / tau
        if "tau_syn" in neuron_fields(node.type):
            syn_share = dt * factor / _positive(node, node.numbers("tau_syn"))
    v_leak = _optional(node, "v_leak")
    return conventions.norse(
        mem_share,
        syn_share=syn_share,
        v_leak=0.0 if v_leak is None else v_leak,
        v_th=_optional(node, "v_threshold"),
        v_reset=node.numbers("v_reset", 0),
        reset=chosen.reset or "zero",
    )


def _sinabs(node: Node, graph: Graph, dt: float, chosen: Choices) -> SteppedNeuron | None:
    """Its time constants count steps, whatever dt is. Only its `LIF` scales the input by default."""
    if node.type not in ("IF", "LIF", "LI"):
        return None
    alpha_mem = 1.0 if node.type == "IF" else np.exp(-1 / _positive(node, _tau(node)))
    norm_input = node.type == "LIF" if chosen.norm_input is None else chosen.norm_input
    threshold = _optional(node, "v_threshold")
    return conventions.sinabs(alpha_mem, threshold, norm_input=norm_input, reset=chosen.reset or "subtract")


def _spikingjelly(node: Node, graph: Graph, dt: float, chosen: Choices) -> SteppedNeuron | None:
    """It writes tau in seconds. r is 1 if the input decays, and otherwise tau in steps."""
    if node.type not in ("IF", "LIF", "CubaLIF"):
        return None
    threshold = node.numbers("v_threshold")
    v_reset = None if chosen.reset == "subtract" else node.numbers("v_reset", 0)
    if node.type == "IF":
        neuron = conventions.spikingjelly(threshold, v_reset)
    elif node.type == "LIF":
        decay_input = bool((node.numbers("r") == 1).all())
        tau = _positive(node, _tau(node)) / dt
        neuron = conventions.spikingjelly(
            threshold, v_reset, tau=tau.astype(np.float32).astype(float), decay_input=decay_input
        )
    else:
        c_decay, v_decay = (1 - dt / _positive(node, node.numbers(name)) for name in ("tau_syn", "tau_mem"))
        neuron = conventions.spikingjelly_current_based(c_decay, v_decay, threshold, v_reset)
    if chosen.reset == "none" and neuron.firing:
        return replace(neuron, firing=replace(neuron.firing, reset="none"))
    return neuron


def _rockpool(node: Node, graph: Graph, dt: float, chosen: Choices) -> SteppedNeuron | None:
    """It writes time constants in seconds, and leaves out the neurons' bias."""
    if node.type not in ("LI", "LIF", "CubaLIF"):
        return None
    alpha = np.exp(-dt / _positive(node, _tau(node)))
    if node.type == "LI":
        return conventions.rockpool_synapse(alpha)
    beta = np.exp(-dt / _positive(node, node.numbers("tau_syn"))) if node.type == "CubaLIF" else None
    return conventions.rockpool(alpha, node.numbers("v_threshold"), beta=beta, reset=chosen.reset or "subtract")


_READERS: dict[str, Callable[[Node, Graph, float, Choices], SteppedNeuron | None]] = {
    "snntorch": _snntorch,
    "norse": _norse,
    "sinabs": _sinabs,
    "spikingjelly": _spikingjelly,
    "rockpool": _rockpool,
}
