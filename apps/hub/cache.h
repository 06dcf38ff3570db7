/* One repository's folder in the Hugging Face cache:
 *
 *     blobs/OID              a file's bytes, named by their hash
 *     snapshots/COMMIT/PATH  a relative link to a blob
 *     refs/main              the newest commit seen
 *     tare/COMMIT.json       tare's addition: the hub's listing of that commit
 *
 * A snapshot holds only what somebody asked for. The listing says whether that is all of a model,
 * and the one that the hub would have been asked for, so that a cached model needs no network. */
#ifndef TARE_APPS_HUB_CACHE_H
#define TARE_APPS_HUB_CACHE_H

#include "hub/choose.h"

typedef struct hub_cached {
    hub_paths paths; /* with no model if nothing in the cache serves the request */
    bool certain;    /* false if it is merely the best of what is there */
} hub_cached;

/* Fails only for want of memory: a damaged cache is one that holds less. */
bool hub_cache_find(const hub_job *job, hub_cached *found);

/* The file's place in a snapshot, or the snapshot itself for a NULL `path`. */
const char *hub_snapshot_path(const hub_job *job, const char *commit, const char *path);

/* Where a snapshot keeps what was chosen. */
bool hub_snapshot_paths(const hub_job *job, const char *commit, const hub_choice *choice,
                        hub_paths *paths);

/* True if `path` leads to as many bytes as the file has. */
bool hub_cache_holds(const char *path, const hub_file *file);

/* Makes `link`, the file's place in a snapshot, lead to its blob. Call it under the blob's lock. */
bool hub_cache_link(const hub_job *job, const hub_file *file, const char *blob, const char *link);

/* Saves the listing, and makes its commit the main one. */
bool hub_cache_record(const hub_job *job, const hub_listing *listing);

#endif
