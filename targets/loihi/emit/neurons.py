"""Fills the tables that hold neurons: profiles and states on Loihi 1, programs and registers on Loihi 2."""

from collections.abc import Mapping

import numpy as np

from axonc.compiler.arrays import ranges, starts
from axonc.compiler.ir.types import Array
from axonc.targets.loihi.emit.rows import Rows, offsets_in_core
from axonc.targets.loihi.format.tables import COMPARTMENT, PROFILE, PROGRAMMED, STATE, THRESHOLD, ThresholdMode
from axonc.targets.loihi.hardware import CEILINGS, FLOORS, FULL_DECAY, GRAIN, NEVER, THRESHOLD_MAX, bias_parts
from axonc.targets.loihi.map.cores import NeuronSettings
from axonc.targets.loihi.map.fixed_neurons import DECAYS, FixedNeurons
from axonc.targets.loihi.map.programmed_neurons import ProgrammedNeurons

_WORD_BITS = 32  # of a profile or a threshold


def neuron_tables(
    neurons: NeuronSettings, order: Array, core: Array, outputs: Mapping[str, Array]
) -> tuple[dict[str, Array], dict[str, Rows]]:
    """The core-wide settings and the tables, for the neurons in this order.

    `core` and `outputs` (the fields that lead to the output axons) have an entry for each compartment.
    """
    if isinstance(neurons, FixedNeurons):
        return _fixed_tables(neurons.compartments(order), core, outputs)
    assert isinstance(neurons, ProgrammedNeurons)
    return {}, _programmed_tables(neurons, order, core, outputs)


def _fixed_tables(
    values: dict[str, Array], core: Array, outputs: Mapping[str, Array]
) -> tuple[dict[str, Array], dict[str, Rows]]:
    first = starts(np.bincount(core))[:-1]
    settings = {
        "v_min_code": np.searchsorted(-FLOORS, -values["v_min"][first]),
        "v_max_code": np.searchsorted(CEILINGS, values["v_max"][first]),
    }
    # A full decay is one more than its field holds, so a core that has one adds 1 to all its decays.
    for decay in DECAYS:
        offset = np.maximum.reduceat(values[decay], first) // FULL_DECAY
        settings[f"{decay}_offset"] = offset
        values[decay] = values[decay] - offset[core]

    tables = {"state": Rows.on(STATE.pack(u=values["u"], v=values["v"]), core)}
    profiles = PROFILE.pack(**{name: values[name] for name in PROFILE.fields})
    tables["profiles"], profile = _distinct_in_core(profiles, core)
    mode = np.where(values["threshold"] == NEVER, ThresholdMode.SILENT, ThresholdMode.FIRE)
    thresholds = THRESHOLD.pack(mantissa=np.minimum(values["threshold"], THRESHOLD_MAX) // GRAIN, mode=mode)
    tables["thresholds"], threshold = _distinct_in_core(thresholds, core)
    mantissa, exponent = bias_parts(values["bias"])
    compartments = COMPARTMENT.pack(
        bias_mantissa=mantissa, bias_exponent=exponent, profile=profile, threshold=threshold, **outputs
    )
    tables["compartments"] = Rows.on(compartments, core)
    return settings, tables


def _distinct_in_core(words: Array, core: Array) -> tuple[Rows, Array]:
    """Each core's distinct words, and each word's number among those of its core."""
    distinct, row = np.unique(core.astype(np.int64) << _WORD_BITS | words, return_inverse=True)
    holder = distinct >> _WORD_BITS
    first_row = starts(np.bincount(holder))
    return Rows.on(distinct.astype(words.dtype), holder), row - first_row[core]


def _programmed_tables(
    neurons: ProgrammedNeurons, order: Array, core: Array, outputs: Mapping[str, Array]
) -> dict[str, Rows]:
    width = neurons.circuit.width[order]
    somas = np.cumsum(width) - 1
    programs, entry_point = _programs(neurons, order, core[somas])

    origin = neurons.circuit.origin[order]
    first = neurons.first_register[origin]
    stop = neurons.first_register[origin + 1]
    registers = np.concatenate([assembled.registers.ravel() for assembled in neurons.assembled])
    first_in_core = offsets_in_core(stop - first, core[somas])

    push = np.ones(len(core), bool)
    push[somas] = False
    compartments = PROGRAMMED.pack(
        push=push, program=np.repeat(entry_point, width), first_register=np.repeat(first_in_core, width), **outputs
    )
    return {
        "compartments": Rows.on(compartments, core),
        "programs": programs,
        "registers": Rows.on(registers[ranges(first, stop)], np.repeat(core[somas], stop - first)),
    }


def _programs(neurons: ProgrammedNeurons, order: Array, core: Array) -> tuple[Rows, Array]:
    """One copy of each program on each core that runs it, and the word at which each neuron's begins."""
    program_of, code = neurons.programs
    program = program_of[neurons.circuit.origin[order]]
    copies, copy_of = np.unique(core.astype(np.int64) * len(code) + program, return_inverse=True)
    holder, number = np.divmod(copies, len(code))
    first_word = starts(np.array([len(words) for words in code]))
    lengths = np.diff(first_word)[number]
    entry_point = offsets_in_core(lengths, holder)[copy_of]
    if entry_point.max() not in PROGRAMMED.fields["program"].values:
        raise neurons.circuit.refusal(
            int(order[np.argmax(entry_point)]),
            f"the programs on one core take over {entry_point.max():,} words",
            "allow fewer programs a core, with compartment_profiles in --machine",
        )
    words = np.concatenate(code)[ranges(first_word[number], first_word[number + 1])]
    return Rows.on(words, np.repeat(holder, lengths)), entry_point
