"""How each framework's parameters become a `SteppedNeuron`. The arguments have the framework's own names and defaults.

These follow snnTorch 1.0, Norse 1.1, sinabs 3.1, SpikingJelly 2.0 and Rockpool 3.1, and are tested against them.
"""

from dataclasses import replace

import numpy as np

from axonc.frontends.frameworks.neuron import (
    MOST_SPIKES,
    Adaptation,
    AfterCurrent,
    Current,
    Firing,
    Reset,
    SteppedNeuron,
    Values,
)

FRAMEWORKS = ("snntorch", "norse", "sinabs", "spikingjelly", "rockpool")


def snntorch(
    beta: Values,
    threshold: Values,
    *,
    alpha: Values | None = None,
    reset: Reset = "subtract",
    reset_delay: bool = True,
    is_leaky: bool = False,
) -> SteppedNeuron:
    """`Leaky`, `Synaptic` and their recurrent forms. They clamp their decays, and by default reset a step late.

    A late reset to zero also discards that step's input, in every class but `Leaky`.
    """
    firing = Firing(
        threshold,
        fires_on_tie=False,
        reset=reset,
        reset_value=threshold if reset == "subtract" else 0.0,
        resets_late=reset_delay and reset != "none",
        silent_steps=int(reset == "zero" and reset_delay and not is_leaky),
        doubles_threshold=reset == "subtract" and not reset_delay,
    )
    current = None if alpha is None else Current(np.clip(alpha, 0, 1))
    return SteppedNeuron(v_keep=np.clip(beta, 0, 1), current=current, firing=firing)


def snntorch_alpha(alpha: Values, beta: Values, threshold: Values, reset: Reset = "zero") -> SteppedNeuron:
    """`Alpha`, whose v is the difference of two currents. With no reset, it is a membrane with a late current."""
    slow = np.clip(alpha, 0, 1)
    fast = np.clip(beta, 0, 1)
    with np.errstate(divide="ignore"):
        gain = np.log(slow) / (np.log(fast) - np.log(slow)) + 1
    firing = Firing(threshold, False, reset, threshold if reset == "subtract" else 0.0, resets_late=reset != "none")
    if reset == "none":
        return SteppedNeuron(fast, gain * (slow - fast), current=Current(slow, is_late=True), firing=firing)
    return SteppedNeuron(v_gain=gain, current=Current(slow), opposed_keep=fast, firing=firing)


def norse(
    mem_share: Values | None,
    *,
    syn_share: Values | None = None,
    v_leak: Values = 0.0,
    v_th: Values | None = None,
    v_reset: Values = 0.0,
    reset: Reset = "zero",
) -> SteppedNeuron:
    """Euler steps, in which an input adds to the current at full size. A share is dt times an inverse time constant.

    Without `mem_share` it is `IAFCell`, and without `v_th` a leaky integrator.
    """
    firing = None
    if v_th is not None:
        firing = Firing(v_th, fires_on_tie=False, reset=reset, reset_value=v_th if reset == "subtract" else v_reset)
    if mem_share is None:
        return SteppedNeuron(v_start=v_reset, firing=firing)
    current = None if syn_share is None else Current(1 - syn_share)
    return SteppedNeuron(1 - mem_share, mem_share, mem_share * v_leak, v_leak, current, firing)


def norse_adaptive(plain: SteppedNeuron, adapt_share: Values, beta: Values, b_start: Values) -> SteppedNeuron:
    """`LSNNCell`: its input reaches v a step late, and its threshold b relaxes to `v_th`."""
    assert plain.current and plain.firing
    adaptation = Adaptation(keep=1 - adapt_share, jump=beta, start=b_start - plain.firing.threshold)
    firing = replace(plain.firing, adaptation=adaptation)
    return replace(plain, current=plain.current._replace(is_late=True), firing=firing)


def sinabs(
    alpha_mem: Values,
    spike_threshold: Values | None,
    *,
    alpha_syn: Values | None = None,
    norm_input: bool = False,
    most_spikes: int = MOST_SPIKES,
    reset: Reset = "subtract",
    reset_value: Values | None = None,
    min_v_mem: Values | None = None,
) -> SteppedNeuron:
    """`IAF`, `LIF` and `ExpLeak`. The decays are exponential, a tie fires, and a step can have several spikes."""
    neuron = SteppedNeuron(
        v_keep=alpha_mem,
        v_gain=1 - alpha_mem if norm_input else 1.0,
        current=None if alpha_syn is None else Current(alpha_syn, gain=alpha_syn),
        floor=min_v_mem,
    )
    if spike_threshold is None:
        return neuron
    if reset == "subtract":
        lowered_by = spike_threshold if reset_value is None else reset_value
        return replace(neuron, firing=Firing(spike_threshold, True, reset, lowered_by, most_spikes))
    # `MembraneReset` adds its value to v at the end of every step, with or without a spike.
    added = 0.0 if reset_value is None else reset_value
    firing = Firing(spike_threshold, True, reset, 0.0, most_spikes)
    floor = None if min_v_mem is None else min_v_mem - added
    return replace(neuron, v_drive=alpha_mem * added, v_start=-added, firing=firing, floor=floor)


def sinabs_adaptive(plain: SteppedNeuron, alpha_adapt: Values, adapt_scale: Values) -> SteppedNeuron:
    """`ALIF`. A spike raises the next step's threshold before it decays, and the input's norm acts on the current."""
    assert plain.firing
    jump = adapt_scale * (1 - alpha_adapt) / alpha_adapt
    subtracts_threshold = plain.firing.reset_value is plain.firing.threshold
    adaptation = Adaptation(alpha_adapt, jump, raises_reset=subtracts_threshold)
    adapting = replace(plain, firing=replace(plain.firing, adaptation=adaptation))
    if plain.current is None:
        return adapting
    current = Current(plain.current.keep * plain.v_gain, plain.current.gain * plain.v_gain)
    return replace(adapting, current=current, v_gain=1.0)


def spikingjelly(
    v_threshold: Values | None,
    v_reset: Values | None = 0.0,
    *,
    tau: Values | None = None,
    decay_input: bool = True,
) -> SteppedNeuron:
    """`IFNode`, and with `tau` (in steps) `LIFNode`. A tie fires. Without `v_reset`, a spike subtracts."""
    rest = 0.0 if v_reset is None else v_reset
    firing = None
    if v_threshold is not None and v_reset is None:
        firing = Firing(v_threshold, fires_on_tie=True, reset="subtract", reset_value=v_threshold)
    elif v_threshold is not None:
        firing = Firing(v_threshold, fires_on_tie=True, reset="zero", reset_value=rest)
    if tau is None:
        return SteppedNeuron(v_start=rest, firing=firing)
    return SteppedNeuron(1 - 1 / tau, 1 / tau if decay_input else 1.0, rest / tau, rest, firing=firing)


def spikingjelly_current_based(
    c_decay: Values, v_decay: Values, v_threshold: Values, v_reset: Values | None
) -> SteppedNeuron:
    """`CUBALIFNode`."""
    return replace(spikingjelly(v_threshold, v_reset), v_keep=v_decay, current=Current(c_decay))


def spikingjelly_filter(tau: Values) -> SteppedNeuron:
    """`SynapseFilter`, which does not decay in a step with a spike."""
    return SteppedNeuron(v_keep=1 - 1 / tau, input_stops_leak=True)


def rockpool(
    alpha: Values,
    threshold: Values,
    *,
    beta: Values | None = None,
    bias: Values = 0.0,
    most_spikes: int = MOST_SPIKES,
    reset: Reset = "subtract",
) -> SteppedNeuron:
    """`LIFTorch`, whose current decays once before it reaches v; and without `beta`, `LIFNeuronTorch`."""
    firing = Firing(threshold, True, reset, threshold if reset == "subtract" else 0.0, most_spikes)
    current = None if beta is None else Current(beta, gain=beta)
    return SteppedNeuron(v_keep=alpha, v_drive=bias, current=current, firing=firing)


def rockpool_adaptive(plain: SteppedNeuron, gamma: Values, w_ahp: Values) -> SteppedNeuron:
    """`aLIFTorch`. Each spike adds `w_ahp` to a current, which decays once before it reaches v."""
    assert plain.firing
    return replace(plain, firing=replace(plain.firing, after_current=AfterCurrent(gamma, w_ahp)))


def rockpool_synapse(beta: Values) -> SteppedNeuron:
    """`ExpSynTorch`."""
    return SteppedNeuron(v_keep=beta, v_gain=beta)
