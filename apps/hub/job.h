/* What the parts of the hub client share while they serve one request. */
#ifndef TARE_APPS_HUB_JOB_H
#define TARE_APPS_HUB_JOB_H

#include "base/error.h"
#include "base/text.h"
#include "hub/hub.h"

typedef struct hub_job {
    tr_arena *arena;
    tare_error *err;
    const atomic_bool *cancelled;

    const char *repo;  /* owner/name, safe in a URL and in a path */
    const char *quant; /* NULL unless one was asked for */
    const char *file;  /* likewise */
    hub_projector projector;

    const char *endpoint; /* with no final slash */
    const char *token;    /* set by hub_job_read_token; NULL if there is none */
    const char *home;     /* HF_HOME, or its default */
    const char *folder;   /* the repository's part of the cache */
    const char *locks;    /* the folder of its lock files */
    long listing_timeout_s;
    long stall_timeout_s;
    bool offline;
    bool quiet;
} hub_job;

typedef struct hub_file {
    const char *path; /* within the repository */
    const char *oid;  /* names its blob; empty in a listing made from the cache */
    uint64_t size;
} hub_file;

/* Files of one commit. */
typedef struct hub_listing {
    const char *commit;
    hub_file *files;
    size_t count;
    size_t capacity;
} hub_listing;

#define HUB_MAX_FILES 100000
#define HUB_SHA1_DIGITS 40
#define HUB_SHA256_DIGITS 64

/* Checks the request and reads the environment. */
bool hub_job_init(hub_job *job, tr_arena *arena, const hub_request *request, tare_error *err);
bool hub_job_read_token(hub_job *job);

bool hub_listing_add(const hub_job *job, hub_listing *listing, hub_file file);
bool hub_is_hash(const char *text, size_t digits);
tr_text hub_trim(tr_text text);

/* Concatenates strings. A NULL part, left by an earlier failure, gives NULL and keeps its error. */
char *hub_join(const hub_job *job, const char *const *parts, size_t count);
#define HUB_JOIN(job, ...)                                                                         \
    hub_join(job, (const char *[]){__VA_ARGS__}, TR_COUNT(((const char *[]){__VA_ARGS__})))

/* Sleeps, and fails as soon as the job is cancelled. */
bool hub_wait(const hub_job *job, unsigned duration_ms);

#endif
