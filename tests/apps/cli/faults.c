/* Preloaded by tests. Leaks what $LEAK names, $LEAK_TIMES over, each time that a model is
 * mapped, and grants only the first $RESERVATIONS requests for memory. Once $LASTING_DRIVER is
 * loaded it keeps one thread and one descriptor, as CUDA's does. */
#include <dlfcn.h>
#include <linux/mman.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LEAKED_BYTES 100000

static void *volatile leaked;

static void *sleep_for_ever(void *unused) {
    pause();
    return unused;
}

static bool leaks(const char *kind) {
    const char *chosen = getenv("LEAK");
    return chosen && strcmp(chosen, kind) == 0;
}

/* A driver maps files too, but to write them. */
static long times_to_leak(int access, int descriptor) {
    const char *times = getenv("LEAK_TIMES");
    if (descriptor < 0 || access != PROT_READ)
        return 0;
    return times ? strtol(times, NULL, 10) : 1;
}

static void start_for_good(int descriptor) {
    static bool has_started;
    const char *driver = getenv("LASTING_DRIVER");
    pthread_t thread;
    if (has_started || !driver || descriptor < 0 || !dlopen(driver, RTLD_LAZY | RTLD_NOLOAD))
        return;
    has_started = true;
    dup(descriptor);
    pthread_create(&thread, NULL, sleep_for_ever, NULL);
}

static bool runs_out(int descriptor) {
    static long granted;
    const char *most = getenv("RESERVATIONS");
    return descriptor < 0 && most && granted++ >= strtol(most, NULL, 10);
}

typedef void *map_fn(void *start, size_t size, int access, int flags, int descriptor, off_t offset);
map_fn mmap64;

void *mmap64(void *start, size_t size, int access, int flags, int descriptor, off_t offset) {
    map_fn *map;
    *(void **)&map = dlsym(RTLD_NEXT, "mmap64");
    start_for_good(descriptor);
    if (runs_out(descriptor))
        size = SIZE_MAX / 2; /* so that the system itself refuses */
    for (long left = times_to_leak(access, descriptor); left > 0; left--) {
        pthread_t thread;
        if (leaks("private memory"))
            leaked = memset(malloc(LEAKED_BYTES), 1, LEAKED_BYTES);
        else if (leaks("mappings"))
            map(NULL, size, access, flags, descriptor, offset);
        else if (leaks("descriptors"))
            dup(descriptor);
        else if (leaks("threads"))
            pthread_create(&thread, NULL, sleep_for_ever, NULL);
    }
    return map(start, size, access, flags, descriptor, offset);
}
