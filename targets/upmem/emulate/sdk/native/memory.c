/* Checks DMA, keeps the WRAM heap, and finds races. */
#include "machine.h"

#include <alloc.h>
#include <mram.h>

static size_t heap_size(void) { return settings.wram - program.wram_used; }

void *mem_reset(void)
{
    dpu_t *dpu = worker->dpu;
    if (!dpu->heap)
        dpu->heap = memset(reserve(heap_size()), JUNK, heap_size());
    dpu->heap_used = 0;
    return dpu->heap;
}

void *mem_alloc(size_t size)
{
    dpu_t *dpu = worker->dpu;
    if (!dpu->heap)
        mem_reset();
    char *start = dpu->heap + dpu->heap_used;
    const size_t left = heap_size() - dpu->heap_used;
    if (size > left)
        fault("the heap is full: %zu of %zu bytes are taken, by earlier launches too", dpu->heap_used, heap_size());
    const size_t padded = (size + 7) / 8 * 8;
    dpu->heap_used += padded < left ? padded : size;
    return start;
}

/* Notes the bounds of the variable, the stacks or the heap in which a WRAM address lies. False if it is in none. */
static bool find_wram_bounds(uintptr_t address, const variable_t *variable, emulated_site_t *site)
{
    const dpu_t *dpu = worker->dpu;
    size_t size;
    if (variable && !variable->mram) {
        site->wram_start = (uintptr_t)dpu->base + variable->start;
        size = variable->size;
    } else if (address - (uintptr_t)worker->stacks < MOST_TASKLETS * NATIVE_STACK) {
        site->wram_start = (uintptr_t)worker->stacks;
        size = MOST_TASKLETS * NATIVE_STACK;
    } else if (address - (uintptr_t)dpu->heap < dpu->heap_used) {
        site->wram_start = (uintptr_t)dpu->heap;
        size = dpu->heap_used;
    } else {
        return false;
    }
    site->wram_end = site->wram_start + size;
    return true;
}

/* The full check of a DMA. It leaves the bounds that it finds in `site`, so that the same call can skip it later. */
void emulated_check_dma(emulated_site_t *site, bool write, uintptr_t mram, uintptr_t wram, unsigned int bytes,
                        size_t room, const char *file, int line)
{
#define REJECT(format, ...) fault("%s at %s:%d: " format, write ? "mram_write" : "mram_read", file, line, __VA_ARGS__)
    const dpu_t *dpu = worker->dpu;
    check_stack_depth();
    if (bytes < 8 || bytes > 2048 || bytes % 8)
        REJECT("the size is %u, and must be a multiple of 8 from 8 to 2048", bytes);
    if ((mram | wram) % 8)
        REJECT("the %s address is not a multiple of 8", mram % 8 ? "MRAM" : "WRAM");

    const variable_t *in_mram = variable_at(dpu, mram);
    if (!in_mram || !in_mram->mram)
        REJECT("the MRAM address is %s", in_mram ? "in WRAM" : "outside every variable");
    emulated_site_t found = {
        .mram_start = (uintptr_t)dpu->base + in_mram->start,
        .mram_end = (uintptr_t)dpu->base + in_mram->start + in_mram->size,
        .cold = in_mram->size * program.copies > CACHED_BYTES,
    };
    if (mram + bytes > found.mram_end)
        REJECT("it runs %zu bytes past the end of '%s'", (size_t)(mram + bytes - found.mram_end), in_mram->name);

    const variable_t *in_wram = variable_at(dpu, wram);
    if (!find_wram_bounds(wram, in_wram, &found))
        REJECT("the WRAM address is %s", in_wram ? "in MRAM" : "outside every variable");
    room = smaller_of(room, found.wram_end - wram);
    if (bytes > room)
        REJECT("it runs %zu bytes past the end of its WRAM buffer", bytes - room);
    if (worker->sample)
        sample_mram(in_mram, mram, bytes);
    if (settings.races) {
        for (uintptr_t word = mram; word < mram + bytes; word += 8)
            note_access(word, 1, write);
        note_access(wram, bytes, !write);
    }
    /* Sampling and the race detector must see every DMA. */
    if (!worker->sample && !settings.races)
        *site = found;
}

/* A race is a byte that two tasklets touch between two barriers, at least one writing, with no mutex in common. */
void note_access(uintptr_t address, size_t bytes, bool write)
{
    worker_t *w = worker;
    if (!w || !w->dpu)
        return;
    const uintptr_t offset = address - (uintptr_t)w->dpu->base;
    const bool is_emulators_own = offset - program.sites.start < program.sites.size;
    if (offset >= program.extent || is_emulators_own)
        return;
    for (shadow_t *byte = w->shadow + offset; byte < w->shadow + offset + bytes; byte++) {
        if (byte->epoch != w->epoch)
            *byte = (shadow_t){.epoch = w->epoch, .first = w->me, .mutexes = UINT64_MAX};
        byte->shared |= byte->first != w->me;
        byte->written |= write;
        byte->mutexes &= w->held[w->me];
        if (byte->shared && byte->written && !byte->mutexes) {
            const variable_t *variable = variable_at(w->dpu, address);
            fault("a race with another tasklet on '%s'", variable ? variable->name : "a constant");
        }
    }
}

/* The calls that -fsanitize=thread puts before each access. Its own library is not linked. */
#define HOOKS(bytes) \
    void __tsan_read##bytes(void *address) { note_access((uintptr_t)address, bytes, false); } \
    void __tsan_write##bytes(void *address) { note_access((uintptr_t)address, bytes, true); } \
    void __tsan_unaligned_read##bytes(void *address) { note_access((uintptr_t)address, bytes, false); } \
    void __tsan_unaligned_write##bytes(void *address) { note_access((uintptr_t)address, bytes, true); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void *address, size_t bytes) { note_access((uintptr_t)address, bytes, false); }
void __tsan_write_range(void *address, size_t bytes) { note_access((uintptr_t)address, bytes, true); }
void *__tsan_memcpy(void *to, const void *from, size_t bytes) { return memcpy(to, from, bytes); }
void *__tsan_memset(void *to, int value, size_t bytes) { return memset(to, value, bytes); }
void __tsan_func_entry(void *caller) { (void)caller; }
void __tsan_func_exit(void) {}
void __tsan_init(void) {}
