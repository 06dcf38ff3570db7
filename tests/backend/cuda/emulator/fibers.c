/* Stacks, and switches between them. A fiber starts through makecontext, once, and lasts as long as
 * the process. Later switches are the compiler's own jumps, which make no system call. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "emulator.h"

#ifdef WITH_ADDRESS_SANITIZER
#include <sanitizer/common_interface_defs.h>
#else
#define __sanitizer_start_switch_fiber(...) ((void)0)  /* NOLINT(bugprone-reserved-identifier) */
#define __sanitizer_finish_switch_fiber(...) ((void)0) /* NOLINT(bugprone-reserved-identifier) */
#endif

/* Before a jump, the sanitizer would forget all that it knows of the stack. */
#define UNWATCHED __attribute__((no_sanitize_address, noinline))

#define STACK_BYTES ((size_t)256 << 10)
#define GUARD_BYTES ((size_t)64 << 10)
#define STAGGER_BYTES 320 /* keeps the tops of a warp's stacks out of one set of the cache */

typedef struct fiber {
    void *jump[5];
    const void *stack;
    size_t stack_bytes;
    void *sanitizer_frames;
} fiber;

static fiber fibers[LAUNCHER + 1];
static uint32_t started, previous;
static void (*fiber_main)(void);

UNWATCHED static void leave(uint32_t from, uint32_t to, const ucontext_t *first_time) {
    previous = from;
    __sanitizer_start_switch_fiber(&fibers[from].sanitizer_frames, fibers[to].stack,
                                   fibers[to].stack_bytes);
    if (first_time)
        setcontext(first_time);
    __builtin_longjmp(fibers[to].jump, 1);
}

/* The launcher is whichever thread waits, so its stack is learnt each time that it is left. */
#define ARRIVE_IN(index)                                                                           \
    __sanitizer_finish_switch_fiber(fibers[index].sanitizer_frames, &fibers[previous].stack,       \
                                    &fibers[previous].stack_bytes)

UNWATCHED static void switch_or_start(uint32_t from, uint32_t to, const ucontext_t *first_time) {
    if (!__builtin_setjmp(fibers[from].jump))
        leave(from, to, first_time);
    ARRIVE_IN(from);
}

void fiber_switch(uint32_t from, uint32_t to) {
    switch_or_start(from, to, NULL);
}

static void begin(void) {
    ARRIVE_IN(started);
    fiber_switch(started, LAUNCHER);
    fiber_main();
}

static void start_next(void) {
    char *guard = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    ucontext_t context;
    if (guard == MAP_FAILED || mprotect(guard, GUARD_BYTES, PROT_NONE) || getcontext(&context)) {
        perror("emulator: a fiber's stack");
        abort();
    }
    size_t bytes = STACK_BYTES - started % WARP_LANES * STAGGER_BYTES;
    fibers[started] = (fiber){.stack = guard + GUARD_BYTES, .stack_bytes = bytes};
    context.uc_stack = (stack_t){.ss_sp = guard + GUARD_BYTES, .ss_size = bytes};
    context.uc_link = NULL;
    makecontext(&context, begin, 0);
    switch_or_start(LAUNCHER, started, &context);
    started++;
}

void fibers_prepare(uint32_t count, void (*main)(void)) {
    fiber_main = main;
    while (started < count)
        start_next();
}
