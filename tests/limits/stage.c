/* Preloaded by tests, to stage what would take a day or a disk.
 *
 *   STAGED_CLOCK     a file. The steady clock stands still, at its size in milliseconds
 *   STAGED_PICTURES  every folder lists this many pictures
 *   STAGED_BUFFER    bytes that the system holds for a listener's clients */
#include <dirent.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>

#define NEXT(name) (__extension__(__typeof__(&(name))) dlsym(RTLD_NEXT, #name))
#define FIRST_SECOND 1000

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
int clock_gettime(clockid_t clock, struct timespec *time) {
    const char *path = getenv("STAGED_CLOCK");
    struct stat file;
    if (!path || clock == CLOCK_REALTIME || stat(path, &file) != 0)
        return NEXT(clock_gettime)(clock, time);
    *time = (struct timespec){FIRST_SECOND + file.st_size / 1000, file.st_size % 1000 * 1000000};
    return 0;
}

struct dirent64 *readdir64(DIR *folder) {
    static struct dirent64 entry;
    static long listed;
    const char *count = getenv("STAGED_PICTURES");
    if (!count)
        return NEXT(readdir64)(folder);
    snprintf(entry.d_name, sizeof entry.d_name, "%08ld.png", listed);
    return listed++ < strtol(count, NULL, 10) ? &entry : NULL;
}

/* Asking the system about each would take most of a minute. */
int stat64(const char *restrict path, struct stat64 *restrict status) {
    if (!strstr(path, ".png") || !getenv("STAGED_PICTURES"))
        return NEXT(stat64)(path, status);
    *status = (struct stat64){.st_mode = S_IFREG};
    return 0;
}

int listen(int socket, int backlog) {
    const char *bytes = getenv("STAGED_BUFFER");
    if (bytes)
        setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &(int){(int)strtol(bytes, NULL, 10)},
                   sizeof(int));
    return NEXT(listen)(socket, backlog);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
