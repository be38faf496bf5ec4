"""NEST's reset of an adaptive exponential neuron, which happens within the step.

The library's neuron is reset when the step ends. Until then its voltage is taken to stay at the peak, which drives the
adaptation current up. NEST's solver stops at the peak, resets the neuron, and integrates the rest of the step from
there. The difference is small for one spike, but it adds up, and after some spikes the two are a step apart.

The upswing is capped at the peak, so beyond it the voltage rises at a steady slope. Its overshoot therefore tells how
much of the step was left. For that time the reset takes back the slopes of the peak, and gives those of the new state.
"""

from dataclasses import replace
from functools import cache

from axonc.compiler.ir.expr import clip, select, substitute
from axonc.compiler.ir.model import DT, Model

# Volts. NEST's solver looks only at the ends of its own substeps, and so typically passes the peak by this much.
_UNNOTICED = 0.08e-3


@cache
def resetting_within_step(model: Model) -> Model:
    """`model` has the states `v` and `w`, and the parameter `v_peak`."""
    assert model.dynamics is not None
    assert model.hold is not None
    slopes = model.dynamics.derivatives
    peak = model.var("v_peak")
    at_peak = {name: substitute(slopes[name], {"v": peak}) for name in ("v", "w")}
    after_reset = {name: substitute(slopes[name], model.reset) for name in ("v", "w")}

    overshoot = model.var("v") - peak - _UNNOTICED
    time_left = select(at_peak["v"] > 0, clip(overshoot / at_peak["v"], 0.0, DT), 0.0)
    is_refractory = model.hold.steps > 0
    v = model.reset["v"] + select(is_refractory, 0.0, time_left * after_reset["v"])
    w = model.reset["w"] + time_left * (after_reset["w"] - at_peak["w"])
    return replace(model, reset={"v": v, "w": w})
