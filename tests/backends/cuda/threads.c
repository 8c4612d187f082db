// A GPU's threads on one CPU thread: a fibre each, a block at a time.
//
// A warp runs until all its lanes wait at the block's barrier, and only then does the next warp
// start. Lanes take turns at each warp operation and each compare-and-swap. So a missing barrier
// or a lost update changes the result.

#define _GNU_SOURCE
#include <setjmp.h>
#include <stdint.h>
#include <ucontext.h>

enum { BLOCK = 256, WARP = 32, STACK = 1 << 17 };
enum { READY, AT_BARRIER, DONE };
enum { FINE, MISALIGNED, OUT_OF_BOUNDS, DIVERGENT };

static char stacks[BLOCK][STACK];
static jmp_buf scheduler, fibres[BLOCK];
static int states[BLOCK], exchanges[BLOCK], error, started;
static uint32_t posted[2][BLOCK];
static void (*kernel)(void **);
static void **arguments;
static uint64_t *ranges, *range_hit;  // (start, end) pairs, then a zero
int tid_x, ctaid_x, ctaid_y, nctaid_x, nctaid_y;  // PTX's special registers

static void suspend(int state) {
    states[tid_x] = state;
    if (!_setjmp(fibres[tid_x])) _longjmp(scheduler, 1);
}

static void fail(int why) {
    error = why;
    _longjmp(scheduler, 1);
}

static void fibre(void) {
    for (;;) {
        suspend(DONE);
        kernel(arguments);
    }
}

static void start_fibres(void) {
    for (tid_x = 0; tid_x < BLOCK; tid_x++) {
        static ucontext_t context;
        getcontext(&context);
        context.uc_stack = (stack_t){.ss_sp = stacks[tid_x], .ss_size = STACK};
        makecontext(&context, fibre, 0);
        if (!_setjmp(scheduler)) setcontext(&context);
    }
}

static void resume(int thread) {
    tid_x = thread;
    if (!_setjmp(scheduler)) _longjmp(fibres[thread], 1);
}

static void run_warp(int first) {
    for (int ready = 1; ready && !error;) {
        ready = 0;
        for (int thread = first; thread < first + WARP && !error; thread++) {
            if (states[thread] == READY) resume(thread);
            ready |= states[thread] == READY;
        }
        for (int thread = first; thread < first + WARP && !error; thread++)
            if (exchanges[thread] != exchanges[first]) error = DIVERGENT;
    }
}

static void run_block(void) {
    for (int waiting = BLOCK; waiting && !error;) {
        for (int thread = 0; thread < BLOCK; thread++) states[thread] = exchanges[thread] = READY;
        for (int first = 0; first < BLOCK; first += WARP) run_warp(first);
        waiting = 0;
        for (int thread = 0; thread < BLOCK; thread++) waiting += states[thread] == AT_BARRIER;
        if (waiting % BLOCK && !error) error = DIVERGENT;
    }
}

// Blocks run last to first, since nothing may depend on their order.
int launch(void (*function)(void **), int width, int rows, void **slots, uint64_t *allowed) {
    if (!started || error) start_fibres();
    started = 1, error = FINE;
    kernel = function, arguments = slots, ranges = range_hit = allowed;
    nctaid_x = width, nctaid_y = rows;
    for (ctaid_y = rows - 1; ctaid_y >= 0; ctaid_y--)
        for (ctaid_x = width - 1; ctaid_x >= 0 && !error; ctaid_x--) run_block();
    return error;
}

void check_access(uint64_t address, uint64_t size, uint64_t alignment) {
    if (address - (uint64_t)stacks < sizeof stacks) return;
    if (address % alignment) fail(MISALIGNED);
    if (range_hit[0] <= address && address + size <= range_hit[1]) return;
    for (range_hit = ranges; *range_hit; range_hit += 2)
        if (range_hit[0] <= address && address + size <= range_hit[1]) return;
    fail(OUT_OF_BOUNDS);
}

void take_turns(void) { suspend(READY); }

void sync_block(void) { suspend(AT_BARRIER); }

// What every lane of the warp has posted. Two buffers, since the first lane is a turn ahead.
static uint32_t *exchange(uint32_t value) {
    uint32_t *buffer = posted[exchanges[tid_x]++ % 2];
    buffer[tid_x] = value;
    suspend(READY);
    return buffer + tid_x / WARP * WARP;
}

void sync_warp(void) { exchange(0); }

uint32_t ballot(uint32_t vote) {
    uint32_t *votes = exchange(vote), bits = 0;
    for (int lane = 0; lane < WARP; lane++) bits |= votes[lane] << lane;
    return bits;
}

uint32_t shuffle(int from_below, uint32_t value, unsigned operand) {
    uint32_t *values = exchange(value);
    unsigned lane = tid_x % WARP;
    if (!from_below) return values[operand % WARP];
    return values[lane < operand ? lane : lane - operand];
}
