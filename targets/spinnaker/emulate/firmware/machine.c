// The cores, peripherals and routers of a SpiNNaker 1 machine. Unicorn executes the ARM968's instructions.
//
// No time passes. A core runs until it sleeps, a transfer ends as soon as it starts, and each packet finds its core
// asleep. So no core is ever late, and what a step computes does not depend on how much work it is.
//
// A core gets the packets of one step just before it ticks for the next, while its code is in the processor's cache.
// Only the routers join the chips, so the chips run side by side.

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unicorn/unicorn.h>

enum { CORES = 18, LINKS = 6, VIC_SLOTS = 16 };
enum { ITCM_BYTES = 32 << 10, DTCM_BYTES = 64 << 10, SYSRAM_BYTES = 32 << 10, SDRAM_BYTES = 128 << 20 };
enum { DTCM_BASE = 0x400000, DEVICE_BYTES = 0x1000 };
#define SDRAM_BASE 0x60000000u
#define SYSRAM_BASE 0xE5000000u
#define UNBUFFERED 0x10000000u  // each memory and device appears again this much higher
#define HIGH_VIC 0xFFFFF000u

// Interrupt lines.
enum { TIMER1 = 1 << 4, TIMER2 = 1 << 5, DMA_DONE = 1 << 12, MONITOR = 1 << 18, PACKET = 1 << 24 };
// The status register.
enum { FIQ_MODE = 0x11, IRQ_MODE = 0x12, THUMB = 0x20, FIQ_OFF = 0x40, IRQ_OFF = 0x80, CONTROL_BITS = 0xFF };
enum { IRQ_VECTOR = 0x18, FIQ_VECTOR = 0x1C };
// Where a core keeps its state in system RAM, and the state that follows a run-time error.
enum { CORE_BLOCKS = 0x7000, CORE_BLOCK_BYTES = 128, STATE_OFFSET = 46, CRASHED = 2 };

enum { TRANSLATION_CACHE_BYTES = 8 << 20 };
enum { IDLE_POLLS = 8 };            // a core that reads timer 2 this often, and nothing else, is waiting for it
#define MOST_INSTRUCTIONS 500000000  // for one event; a core that takes more is in an endless loop

// Why a core has stopped for good. Unicorn's own errors are positive.
enum { ENDLESS = -1, BAD_TRANSFER = -2, RUN_TIME_ERROR = -3 };

typedef struct {
    uint32_t key, payload;
    bool has_payload;
} Packet;

typedef struct {
    Packet *packets;
    size_t count, room;
} Queue;

typedef struct {
    uint32_t index, route, key, mask;
} RoutingEntry;

typedef struct Core Core;

typedef struct {
    const RoutingEntry *entries;
    int entry_count;
    Core *cores[CORES];
    bool is_busy;         // whether it has one
    uint32_t sync_flags;  // a bit for each core
    uint32_t lost;        // packets that went nowhere
    uint64_t last_packet;  // the number of the last one that passed, and
    unsigned left_by;      // the links that it took
} Chip;

typedef struct {
    Chip *chips;
    const int32_t (*neighbours)[LINKS];  // -1 where a link is dead
    uint64_t packets;                    // routed so far
    int *busy_chips, busy_count;         // those that have a core
    atomic_int next_chip;                // of those, for a thread to take
} Machine;

struct Core {
    uc_engine *cpu;
    Machine *machine;
    int chip, number;
    uint8_t *dtcm, *sdram, *sysram;
    uint32_t pc;
    bool asleep, interrupted;
    int fault;
    uint64_t instructions, instruction_limit;
    uint64_t before_tick;       // its instructions until then
    uint32_t last_step_count;  // those of the last step that it has finished
    uint8_t instruction_bytes[ITCM_BYTES / 2];  // of the block at each half-word: 2 in Thumb code; 0 until it has run

    uint32_t raised, soft, enabled, fast;  // interrupt lines
    uint32_t vectors[VIC_SLOTS], slots[VIC_SLOTS];
    uint32_t in_service;  // a bit for each slot

    uint32_t timer1_load, timer1_control, timer2_load, timer2_control;
    bool timer2_expired;
    int polls;

    uint32_t dma_system, dma_local, dma_control;
    bool dma_done;

    Packet received, sending;
    Queue arrived, sent;
    bool is_paired;  // whether the core below takes its packets before all others
    bool is_early;   // whether its packets come before those of cores that are not
};

// The interrupt controller.

static uint32_t pending_lines(const Core *core) {
    return (core->raised | core->soft) & core->enabled;
}

// The most urgent slot that asks for an IRQ, or -1. A slot in service holds back itself and all after it.
static int asking_slot(const Core *core) {
    enum { SLOT_ENABLED = 0x20, SLOT_LINE = 0x1F };
    uint32_t lines = pending_lines(core) & ~core->fast;
    for (int slot = 0; lines && slot < VIC_SLOTS && !(core->in_service >> slot & 1); slot++) {
        uint32_t control = core->slots[slot];
        if (control & SLOT_ENABLED && lines >> (control & SLOT_LINE) & 1) return slot;
    }
    return -1;
}

enum {
    VIC_IRQ = 0x00, VIC_FIQ = 0x04, VIC_RAW = 0x08, VIC_SELECT = 0x0C, VIC_ENABLE = 0x10, VIC_DISABLE = 0x14,
    VIC_SOFT_SET = 0x18, VIC_SOFT_CLEAR = 0x1C, VIC_VECTOR = 0x30, VIC_VECTORS = 0x100, VIC_CONTROLS = 0x200,
};

static uint32_t *vic_array_word(Core *core, uint64_t offset) {
    if (offset - VIC_VECTORS < sizeof core->vectors) return &core->vectors[(offset - VIC_VECTORS) / 4];
    if (offset - VIC_CONTROLS < sizeof core->slots) return &core->slots[(offset - VIC_CONTROLS) / 4];
    return NULL;
}

static uint64_t vic_read(uc_engine *cpu, uint64_t offset, unsigned size, void *data) {
    Core *core = data;
    switch (offset) {
    case VIC_IRQ: return pending_lines(core) & ~core->fast;
    case VIC_FIQ: return pending_lines(core) & core->fast;
    case VIC_RAW: return core->raised | core->soft;
    case VIC_SELECT: return core->fast;
    case VIC_ENABLE: return core->enabled;
    case VIC_VECTOR: {
        int slot = asking_slot(core);
        if (slot < 0) return 0;
        core->in_service |= 1u << slot;
        return core->vectors[slot];
    }
    }
    uint32_t *word = vic_array_word(core, offset);
    return word ? *word : 0;
}

static void vic_write(uc_engine *cpu, uint64_t offset, unsigned size, uint64_t value, void *data) {
    Core *core = data;
    switch (offset) {
    case VIC_SELECT: core->fast = value; return;
    case VIC_ENABLE: core->enabled |= value; return;
    case VIC_DISABLE: core->enabled &= ~value; return;
    case VIC_SOFT_SET: core->soft |= value; return;
    case VIC_SOFT_CLEAR: core->soft &= ~value; return;
    case VIC_VECTOR: core->in_service &= core->in_service - 1; return;  // the most urgent handler has ended
    }
    uint32_t *word = vic_array_word(core, offset);
    if (word) *word = value;
}

// The timers. The first marks the steps. A synapse core uses the second to learn that a step is about to end.

enum {
    T1_COUNT = 0x04, T1_CONTROL = 0x08, T1_CLEAR = 0x0C, T1_RELOAD = 0x18,
    T2_LOAD = 0x20, T2_COUNT = 0x24, T2_CONTROL = 0x28, T2_CLEAR = 0x2C, T2_RAW = 0x30, T2_MASKED = 0x34,
};
enum { TIMER_INTERRUPTS = 0x20, TIMER_RUNS = 0x80 };

static uint64_t timer_read(uc_engine *cpu, uint64_t offset, unsigned size, void *data) {
    Core *core = data;
    switch (offset) {
    case T1_COUNT: return core->timer1_load;
    case T2_COUNT: core->polls++; return core->timer2_expired ? 0 : core->timer2_load;
    case T2_RAW:
    case T2_MASKED: core->polls++; return (core->raised & TIMER2) != 0;
    case T2_CONTROL: return core->timer2_control;
    }
    return 0;
}

static void timer_write(uc_engine *cpu, uint64_t offset, unsigned size, uint64_t value, void *data) {
    Core *core = data;
    core->polls = 0;
    switch (offset) {
    case T1_CONTROL: core->timer1_control = value; break;
    case T1_CLEAR: core->raised &= ~TIMER1; break;
    case T1_RELOAD: core->timer1_load = value; break;
    case T2_LOAD: core->timer2_load = value; core->timer2_expired = false; break;
    case T2_CONTROL: core->timer2_control = value; break;
    case T2_CLEAR: core->raised &= ~TIMER2; break;
    }
}

// The communications controller.

enum { TX_CONTROL = 0x00, TX_PAYLOAD = 0x04, TX_KEY = 0x08, RX_STATUS = 0x0C, RX_PAYLOAD = 0x10, RX_KEY = 0x14 };
#define TX_EMPTY_AND_NOT_FULL 0x90000000u
#define RX_READY 0x80000000u
enum { RX_HAS_PAYLOAD = 1 << 17 };

static void push(Queue *queue, Packet packet) {
    if (queue->count == queue->room) {
        queue->room = 2 * queue->room + 16;
        queue->packets = realloc(queue->packets, queue->room * sizeof packet);
        if (!queue->packets) abort();
    }
    queue->packets[queue->count++] = packet;
}

static uint64_t packet_read(uc_engine *cpu, uint64_t offset, unsigned size, void *data) {
    Core *core = data;
    switch (offset) {
    case TX_CONTROL: return TX_EMPTY_AND_NOT_FULL;
    case RX_STATUS: return core->raised & PACKET ? RX_READY | core->received.has_payload * RX_HAS_PAYLOAD : 0;
    case RX_PAYLOAD: return core->received.payload;
    case RX_KEY: core->raised &= ~PACKET; return core->received.key;
    }
    return 0;
}

static void packet_write(uc_engine *cpu, uint64_t offset, unsigned size, uint64_t value, void *data) {
    Core *core = data;
    if (offset == TX_PAYLOAD) {
        core->sending.payload = value;
        core->sending.has_payload = true;
    } else if (offset == TX_KEY) {
        core->sending.key = value;
        push(&core->sent, core->sending);
        core->sending.has_payload = false;
    }
}

// The DMA controller.

enum { DMA_SYSTEM = 0x04, DMA_LOCAL = 0x08, DMA_START = 0x0C, DMA_COMMAND = 0x10, DMA_STATUS = 0x14, DMA_CONTROL = 0x18 };
enum { DMA_LENGTH = 0x1FFFF, DMA_WRITES_BACK = 1 << 19, DMA_CLEAR_DONE = 1 << 3, DMA_DONE_BIT = 1 << 10 };

static void transfer(Core *core, uint32_t description) {
    uint64_t length = description & DMA_LENGTH;
    uint64_t local = (uint32_t)(core->dma_local - DTCM_BASE);
    uint64_t system = (uint32_t)((core->dma_system & ~UNBUFFERED) - SDRAM_BASE);
    if (local + length > DTCM_BYTES || system + length > SDRAM_BYTES) {
        core->fault = BAD_TRANSFER;
        return;
    }
    if (description & DMA_WRITES_BACK) {
        memcpy(core->sdram + system, core->dtcm + local, length);
    } else {
        memcpy(core->dtcm + local, core->sdram + system, length);
    }
    core->polls = 0;
    core->dma_done = true;
    if (core->dma_control & DMA_DONE_BIT) core->raised |= DMA_DONE;
}

static uint64_t dma_read(uc_engine *cpu, uint64_t offset, unsigned size, void *data) {
    Core *core = data;
    if (offset == DMA_STATUS) return core->number << 24 | core->dma_done * DMA_DONE_BIT;
    return offset == DMA_CONTROL ? core->dma_control : 0;
}

static void dma_write(uc_engine *cpu, uint64_t offset, unsigned size, uint64_t value, void *data) {
    Core *core = data;
    switch (offset) {
    case DMA_SYSTEM: core->dma_system = value; break;
    case DMA_LOCAL: core->dma_local = value; break;
    case DMA_START: transfer(core, value); break;
    case DMA_CONTROL: core->dma_control = value; break;
    case DMA_COMMAND:
        if (value & DMA_CLEAR_DONE) {
            core->dma_done = false;
            core->raised &= ~DMA_DONE;
        }
    }
}

// The system controller. Every lock reads as free.

enum { CLEAR_MONITOR_LINE = 0x0C, SYNC_FLAGS = 0x58 };

static uint64_t system_read(uc_engine *cpu, uint64_t offset, unsigned size, void *data) {
    Core *core = data;
    return offset == SYNC_FLAGS ? core->machine->chips[core->chip].sync_flags : 0;
}

static void system_write(uc_engine *cpu, uint64_t offset, unsigned size, uint64_t value, void *data) {
    Core *core = data;
    if (offset == CLEAR_MONITOR_LINE) core->raised &= ~MONITOR;
}

// Execution.

static uint32_t get_register(Core *core, int name) {
    uint32_t value;
    uc_reg_read(core->cpu, name, &value);
    return value;
}

static void set_register(Core *core, int name, uint32_t value) {
    uc_reg_write(core->cpu, name, &value);
}

// The vector of the interrupt that the core would take now, or 0.
static uint32_t due_vector(Core *core) {
    if (!pending_lines(core)) return 0;
    uint32_t status = get_register(core, UC_ARM_REG_CPSR);
    if (pending_lines(core) & core->fast && !(status & FIQ_OFF)) return FIQ_VECTOR;
    return !(status & IRQ_OFF) && asking_slot(core) >= 0 ? IRQ_VECTOR : 0;
}

static void enter_handler(Core *core, uint32_t vector) {
    uint32_t status = get_register(core, UC_ARM_REG_CPSR);
    uint32_t control = vector == FIQ_VECTOR ? FIQ_MODE | FIQ_OFF : IRQ_MODE | (status & FIQ_OFF);
    set_register(core, UC_ARM_REG_CPSR, (status & ~CONTROL_BITS) | control | IRQ_OFF);
    set_register(core, UC_ARM_REG_SPSR, status);
    set_register(core, UC_ARM_REG_LR, core->pc + 4);
    core->pc = vector;
}

// Called before each run of instructions without a branch. Interrupts are taken between such blocks.
static void before_block(uc_engine *cpu, uint64_t address, uint32_t size, void *data) {
    Core *core = data;
    if (core->instructions > core->instruction_limit) core->fault = ENDLESS;
    if (core->fault || core->polls > IDLE_POLLS || due_vector(core)) {
        core->interrupted = true;
        core->pc = address;
        uc_emu_stop(cpu);
        return;
    }
    uint8_t *width = &core->instruction_bytes[address % ITCM_BYTES / 2];
    if (!*width) *width = get_register(core, UC_ARM_REG_CPSR) & THUMB ? 2 : 4;
    core->instructions += *width == 2 ? size / 2 : size / 4;
}

// Runs a core until it sleeps with no interrupt to wake it, or fails.
static void settle(Core *core) {
    const uint8_t *state = core->sysram + CORE_BLOCKS + core->number * CORE_BLOCK_BYTES + STATE_OFFSET;
    core->instruction_limit = core->instructions + MOST_INSTRUCTIONS;
    while (!core->fault && (!core->asleep || pending_lines(core) & core->fast || asking_slot(core) >= 0)) {
        uint32_t vector = due_vector(core);
        if (vector) enter_handler(core, vector);
        bool thumb = get_register(core, UC_ARM_REG_CPSR) & THUMB;
        core->interrupted = false;
        core->polls = 0;
        uc_err error = uc_emu_start(core->cpu, core->pc | thumb, 0, 0, 0);
        if (!core->interrupted) core->pc = get_register(core, UC_ARM_REG_PC);
        core->asleep = !core->interrupted || core->polls > IDLE_POLLS;
        if (error) core->fault = error;
        if (*state == CRASHED) core->fault = RUN_TIME_ERROR;
    }
}

// The routers.

static const RoutingEntry *matching_entry(const Chip *chip, uint32_t key) {
    for (int at = 0; at < chip->entry_count; at++) {
        if ((key & chip->entries[at].mask) == chip->entries[at].key) return &chip->entries[at];
    }
    return NULL;
}

static void receive(Chip *chip, int number, Packet packet) {
    Core *core = chip->cores[number];
    if (!core || !(core->enabled & PACKET)) {
        chip->lost++;
        return;
    }
    push(&core->arrived, packet);
}

// `link` is the one by which the packet left the chip before, or -1 on its own chip. `skipped_core` has it already.
static void route(Machine *machine, Packet packet, int at, int link, int skipped_core) {
    Chip *chip = &machine->chips[at];
    const RoutingEntry *entry = matching_entry(chip, packet.key);
    uint32_t outputs = link < 0 ? 0 : 1u << link;  // with no entry, a packet goes straight on
    if (entry) {
        outputs = entry->route;
    } else if (link < 0) {
        chip->lost++;
    }
    if (chip->last_packet != machine->packets) chip->left_by = 0;
    chip->last_packet = machine->packets;

    for (int number = 0; number < CORES; number++) {
        if (outputs >> (LINKS + number) & 1 && number != skipped_core) receive(chip, number, packet);
    }
    for (int out = 0; out < LINKS; out++) {
        if (!(outputs >> out & 1)) continue;
        bool circles = chip->left_by >> out & 1;
        chip->left_by |= 1u << out;
        if (circles || machine->neighbours[at][out] < 0) {
            chip->lost++;
        } else {
            route(machine, packet, machine->neighbours[at][out], out, -1);
        }
    }
}

// A synapse core lies just below its neuron core. It hears those neurons first, as it would if they shared a core.
static void route_all(Machine *machine, Core **cores, int count) {
    for (int i = 0; i < count; i++) {
        Core *core = cores[i];
        Chip *chip = &machine->chips[core->chip];
        for (size_t next = 0; core->is_paired && next < core->sent.count; next++) {
            Packet packet = core->sent.packets[next];
            const RoutingEntry *entry = matching_entry(chip, packet.key);
            if (entry && entry->route >> (LINKS + core->number - 1) & 1) receive(chip, core->number - 1, packet);
        }
    }
    for (int early = 1; early >= 0; early--) {
        for (int i = 0; i < count; i++) {
            Core *core = cores[i];
            if (core->is_early != early) continue;
            for (size_t next = 0; next < core->sent.count; next++) {
                machine->packets++;
                route(machine, core->sent.packets[next], core->chip, -1, core->is_paired ? core->number - 1 : -1);
            }
            core->sent.count = 0;
        }
    }
}

// Steps.

static void finish_step(Core *core) {
    for (size_t next = 0; next < core->arrived.count; next++) {
        core->received = core->arrived.packets[next];
        core->raised |= PACKET;
        settle(core);
    }
    core->arrived.count = 0;
    if (core->timer2_control & TIMER_RUNS && !core->timer2_expired) {
        core->timer2_expired = true;
        if (core->timer2_control & TIMER_INTERRUPTS) core->raised |= TIMER2;
        if (core->polls > IDLE_POLLS) core->asleep = false;
        settle(core);
    }
    core->last_step_count = core->instructions - core->before_tick;
}

static void begin_step(Core *core) {
    core->before_tick = core->instructions;
    if (core->timer1_control & TIMER_RUNS) core->raised |= TIMER1;
    settle(core);
}

// Cores that take no packets go last, since a neuron core reads what its synapse core leaves at the end of a step.
static void step_chip(Chip *chip) {
    for (int listens = 1; listens >= 0; listens--) {
        for (int number = 0; number < CORES; number++) {
            Core *core = chip->cores[number];
            if (core && ((core->enabled & PACKET) != 0) == listens) {
                finish_step(core);
                begin_step(core);
            }
        }
    }
}

static void *step_chips(void *data) {
    Machine *machine = data;
    for (int next = machine->next_chip++; next < machine->busy_count; next = machine->next_chip++) {
        step_chip(&machine->chips[machine->busy_chips[next]]);
    }
    return NULL;
}

// What Python calls.

Machine *new_machine(int chips, const int32_t (*neighbours)[LINKS]) {
    Machine *machine = calloc(1, sizeof(Machine));
    machine->chips = calloc(chips, sizeof(Chip));
    machine->neighbours = neighbours;
    machine->busy_chips = calloc(chips, sizeof(int));
    for (int chip = 0; chip < chips; chip++) machine->chips[chip].sync_flags = (1u << CORES) - 1;
    return machine;
}

static void free_core(Core *core) {
    if (!core) return;
    uc_close(core->cpu);
    free(core->arrived.packets);
    free(core->sent.packets);
    free(core);
}

void free_machine(Machine *machine, int chips) {
    for (int chip = 0; chip < chips; chip++) {
        for (int number = 0; number < CORES; number++) free_core(machine->chips[chip].cores[number]);
    }
    free(machine->busy_chips);
    free(machine->chips);
    free(machine);
}

void set_routes(Machine *machine, int chip, const RoutingEntry *entries, int count) {
    machine->chips[chip].entries = entries;
    machine->chips[chip].entry_count = count;
}

void set_sync_flags(Machine *machine, int chip, uint32_t flags) {
    machine->chips[chip].sync_flags = flags;
}

uint32_t lost_packets(const Machine *machine, int chip) {
    return machine->chips[chip].lost;
}

// Unicorn checks every store to a page that could hold code, which is slow. So only the ITCM is executable.
static bool find_page(uc_engine *cpu, uint64_t address, uc_mem_type access, uc_tlb_entry *page, void *data) {
    page->paddr = address;
    page->perms = address < ITCM_BYTES ? UC_PROT_ALL : UC_PROT_READ | UC_PROT_WRITE;
    return true;
}

static uc_err map_memory(Core *core, uint8_t *itcm) {
    static const struct {
        uint32_t base;
        uc_cb_mmio_read_t read;
        uc_cb_mmio_write_t write;
    } devices[] = {
        {0x10000000, packet_read, packet_write}, {0x11000000, timer_read, timer_write},
        {0x1F000000, vic_read, vic_write},       {0x30000000, dma_read, dma_write},
        {0xE2000000, system_read, system_write},
    };
    uc_engine *cpu = core->cpu;
    uint32_t data = UC_PROT_READ | UC_PROT_WRITE;
    uc_err error = uc_mem_map_ptr(cpu, 0, ITCM_BYTES, UC_PROT_ALL, itcm);
    error |= uc_mem_map_ptr(cpu, DTCM_BASE, DTCM_BYTES, data, core->dtcm);
    error |= uc_mmio_map(cpu, HIGH_VIC, DEVICE_BYTES, vic_read, core, vic_write, core);
    for (uint32_t alias = 0; alias <= UNBUFFERED; alias += UNBUFFERED) {
        error |= uc_mem_map_ptr(cpu, SDRAM_BASE + alias, SDRAM_BYTES, data, core->sdram);
        error |= uc_mem_map_ptr(cpu, SYSRAM_BASE + alias, SYSRAM_BYTES, data, core->sysram);
        for (size_t i = 0; i < sizeof devices / sizeof *devices; i++) {
            error |= uc_mmio_map(cpu, devices[i].base + alias, DEVICE_BYTES, devices[i].read, core, devices[i].write, core);
        }
    }
    return error;
}

// `memories` are its ITCM and DTCM, and its chip's SDRAM and system RAM. Returns NULL if Unicorn has no room for it.
Core *start_core(Machine *machine, int chip, int number, uint8_t *memories[4], uint32_t entry, uint32_t application) {
    Core *core = calloc(1, sizeof(Core));
    *core = (Core){.machine = machine, .chip = chip, .number = number, .pc = entry, .is_paired = true};
    core->dtcm = memories[1];
    core->sdram = memories[2];
    core->sysram = memories[3];
    if (uc_open(UC_ARCH_ARM, UC_MODE_ARM, &core->cpu)) {
        free(core);
        return NULL;
    }
    free_core(machine->chips[chip].cores[number]);  // whatever ran there before
    machine->chips[chip].cores[number] = core;
    if (!machine->chips[chip].is_busy) machine->busy_chips[machine->busy_count++] = chip;
    machine->chips[chip].is_busy = true;
    uc_ctl_set_cpu_model(core->cpu, UC_CPU_ARM_926);
    uc_ctl_set_tcg_buffer_size(core->cpu, TRANSLATION_CACHE_BYTES);
    uc_ctl_exits_enable(core->cpu);  // with no exits, so that it stops only when it sleeps
    uc_ctl_tlb_mode(core->cpu, UC_TLB_VIRTUAL);
    uc_hook hook;
    uc_hook_add(core->cpu, &hook, UC_HOOK_TLB_FILL, find_page, core, 1, 0);  // from 1 to 0 means everywhere
    uc_hook_add(core->cpu, &hook, UC_HOOK_BLOCK, before_block, core, 1, 0);
    if (map_memory(core, memories[0])) return NULL;
    set_register(core, UC_ARM_REG_R0, application);
    settle(core);
    return core;
}

void set_order(Core *core, bool is_paired, bool is_early) {
    core->is_paired = is_paired;
    core->is_early = is_early;
}

// The monitor core calls, after it has left a message or changed the flags.
void call_core(Core *core) {
    core->raised |= MONITOR;
    settle(core);
}

int core_fault(const Core *core) {
    return core->fault;
}

uint32_t core_address(const Core *core) {
    return core->pc;
}

// Ends one step and begins the next. Notes each core's instructions in the first, and returns whether any has failed.
bool run_step(Machine *machine, Core **cores, int count, int threads, uint32_t *instructions) {
    route_all(machine, cores, count);
    machine->next_chip = 0;
    pthread_t helpers[threads];
    int started = 0;
    while (started < threads - 1 && !pthread_create(&helpers[started], NULL, step_chips, machine)) started++;
    step_chips(machine);
    while (started) pthread_join(helpers[--started], NULL);

    bool failed = false;
    for (int i = 0; i < count; i++) {
        instructions[i] = cores[i]->last_step_count;
        failed |= cores[i]->fault != 0;
    }
    return failed;
}
