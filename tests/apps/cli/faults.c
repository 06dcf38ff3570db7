/* Preloaded by test_memory.py. Leaks what $LEAK names each time that a file is mapped, and grants
 * only the first $RESERVATIONS requests for memory. */
#include <dlfcn.h>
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

static bool leaks(const char *kind, int descriptor) {
    const char *chosen = getenv("LEAK");
    return descriptor >= 0 && chosen && strcmp(chosen, kind) == 0;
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
    if (runs_out(descriptor))
        size = SIZE_MAX / 2; /* so that the system itself refuses */
    pthread_t thread;
    if (leaks("private memory", descriptor))
        leaked = memset(malloc(LEAKED_BYTES), 1, LEAKED_BYTES);
    else if (leaks("mappings", descriptor))
        map(NULL, size, access, flags, descriptor, offset);
    else if (leaks("descriptors", descriptor))
        dup(descriptor);
    else if (leaks("threads", descriptor))
        pthread_create(&thread, NULL, sleep_for_ever, NULL);
    return map(start, size, access, flags, descriptor, offset);
}
