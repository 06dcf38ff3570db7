/* GET over libcurl, with the hub's rules on tokens, redirects and what is worth a retry. */
#ifndef TARE_APPS_HUB_HTTP_H
#define TARE_APPS_HUB_HTTP_H

#include "hub/job.h"

/* Tries in a row that may fail without progress. */
#define HUB_MAX_TRIES 4

typedef struct hub_http hub_http;

typedef enum hub_outcome {
    HUB_DONE,
    HUB_INTERRUPTED, /* a busy server or a broken transfer: try again */
    HUB_UNREACHABLE, /* no answer at all */
    HUB_FAILED       /* another try would end the same way */
} hub_outcome;

/* Receives a piece of the file, which belongs at `offset`. A server that ignores a range starts
 * from zero. Returns false once it has set the job's error. */
typedef bool hub_body_fn(void *user, uint64_t offset, tr_text data);

typedef struct hub_get {
    const char *url;
    uint64_t offset; /* of the first byte wanted */
    long timeout_s;  /* to connect, and between bytes */
    hub_body_fn *on_body;
    void *user;
    const char *next_page; /* set from the reply's Link header, or NULL */
} hub_get;

hub_http *hub_http_open(const hub_job *job);
void hub_http_close(hub_http *http); /* accepts NULL */

/* Any outcome but HUB_DONE sets the job's error. */
hub_outcome hub_http_get(hub_http *http, hub_get *get);

/* Waits longer after each failure. Fails, keeping the last error, once the tries are used up. */
bool hub_back_off(const hub_job *job, int failures);

#endif
