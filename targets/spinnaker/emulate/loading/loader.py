"""Puts the cores' regions into SDRAM, boots the binaries, and reads back what they leave there."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from axonc.compiler import progress
from axonc.compiler.diagnostics import BuildFault
from axonc.compiler.ir.types import Array
from axonc.targets.spinnaker.emulate.image import Image
from axonc.targets.spinnaker.emulate.loading.host import Arguments, Chip, Host, State, find_binary
from axonc.targets.spinnaker.format.binaries import CHANNEL_HEADER, CoreKind, SplitCores, kind_of
from axonc.targets.spinnaker.format.fabric_files import IMAGE_FOLDER
from axonc.targets.spinnaker.format.layouts import WORD
from axonc.targets.spinnaker.format.regions import REFERENCE, CoreData, Place, Region, word_sum
from axonc.targets.spinnaker.format.rewiring_region import RECORD_WORDS

# A core finds its regions through a table: two marks, and then the address, sum and length of each.
_TABLE_MARKS = (0xAD13_0AD6, 0x1_0000)
_TABLE_REGIONS = 32
_TABLE_BYTES = WORD.itemsize * (len(_TABLE_MARKS) + 3 * _TABLE_REGIONS)
_RUN_COMMAND = 7
_CLEAR_LOG_COMMAND = 9
_RECORDING_OVERFLOWED = 1 << 31  # in a channel's count of bytes
_START_ERRORS = (13, 19)  # the run-time errors with which a binary gives up, when it cannot use its regions


class Program(NamedTuple):
    binary: str
    table: int  # the address of its table of regions


@dataclass(frozen=True)
class LoadedCore:
    """One core, or the two of a split slice."""

    host: Host
    place: Place  # of the first
    kind: CoreKind
    programs: Mapping[Place, Program]
    addresses: Mapping[Region, int]
    sizes: Mapping[Region, int]  # in words, with the spare ones

    @property
    def chip(self) -> Chip:
        return self.place[0], self.place[1]

    def read(self, region: Region) -> Array:
        content = self.host.read(self.chip, self.addresses[region], WORD.itemsize * self.sizes[region])
        return np.frombuffer(content, WORD)

    def write(self, region: Region, words: Array) -> None:
        assert len(words) <= self.sizes[region]
        self.host.write(self.chip, self.addresses[region], words.tobytes())

    def prepare(self, steps: range) -> None:
        """Tells a paused core which steps to run at the next signal."""
        is_endless = False
        steps_between_signals = 0
        self._command(_RUN_COMMAND, (steps.stop, is_endless, steps.start, steps_between_signals))

    def clear_log(self) -> None:
        wants_answer = True
        self._command(_CLEAR_LOG_COMMAND, (0, 0, wants_answer, 0))

    def _command(self, code: int, arguments: Arguments) -> None:
        for place in self.programs:
            self.host.command(place, code, arguments)

    def counters(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for region, names in self.kind.counters.items():
            counts.update(dict(zip(names, self.read(region).tolist(), strict=True)))
        return counts

    def records(self) -> list[Array]:
        """The words that each channel has recorded since the core last started."""
        return self._records(self.kind.channels[0])

    def rewirings(self) -> Array:
        """Those that a synapse core has made since it last started."""
        return self._records(SplitCores.CHANNELS)[0].reshape(-1, RECORD_WORDS)

    def _records(self, region: Region) -> list[Array]:
        channels = []
        for _, size, address in self.read(region)[1:].reshape(-1, CHANNEL_HEADER).tolist():
            if size & _RECORDING_OVERFLOWED:
                raise BuildFault(f"core {self.place} had no room for all of its recording")
            channels.append(np.frombuffer(self.host.read(self.chip, address, size) if size else b"", WORD))
        return channels


def load(host: Host, image: Image, data_of: Callable[[int], CoreData]) -> list[LoadedCore]:
    """Returns each core of the image, booted and paused. `data_of` gives a core's regions for this run."""
    names = {name for core in range(len(image.key)) for name in image.programs(core).values()}
    binaries = {name: find_binary(name) for name in sorted(names)}
    by_chip: dict[Chip, list[int]] = defaultdict(list)
    for core in range(len(image.key)):
        by_chip[image.place(core)[:2]].append(core)
    loaded: dict[int, LoadedCore] = {}
    for cores in progress.track(list(by_chip.values()), "loading"):
        loaded |= _load_chip(host, image, {core: data_of(core) for core in cores})
    for x, y in image.tables:
        host.load_routes((x, y), (image.folder / IMAGE_FOLDER / f"{x}_{y}.bin").read_bytes())

    programs = {place: program for core in loaded.values() for place, program in core.programs.items()}
    for name, path in binaries.items():
        host.boot(path, {place: program.table for place, program in programs.items() if program.binary == name})
    host.await_boot()
    in_order = [loaded[core] for core in range(len(loaded))]
    require_state(image, in_order, State.PAUSED, "as it booted")
    return in_order


def _load_chip(host: Host, image: Image, data: Mapping[int, CoreData]) -> dict[int, LoadedCore]:
    """All of a chip's regions get their addresses first, since one core's may refer to another's."""
    loaded = {core: _allocate(host, image, core, regions) for core, regions in data.items()}
    addresses = np.zeros([REFERENCE.fields[name].values.stop for name in ("core", "region")], np.int64)
    for core in loaded.values():
        for region, address in core.addresses.items():
            addresses[core.place[2], region.number] = address

    for number, core in loaded.items():
        entries = {}
        for region, content in data[number].items():
            words = _resolved(region, content.words, addresses)
            entries[region] = core.addresses[region], word_sum(words), len(words)
            if len(words):
                core.write(region, words)
        for program, regions in zip(core.programs.values(), core.kind.tables, strict=True):
            table = np.zeros((_TABLE_REGIONS, 3), WORD)
            table[list(regions)] = [entries[region] for region in regions.values()]
            host.write(core.chip, program.table, np.array(_TABLE_MARKS, WORD).tobytes() + table.tobytes())
    return loaded


def _allocate(host: Host, image: Image, core: int, data: CoreData) -> LoadedCore:
    """One block holds the tables, and then the regions."""
    place = image.place(core)
    binaries = image.programs(core)
    sizes = {region: len(content.words) + content.spare_words for region, content in data.items()}
    address = host.allocate(place[:2], _TABLE_BYTES * len(binaries) + WORD.itemsize * sum(sizes.values()))
    programs = {}
    for own_place, binary in binaries.items():
        programs[own_place] = Program(binary, address)
        address += _TABLE_BYTES
    addresses = {}
    for region, size in sizes.items():
        addresses[region] = address
        address += WORD.itemsize * size
    return LoadedCore(host, place, kind_of(binaries[place]), programs, addresses, sizes)


def _resolved(region: Region, words: Array, addresses: Array) -> Array:
    """With an address in place of each reference. `addresses` is indexed by core and region."""
    if not region.references:
        return words
    places = region.references(words)
    target = REFERENCE.unpack(words[places])
    resolved = words.copy()
    resolved[places] = addresses[target["core"], target["region"]] + WORD.itemsize * target["word"]
    return resolved


def require_state(image: Image, cores: list[LoadedCore], expected: State, when: str) -> None:
    """Raises `BuildFault` for a core that is in another state, naming one that has failed if there is one."""
    faults = []
    for number, core in enumerate(cores):
        for place, program in core.programs.items():
            block = core.host.core_block(place)
            failure = core.host.failure(place) or _failure(block)
            if failure or block["state"] != expected:
                what = failure or f"was in state {block['state']}, not {expected.value} ({expected.name.lower()})"
                faults.append((not failure, number, f"{program.binary} {what}"))
    if faults:
        _, number, what = min(faults)
        raise BuildFault(f"{image.name(number)}: {what}, {when}")


def _failure(block: np.void) -> str | None:
    if block["state"] == State.STUCK:
        return "was stopped by its watchdog"
    if block["state"] != State.CRASHED:
        return None
    meaning = ": a region is wrong, or its memory is full" if block["error"] in _START_ERRORS else ""
    return f"crashed (run-time error {block['error']} at {block['return_address']:#x}{meaning})"
