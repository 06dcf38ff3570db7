/* The order of things: the cache if it is sure of the answer, then the hub, then whatever the cache
 * has. */
#include "hub/hub.h"

#include <stdio.h>

#include "hub/cache.h"
#include "hub/download.h"
#include "hub/listing.h"

static bool download_choice(const hub_job *job, hub_http *http, hub_listing *listing,
                            hub_paths *paths) {
    hub_choice choice;
    if (!hub_choose(job, listing, &choice) || !hub_download(job, http, &choice.needed))
        return false;
    /* The model is there, and a cache that is read-only to this user serves it all the same. */
    if (!hub_cache_record(job, listing) && job->err->status != TARE_ERROR_FILE)
        return false;
    return hub_snapshot_paths(job, listing->commit, &choice, paths);
}

/* `paths` starts as what the cache has to fall back on. */
static bool ask_hub(hub_job *job, hub_paths *paths) {
    hub_http *http = hub_job_read_token(job) ? hub_http_open(job) : NULL;
    hub_listing listing = {0};
    bool ok = false;
    if (http && hub_listing_fetch(job, http, paths->model != NULL, &listing)) {
        ok = download_choice(job, http, &listing, paths);
    } else if (paths->model && job->err->status != TARE_CANCELLED &&
               job->err->status != TARE_ERROR_MEMORY) {
        fprintf(stderr, "Using the cached %s: %s\n", job->repo, job->err->message);
        ok = true;
    }
    hub_http_close(http);
    return ok;
}

static bool resolve(hub_job *job, bool update, hub_paths *paths) {
    hub_cached cached;
    if (!hub_cache_find(job, &cached))
        return false;
    *paths = cached.paths;
    if (!job->offline)
        return (cached.certain && !update) || ask_hub(job, paths);
    return paths->model ||
           TR_FAIL(job->err, TARE_ERROR_FILE,
                   "%s is not in the cache at %s; run once without --offline and HF_HUB_OFFLINE",
                   job->file    ? job->file
                   : job->quant ? job->quant
                                : "the model",
                   job->folder);
}

static bool keep_path(tr_arena *arena, const char **path, tare_error *err) {
    return !*path || (*path = tr_text_copy(arena, tr_text_of(*path), err));
}

bool hub_resolve(tr_arena *arena, const hub_request *request, hub_paths *paths, tare_error *err) {
    tr_arena scratch = tr_arena_make(arena->account, arena->purpose);
    tare_error failure = {0}; /* looking in the cache fails often, and harmlessly */
    hub_job job;
    bool ok = hub_job_init(&job, &scratch, request, &failure) &&
              (resolve(&job, request->update, paths) || TR_FAIL_IN(&failure, "%s", job.repo)) &&
              keep_path(arena, &paths->model, &failure) &&
              keep_path(arena, &paths->projector, &failure);
    tr_arena_release(&scratch);
    if (!ok) {
        *paths = (hub_paths){0};
        *err = failure;
    }
    return ok;
}
