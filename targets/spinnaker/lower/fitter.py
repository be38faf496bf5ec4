"""Fits standard neurons to the populations of a network, in view of the input and the rules that each one gets."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from axonc.compiler.ir.network import Network, Population
from axonc.targets.spinnaker.format.catalogue import STANDARD
from axonc.targets.spinnaker.hardware import Profile
from axonc.targets.spinnaker.lower.calibration import SIGNS, InputMeter
from axonc.targets.spinnaker.lower.plasticity import (
    amplitudes,
    drift_correction,
)
from axonc.targets.spinnaker.lower.receptors import NotStandard, Uses
from axonc.targets.spinnaker.lower.standard import Fit, Tuning, fit_standard
from axonc.targets.spinnaker.lower.standard_rules import side_of, unit_for
from axonc.targets.spinnaker.lower.timing_rule import TimingRule
from axonc.targets.spinnaker.lower.weights import GOOD_STEP, PortInput


def receptor_of(rule: TimingRule, fit: Fit) -> str:
    channel = (rule.projection.port, side_of(rule))
    return next(name for name, own in fit.channels.items() if own[:2] == channel)


class Fitter:
    def __init__(
        self,
        network: Network,
        port_inputs: Mapping[tuple[str, str], PortInput],
        rules_onto: Mapping[str, Sequence[TimingRule]],
        meter: InputMeter,
        profile: Profile,
    ) -> None:
        self.network = network
        self.port_inputs = port_inputs
        self.rules_onto = rules_onto
        self.meter = meter
        self.profile = profile
        self._fits: dict[object, Fit | NotStandard] = {}

    def rates_of(self, rule: TimingRule) -> tuple[float, float]:
        source, target = (self.meter.rates_of(end).mean() for end in (rule.projection.pre, rule.projection.post))
        return float(source), float(target)

    def _uses(self, population: Population) -> Uses:
        arriving = {port: self.port_inputs[population.name, port] for port in population.model.ports}
        magnitudes = [own.magnitudes for own in arriving.values()]
        return Uses(
            typical=min((typical for typical, _ in magnitudes if typical), default=0.0),
            greatest=max((greatest for _, greatest in magnitudes), default=0.0),
            channels=frozenset(
                (port, side) for port in arriving for side in (0, 1) if arriving[port].has_weights(side)
            ),
            learning=frozenset(rule.projection.port for rule in self.rules_onto[population.name]),
            probed=self.network.probed_states[population.name],
        )

    def fit(self, population: Population) -> Fit:
        """Populations with the same values and inputs share the work."""
        uses = self._uses(population)
        model = population.model
        at_rest = tuple(not population.values[name].any() for name in model.states)
        key = (model, uses, at_rest, *(population.values[name].tobytes() for name in model.params))
        if key not in self._fits:
            try:
                self._fits[key] = fit_standard(population, self.network.dt, uses, Tuning())
            except NotStandard as reason:
                self._fits[key] = reason
        fit = self._fits[key]
        if isinstance(fit, NotStandard):
            raise NotStandard(*fit.args)
        return fit

    def tuned(self, population: Population, fit: Fit, standard_rules: Sequence[TimingRule]) -> Fit:
        """The fit again, for the input that its alpha synapses get and for the scale that its rules need."""
        tuning = Tuning()
        if STANDARD[fit.name].synapse == "alpha":
            tuning = Tuning(busy={name: self._busy_share(population, *c[:2]) for name, c in fit.channels.items()})
            fit = fit_standard(population, self.network.dt, self._uses(population), tuning)
        if standard_rules:
            neediest = min(standard_rules, key=lambda rule: rule.smallest_step)
            magnify = self._magnification(population, fit, neediest)
            if magnify != 1:
                with suppress(NotStandard):  # its static weights would then overflow
                    uses = self._uses(population)
                    fit = fit_standard(population, self.network.dt, uses, replace(tuning, magnify=magnify))
        return fit

    def _busy_share(self, population: Population, port: str | None, side: int) -> float:
        """The share of steps in which a neuron gets weights of one sign on a port."""
        spikes = 0.0
        for weights in self.port_inputs[population.name, port].weights.values() if port else ():
            share = float(np.mean(SIGNS[side] * weights.values > 0))
            for projection in weights.projections:
                rate = float(self.meter.rates_of(projection.pre).mean())
                spikes += share * rate * projection.connector.expected_count / population.size
        return -math.expm1(-spikes)

    def _magnification(self, population: Population, fit: Fit, rule: TimingRule) -> float:
        """The factor for all currents with which a standard rule loses least to truncation.

        With a shift, the core truncates the weight, which always lowers it. Without one it truncates each change, up
        or down, so the errors largely cancel. The amplitudes must then be whole units, and the capacitance sees to it.
        """
        port = rule.projection.port
        side = side_of(rule) or 0
        gain = fit.gains[list(fit.channels).index(receptor_of(rule, fit))]
        least, most = fit.magnifications
        arriving = self.port_inputs[population.name, port]
        measured = self.meter.input_to(population, port, side)
        scale = arriving.scale(side, gain, range(fit.highest_shift + 1), self.profile.cell_limit, measured)
        if least == most or not rule.steps or 1 / scale.factor <= GOOD_STEP * rule.smallest_step:
            return 1.0
        finest = max(arriving.finest_unit(side, self.profile.cell_limit, measured), 1 / float(gain * most))
        unit: float | None = finest
        if not rule.is_multiplicative and not rule.modulation:
            changes = {name: SIGNS[side] * rule.value(amplitude) for name, amplitude in amplitudes(rule).items()}
            unit = unit_for(changes, {"a_minus": drift_correction(rule, 0, self.rates_of(rule))}, finest)
        if unit is None or 1 / (unit * gain) < least:
            return 1.0
        return 1 / float(unit * gain)
