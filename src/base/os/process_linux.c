/* Starting and watching processes, and sharing memory with them, on Linux. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/process.h"
#include "base/system.h"

#define CHANNEL 3 /* where a started program finds its end */
#define PATH_BYTES 4096
#define EXIT_NS 2000000000

bool tr_shared_open(intptr_t *handle, size_t size, tare_error *err) {
    *handle = memfd_create("tare", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*handle >= 0 && ftruncate((int)*handle, (off_t)size) == 0 &&
        fcntl((int)*handle, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        return true;
    tr_error_set(err, TARE_ERROR_SYSTEM, "cannot share %zu bytes with a worker (errno %d)", size,
                 errno);
    tr_close_handle(handle);
    return false;
}

void *tr_shared_map(intptr_t handle, size_t size, tare_error *err) {
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, (int)handle, 0);
    if (start != MAP_FAILED)
        return start;
    tr_error_set(err, TARE_ERROR_MEMORY, "out of memory: cannot map %zu shared bytes", size);
    return NULL;
}

void tr_shared_unmap(void *start, size_t size) {
    munmap(start, size);
}

/* The file that holds this code: the shared library, or the program that it is linked into. */
static bool find_own_file(char path[PATH_BYTES]) {
    static const char anchor = 0;
    Dl_info info;
    if (dladdr(&anchor, &info) && info.dli_fname && strstr(info.dli_fname, ".so"))
        return snprintf(path, PATH_BYTES, "%s", info.dli_fname) < PATH_BYTES;
    ssize_t size = readlink("/proc/self/exe", path, PATH_BYTES - 1);
    path[TR_MAX(size, 0)] = 0;
    return size > 0;
}

static bool find_nearby(const char *name, char path[PATH_BYTES]) {
    static const char folders[][8] = {"", "../bin/"};
    char *slash = find_own_file(path) ? strrchr(path, '/') : NULL;
    for (size_t i = 0; slash && i < TR_COUNT(folders); i++) {
        size_t room = (size_t)(path + PATH_BYTES - slash);
        if ((size_t)snprintf(slash, room, "/%s%s", folders[i], name) < room &&
            access(path, X_OK) == 0)
            return true;
    }
    return false;
}

/* In a group of its own, so that Ctrl-C reaches only the host. It needs the host's environment, by
 * which drivers are found and devices chosen. */
static int spawn(const char *path, int channel, pid_t *id) {
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                              POSIX_SPAWN_SETPGROUP);
    int code = posix_spawn_file_actions_adddup2(&actions, channel, CHANNEL);
    if (!code)
        code =
            posix_spawnp(id, path, &actions, &attributes, (char *[]){(char *)path, NULL}, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return code;
}

bool tr_process_start(const char *path, const char *name, intptr_t channel, int64_t *id,
                      tare_error *err) {
    char nearby[PATH_BYTES];
    path = path ? path : find_nearby(name, nearby) ? nearby : name;
    pid_t started;
    int code = spawn(path, (int)channel, &started);
    if (code == ENOENT || code == EACCES)
        return TR_FAIL(err, TARE_ERROR_SYSTEM, "cannot start %s: %s", path,
                       code == EACCES ? "permission denied"
                       : path == name ? "it is neither beside tare nor on the search path"
                                      : "no such file");
    if (code)
        return TR_FAIL(err, TARE_ERROR_SYSTEM, "cannot start %s (errno %d)", path, code);
    *id = started;
    return true;
}

/* A host that reaps its own children makes the wait fail. The id may then be another's. */
void tr_process_reap(int64_t id) {
    uint64_t deadline_ns = tr_clock_ns() + EXIT_NS;
    while (waitpid((pid_t)id, NULL, WNOHANG) == 0) {
        if (tr_clock_ns() > deadline_ns)
            kill((pid_t)id, SIGKILL);
        poll(NULL, 0, 1);
    }
}

intptr_t tr_channel_to_host(void) {
    struct stat status;
    if (fstat(CHANNEL, &status) != 0 || !S_ISSOCK(status.st_mode))
        return TR_NO_HANDLE;

    /* What else the host left open is not ours to hold. Older kernels lack the one call. */
    if (syscall(SYS_close_range, CHANNEL + 1, ~0u, 0) != 0)
        for (int descriptor = CHANNEL + 1; descriptor < 1024; descriptor++)
            close(descriptor);
    return CHANNEL;
}

/* The channel alone would not do, as a fork of the host keeps it open. */
bool tr_host_watch(int64_t host_id, intptr_t *watch) {
    *watch = syscall(SYS_pidfd_open, (pid_t)host_id, 0);
    return *watch != TR_NO_HANDLE || errno != ESRCH;
}

bool tr_host_wait(intptr_t channel, intptr_t watch) {
    struct pollfd both[] = {{(int)channel, POLLIN, 0}, {(int)watch, POLLIN, 0}};
    while (poll(both, TR_COUNT(both), -1) < 0 && errno == EINTR) {
    }
    return !both[1].revents;
}
