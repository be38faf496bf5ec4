/* Runs the tasklets of each DPU, in an order that is drawn anew at every barrier. */
#include "machine.h"

#include <barrier.h>
#include <defs.h>
#include <mram.h>
#include <mutex.h>
#include <pthread.h>

/* Frames are larger here than on a DPU: pointers are twice as wide, and vector registers are spilled. */
enum { STACK_FACTOR = 4, STACK_ALLOWANCE = 4096 };
/* Stacks that all began at the end of a page would compete for the same few sets of the cache. */
enum { STAGGER = 448 };

_Thread_local worker_t *worker;

/* The launch that the threads are working on. */
static struct {
    dpu_t *dpus;
    uint32_t count;
    uint64_t number;
    pthread_barrier_t begun, ended;
} job;

sysname_t me(void) { return worker->me; }

void halt(void) { fault("the kernel called halt()"); }

void check_stack_depth(void)
{
    const char *const top = worker->stacks + NATIVE_STACK + worker->me * (NATIVE_STACK - STAGGER);
    const size_t depth = top - (char *)__builtin_frame_address(0);
    if (depth > STACK_FACTOR * settings.stack + STACK_ALLOWANCE)
        fault("stack overflow: %zu bytes deep, and a stack has %u", depth, settings.stack);
}

/* A number below `limit`, from a linear congruential generator with Knuth's constants. */
static inline uint32_t random_below(worker_t *w, uint32_t limit)
{
    w->random = w->random * 6364136223846793005u + 1442695040888963407u;
    const uint64_t high_bits = w->random >> 32;
    return (uint32_t)(high_bits * limit >> 32);
}

/* Adds a set of tasklets, given as bits, to the end of the queue. A Fisher-Yates shuffle orders them. */
static void enqueue(worker_t *w, uint32_t tasklets)
{
    const uint32_t first = w->tail;
    while (tasklets) {
        const uint32_t place = first + random_below(w, w->tail - first + 1);
        w->queue[w->tail % QUEUE_LENGTH] = w->queue[place % QUEUE_LENGTH];
        w->queue[place % QUEUE_LENGTH] = __builtin_ctz(tasklets);
        w->tail++;
        tasklets &= tasklets - 1; /* clears the lowest bit */
    }
}

static inline context_t *next_in_queue(worker_t *w)
{
    w->me = w->queue[w->head++ % QUEUE_LENGTH];
    return &w->contexts[w->me];
}

static context_t *next_to_run(worker_t *w)
{
    if (w->head != w->tail)
        return next_in_queue(w);
    const uint32_t returned = __builtin_popcount(w->finished);
    if (returned == settings.tasklets)
        return &w->home;
    w->me = __builtin_ctz(~w->finished);
    fault("waits at a barrier that not all reach: %u of the %u tasklets have returned", returned, settings.tasklets);
}

static void give_way(worker_t *w)
{
    context_t *const own = &w->contexts[w->me];
    switch_context(own, next_to_run(w));
}

/* Sends the running tasklet to the back of the queue, as waiting for a DMA would. */
void emulated_await(void)
{
    worker_t *w = worker;
    context_t *const own = &w->contexts[w->me];
    w->queue[w->tail++ % QUEUE_LENGTH] = w->me;
    w->spins = 0;
    switch_context(own, next_in_queue(w));
}

void barrier_wait(barrier_t *barrier)
{
    worker_t *w = worker;
    check_stack_depth();
    barrier->waiting |= 1u << w->me;
    w->spins = 0;
    if ((uint32_t)__builtin_popcount(barrier->waiting) >= barrier->count) {
        enqueue(w, barrier->waiting);
        barrier->waiting = 0;
        w->epoch++;
        if (++w->dpu->phases == SAMPLED_PHASES)
            end_sample();
    }
    give_way(w);
}

static uint64_t bit_of(mutex_id_t mutex)
{
    const size_t number = (char *)mutex - worker->dpu->base - program.mutexes.start;
    return 1ull << number;
}

void emulated_lock(mutex_id_t mutex)
{
    worker_t *w = worker;
    while (*mutex) {
        if (++w->spins > 2 * settings.tasklets)
            fault("waits for a mutex that is never unlocked");
        enqueue(w, 1u << w->me);
        give_way(w);
    }
    *mutex = 1;
    w->spins = 0;
    w->held[w->me] |= bit_of(mutex);
}

void emulated_unlock(mutex_id_t mutex)
{
    *mutex = 0;
    worker->held[worker->me] &= ~bit_of(mutex);
}

/* A tasklet's coroutine never ends. It runs the kernel once for each DPU and launch. */
static void tasklet(void)
{
    worker_t *w = worker;
    for (;;) {
        w->dpu->main();
        w->finished |= 1u << w->me;
        w->spins = 0;
        give_way(w);
    }
}

/* Makes the calling thread a worker. */
static void start_worker(void)
{
    worker_t *w = worker = reserve(sizeof(worker_t));
    w->stacks = reserve(MOST_TASKLETS * NATIVE_STACK);
    if (settings.races) {
        const size_t beside_mram = (size_t)16 * PAGE + (1 << 24); /* ample for WRAM, code and margins */
        w->shadow = reserve((settings.mram + beside_mram) * sizeof(shadow_t));
    }
    for (w->me = 0; w->me < settings.tasklets; w->me++) {
        char *stack = w->stacks + w->me * NATIVE_STACK;
        mprotect(stack, PAGE, PROT_NONE); /* an overflow crashes here */
        memset(stack + PAGE, JUNK, NATIVE_STACK - PAGE);
        start_context(&w->contexts[w->me], stack + PAGE, NATIVE_STACK - PAGE - w->me * STAGGER, tasklet);
    }
}

/* The other DPUs have pushed this one's WRAM out of this machine's cache. Fetched together, the misses overlap. */
static void prefetch_wram(const dpu_t *dpu)
{
    if (program.wram_used * program.copies <= CACHED_BYTES)
        return;
    for (const variable_t *v = program.variables; v < program.variables + program.variable_count; v++) {
        if (v->mram)
            continue;
        for (size_t offset = 0; offset < v->size; offset += CACHE_LINE)
            __builtin_prefetch(dpu->base + v->start + offset);
    }
}

/* One launch of one DPU. */
static void run(dpu_t *dpu)
{
    worker_t *w = worker;
    w->dpu = dpu;
    /* The order of tasklets depends on the seed, the DPU and the launch, and not on the thread. */
    const uint64_t stream = (uint64_t)settings.seed << 32 | dpu->number;
    w->random = stream * 0x9E3779B97F4A7C15u + job.number; /* 2^64 over the golden ratio spreads the streams */
    w->finished = w->spins = 0;
    w->epoch++;
    dpu->phases = 0;
    memset(w->held, 0, sizeof w->held);
    memset(dpu->base + program.mutexes.start, 0, program.mutexes.size);
    prefetch_wram(dpu);
    begin_sample(job.number);
    enqueue(w, (1u << settings.tasklets) - 1);
    switch_context(&w->home, next_in_queue(w));
    end_sample();
    dpu->phases++;
    w->dpu = NULL;
    progress++;
}

static void run_share(uintptr_t thread)
{
    for (uint32_t i = thread; i < job.count; i += settings.threads)
        run(&job.dpus[i]);
}

static void *serve(void *thread)
{
    watch_for_crashes();
    start_worker();
    for (;;) {
        pthread_barrier_wait(&job.begun);
        run_share((uintptr_t)thread);
        pthread_barrier_wait(&job.ended);
    }
    return NULL;
}

void launch(dpu_t *dpus, uint32_t count, uint64_t number)
{
    if (!worker) {
        start_worker();
        settings.threads = smaller_of(settings.threads, count);
        pthread_barrier_init(&job.begun, NULL, settings.threads);
        pthread_barrier_init(&job.ended, NULL, settings.threads);
        for (uintptr_t thread = 1; thread < settings.threads; thread++)
            if (pthread_create(&(pthread_t){0}, NULL, serve, (void *)thread))
                fault("the emulator cannot start %u threads", settings.threads);
    }
    job.dpus = dpus;
    job.count = count;
    job.number = number;
    pthread_barrier_wait(&job.begun);
    run_share(0);
    pthread_barrier_wait(&job.ended);
}
