#include "hub/cache.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "hub/disk.h"
#include "hub/listing.h"

#define MAX_DEPTH 16
#define MAX_REF_BYTES 256

const char *hub_snapshot_path(const hub_job *job, const char *commit, const char *path) {
    return HUB_JOIN(job, job->folder, "/snapshots/", commit, path ? "/" : "", path ? path : "");
}

bool hub_snapshot_paths(const hub_job *job, const char *commit, const hub_choice *choice,
                        hub_paths *paths) {
    paths->model = hub_snapshot_path(job, commit, choice->model);
    paths->projector = choice->projector ? hub_snapshot_path(job, commit, choice->projector) : NULL;
    return paths->model && (paths->projector || !choice->projector);
}

static const char *listing_path(const hub_job *job, const char *commit) {
    return HUB_JOIN(job, job->folder, "/tare/", commit, ".json");
}

bool hub_cache_holds(const char *path, const hub_file *file) {
    uint64_t size;
    return hub_file_size(path, &size) && size == file->size;
}

bool hub_cache_link(const hub_job *job, const hub_file *file, const char *blob, const char *link) {
    const char *target = HUB_JOIN(job, "../../blobs/", file->oid);
    for (const char *slash = strchr(file->path, '/'); slash; slash = strchr(slash + 1, '/'))
        target = HUB_JOIN(job, "../", target);
    if (!target || !hub_make_parents(job, link))
        return false;
    if (hub_cache_holds(link, file))
        return true;
    unlink(link);
    if (symlink(target, link) == 0)
        return true;
    /* Where the file system has no links, the snapshot holds the file itself. */
    return ((errno == EPERM || errno == ENOTSUP || errno == ENOSYS) && rename(blob, link) == 0) ||
           hub_system_failure(job, "create", link);
}

bool hub_cache_record(const hub_job *job, const hub_listing *listing) {
    tr_buffer json = {.arena = job->arena};
    const char *saved = listing_path(job, listing->commit);
    const char *ref = HUB_JOIN(job, job->folder, "/refs/main");
    return saved && ref && hub_listing_write(job, listing, &json) &&
           hub_write_file(job, saved, tr_buffer_text(&json)) &&
           hub_write_file(job, ref, tr_text_of(listing->commit));
}

/* Turns any failure but a want of memory into an answer of no. */
static bool tolerate(const hub_job *job) {
    return job->err->status != TARE_ERROR_MEMORY;
}

/* Lists the files under `prefix`, a folder within the snapshot that is empty or ends in a slash. */
static bool walk(const hub_job *job, const char *prefix, int depth, hub_listing *listing) {
    const char *path = hub_snapshot_path(job, listing->commit, prefix);
    if (!path)
        return false;
    DIR *folder = depth < MAX_DEPTH ? opendir(path) : NULL;
    if (!folder)
        return true;
    bool ok = true;
    for (const struct dirent *entry; ok && (entry = readdir(folder));) {
        if (entry->d_name[0] == '.')
            continue;
        hub_file file = {.path = HUB_JOIN(job, prefix, entry->d_name), .oid = ""};
        const char *whole = HUB_JOIN(job, path, entry->d_name);
        struct stat status;
        if (!file.path || !whole) {
            ok = false;
        } else if (hub_file_size(whole, &file.size)) {
            ok = hub_listing_add(job, listing, file);
        } else if (lstat(whole, &status) == 0 && S_ISDIR(status.st_mode)) {
            const char *inner = HUB_JOIN(job, file.path, "/");
            ok = inner && walk(job, inner, depth + 1, listing);
        }
    }
    closedir(folder);
    return ok;
}

static bool read_saved_listing(const hub_job *job, hub_listing *listing) {
    const char *path = listing_path(job, listing->commit);
    tr_text json;
    return path && hub_read_file(job, path, HUB_MAX_LISTING_BYTES, &json) &&
           hub_listing_parse(job, json, listing);
}

/* Keeps the files that the snapshot has whole. */
static bool select_present(const hub_job *job, const hub_listing *listing, hub_listing *present) {
    for (size_t i = 0; i < listing->count; i++) {
        const char *path = hub_snapshot_path(job, listing->commit, listing->files[i].path);
        if (!path || (hub_cache_holds(path, &listing->files[i]) &&
                      !hub_listing_add(job, present, listing->files[i])))
            return false;
    }
    return true;
}

static bool same_projector(const char *a, const char *b) {
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool same_choice(const hub_choice *a, const hub_choice *b) {
    if (a->model && b->model)
        return strcmp(a->model, b->model) == 0 && same_projector(a->projector, b->projector);
    return !a->model && !b->model && a->needed.count == b->needed.count;
}

/* Fills `found` if the snapshot can serve the request. */
static bool search_snapshot(const hub_job *job, const char *commit, hub_cached *found) {
    hub_listing all = {.commit = commit}, present = {.commit = commit};
    hub_choice choice, wanted;
    bool listed = read_saved_listing(job, &all);
    if (!listed && !tolerate(job))
        return false;
    if (!(listed ? select_present(job, &all, &present) : walk(job, "", 0, &present)) ||
        !hub_choose(job, &present, &choice))
        return tolerate(job);

    bool certain =
        (job->file || job->quant) && (choice.projector || job->projector != HUB_PROJECTOR_NEEDED);
    if (listed) {
        if (!hub_choose(job, &all, &wanted))
            return tolerate(job);
        certain = same_choice(&choice, &wanted);
    }
    found->certain = certain;
    return hub_snapshot_paths(job, commit, &choice, &found->paths);
}

/* Gives an empty commit if there is no usable ref. */
static bool read_ref(const hub_job *job, const char **commit) {
    const char *path = HUB_JOIN(job, job->folder, "/refs/main");
    tr_text text;
    *commit = "";
    if (!path || !hub_read_file(job, path, MAX_REF_BYTES, &text))
        return tolerate(job);
    const char *copy = tr_text_copy(job->arena, hub_trim(text), job->err);
    if (copy && hub_is_hash(copy, HUB_SHA1_DIGITS))
        *commit = copy;
    return copy != NULL;
}

/* Fetching one quant moves the ref away from the snapshots that hold the others. */
static bool search_other_snapshots(const hub_job *job, const char *searched, hub_cached *found) {
    const char *path = hub_snapshot_path(job, "", NULL);
    DIR *folder = path ? opendir(path) : NULL;
    if (!folder)
        return path != NULL;
    bool ok = true;
    time_t newest = 0;
    for (const struct dirent *entry; ok && (entry = readdir(folder));) {
        struct stat status;
        hub_cached candidate = {0};
        if (!hub_is_hash(entry->d_name, HUB_SHA1_DIGITS) || strcmp(entry->d_name, searched) == 0 ||
            fstatat(dirfd(folder), entry->d_name, &status, 0) != 0)
            continue;
        ok = search_snapshot(job, entry->d_name, &candidate);
        if (candidate.paths.model && (!found->paths.model || status.st_mtime > newest)) {
            *found = candidate;
            newest = status.st_mtime;
        }
    }
    closedir(folder);
    return ok;
}

bool hub_cache_find(const hub_job *job, hub_cached *found) {
    *found = (hub_cached){0};
    const char *commit;
    return read_ref(job, &commit) && (!*commit || search_snapshot(job, commit, found)) &&
           (found->paths.model || search_other_snapshots(job, commit, found));
}
