"""sPyNNaker's neurons and learning rules. Each binary is put together from a few parts, and so is each entry here."""

from dataclasses import dataclass
from typing import Literal

from axonc.compiler.ir.model import DEFAULT_PORT

SECOND_PORT = "second"  # of a neuron with two excitatory synapses
SIDES = ("exc", "inh")  # of a port: its positive weights, and its negative ones
# The port and side from which each receptor takes its weights.
CHANNELS = {"exc": (DEFAULT_PORT, 0), "exc2": (SECOND_PORT, 0), "inh": (DEFAULT_PORT, 1)}
SYNAPSE_TAUS = {"exc": "tau_syn_E", "exc2": "tau_syn_E2", "inh": "tau_syn_I"}
REVERSALS = {"exc": "e_rev_E", "exc2": "e_rev_E", "inh": "e_rev_I"}

_MEMBRANE_WORDS = {
    "leaky": ("v", "v_rest", "cm", "tau_m", "i_offset", "v_reset", "tau_refrac", "refract_timer", "timestep"),
    "izhikevich": ("a", "b", "c", "d", "v", "u", "i_offset", "timestep", "next_h"),
}
_DIVISION_CYCLES = 960
_CALCIUM_WORDS = ("tau_ca2", "i_ca2", "i_alpha")


@dataclass(frozen=True)
class Standard:
    """One of sPyNNaker's neurons."""

    pynn_class: str  # within `spynnaker.pyNN`
    membrane: Literal["leaky", "izhikevich"]
    synapse: Literal["delta", "exponential", "dual", "alpha"]
    cycles: int  # of one neuron's step
    state_bytes: int  # that a core keeps for one neuron
    conductance: bool = False
    calcium: bool = False  # whether each spike adds to a decaying outward current

    @property
    def receptors(self) -> tuple[str, ...]:
        """In the order in which rows number them."""
        return ("exc", "exc2", "inh") if self.synapse == "dual" else SIDES

    @property
    def input_cycles(self) -> int:
        """What a receptor adds in a step in which it gets input. An alpha synapse then divides."""
        return _DIVISION_CYCLES if self.synapse == "alpha" else 0

    def synapse_words(self, receptor: str) -> tuple[str, ...]:
        if self.synapse == "delta":
            return ()
        if self.synapse == "alpha":
            return f"{receptor}_response", f"{receptor}_exp_response", f"q_{receptor}", SYNAPSE_TAUS[receptor]
        return SYNAPSE_TAUS[receptor], f"isyn_{receptor}"

    @property
    def fields(self) -> tuple[str, ...]:
        """One word each for every neuron, under sPyNNaker's names."""
        fields = list(_MEMBRANE_WORDS[self.membrane])
        if self.conductance:
            fields += [REVERSALS[side] for side in SIDES]
        if self.membrane == "leaky":
            fields.append("v_thresh")
        for receptor in self.receptors:
            fields += self.synapse_words(receptor)
        if self.calcium:
            fields += _CALCIUM_WORDS
        return tuple(fields)


STANDARD = {
    "IF_curr_exp": Standard("IF_curr_exp", "leaky", "exponential", 120, 60),
    "IF_curr_delta": Standard("IF_curr_delta", "leaky", "delta", 128, 48),
    "IF_curr_alpha": Standard("IF_curr_alpha", "leaky", "alpha", 148, 76),
    "IF_curr_dual_exp": Standard("extra_models.IF_curr_dual_exp", "leaky", "dual", 138, 72),
    "IF_curr_exp_ca2": Standard("extra_models.IFCurrExpCa2Adaptive", "leaky", "exponential", 134, 72, calcium=True),
    "IF_curr_delta_ca2": Standard("extra_models.IFCurrDeltaCa2Adaptive", "leaky", "delta", 144, 60, calcium=True),
    "IF_cond_exp": Standard("IF_cond_exp", "leaky", "exponential", 153, 68, conductance=True),
    "Izhikevich": Standard("Izhikevich", "izhikevich", "exponential", 190, 64),
    "Izhikevich_cond": Standard("extra_models.Izhikevich_cond", "izhikevich", "exponential", 210, 72, conductance=True),
    "Izhikevich_cond_dual": Standard(
        "extra_models.Izhikevich_cond_dual", "izhikevich", "dual", 242, 84, conductance=True
    ),
}


def standard_with(membrane: str, synapse: str, conductance: bool, calcium: bool) -> str | None:
    """The name of the neuron that has these parts, if there is one."""
    for name, standard in STANDARD.items():
        parts = (standard.membrane, standard.synapse, standard.conductance, standard.calcium)
        if parts == (membrane, synapse, conductance, calcium):
            return name
    return None


# How a rule pairs spikes, under the names of the binaries. A rule's word "timing" indexes this.
FIXED = "fixed"  # for a rule that only rewires
TIMINGS = ("pair", "nearest_pair", "pfister_triplet", "vogels_2011", FIXED)
# The wheel has a binary for nearest pairs that is named for random partners, but was built to choose ones that spiked.
REWIRED_TIMINGS = (FIXED, "pair")
MODULATED_TIMINGS = ("pair", "vogels_2011")
MULTIPLICATIVE_TIMINGS = ("pair", "nearest_pair")  # the others have binaries for additive changes only
