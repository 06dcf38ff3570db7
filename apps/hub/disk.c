#include "hub/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/system.h"

#define LOCK_POLL_MS 50

bool hub_system_failure(const hub_job *job, const char *verb, const char *path) {
    return TR_FAIL(job->err, TARE_ERROR_FILE, "cannot %s %s: %s", verb, path, strerror(errno));
}

bool hub_file_size(const char *path, uint64_t *size) {
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return false;
    if (size)
        *size = (uint64_t)status.st_size;
    return true;
}

bool hub_make_parents(const hub_job *job, const char *path) {
    char *folder = HUB_JOIN(job, path);
    if (!folder)
        return false;
    for (char *end = strchr(folder + 1, '/'); end; end = strchr(end + 1, '/')) {
        *end = '\0';
        if (tr_path_kind_of(folder) != TR_PATH_FOLDER && mkdir(folder, 0777) != 0 &&
            errno != EEXIST)
            return hub_system_failure(job, "create", folder);
        *end = '/';
    }
    return true;
}

bool hub_read_file(const hub_job *job, const char *path, size_t max_bytes, tr_text *text) {
    tr_file file = {0};
    bool ok = tr_file_read(&file, job->arena->account, job->arena->purpose, path, max_bytes, NULL,
                           NULL, job->err);
    if (ok) {
        tr_text bytes = {(const char *)file.data, file.size};
        *text = (tr_text){tr_text_copy(job->arena, bytes, job->err), file.size};
        ok = text->data != NULL;
    }
    tr_file_close(&file);
    return ok;
}

bool hub_write_all(int descriptor, const char *data, size_t size) {
    while (size) {
        ssize_t written = write(descriptor, data, size);
        if (written < 0 && errno != EINTR)
            return false;
        if (written > 0) {
            data += written;
            size -= (size_t)written;
        }
    }
    return true;
}

bool hub_write_file(const hub_job *job, const char *path, tr_text text) {
    uint64_t size;
    tr_text old;
    if (hub_file_size(path, &size) && size == text.size &&
        hub_read_file(job, path, text.size, &old) && tr_text_equal(old, text))
        return true;

    /* Not beside `path`: huggingface_hub takes every file in refs/ for a branch. */
    tr_buffer temporary = {.arena = job->arena};
    if (!hub_make_parents(job, path) ||
        !tr_buffer_format(&temporary, job->err, "%s/%" PRIx64 ".tmp", job->folder,
                          tr_random_seed()))
        return false;
    int descriptor = open(temporary.data, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return hub_system_failure(job, "write", path);
    bool ok = (hub_write_all(descriptor, text.data, text.size) && fsync(descriptor) == 0 &&
               rename(temporary.data, path) == 0) ||
              hub_system_failure(job, "write", path);
    close(descriptor);
    if (!ok)
        unlink(temporary.data);
    return ok;
}

/* Some versions of Python's filelock delete the file as they release it. A lock on the deleted one
 * excludes nobody. */
static bool is_deleted(int descriptor) {
    struct stat status;
    return fstat(descriptor, &status) == 0 && status.st_nlink == 0;
}

bool hub_lock(const hub_job *job, const hub_file *file, int *descriptor) {
    const char *path = HUB_JOIN(job, job->locks, "/", file->oid, ".lock");
    if (!path || !hub_make_parents(job, path))
        return false;
    for (bool first = true;; first = false) {
        *descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0664);
        if (*descriptor < 0)
            return hub_system_failure(job, "create", path);
        fchmod(*descriptor, 0664); /* for a cache that a group shares; only its owner can */

        /* A file system with no locks is no reason to stop: the hash guards the blob. */
        bool busy = flock(*descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
        if (!busy && !is_deleted(*descriptor))
            return true;
        close(*descriptor);
        if (first && !job->quiet)
            fprintf(stderr, "Waiting for another download of %s\n", file->path);
        if (!hub_wait(job, LOCK_POLL_MS))
            return false;
    }
}
