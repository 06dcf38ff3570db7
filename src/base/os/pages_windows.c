/* Pages on Windows. */
#include "base/pages.h"

#include "base/os/api_windows.h"

static void *reserve(void *user, size_t size) {
    (void)user;
    return VirtualAlloc(NULL, size, MEM_RESERVE, PAGE_NOACCESS);
}

static bool commit(void *user, void *start, size_t size) {
    (void)user;
    return VirtualAlloc(start, size, MEM_COMMIT, PAGE_READWRITE) != NULL;
}

static void decommit(void *user, void *start, size_t size) {
    (void)user;
    VirtualFree(start, size, MEM_DECOMMIT);
}

static void release(void *user, void *start, size_t size) {
    (void)user, (void)size;
    VirtualFree(start, 0, MEM_RELEASE);
}

tare_allocator tr_system_allocator(void) {
    SYSTEM_INFO system;
    GetSystemInfo(&system);
    return (tare_allocator){reserve, commit, decommit, release, system.dwPageSize, NULL};
}

/* Windows has them only for programs that may lock memory. */
void tr_prefer_large_pages(void *start, size_t size) {
    (void)start, (void)size;
}
