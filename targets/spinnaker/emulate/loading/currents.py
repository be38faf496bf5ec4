"""Currents that the host sets. Wherever one changes the cores pause, and the host writes each neuron's offset anew.

This serves sines and noise, and currents for which a core has no room. It also serves every current of a run that
pauses for any reason, since a binary restarts its own current sources after a pause, and loses memory in doing so.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from axonc.compiler.ir.evaluate import evaluate
from axonc.compiler.ir.model import STEP, TRIAL
from axonc.compiler.ir.network import Current
from axonc.compiler.ir.stimuli import Constant, Noise, Steps, Waveform
from axonc.compiler.ir.types import I32, Array
from axonc.compiler.transforms.current_sources import current_source
from axonc.targets.spinnaker.emulate.image import Image
from axonc.targets.spinnaker.format.binaries import NEURON_BINARIES, NeuronCore
from axonc.targets.spinnaker.format.neuron_regions import neuron_values


class HostCurrents:
    """Those into one population."""

    def __init__(self, image: Image, currents: Sequence[Current], trial: int) -> None:
        number = image.number[currents[0].neurons.population]
        self._image = image
        self._currents = currents
        self._sources = [current_source(current, I32, image.dt) for current in currents]
        self._trial = trial
        self._binary = NEURON_BINARIES[image.settings[number]["standard"]]
        [self._parameter] = {current.parameter for current in currents}
        cores = image.cores_of(number)
        self._resting = np.concatenate([image.values(core)[self._parameter] for core in cores])
        places = image.places_of(number)
        self._targets = [places[current.neurons.array] for current in currents]
        targets = np.concatenate(self._targets)
        self.cores: list[int] = cores[np.unique(image.stop[cores].searchsorted(targets, "right"))].tolist()
        self._offsets = self._resting

    @property
    def are_in_regions(self) -> bool:
        """Whether the cores hold them all, and so could do without the host."""
        return all(self._image.regions(core)[NeuronCore.CURRENTS].words[0] for core in self.cores)

    def changes(self, steps: int) -> set[int]:
        """The steps of a run in which a current may differ from the step before."""
        return {step for current in self._currents for step in _changes(current.waveform, steps) if step < steps}

    def move_to(self, step: int) -> bool:
        """Returns whether any neuron's offset has changed."""
        offsets = self._resting.copy()
        now = {STEP.value: np.array(step, STEP.type.dtype), TRIAL.value: np.array(self._trial, TRIAL.type.dtype)}
        for targets, source in zip(self._targets, self._sources, strict=True):
            assert source.model.payload is not None
            np.add.at(offsets, targets, evaluate(source.model.payload, {**source.values, **now}))
        has_changed = not np.array_equal(offsets, self._offsets)
        self._offsets = offsets
        return has_changed

    def applied(self, core: int, neurons: Array) -> Array:
        """The words of a core's neurons, with the present offsets."""
        own = self._offsets[self._image.start[core] : self._image.stop[core]]
        words = neurons.copy()
        neuron_values(self._binary, words, len(own))[self._parameter][:] = own
        return words


def _changes(waveform: Waveform, steps: int) -> Iterable[int]:
    if isinstance(waveform, Steps):
        return [int(step) for step in waveform.steps]
    if isinstance(waveform, Constant):
        return waveform.start, waveform.stop
    interval = waveform.interval if isinstance(waveform, Noise) else 1
    return *range(waveform.start, min(waveform.stop, steps), interval), waveform.stop


def currents_by_population(image: Image, trial: int) -> list[HostCurrents]:
    names = dict.fromkeys(current.neurons.population for current in image.currents)
    return [
        HostCurrents(image, [current for current in image.currents if current.neurons.population == name], trial)
        for name in names
    ]
