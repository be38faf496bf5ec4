/* What the parts of the emulator share. Each DPU is a copy of the kernel's shared object, so it has its own globals. */
#pragma once
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE /* its longjmp refuses to change stacks */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "context.h"

enum {
    MOST_TASKLETS = 24,
    QUEUE_LENGTH = 32,      /* a power of two that holds them all */
    JUNK = 0xA5,            /* fills memory that nothing has written */
    NATIVE_STACK = 1 << 17, /* the bytes that each tasklet's stack takes on this machine */
    PAGE = 1 << 16,         /* a multiple of every usual page size */
    HUGE_PAGE = 1 << 21,
    CACHE_LINE = 64,
    CACHED_BYTES = 1 << 18, /* about as much data as this machine's cache keeps at hand */
    SAMPLED_PHASES = 120,   /* a sample covers at most so many phases of a launch */
};

/* A global variable of the kernel. */
typedef struct {
    const char *name;
    uintptr_t start; /* from the start of a copy */
    uintptr_t size;
    bool mram;       /* or else it is in WRAM */
    bool visible;    /* whether the host may name it in a transfer */
    bool writable;
} variable_t;

/* A section of the kernel's shared object. */
typedef struct {
    uintptr_t start; /* from the start of a copy */
    uintptr_t size;
} span_t;

/* The kernel that is loaded. */
typedef struct {
    variable_t *variables;
    size_t variable_count;
    size_t wram_used; /* bytes, with the stacks */
    size_t extent;    /* the bytes of one copy */
    size_t copies;
    span_t sites;     /* what each DMA call remembers of its last check: see mram.h */
    span_t mutexes;   /* a byte for each */
    span_t noinit;    /* the MRAM that starts as junk */
} program_t;

typedef struct {
    uint32_t number;
    char *base;      /* of its copy; NULL until a program is loaded */
    int (*main)(void);
    char *heap;      /* NULL until it is first used */
    size_t heap_used;
    void *buffer;    /* the host's, prepared for the next push */
    size_t room;     /* the size of that buffer, as far as the C compiler could see it */
    uint64_t phases; /* of the last launch */
} dpu_t;

/* What the race detector knows of one byte. */
typedef struct {
    uint32_t epoch;   /* in which it was last touched */
    uint8_t first;    /* the tasklet that came first in this epoch */
    bool shared;      /* whether another has come since */
    bool written;
    uint64_t mutexes; /* those held at every access */
} shadow_t;

/* A host thread, which runs one DPU at a time. Tasklets are coroutines that give way only when they must wait. */
typedef struct {
    dpu_t *dpu;                        /* NULL between launches */
    uint32_t me;                       /* the tasklet that is running */
    uint32_t finished;                 /* a bit for each tasklet that has returned */
    uint32_t spins;                    /* failed tries for a mutex, since any tasklet last got further */
    uint32_t head, tail;               /* how many tasklets have left the queue, and joined it */
    uint8_t queue[QUEUE_LENGTH];       /* the tasklets that are ready to run, in a circular buffer */
    uint64_t random;                   /* the state of the generator that orders them */
    char *stacks;                      /* of all tasklets, end to end */
    context_t home;                    /* where the thread goes on when all have returned */
    context_t contexts[MOST_TASKLETS];
    uint32_t epoch;                    /* counts barriers and launches */
    uint64_t held[MOST_TASKLETS];      /* a bit for each mutex that the tasklet holds */
    shadow_t *shadow;                  /* one for each byte of a copy, if races are checked */
    FILE *sample;                      /* NULL unless this launch is being saved */
    uint8_t *sampled;                  /* a flag for each piece of MRAM that is in the sample */
} worker_t;

/* From the environment: see `_environment` in native.py. */
typedef struct {
    uint32_t dpus;
    uint32_t tasklets;
    uint32_t stack, wram, mram; /* bytes */
    uint32_t mutexes;
    uint32_t threads;
    uint32_t seed;              /* of the order of tasklets */
    uint32_t patience;          /* the seconds after which a launch is taken to be endless */
    uint32_t races;             /* whether to check for them */
    uint32_t chip;              /* the simulator that the kernel is compiled for */
} settings_t;

extern settings_t settings;
extern program_t program;
extern _Thread_local worker_t *worker;
extern volatile uint64_t progress; /* rises whenever a transfer or a DPU's launch ends */

static inline size_t smaller_of(size_t a, size_t b) { return a < b ? a : b; }

/* faults.c */
void fault(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));
void *reserve(size_t bytes); /* zeroed memory, which costs nothing until it is touched */
void watch_for_crashes(void);

/* program.c */
void load_program(const char *path, dpu_t *dpus, uint32_t count);
void use_huge_pages(const dpu_t *dpu, uintptr_t address, size_t bytes);
const variable_t *variable_at(const dpu_t *dpu, uintptr_t address);

/* tasklets.c */
void launch(dpu_t *dpus, uint32_t count, uint64_t number);
void check_stack_depth(void);

/* memory.c */
void note_access(uintptr_t address, size_t bytes, bool write);

/* samples.c */
void begin_sample(uint64_t launch);
void sample_mram(const variable_t *variable, uintptr_t address, size_t bytes);
void end_sample(void);
