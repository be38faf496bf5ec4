"""Lowers a network to the arithmetic of SpiNNaker 1 or 2.

On SpiNNaker 1 a population becomes one of sPyNNaker's neurons if it can, and otherwise gets a generated kernel in
fixed point. On SpiNNaker 2 every kernel is generated, in float32. Either way, input arrives through ring buffers, so
weights are scaled and rounded to 16 bits.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from axonc.compiler.diagnostics import DoesNotFit
from axonc.compiler.ir.bounds import bounds
from axonc.compiler.ir.discretise import discretise
from axonc.compiler.ir.drawing import extremes
from axonc.compiler.ir.expr import const
from axonc.compiler.ir.network import Network, Population, Projection
from axonc.compiler.ir.rule import WEIGHT
from axonc.compiler.ir.types import Array
from axonc.compiler.lowered import Calibration, Change, Lowered, View, lower_probes
from axonc.compiler.transforms.input_scales import scale_inputs
from axonc.compiler.transforms.overflow import counted_on_chip
from axonc.targets.common.refusals import does_not_fit
from axonc.targets.spinnaker.format.catalogue import CHANNELS, SIDES
from axonc.targets.spinnaker.format.deferred_stdp import TRACE
from axonc.targets.spinnaker.format.modulated_stdp import rewarded_by
from axonc.targets.spinnaker.format.recurrences import SATURATIONS, instantiate
from axonc.targets.spinnaker.hardware import Profile, index_bits
from axonc.targets.spinnaker.lower.calibration import SIGNS, InputMeter
from axonc.targets.spinnaker.lower.dopamine import Dopamine, take_dopamine, why_order_would_matter
from axonc.targets.spinnaker.lower.fitter import Fitter, receptor_of
from axonc.targets.spinnaker.lower.kernels import behind_rings, in_float32, unit_name
from axonc.targets.spinnaker.lower.plastic_ports import with_plastic_ports
from axonc.targets.spinnaker.lower.plasticity import (
    Receiver,
    lower_rule,
    overflowing_traces,
    stand_ins,
)
from axonc.targets.spinnaker.lower.receptors import NotStandard
from axonc.targets.spinnaker.lower.standard import Fit
from axonc.targets.spinnaker.lower.standard_rules import why_it_would_wrap, why_not_standard
from axonc.targets.spinnaker.lower.timing_rule import TimingRule, timing_rule
from axonc.targets.spinnaker.lower.weights import Quantised, Scale, Weights, port_inputs, quantise
from axonc.targets.spinnaker.options import Options

_LISTED_ALIKE = 16  # more subjects than this with one message become one change
# The powers of two that 1 in a ring cell may stand for: well within float32, or within int32.
_FLOAT_SHIFTS = range(-120, 100)
_INTEGER_SHIFTS = range(31)
_FLOAT32_ERROR = 2.0**-24  # the relative error of one rounding
_UNITY = np.array(1.0)


def lower(network: Network, calibrate: Calibration, profile: Profile, options: Options) -> Lowered:
    _refuse_partly_dendritic(network)
    empty = {p.name: _without_synapses(p) for p in network.projections if not p.connector.expected_count}
    network = replace(network, projections=tuple(p for p in network.projections if p.name not in empty))
    rules = _rules_of(network, profile)
    network, dopamine = take_dopamine(network, rules)
    _refuse_graded_values(network, profile)
    changes: list[Change] = []
    if network.plastic and not options.loadable:
        network, calibrate, changes = with_plastic_ports(network, calibrate, rules, profile.cell_limit)
    rules = {name: replace(rule, projection=network.plastic[name]) for name, rule in rules.items()}
    lowerer = _Lowerer(network, calibrate, profile, options, rules, dopamine)
    lowerer.changes += changes
    lowerer.views |= empty
    return lowerer.lowered()


def _rules_of(network: Network, profile: Profile) -> dict[str, TimingRule]:
    return {name: timing_rule(network, projection, profile) for name, projection in network.plastic.items()}


def _without_synapses(projection: Projection) -> View:
    """The chip holds nothing of it, so no variable is read from there."""
    states = projection.plasticity.rule.states if projection.plasticity else {}
    return View(synapses={"weight": const(0)} | {name: const(0, state.type) for name, state in states.items()})


def _refuse_partly_dendritic(network: Network) -> None:
    for name, projection in network.plastic.items():
        if 0 < projection.dendritic_share < 1:
            raise DoesNotFit(
                f"only part of the delay of '{name}' is dendritic",
                projection.span,
                notes=["this limit is axonc's: it writes sPyNNaker's rules, which take all of a delay as that or none"],
                help="write dendritic = 1, or try --target upmem",
            )


def _refuse_graded_values(network: Network, profile: Profile) -> None:
    for population in network.populations:
        if population.model.payload is not None:
            note = "it sends graded values; a ring buffer sums only weights times counts of spikes"
            raise does_not_fit(population, profile.name, note, help="send plain spikes, or try --target upmem")


@cache
def _longest_delay(profile: Profile, ports: int) -> int:
    """Beyond `Profile.longest_delay` an extension has no memory for it, and a build is emulated but not loadable."""
    slots = profile.ring_slots(1, index_bits(len(SIDES) * ports), 1 << profile.ring_index_bits)
    return int(slots) * (profile.delay_stages + 1)


class _Lowerer:
    def __init__(
        self,
        network: Network,
        calibrate: Calibration,
        profile: Profile,
        options: Options,
        rules: Mapping[str, TimingRule],
        dopamine: Mapping[str, Dopamine],
    ) -> None:
        self.written = network
        self.calibrate = calibrate
        self.profile = profile
        self.options = options
        self.meter = InputMeter(network, calibrate)
        self.rules = rules
        self.dopamine = dopamine  # by target population
        self.rules_onto: dict[str, list[TimingRule]] = defaultdict(list)
        for rule in self.rules.values():
            self.rules_onto[rule.projection.post.population].append(rule)
        # By plastic projection and side: the static projection that stands in for it while scales are chosen.
        self.stand_ins: dict[str, dict[int, Projection]] = {}
        smallest_steps: dict[str, float] = {}
        for name, projection in network.plastic.items():
            port = network[projection.post.population].model.ports[projection.port]
            self.stand_ins[name] = stand_ins(self.rules[name], port.type.is_integer)
            for stand_in in self.stand_ins[name].values():
                smallest_steps[stand_in.name] = self.rules[name].smallest_step
        network = self._with_stand_ins(network)
        self.network = network
        self.port_inputs = port_inputs(network, smallest_steps, self.meter)
        self.populations = dict(network.by_name)
        self.projections = {projection.name: projection for projection in network.projections}
        # Of the populations that became sPyNNaker's neurons:
        self.rule_shifts: dict[str, int] = {}  # by projection, if a binary runs its rule: the shift of its receptor
        self.may_wrap: set[str] = set()  # the projections whose weights a binary is expected to wrap
        self.input_lags: dict[str, int] = {}
        self.views: dict[str, View] = {}
        self.changes: list[Change] = []
        self.notes: dict[tuple[str, float], list[Population | Projection]] = defaultdict(list)
        self.fitter = Fitter(network, self.port_inputs, self.rules_onto, self.meter, profile)
        self._quantised: dict[object, Quantised] = {}

    def _all_stand_ins(self) -> list[Projection]:
        return [stand_in for by_side in self.stand_ins.values() for stand_in in by_side.values()]

    def _with_stand_ins(self, network: Network) -> Network:
        static = [projection for projection in network.projections if not projection.plasticity]
        return replace(network, projections=(*static, *self._all_stand_ins()))

    def _report_notes(self) -> None:
        for (message, error), subjects in self.notes.items():
            if len(subjects) > _LISTED_ALIKE:
                message = f"{message} (as for {len(subjects) - 1:,} others)"
                subjects = subjects[:1]
            self.changes += [Change(subject.name, message, error, subject.span) for subject in subjects]

    def lowered(self) -> Lowered:
        generated = []
        for population in self.network.populations:
            if not population.model.is_source and not self._try_standard(population):
                generated.append(population)
        if self.profile.has_fpu:
            for population in generated:
                self._in_float32(population)
        elif generated:
            self._in_fixed_point(generated)
        self._report_notes()
        for name in self.rules:
            self._lower_plastic(name)
        probes = list(self.network.probes)
        for dopamine in self.dopamine.values():
            probes += dopamine.probes
            self.populations[dopamine.modulator.name] = dopamine.modulator
            self.projections |= {projection.name: projection for projection in dopamine.projections}
            self.changes += dopamine.changes
        standing_in = {stand_in.name for stand_in in self._all_stand_ins()}
        changes = tuple(change for change in self.changes if change.subject not in standing_in)
        network = replace(
            self.network,
            populations=tuple(self.populations.values()),
            projections=tuple(self.projections.values()),
            probes=lower_probes(probes, self.views),
        )
        for projection in network.projections:
            self._refuse_long_delay(projection)
        return counted_on_chip(Lowered(network, changes, self.views), [population.name for population in generated])

    def _refuse_long_delay(self, projection: Projection) -> None:
        target = self.populations[projection.post.population]
        lag = self.input_lags.get(target.name, 0)
        limit = _longest_delay(self.profile, len(target.model.ports))
        if bounds(projection.delay)[1] + lag <= limit:
            return
        longest = int(extremes(projection, projection.delay)[1]) + lag
        if longest > limit:
            note = f"a delay onto it is {longest:,} steps; a ring buffer and a delay extension reach {limit:,}"
            raise does_not_fit(target, self.profile.name, note, help="shorten the delay, or lengthen dt")

    def _lower_plastic(self, name: str) -> None:
        rule = self.rules[name]
        units = {}
        for side, stand_in in self.stand_ins[name].items():
            stored = self.projections.pop(stand_in.name)
            rounded = self.views.pop(stand_in.name).synapses["weight"]
            if not stored.weight.value:
                raise DoesNotFit(
                    f"projection '{name}' does not fit on {self.profile.name}",
                    stand_in.span,
                    notes=["even its greatest weight rounds to zero beside the other input of its target"],
                    help="raise its bounds, or weaken the strongest input of the population",
                )
            units[side] = rounded.value / stored.weight.value
        target = rule.projection.post.population
        rates = self.fitter.rates_of(rule)
        size = self.network[target].size
        onto = Receiver(size, stored.port, units, self.rule_shifts.get(name), self.input_lags.get(target, 0), rates)
        if rule.modulation:
            onto = replace(onto, dopamine_scale=self.dopamine[target].scale, largest_tag=self._largest_tag(target))
        lowered, self.views[name], changes = lower_rule(rule, onto, self.profile, self.options.backprop_delay)
        self.projections[name] = rewarded_by(self.dopamine[target].modulator, lowered) if rule.modulation else lowered
        highest = (float(self.meter.rates_of(end).max()) for end in (rule.projection.pre, rule.projection.post))
        overflows = overflowing_traces(rule, *highest)
        self.changes += changes + overflows
        if overflows:
            self.views[name] = self.views[name].foreseeing(TRACE)
        if name in self.may_wrap:
            self.views[name] = self.views[name].foreseeing(WEIGHT)

    def _largest_tag(self, target: str) -> float:
        tags = [(rule.projection.name, rule.modulation.tag) for rule in self.rules_onto[target] if rule.modulation]
        return max(abs(end) for name, tag in tags for end in self.meter.activity(name).ranges.get(tag, (0.0, 0.0)))

    def _try_standard(self, population: Population) -> bool:
        """Lowers a population to one of sPyNNaker's neurons, and returns whether that was possible."""
        if self.profile.has_fpu or self.options.kernel == "generated" or self.options.sets_arithmetic:
            return False
        rules = self.rules_onto[population.name]
        try:
            fit = self.fitter.fit(population)
            if rules and any(gain.ndim for gain in fit.gains):
                raise NotStandard("its neurons scale their weights differently, and a rule's words are shared")
            learns_as_standard = self._are_standard(rules)
            fit = self.fitter.tuned(population, fit, rules if learns_as_standard else [])
            words = fit.words_of(population)
        except NotStandard as reason:
            self.notes[f"gets a generated kernel, not one of sPyNNaker's, because {reason}", 0.0].append(population)
            return False
        shifts = self._scale_receptors(population, fit)
        if learns_as_standard:
            self.rule_shifts |= {rule.projection.name: shifts[receptor_of(rule, fit)] for rule in rules}
        model, values = instantiate(fit.name, fit.input_lag, words, tuple(shifts.values()))
        self.populations[population.name] = replace(population, model=model, values=values)
        self.input_lags[population.name] = fit.input_lag
        self.views[population.name] = View(fit.readouts)
        message = f"becomes sPyNNaker's {fit.name} in s16.15"
        if fit.input_lag:
            message += "; its rows' delays are a step longer, since a spike moves v there in the step it arrives"
        for note in ((message, 0.0), *fit.notes):
            self.notes[note].append(population)
        return True

    def _are_standard(self, rules: Sequence[TimingRule]) -> bool:
        """Whether one of sPyNNaker's binaries is to run these rules. If not, a change says why."""
        reason = why_not_standard(rules) or why_order_would_matter(rules, self.dopamine)
        for rule in rules:
            wraps = why_it_would_wrap(rule, partial(self.meter.learned_range, rule.projection.name))
            if wraps and self.options.loadable:
                self.notes[wraps, 1.0].append(rule.projection)
                self.may_wrap.add(rule.projection.name)
            elif wraps:
                reason = reason or f"{wraps} (-O loadable=true takes it all the same)"
        if reason:
            message = f"gets a generated rule, not one of sPyNNaker's, because {reason}"
            self.notes[message, 0.0] += [rule.projection for rule in rules]
        return not reason

    def _scale_receptors(self, population: Population, fit: Fit) -> dict[str, int]:
        """Chooses the shift of each receptor of a standard neuron, and rounds the weights onto it."""
        shifts = dict.fromkeys(fit.channels, 0)
        for port in population.model.ports:
            own = {channel.side: name for name, channel in fit.channels.items() if channel.port == port}
            gains = [fit.gains[list(shifts).index(own[side])] if side in own else _UNITY for side in (0, 1)]
            arriving = self.port_inputs[population.name, port]
            side = min(own, key=lambda side: not arriving.has_weights(side), default=0)
            new_port, new_side = CHANNELS[own.get(side, "exc")]
            allowed = range(fit.highest_shift + 1)
            scales = self._scale_weights(population, port, gains, allowed, new_port, turned=new_side != side)
            shifts |= {name: scales[side].shift for side, name in own.items()}
        return shifts

    def _in_float32(self, written: Population) -> None:
        population = self._behind_rings(discretise(written, self.network.dt), tuple(written.model.ports))
        model = in_float32(population.model)
        with np.errstate(over="ignore"):
            states = {name: population.values[name].astype(state.type.dtype) for name, state in model.states.items()}
        self.populations[written.name] = replace(population, model=model, values={**population.values, **states})
        if model.states != population.model.states:
            self.notes["its state is float32", _FLOAT32_ERROR].append(written)

    def _in_fixed_point(self, populations: Sequence[Population]) -> None:
        from axonc.compiler.transforms.fixed_point import Format, to_fixed_point

        options = self.options
        names = {population.name for population in populations}
        format = Format(
            rounding=options.rounding,
            multiplier=options.multiplier,
            state_bits=options.state_bits,
            weight_bits=16,
            sums="saturating",
            sum_bits=self.profile.cell_bits,
            split_ports=True,
        )
        scaled = scale_inputs(self.written, self.calibrate(), only=names)
        network = self._with_stand_ins(scaled.network)
        steps = self._steps_to_resolve()
        network = replace(network, projections=(*network.projections, *steps.values()))
        fixed = scaled.then(to_fixed_point(network, self.calibrate(), format, only=names))
        self.changes += [change for change in fixed.changes if change.subject not in steps]
        self.views |= {name: view for name, view in fixed.views.items() if name not in steps}
        lowered = (p for p in fixed.network.projections if p.post.population in names and p.name not in steps)
        self.projections |= {projection.name: projection for projection in lowered}
        for written in populations:
            whole = tuple(name for name, port in written.model.ports.items() if not port.type.is_float)
            self.populations[written.name] = self._behind_rings(fixed.network[written.name], whole)

    def _steps_to_resolve(self) -> dict[str, Projection]:
        """Static projections with the weight of one pair's change, so that a port that learns is fine enough."""
        steps = {}
        for name, rule in self.rules.items():
            if rule.steps:
                for side, stand_in in self.stand_ins[name].items():
                    step = f"{stand_in.name} (one change)"
                    steps[step] = replace(stand_in, name=step, weight=const(SIGNS[side] * rule.smallest_step))
        return steps

    def _behind_rings(self, population: Population, ports: tuple[str, ...]) -> Population:
        values = {**population.values, SATURATIONS: np.zeros((), np.int32)}
        for name in ports:
            type = population.model.ports[name].type
            shifts = _FLOAT_SHIFTS if type.is_float else _INTEGER_SHIFTS
            scales = self._scale_weights(self.network[population.name], name, [_UNITY, _UNITY], shifts, name)
            for side, scale in zip(SIDES, scales, strict=True):
                values[unit_name(name, side)] = np.array(2.0**scale.shift).astype(type.dtype)
        return replace(population, model=behind_rings(population.model, ports, self.profile.cell_limit), values=values)

    def _scale_weights(
        self,
        population: Population,
        port: str,
        gains: Sequence[Array],
        shifts: range,
        new_port: str,
        turned: bool = False,
    ) -> list[Scale]:
        """Chooses the scale of each side of a port, and rounds the weights onto it. If `turned`, they change sign."""
        arriving = self.port_inputs[population.name, port]
        scales = []
        for side, gain in enumerate(gains):
            measured = self.meter.input_to(population, port, side)
            scales.append(arriving.scale(side, gain, shifts, self.profile.cell_limit, measured))
        self._note_saturation(population, port, scales)
        for weights in arriving.weights.values():
            self._round_weights(weights, scales, new_port, turned)
        return scales

    def _note_saturation(self, population: Population, port: str, scales: Sequence[Scale]) -> None:
        unit = population.model.ports[port].unit
        for kind, scale in zip(("excitatory", "inhibitory"), scales, strict=True):
            if scale.headroom < 1:
                most = self.profile.cell_limit / float(scale.factor.max())
                message = f"{kind} input saturates above {most:.3g} {unit}".rstrip() + " in one step"
                self.notes[f"{message}, {scale.headroom:.1%} of the most that could arrive", 0.0].append(population)

    def _round_weights(self, weights: Weights, scales: Sequence[Scale], new_port: str, turned: bool) -> None:
        key = (weights.expr, *(scale.factor.tobytes() for scale in scales))
        # Weights that all round to zero are quantised afresh, so that each of their projections gets its warning.
        if key not in self._quantised or self._quantised[key].error == 1:
            self._quantised[key] = quantise(weights, scales)
        stored, rounded, message, error = self._quantised[key]
        for projection in weights.projections:
            self.projections[projection.name] = replace(projection, weight=-stored if turned else stored, port=new_port)
            if projection.recorded:
                self.views[projection.name] = View(synapses={"weight": rounded})
        if message:
            self.notes[message, error] += weights.projections
