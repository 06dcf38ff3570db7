#include "system.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>

void tl_mutex_init(tl_mutex *mutex) {
    pthread_mutex_init(mutex, NULL);
}

void tl_mutex_lock(tl_mutex *mutex) {
    pthread_mutex_lock(mutex);
}

void tl_mutex_unlock(tl_mutex *mutex) {
    pthread_mutex_unlock(mutex);
}

void *tl_pages_take(size_t size) {
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return start == MAP_FAILED ? NULL : start;
}

void tl_pages_return(void *start, size_t size) {
    munmap(start, size);
}

int64_t tl_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

uint64_t tl_file_stamp(const char *path) {
    struct stat file;
    if (stat(path, &file) != 0)
        return 0;
    const uint64_t parts[] = {file.st_dev, file.st_ino, file.st_size, file.st_mtime};
    uint64_t stamp = 0;
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        stamp = (stamp + parts[i]) * 0x9e3779b97f4a7c15;
    return stamp | 1;
}
