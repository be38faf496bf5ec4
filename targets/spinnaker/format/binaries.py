"""The binaries of sPyNNaker 7.4.1: the regions that each kind reads, and the counters that it leaves after a run."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from axonc.compiler.ir.types import Array
from axonc.targets.spinnaker.format.deferred_stdp import RowRule
from axonc.targets.spinnaker.format.recurrences import CONDUCTANCE_SHIFT, IZHIKEVICH_PEAK
from axonc.targets.spinnaker.format.regions import Content, Region, blank, words_of

SPYNNAKER_VERSION = "1!7.4.1"
SUFFIX = ".aplx"
COMMAND_PORT = 3  # the SDP port on which a binary is told how long to run
FILTER_HEADER = 4  # words for each row filter, of which the last is the address of its bits
CHANNEL_HEADER = 3  # words for each recording channel: its room, the bytes recorded, and their address

# Every binary's counters begin with these.
_SYSTEM_COUNTERS = (
    *("unsent_packets", "lost_callbacks", "lost_transfers", "lost_events"),
    *("overruns", "longest_overrun"),
)

SYSTEM = Region(0, "system")


def _filter_addresses(words: Array) -> Array:
    return FILTER_HEADER * np.arange(1, int(words[0]) + 1)


@dataclass(frozen=True)
class CoreKind:
    """What the binaries of one family have in common."""

    regions: tuple[Region, ...]  # all that they read
    counters: Mapping[Region, tuple[str, ...]]  # by the region that holds them, which sPyNNaker calls provenance
    channels: tuple[Region, ...] = ()  # the regions that describe its recording; the neurons' comes first
    # For a pair of cores: the regions that each reads, under the numbers that its binary has for them.
    numberings: tuple[Mapping[int, Region], ...] = ()

    @property
    def tables(self) -> tuple[Mapping[int, Region], ...]:
        return self.numberings or ({region.number: region for region in self.regions},)


class NeuronCore:
    """The regions of a core that runs neurons and their synapses."""

    KEYS = Region(1, "keys")
    NEURONS = Region(2, "neurons", has_own_file=True)
    CURRENTS = Region(3, "current sources")
    RING = Region(4, "ring buffer")
    TABLE = Region(5, "table", has_own_file=True)
    ROWS = Region(6, "rows", has_own_file=True)
    RULE = Region(7, "rule")
    REWIRING = Region(8, "rewiring")
    RECORDED = Region(9, "recorded neurons")
    COUNTERS = Region(10, "counters")
    PROFILER = Region(11, "profiler")
    FILTERS = Region(14, "row filters", references=_filter_addresses)
    CHANNELS = Region(15, "recording channels")
    INITIAL = Region(16, "copy of the neurons")


def _first_word(words: Array) -> Array:
    return np.zeros(1, np.int64)


class SplitCores:
    """What a slice has beside those, if one core runs its synapses and the next its neurons."""

    SYSTEM = Region(17, "synapse core's system")
    COUNTERS = Region(18, "synapse core's counters")
    CHANNELS = Region(19, "synapse core's recording channels")
    OWN_KEYS = Region(20, "keys of its neurons")
    INPUT = Region(21, "input of the next step")  # one slot of the ring buffer, which passes between the two
    WRITING = Region(22, "where to write the input", references=_first_word)
    READING = Region(23, "where to read the input", references=_first_word)


class PoissonCore:
    SETTINGS = Region(1, "settings")
    EXPANDED = Region(2, "expanded rates")
    CHANNELS = Region(3, "recording channels")
    COUNTERS = Region(4, "counters")
    PROFILER = Region(5, "profiler")
    DIRECT_INPUT = Region(6, "direct input")
    RATES = Region(7, "rates")


class SpikeArrayCore:
    SETTINGS = Region(1, "settings")
    CHANNELS = Region(2, "recording channels")
    SPIKES = Region(3, "spikes")
    COUNTERS = Region(4, "counters")


class DelayCore:
    SETTINGS = Region(1, "settings")
    COUNTERS = Region(2, "counters")


def _regions(*cores: type) -> tuple[Region, ...]:
    return SYSTEM, *(value for core in cores for value in vars(core).values() if isinstance(value, Region))


_NEURON_COUNTERS = ("last_step", "missed_slots", "earliest_send", "latest_send")
_SYNAPSE_COUNTERS = (
    *("synaptic_events", "saturations", "plastic_saturations", "empty_lookups", "filters_left_out"),
    *("unknown_keys", "filtered_packets", "skipped_synapses", "late_packets", "longest_lateness"),
)
_QUEUE_COUNTERS = ("queue_overflows", "transfers", "packets", "rewirings", "queued_at_tick", "longest_queue")
_BACKGROUND_COUNTERS = ("most_steps_queued", "lost_steps")

_LOOP_COUNTERS = (
    *("most_packets_received", "most_packets_handled", "late_inputs", "lost_steps", "longest_input_lateness"),
    *("earliest_packet", "latest_packet", "most_queued_at_tick"),
)


def _counters(*names: str) -> tuple[str, ...]:
    return *_SYSTEM_COUNTERS, *names


NEURON_KIND = CoreKind(
    _regions(NeuronCore),
    {NeuronCore.COUNTERS: _counters(*_NEURON_COUNTERS, *_SYNAPSE_COUNTERS, *_QUEUE_COUNTERS, *_BACKGROUND_COUNTERS)},
    (NeuronCore.CHANNELS,),
)
_OF_SYNAPSE_CORE = {
    0: SplitCores.SYSTEM,
    1: SplitCores.COUNTERS,
    2: NeuronCore.PROFILER,
    3: SplitCores.CHANNELS,
    4: NeuronCore.RING,
    5: NeuronCore.ROWS,
    6: NeuronCore.TABLE,
    7: NeuronCore.RULE,
    8: NeuronCore.REWIRING,
    9: NeuronCore.FILTERS,
    10: SplitCores.WRITING,
    11: SplitCores.OWN_KEYS,
}
_OF_NEURON_CORE = {
    0: SYSTEM,
    1: NeuronCore.KEYS,
    2: NeuronCore.COUNTERS,
    3: NeuronCore.PROFILER,
    4: NeuronCore.CHANNELS,
    5: NeuronCore.NEURONS,
    6: NeuronCore.CURRENTS,
    7: NeuronCore.RECORDED,
    8: SplitCores.READING,
    10: NeuronCore.INITIAL,
}
SPLIT_KIND = CoreKind(
    _regions(NeuronCore, SplitCores),
    {
        SplitCores.COUNTERS: _counters(*_SYNAPSE_COUNTERS, *_QUEUE_COUNTERS, *_LOOP_COUNTERS),
        NeuronCore.COUNTERS: _counters(*_NEURON_COUNTERS, "late_inputs"),
    },
    (NeuronCore.CHANNELS, SplitCores.CHANNELS),
    (_OF_SYNAPSE_CORE, _OF_NEURON_CORE),
)
POISSON_KIND = CoreKind(
    _regions(PoissonCore), {PoissonCore.COUNTERS: _counters("saturations")}, (PoissonCore.CHANNELS,)
)
SPIKE_ARRAY_KIND = CoreKind(
    _regions(SpikeArrayCore),
    {SpikeArrayCore.COUNTERS: _counters("messages", "sent_packets", "foreign_keys", "bad_messages", "late_packets")},
)
_DELAY_COUNTERS = (
    *("packets", "handled_packets", "held_spikes", "sent_packets", "queue_overflows", "waits"),
    *("counter_overflows", "unknown_neurons", "unknown_keys", "queued_at_tick", *_BACKGROUND_COUNTERS),
)
DELAY_KIND = CoreKind(_regions(DelayCore), {DelayCore.COUNTERS: _counters(*_DELAY_COUNTERS)})

SYNAPSES_STEM = "synapses"  # of a synapse core's binary
NEURONS_ENDING = "_neuron"  # of the binary that runs its neurons
POISSON = "spike_source_poisson.aplx"
SPIKE_ARRAY = "reverse_iptag_multicast_source.aplx"
DELAY_EXTENSION = "delay_extension.aplx"
_OTHER_KINDS = {POISSON: POISSON_KIND, SPIKE_ARRAY: SPIKE_ARRAY_KIND, DELAY_EXTENSION: DELAY_KIND}


def kind_of(binary: str) -> CoreKind:
    if binary.startswith(SYNAPSES_STEM):
        return SPLIT_KIND
    return _OTHER_KINDS.get(binary, NEURON_KIND)


@dataclass(frozen=True)
class NeuronBinary:
    """How one of the standard recurrences is handed to its binary."""

    stem: str  # of the file's name; a learning rule adds to it
    # The neurons' region has an array of records for each component of the model. A field is the name of one of the
    # recurrence's words, or a constant.
    components: tuple[tuple[str | int, ...], ...]
    rules: tuple[str, ...] = ()  # the endings of the binaries that also learn
    recordable: tuple[str, ...] = ("v", "isyn_exc", "isyn_inh")  # the state in each recording channel
    current_shift: int = 0  # how far a synapse's state is shifted down before it is recorded


_LIF = ("v", "v_rest", "cm", "tau_m", "i_offset", "v_reset", "tau_refrac", "refract_timer", "timestep")
_IZHIKEVICH = ("a", "b", "c", "d", "v", "u", "i_offset", "timestep", "next_h")
_EXPONENTIAL = ("tau_syn_E", "isyn_exc", "tau_syn_I", "isyn_inh", "timestep")
_DELTA = (0, 0)  # no input has arrived yet
_DUAL = ("tau_syn_E", "isyn_exc", "tau_syn_E2", "isyn_exc2", "tau_syn_I", "isyn_inh", "timestep")
_ALPHA = (
    *("exc_response", "exc_exp_response", "q_exc", "tau_syn_E"),
    *("inh_response", "inh_exp_response", "q_inh", "tau_syn_I", "timestep"),
)
_CALCIUM = ("tau_ca2", "i_ca2", "i_alpha", "timestep")
_PER_STEP = ("timestep",)  # by which a delta synapse's input is divided
_REVERSALS = ("e_rev_E", "e_rev_I")
_THRESHOLD = ("v_thresh",)
_PEAK = (IZHIKEVICH_PEAK,)


def rule_ending(rules: Collection[RowRule]) -> str:
    """What the standard rules onto one population add to the name of its binary."""
    ending = max(map(_learning_ending, rules), default="")
    return ending + "_structural_random_distance_weight" * any(rule.rewires for rule in rules)


def _learning_ending(rule: RowRule) -> str:
    if not rule.learns:
        return ""
    kind = "izhikevich_neuromodulation" if rule.is_modulated else "mad"
    return f"_stdp_{kind}_{rule.timing}_{'multiplicative' if rule.is_multiplicative else 'additive'}"


def _endings(*rules: str) -> tuple[str, ...]:
    return tuple(f"_stdp_mad_{rule}" for rule in rules)


# The wheel also has neurons that are combined with neuromodulation or rewiring. Those are left from an older release,
# and stop when they find this one's monitor. So both always take a synapse core.
_PAIR = _endings("pair_additive")
_PAIRS = _endings("pair_additive", "nearest_pair_additive")
_ALL_RULES = (
    *_PAIRS,
    *_endings("pair_multiplicative", "nearest_pair_multiplicative", "pfister_triplet_additive", "vogels_2011_additive"),
)

NEURON_BINARIES: Mapping[str, NeuronBinary] = {
    "IF_curr_exp": NeuronBinary("IF_curr_exp", (_LIF, _THRESHOLD, _EXPONENTIAL), _ALL_RULES),
    "IF_curr_delta": NeuronBinary("IF_curr_delta", (_LIF, _PER_STEP, _THRESHOLD, _DELTA), _PAIRS),
    "IF_curr_alpha": NeuronBinary("IF_curr_alpha", (_LIF, _THRESHOLD, _ALPHA), _PAIR),
    # The second channel has the sum of both excitatory currents, which is not a state.
    "IF_curr_dual_exp": NeuronBinary("IF_curr_exp_dual", (_LIF, _THRESHOLD, _DUAL), (), ("v", "", "isyn_inh")),
    "IF_curr_exp_ca2": NeuronBinary("IF_curr_exp_ca2_adaptive", (_LIF, _THRESHOLD, _EXPONENTIAL, _CALCIUM), _PAIR),
    "IF_curr_delta_ca2": NeuronBinary("IF_curr_delta_ca2_adaptive", (_LIF, _PER_STEP, _THRESHOLD, _DELTA, _CALCIUM)),
    "IF_cond_exp": NeuronBinary(
        "IF_cond_exp", (_LIF, _REVERSALS, _THRESHOLD, _EXPONENTIAL), _PAIRS, current_shift=CONDUCTANCE_SHIFT
    ),
    "Izhikevich": NeuronBinary("IZK_curr_exp", (_IZHIKEVICH, _PEAK, _EXPONENTIAL), _PAIR),
    "Izhikevich_cond": NeuronBinary(
        "IZK_cond_exp", (_IZHIKEVICH, _REVERSALS, _PEAK, _EXPONENTIAL), _PAIR, current_shift=CONDUCTANCE_SHIFT
    ),
    "Izhikevich_cond_dual": NeuronBinary(
        "IZK_cond_exp_dual", (_IZHIKEVICH, _REVERSALS, _PEAK, _DUAL), _PAIR, ("v", "", "isyn_inh"), CONDUCTANCE_SHIFT
    ),
}


@cache
def system_region(binary: str, step_microseconds: int) -> Content:
    """A binary refuses to start unless the first word comes from its own name."""
    digest = hashlib.md5(binary.removesuffix(SUFFIX).encode(), usedforsecurity=False).digest()
    return words_of(int.from_bytes(digest[:4]), step_microseconds, COMMAND_PORT)


def counter_regions(binary: str) -> dict[Region, Content]:
    return {region: blank(len(names)) for region, names in kind_of(binary).counters.items()}


def recording_channels(*step_bytes: int) -> Content:
    """A build gives each channel the room for one step. The loader multiplies it."""
    headers = np.zeros((len(step_bytes), CHANNEL_HEADER), np.int64)
    headers[:, 0] = step_bytes
    return words_of(len(step_bytes), headers)
