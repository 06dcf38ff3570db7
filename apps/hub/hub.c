/* The order of things: the cache if it is sure of the answer, then the hub, then whatever the cache
 * has. */
#include "hub/hub.h"

#include <stdio.h>

#include "hub/cache.h"
#include "hub/download.h"
#include "hub/listing.h"

static const char *download_choice(const hub_job *job, hub_http *http, hub_listing *listing) {
    hub_choice choice;
    if (!hub_choose(job, listing, &choice) || !hub_download(job, http, &choice.needed))
        return NULL;
    /* The model is there, and a cache that is read-only to this user serves it all the same. */
    if (!hub_cache_record(job, listing) && job->err->status != TARE_ERROR_FILE)
        return NULL;
    return hub_snapshot_path(job, listing->commit, choice.model);
}

static const char *ask_hub(hub_job *job, const char *fallback) {
    hub_http *http = hub_job_read_token(job) ? hub_http_open(job) : NULL;
    hub_listing listing = {0};
    const char *path = NULL;
    if (http && hub_listing_fetch(job, http, fallback != NULL, &listing)) {
        path = download_choice(job, http, &listing);
    } else if (fallback && job->err->status != TARE_CANCELLED &&
               job->err->status != TARE_ERROR_MEMORY) {
        fprintf(stderr, "Using the cached %s: %s\n", job->repo, job->err->message);
        path = fallback;
    }
    hub_http_close(http);
    return path;
}

static const char *resolve(hub_job *job, bool update) {
    hub_cached cached;
    if (!hub_cache_find(job, &cached))
        return NULL;
    if (!job->offline)
        return cached.certain && !update ? cached.path : ask_hub(job, cached.path);
    if (!cached.path)
        tr_error_set(job->err, TARE_ERROR_FILE,
                     "%s is not in the cache at %s; run once without --offline and HF_HUB_OFFLINE",
                     job->file    ? job->file
                     : job->quant ? job->quant
                                  : "the model",
                     job->folder);
    return cached.path;
}

bool hub_resolve(tr_arena *arena, const hub_request *request, const char **path, tare_error *err) {
    tr_arena scratch = tr_arena_make(arena->account, arena->purpose);
    tare_error failure = {0}; /* looking in the cache fails often, and harmlessly */
    hub_job job;
    *path = NULL;
    if (hub_job_init(&job, &scratch, request, &failure)) {
        const char *found = resolve(&job, request->update);
        if (found)
            *path = tr_text_copy(arena, tr_text_of(found), &failure);
        else
            tr_error_prefix(&failure, "%s", job.repo);
    }
    tr_arena_release(&scratch);
    if (!*path)
        *err = failure;
    return *path != NULL;
}
