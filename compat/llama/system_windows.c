#include "system.h"

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#define MAX_PATH_UNITS 4096

void tl_mutex_init(tl_mutex *mutex) {
    InitializeSRWLock((SRWLOCK *)mutex);
}

void tl_mutex_lock(tl_mutex *mutex) {
    AcquireSRWLockExclusive((SRWLOCK *)mutex);
}

void tl_mutex_unlock(tl_mutex *mutex) {
    ReleaseSRWLockExclusive((SRWLOCK *)mutex);
}

void *tl_pages_take(size_t size) {
    return VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void tl_pages_return(void *start, size_t size) {
    (void)size;
    VirtualFree(start, 0, MEM_RELEASE);
}

int64_t tl_now_ns(void) {
    LARGE_INTEGER ticks, per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&per_second);
    return ticks.QuadPart / per_second.QuadPart * 1000000000 +
           ticks.QuadPart % per_second.QuadPart * 1000000000 / per_second.QuadPart;
}

uint64_t tl_file_stamp(const char *path) {
    wchar_t wide[MAX_PATH_UNITS];
    WIN32_FILE_ATTRIBUTE_DATA file;
    if (!MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, MAX_PATH_UNITS) ||
        !GetFileAttributesExW(wide, GetFileExInfoStandard, &file))
        return 0;
    uint64_t written =
        (uint64_t)file.ftLastWriteTime.dwHighDateTime << 32 | file.ftLastWriteTime.dwLowDateTime;
    return (written * 0x9e3779b97f4a7c15 + file.nFileSizeLow) << 1 | 1;
}
