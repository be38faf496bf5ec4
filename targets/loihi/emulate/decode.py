"""Reads an image as the chip would, and rejects whatever the chip could not hold or follow."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from axonc.compiler.arrays import ranges, starts
from axonc.compiler.diagnostics import BuildFault
from axonc.compiler.ir.types import Array
from axonc.targets.loihi.format.image import Image
from axonc.targets.loihi.format.learning_tables import LEARNING_AXON
from axonc.targets.loihi.format.tables import (
    COMPARTMENT,
    ENTRY,
    FORMAT,
    GAP_BITS,
    INDEX_BITS,
    INPUT_AXON,
    OUTPUT_AXON,
    PROFILE,
    PROGRAMMED,
    REMOTE,
    SHORT_AXONS,
    SHORT_BASE_STEP,
    STATE,
    THRESHOLD,
    WEIGHT_BITS,
    Atom,
    Compression,
    Sign,
    ThresholdMode,
)
from axonc.targets.loihi.hardware import CEILINGS, DELAY_BITS, FLOORS, GRAIN, NEVER

_BATCH = 1 << 16  # words of synaptic memory, or output axons, decoded at once; small enough for the cache
_ITEMS_FOR_A_SEARCH = 16  # of a table, that are filled in the time of one binary search


class Routes(NamedTuple):
    """One row for each message that a spike makes. A sender is a compartment, or -1 - source for the host."""

    sender: Array
    axon: Array  # as `Tables` numbers them
    wait: Array  # steps in the host


def batches_of(items: Array, sizes: Array) -> list[Array]:
    """Splits the items into runs whose sizes add up to about `_BATCH`."""
    ends = np.cumsum(sizes, dtype=np.int64)
    total = ends[-1] if len(ends) else 0
    cuts = ends.searchsorted(np.arange(_BATCH, total, _BATCH))
    return np.split(items, np.unique(cuts))


class _RunOf:
    """Reads like an array of the run that each item is in, which is made only once enough items have been asked for."""

    def __init__(self, first: Array) -> None:
        self._first = first
        self._searches_left = len(self) // _ITEMS_FOR_A_SEARCH

    def __len__(self) -> int:
        return int(self._first[-1])

    def __getitem__(self, items: Array | int) -> Array:
        self._searches_left -= np.size(items)
        if self._searches_left > 0:
            return np.asarray(self._first.searchsorted(items, "right") - 1, np.int32)[()]
        return self._table[items]

    @cached_property
    def _table(self) -> Array:
        return np.repeat(np.arange(len(self._first) - 1, dtype=np.int32), np.diff(self._first))


class Tables:
    """Compartments and axons are numbered over all cores, in the image's order. Each atom counts as an axon.

    After `share`, only the axons of a rank's own cores have numbers, and only the routes to them are kept.
    """

    def __init__(self, image: Image) -> None:
        self.image = image
        self.core = image.core_of("compartments")
        self._atoms = INPUT_AXON.extract(image.tables["input_axons"], "last_atom", np.int8) + 1
        self._is_read = np.ones(len(image.site), bool)  # by core: whether this rank decodes it
        self.is_counted = np.ones(len(image.site), bool)  # by core: whether this rank counts its work
        self._check_cores()
        self.values = self._programmed() if image.hardware.programmable else self._compartments()
        self.formats = self._formats()

    def share(self, wanted: Array) -> None:
        """Comes before any use of axons. Several ranks may read a core, and exactly one of them counts its work."""
        rows = self.image.rows
        self._is_read = np.bincount(self.core[wanted], minlength=len(self.image.site)) > 0
        self._is_read |= (rows["compartments"] == 0) | (rows["learning_axons"] > 0)
        first_compartment = self.image.first["compartments"][:-1]
        wants_first = np.append(wanted, False)[first_compartment]
        self.is_counted = wants_first & (rows["compartments"] > 0)

    @cached_property
    def first_atom(self) -> Array:
        """Of each row of the input axons."""
        if self._is_read.all():
            return starts(self._atoms)
        return starts(self._atoms * self._is_read[self.image.core_of("input_axons")])

    @cached_property
    def axon_row(self) -> "_RunOf":
        return _RunOf(self.first_atom)

    @cached_property
    def axon_core(self) -> "_RunOf":
        return _RunOf(self.first_atom[self.image.first["input_axons"]])

    @cached_property
    def shares_lists(self) -> Array:
        """Whether each core has a convolution's lists, which its axons apply from different bases."""
        image = self.image
        has_axons = image.rows["input_axons"] > 0
        any_bits = np.bitwise_or.reduceat(image.tables["input_axons"], image.first["input_axons"][:-1][has_axons])
        shares = np.zeros(len(image.site), bool)
        shares[has_axons] = INPUT_AXON.extract(any_bits, "base") > 0
        return shares

    @cached_property
    def learns(self) -> Array:
        learns = np.zeros(len(self.axon_row), bool)
        learns[self.learning_axons] = True
        return learns

    def require(self, holds: Array, core: Array | None, fault: str) -> None:
        """`core` is that of each row of `holds`, or None if the rows are cores."""
        if not holds.all():
            row = int(np.argmin(holds))
            raise BuildFault(f"{self.image.where(row if core is None else core[row])}: {fault}")

    def cores_at(self, chip: Array, site: Array) -> Array:
        """The cores at these places, or -1."""
        per_chip = self.image.hardware.cores_per_chip
        # The table ends in a -1, to which every place beyond it is clipped.
        core_at = np.full(int(self.image.site.max(initial=0)) + 2, -1, np.int32)
        core_at[self.image.site] = np.arange(len(self.image.site))
        valid = (chip >= 0) & (site >= 0) & (site < per_chip)
        place = np.where(valid, chip * per_chip + site, len(core_at))
        return np.asarray(core_at.take(place, mode="clip"))

    def _check_cores(self) -> None:
        image = self.image
        hardware = self.image.hardware
        chips = min(int(image.chip.max(initial=0)) + 1, hardware.chips)
        works = np.isin(image.site, hardware.working(chips))
        self.require(works, None, "no such core works")
        legal = {"v_min_code": range(len(FLOORS)), "v_max_code": range(len(CEILINGS)), "delay_bits": DELAY_BITS}
        for name, value in image.settings.items():
            self.require(np.isin(value, legal.get(name, range(2))), None, f"{name} is out of range")
        for name, used in image.used.items():
            limit = getattr(hardware, name)
            self.require(used <= limit, None, f"it has more than the {limit:,} {name.replace('_', ' ')} of a core")

    def rows_of(self, table: str, number: Array, core: Array, fault: str) -> Array:
        """Rows that are counted within their cores, over all cores."""
        self.require(number < self.image.rows[table][core], core, fault)
        return np.asarray(self.image.first[table][core] + number)

    @cached_property
    def learning_axons(self) -> Array:
        core = self.image.core_of("learning_axons")
        number = LEARNING_AXON.extract(self.image.tables["learning_axons"], "axon")
        rows = self.rows_of("input_axons", number, core, "a learning axon is not among the input axons")
        plain = (np.diff(rows, prepend=-1) > 0) & (self._atoms[rows] == 1)
        self.require(plain, core, "learning axons must be discrete, and in order")
        return np.asarray(self.first_atom[rows])

    def _programmed(self) -> dict[str, Array]:
        values = dict(PROGRAMMED.unpack(self.image.tables["compartments"]))
        ends_core = np.diff(self.core, append=-1) != 0
        self.require((values["push"] & ends_core) == 0, self.core, "its last accumulator belongs to no neuron")
        self.require(values["push"] * values["outputs"] == 0, self.core, "an accumulator has output axons")
        return values

    def _compartments(self) -> dict[str, Array]:
        image = self.image
        core = self.core
        settings = self.image.settings
        self.require(image.rows["state"] == image.rows["compartments"], None, "each compartment needs one state")
        own = COMPARTMENT.unpack(image.tables["compartments"])
        row = self.rows_of("profiles", own["profile"], core, "a compartment names a profile that is not there")
        values = {**own, **PROFILE.unpack(image.tables["profiles"][row]), **STATE.unpack(image.tables["state"])}
        row = self.rows_of("thresholds", own["threshold"], core, "a compartment names a threshold that is not there")
        mantissa, mode = THRESHOLD.unpack(image.tables["thresholds"][row]).values()
        self.require(np.isin(mode, list(ThresholdMode)), core, "a threshold has an unknown mode")
        self.require(values["refractory"] >= 1, core, "a refractory period is 0, and 1 is the least")
        self._check_dendrites(values["push"], values["pop"], mode)
        return values | {
            "decay_u": values["decay_u"] + settings["decay_u_offset"][core],
            "decay_v": values["decay_v"] + settings["decay_v_offset"][core],
            "bias": own["bias_mantissa"] << own["bias_exponent"],
            "threshold": np.where(mode == ThresholdMode.FIRE, mantissa * GRAIN, NEVER),
            "v_min": FLOORS[settings["v_min_code"]][core],
            "v_max": CEILINGS[settings["v_max_code"]][core],
        }

    def _check_dendrites(self, push: Array, pop: Array, threshold_mode: Array) -> None:
        """A child compartment pushes its voltage, and the next compartment on the same core pops it."""
        core = self.core
        starts_core = np.diff(core, prepend=-1) > 0
        ends_core = np.diff(core, append=-1) != 0
        pushed_before = np.where(starts_core, 0, np.roll(push, 1))
        paired = (pop == pushed_before) & ((push & ends_core) == 0)
        self.require(paired, core, "pushes and pops of compartments do not pair up")
        self.require((push == 0) | (threshold_mode == ThresholdMode.SILENT), core, "a child compartment fires")

    def _formats(self) -> dict[str, Array]:
        core = self.image.core_of("formats")
        fields = dict(FORMAT.unpack(self.image.tables["formats"]))
        sparse = fields["compression"] == Compression.SPARSE
        stepped = fields["compression"] == Compression.RUN_LENGTH
        widest_index = (type(self.image.hardware).compartments - 1).bit_length()
        legal = {
            "sign": list(Sign),
            "weight_bits": WEIGHT_BITS,
            "compression": list(Compression),
            "index_bits": range(INDEX_BITS[0], widest_index + 1),
        }
        for name, choices in legal.items():
            self.require(np.isin(fields[name], choices), core, f"a synapse format has an illegal {name}")
        self.require(np.isin(fields["gap_bits"], GAP_BITS) | ~stepped, core, "a synapse format has illegal gap_bits")
        self.require(
            fields["delay_bits"] <= self.image.settings["delay_bits"][core], core, "a format's delays are too wide"
        )
        address_bits = sparse * fields["index_bits"] + stepped * fields["gap_bits"]
        return fields | {
            "head_bits": ENTRY.bits + ~sparse * fields["index_bits"],
            "synapse_bits": fields["weight_bits"] + fields["delay_bits"] + fields["tag_bits"] + address_bits,
        }

    @cached_property
    def routes(self) -> Routes:
        return self.routes_of(np.arange(len(self.core), dtype=np.int32))

    def routes_of(self, compartments: Array) -> Routes:
        """All the host's routes, and then those of some compartments."""
        values = self.values
        stop = values["first_output"] + values["outputs"]
        fits = stop <= self.image.rows["output_axons"][self.core]
        self.require(fits, self.core, "output axons run past their table")
        host = self._host_routes()
        batches = batches_of(compartments, values["outputs"][compartments])
        on_chip = [self._routes_from(senders) for senders in batches]
        sender = np.concatenate([host.sender, *(senders for senders, _ in on_chip)])
        axon = np.concatenate([host.axon, *(axons for _, axons in on_chip)])
        wait = np.zeros(len(sender), np.int32)
        wait[: len(host.wait)] = host.wait
        return Routes(sender, axon, wait)

    def _host_routes(self) -> Routes:
        source, wait, *address = self.image.host_axons.T
        axon, is_read = self._axon_at(*address)
        source_count = sum(population.size for population in self.image.sources)
        is_valid = (source >= 0) & (source < source_count) & (wait >= 0) & (axon >= 0)
        if not is_valid.all():
            raise BuildFault("one of the host's axons joins no source to an input axon")
        return Routes(-1 - source[is_read], axon[is_read], wait[is_read])

    def _routes_from(self, senders: Array) -> tuple[Array, Array]:
        """The sender and the input axon of each message of these compartments."""
        image = self.image
        counts = self.values["outputs"][senders]
        first = image.first["output_axons"][self.core[senders]] + self.values["first_output"][senders]
        entries = image.tables["output_axons"][ranges(first, first + counts)]
        sender = np.repeat(senders, counts)
        remote = REMOTE.extract(entries, "remote") == 1
        form = OUTPUT_AXON.extract(entries, "atom").astype(np.int8) * ~remote
        long = form >= Atom.LONG
        short = form == Atom.SHORT
        self._check_prefixes(sender, remote, long)

        # A prefix passes its chip or its atom on to the entry that names the axon, and is then dropped.
        chip = image.chip.astype(np.int32)[self.core[sender]]
        chip_prefix = np.flatnonzero(remote)
        chip[chip_prefix + 1 + long[chip_prefix + 1]] = REMOTE.extract(entries[chip_prefix], "chip")
        atom = np.zeros(len(entries), np.int8)
        atom[np.flatnonzero(long) + 1] = self.values["atom"][sender[long]]
        atom[short] = self.values["atom"][sender[short]]
        names_axon = ~(remote | long)
        entries, sender, chip, atom, short = (column[names_axon] for column in (entries, sender, chip, atom, short))

        site = OUTPUT_AXON.extract(entries, "core")
        number = OUTPUT_AXON.extract(entries, "axon")
        axon, is_read = self._axon_at(chip, site, number, atom)
        self.require(axon >= 0, self.core[sender], "an output axon leads to no input axon")
        short &= is_read
        base = INPUT_AXON.extract(image.tables["input_axons"][self.axon_row[axon[short]]], "base")
        reaches = (number[short] < SHORT_AXONS) & (base % SHORT_BASE_STEP == 0)
        self.require(reaches, self.core[sender[short]], "a short message with an atom cannot reach its input axon")
        return sender[is_read], axon[is_read]

    def _check_prefixes(self, sender: Array, remote: Array, long: Array) -> None:
        """The entries of a message come in the order chip, atom, axon, and only the last is always there."""
        prefix = np.flatnonzero(remote | long)
        same_sender = np.append(sender, -1)[prefix + 1] == sender[prefix]
        next_remote = np.append(remote, True)[prefix + 1]
        next_long = np.append(long, True)[prefix + 1]
        in_order = same_sender & ~next_remote & (remote[prefix] | ~next_long)
        fault = "an output axon names a chip or an atom, and no core after it"
        self.require(in_order, self.core[sender[prefix]], fault)

    def _axon_at(self, chip: Array, site: Array, axon: Array, atom: Array) -> tuple[Array, Array]:
        """The number of the axon at each address, or -1, and whether this rank reads its core.

        On a core that is not read, only the sign of the number means anything.
        """
        core = self.cores_at(chip, site)
        axons_on_core = np.append(self.image.rows["input_axons"], 0)[core]
        known = (core >= 0) & (axon >= 0) & (axon < axons_on_core)
        row = np.where(known, self.image.first["input_axons"][core] + axon, -1)
        atoms = np.zeros_like(row)
        if len(self._atoms):
            atoms = np.where(row < 0, 0, self._atoms.take(row, mode="clip"))
        number = np.where((atom >= 0) & (atom < atoms), self.first_atom[row] + atom, -1)
        return number.astype(np.int32), np.append(self._is_read, False)[core]
