"""What the kernel takes of a DPU's working memory (WRAM), and what that leaves for neurons.

Every tasklet has a stack and buffers of its own. The rest holds the input cells, where synapses add up their weights,
and the neurons' state too if there is room. Otherwise the state streams from the large memory (MRAM) in every step.
"""

from collections.abc import Mapping

from axonc.compiler.diagnostics import DoesNotFit
from axonc.compiler.ir.network import Network, Population, Projection
from axonc.compiler.ir.types import I64
from axonc.targets.common.refusals import does_not_fit
from axonc.targets.upmem.format import layout
from axonc.targets.upmem.format.layout import Output
from axonc.targets.upmem.hardware import LARGEST_DMA, SDK_BYTES, SDK_TASKLET_BYTES, Profile
from axonc.targets.upmem.lower.iram import kernel_instructions
from axonc.targets.upmem.lower.neurons import NeuronProgram
from axonc.targets.upmem.lower.rules import RuleProgram
from axonc.targets.upmem.map.traffic import limits
from axonc.targets.upmem.options import Options

_ROW_BUFFER_BYTES = 512  # a tasklet's buffer, if only rows of synapses pass through it
_BLOCK_BUFFER_BYTES = 1024  # the same, if blocks of neurons do too
_SMALLEST_STACK_BYTES = 384  # of a kernel without models
_LEARNING_STACK_BYTES = 768
_STACK_MULTIPLE = 64  # bytes
_KERNEL_INSTRUCTIONS = 350  # that follow a spike through a shared kernel
_FEWEST_CELLS = 64  # input cells of a tile
# The records in the kernel's `scratch_t`, with an allowance for its few loose words.
_SCRATCH_RECORD_BYTES = (
    layout.TAP_BATCH * layout.TAP.itemsize
    + layout.EVENT_BATCH * layout.EVENT.itemsize
    + layout.COMMAND.itemsize
    + layout.ARRIVALS.itemsize
    + 2 * layout.WORK.itemsize
    + 16
)


def too_large(population: Population, what: str, need: float, limit: int, help: str) -> DoesNotFit:
    return does_not_fit(population, "upmem", f"a DPU would need {need:,.0f} {what}; it has {limit:,}", help=help)


def _plastic_head_bytes(projection: Projection, rule: RuleProgram) -> int:
    """The size of the part of a plastic block that comes into WRAM whole: its header, shared record and targets."""
    sizes = {scope: record.itemsize for scope, record in rule.records.items()}
    need = layout.PLASTIC_BLOCK.itemsize + sizes["shared"] + layout.LEARNING_NEURONS * sizes["post"]
    if need > LARGEST_DMA or sizes["pre"] > layout.AXON_BYTES or sizes["synapse"] > layout.ROW_BYTES:
        raise DoesNotFit(
            f"the rule of '{projection.name}' has too many variables for upmem",
            projection.span,
            notes=["a target can have about 12, and an axon or a synapse 46"],
            help="use fewer traces and states",
        )
    return need


def _weights_fit_16_bits(network: Network) -> bool:
    ranges = {limits(projection.weight) for projection in network.projections if not projection.plasticity}
    return all(low >= -(1 << 15) and high < 1 << 15 for low, high in ranges)


def _stack_bytes(programs: list[NeuronProgram], learns: bool) -> int:
    deepest = max((program.stack_bytes for program in programs), default=_SMALLEST_STACK_BYTES)
    rounded = deepest + -deepest % _STACK_MULTIPLE
    return max(rounded, _LEARNING_STACK_BYTES) if learns else rounded


class Wram:
    """The formats and buffers that every DPU has, whatever its neurons. Raises `DoesNotFit`.

    In its methods, `resident` says whether the neurons' state stays in WRAM.
    """

    def __init__(
        self,
        network: Network,
        programs: Mapping[str, NeuronProgram],
        rules: Mapping[str, RuleProgram],
        profile: Profile,
        options: Options,
        has_kernels: bool,
    ) -> None:
        options.require_tasklets(profile)
        self._profile = profile
        self.has_kernels = has_kernels  # whether any convolution shares its rows
        self.tasklets = options.tasklets
        self.programs = list(dict.fromkeys(programs.values()))  # each one once
        self.rules = list(dict.fromkeys(rules.values()))
        self.instructions = kernel_instructions(self.programs, self.rules) + has_kernels * _KERNEL_INSTRUCTIONS
        self.stack_bytes = _stack_bytes(self.programs, learns=bool(rules))

        self.synapse = layout.NARROW_SYNAPSE if _weights_fit_16_bits(network) else layout.WIDE_SYNAPSE
        input_types = {channel.type for program in self.programs for channel in program.kernel.channels}
        self.cell_bytes = 8 if I64 in input_types else 4
        self.graded = any(program.output is Output.GRADED for program in self.programs)
        heads = [_plastic_head_bytes(network.plastic[name], rule) for name, rule in rules.items()]
        self.plastic_head_bytes = max(heads, default=0)

        self._learners = {programs[projection.post.population] for projection in network.plastic.values()}
        self._most_channels = max((len(program.kernel.channels) for program in self.programs), default=0)
        self._smallest_buffer = max((program.block_bytes(2) for program in self.programs), default=0)
        # A DPU counts its own spikes in each recent step. It keeps a power of two of steps.
        self._local_count_bytes = layout.WORD_BYTES * layout.power_of_two_above(options.exchange - 1)
        while self.tasklets > 1 and self._least_bytes() > profile.wram_bytes:
            self.tasklets -= 1
        if self.programs:
            self._check_limits()

    def _check_limits(self) -> None:
        """Each refusal points at a population of the model that takes the most."""
        profile = self._profile
        if self.instructions > profile.iram_instructions:
            population = max(self.programs, key=lambda program: program.code_instructions).populations[0]
            help = "simplify its model (`method euler` is a quarter of rk4), or use fewer different models and rules"
            raise too_large(population, "instructions of IRAM", self.instructions, profile.iram_instructions, help)

        if self._smallest_buffer > LARGEST_DMA:
            population = max(self.programs, key=lambda program: program.neuron_bytes).populations[0]
            what = "bytes in one DMA, for two neurons"
            raise too_large(population, what, self._smallest_buffer, LARGEST_DMA, "use fewer states")

        need = self._least_bytes()
        if need > profile.wram_bytes:
            population = max(self.programs, key=lambda program: program.table_bytes).populations[0]
            raise too_large(population, "bytes of WRAM", need, profile.wram_bytes, "use smaller tables")

    def _least_bytes(self) -> int:
        fewest_cells = max(_FEWEST_CELLS, 4 * self._most_channels)  # at least four neurons
        return self.fixed_bytes(resident=False) + self.cell_bytes * fewest_cells

    def buffer_bytes(self, resident: bool) -> int:
        return _ROW_BUFFER_BYTES if resident else max(_BLOCK_BUFFER_BYTES, self._smallest_buffer)

    def block_neurons(self, program: NeuronProgram, resident: bool) -> int:
        """The most neurons in one block, which is an even number."""
        largest_block = LARGEST_DMA if resident else self.buffer_bytes(resident)
        fitting = (largest_block - program.fixed_bytes) // max(program.neuron_bytes, 1)
        most = layout.LEARNING_NEURONS if program in self._learners else layout.MOST_NEURONS
        return min(most, fitting - fitting % 2)

    def fixed_bytes(self, resident: bool) -> int:
        """All but the input cells and a resident image."""
        spike_arrays = 2 if self.graded else 1  # a block's counts, and perhaps its payloads
        scratch = _SCRATCH_RECORD_BYTES + self.buffer_bytes(resident)
        scratch += spike_arrays * layout.WORD_BYTES * layout.MOST_NEURONS
        if self.has_kernels:
            scratch += layout.KERNEL.itemsize + layout.READER.itemsize
        shared = SDK_BYTES + self._local_count_bytes
        shared += sum(program.table_bytes for program in self.programs)
        if self.rules:
            scratch += self.plastic_head_bytes + layout.AXON_BYTES + layout.ROW_BYTES + layout.ORDER_BYTES
            shared += sum(rule.data_bytes for rule in self.rules)
        return shared + self.tasklets * (scratch + self.stack_bytes + SDK_TASKLET_BYTES)

    def arrange(self, cells: float, image_bytes: float) -> tuple[bool, int, int]:
        """For the fullest DPU: whether its state stays in WRAM, the steps of input that fit, and a tile's cells."""
        cells = max(round(cells), 1)
        capacity = self._profile.wram_bytes
        image = image_bytes + self.tasklets * layout.WORK.itemsize
        resident = bool(self.fixed_bytes(resident=True) + image + cells * self.cell_bytes <= capacity)

        free_bytes: float = capacity - self.fixed_bytes(resident)
        if resident:
            free_bytes -= image
        free_cells = int(free_bytes) // self.cell_bytes
        if cells <= free_cells:
            return resident, free_cells // cells, cells
        # Several tiles take the cells in turn, so no input can wait in them for a later step.
        # A tile is cut between neurons, which may leave it a little over its share.
        return False, 1, free_cells - 2 * self._most_channels
