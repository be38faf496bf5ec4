"""Scores a classifier's trials. Its answer is the most active neuron of its output, the first of them on a tie."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from axonc.compiler.diagnostics import InputError
from axonc.compiler.ir.network import SPIKE_READOUTS, SPIKES, Network, Population
from axonc.compiler.ir.types import Array
from axonc.runtime.checks.expected import OUTPUT
from axonc.runtime.checks.readouts import chosen_readout, read_out, scored_states
from axonc.runtime.recording.recording import Recording

NO_ANSWER = -1  # the prediction of a trial in which the output did nothing


@dataclass(frozen=True)
class Accuracy:
    output: str  # the population that answers
    correct: int  # the number of trials with the right answer
    predictions: tuple[int, ...]  # each trial's answer, or `NO_ANSWER`

    @property
    def share(self) -> float:
        return self.correct / len(self.predictions)

    def __str__(self) -> str:
        return f"{self.correct:,} of {len(self.predictions):,} ({self.share:.1%})"

    def as_dict(self) -> dict[str, Any]:
        return {"accuracy": self.share, **asdict(self)}


class Labels:
    """Each trial's class, checked against the network before anything runs."""

    def __init__(
        self, network: Network, labels: Any, trials: int, readout: str | None = None, lengths: Array | None = None
    ) -> None:
        """`lengths` has each trial's own steps, after which nothing counts."""
        output = _only_output(network)
        self._readout = chosen_readout(output, readout)
        self._lengths = lengths
        _require_recorded(network, output, self._readout)
        classes = np.atleast_1d(np.squeeze(labels))
        if classes.shape != (trials,):
            raise InputError(
                f"the labels have shape {list(np.shape(labels))}, and the run has {trials:,} trials",
                help="give one class for each trial",
            )
        bad = ~np.isin(classes, np.arange(output.size))
        if bad.any():
            raise InputError(
                f"label {bad.argmax()} is {classes[bad][0]}, and '{output.name}' has {output.size:,} neurons",
                help=f"a label is the number of the neuron that should win, from 0 to {output.size - 1}",
            )
        self._output = output
        self._classes = classes

    def accuracy(self, recording: Recording) -> Accuracy:
        activity = read_out(self._output, recording, self._readout, self._lengths)
        assert activity is not None
        winners = answers(self._output, activity, self._readout)
        correct = int((winners == self._classes).sum())
        return Accuracy(self._output.name, correct, tuple(winners.tolist()))


def outputs(network: Network) -> list[str]:
    """The populations that give an answer: those with a readout, or else those that feed nothing, if there is input."""
    with_readouts = [population.name for population in network.populations if population.readout]
    if with_readouts:
        return with_readouts
    if not any(population.model.is_input for population in network.populations):
        return []
    senders = {p.pre.population for p in network.projections if p.pre.population != p.post.population}
    senders.discard(OUTPUT)  # a trained network's last layer may feed back
    return [p.name for p in network.populations if p.name not in senders and p.size > 1 and not p.model.is_source]


def read_by(network: Network, readout: str | None) -> Network:
    """The network with this readout at each of its outputs, if one is given."""
    if readout is None:
        return network
    return network.with_readouts(dict.fromkeys(outputs(network), readout))


def scores(population: Population, recording: Recording) -> Array | None:
    """[trial, neuron], by its default readout: of its spikes, or else of its first recorded state."""
    return read_out(population, recording, chosen_readout(population, None), recording.lengths)


def answers(output: Population, activity: Array, readout: str | None = None) -> Array:
    """Each trial's winner, from its `scores`. There is none if no neuron fired, or if all recorded states are alike."""
    idle = 0 if chosen_readout(output, readout) in SPIKE_READOUTS else activity.min(axis=1)
    return np.where(activity.max(axis=1) > idle, activity.argmax(axis=1), NO_ANSWER)


def _only_output(network: Network) -> Population:
    candidates = outputs(network)
    if len(candidates) != 1:
        raise InputError(
            f"labels need one output, and the model has {', '.join(map(repr, candidates)) or 'none'}",
            help="an output is a population of several neurons that feeds no other, in a model with an input; "
            "or name one, as in `read cells by count`",
        )
    return network[candidates[0]]


def _require_recorded(network: Network, output: Population, readout: str) -> None:
    """Scores come from the spikes of all the output's neurons, or from one of its `scored_states`."""
    usable = [SPIKES] if readout in SPIKE_READOUTS else scored_states(output)
    for probe in network.probes:
        covers_output = probe.neurons.population == output.name and len(probe.neurons) == output.size
        if not covers_output or probe.variable not in usable:
            continue
        if probe.interval > 1 and readout in ("last", "highest"):
            message = f"the readout '{readout}' needs every step, and '{probe.name}' is recorded only now and then"
            raise InputError(message, probe.span, help="record it without `every`")
        return
    help = f"record its {' or '.join(usable)}"
    raise InputError(f"labels need a recording of all of '{output.name}'", output.span, help=help)
