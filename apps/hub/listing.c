#include "hub/listing.h"

#include <inttypes.h>

#include "base/json.h"

#define MAX_PAGES 1000
#define HURRIED_TIMEOUT_S 2

typedef struct reader {
    const hub_job *job;
    hub_http *http;
    tr_buffer body;
    size_t total_bytes;
} reader;

static bool append_body(void *user, uint64_t offset, tr_text data) {
    (void)offset;
    reader *r = user;
    r->total_bytes += data.size;
    if (r->total_bytes > HUB_MAX_LISTING_BYTES)
        return TR_FAIL(r->job->err, TARE_ERROR_LIMIT, "its listing is longer than %zu MiB",
                       HUB_MAX_LISTING_BYTES / TR_MIB);
    return tr_buffer_append(&r->body, data, r->job->err);
}

/* Reads `*url` into the body, and moves `*url` on to the next page. */
static bool read_page(reader *r, const char **url, bool hurry) {
    long timeout_s = r->job->listing_timeout_s;
    hub_get get = {.url = *url,
                   .timeout_s = hurry ? TR_MIN(timeout_s, HURRIED_TIMEOUT_S) : timeout_s,
                   .on_body = append_body,
                   .user = r};
    hub_outcome outcome;
    int failures = 0;
    do {
        r->body.size = 0;
        outcome = hub_http_get(r->http, &get);
    } while (outcome == HUB_INTERRUPTED && !hurry && hub_back_off(r->job, ++failures));
    *url = get.next_page;
    return outcome == HUB_DONE;
}

static const tr_json *parse_reply(const hub_job *job, tr_text text) {
    const tr_json *json = tr_json_parse(job->arena, text, job->err);
    if (!json && job->err->status == TARE_ERROR_FORMAT)
        tr_error_prefix(job->err,
                        "the hub's reply is not JSON, so check HF_ENDPOINT and any proxy");
    return json;
}

static const char *copy_member(const hub_job *job, const tr_json *object, const char *key) {
    return tr_text_copy(job->arena, tr_json_text(tr_json_get(object, key)), job->err);
}

bool hub_listing_parse(const hub_job *job, tr_text json, hub_listing *listing) {
    const tr_json *tree = parse_reply(job, json);
    if (!tree)
        return false;
    if (!tr_json_is(tree, TR_JSON_ARRAY))
        return TR_FAIL(job->err, TARE_ERROR_FORMAT, "the hub's reply is not a list of files");
    for (size_t i = 0; i < tree->count; i++) {
        const tr_json *entry = &tree->items[i];
        if (!tr_text_is(tr_json_text(tr_json_get(entry, "type")), "file"))
            continue;
        /* For an LFS file, the entry's own oid is its pointer's. */
        const tr_json *lfs = tr_json_get(entry, "lfs");
        const tr_json *size = tr_json_get(entry, "size");
        hub_file file = {.path = copy_member(job, entry, "path"),
                         .oid = copy_member(job, lfs ? lfs : entry, "oid")};
        if (!file.path || !file.oid)
            return false;
        if (!tr_json_is(size, TR_JSON_INTEGER) || size->integer < 0)
            return TR_FAIL(job->err, TARE_ERROR_FORMAT, "the hub gives no size for %s", file.path);
        file.size = (uint64_t)size->integer;
        if (!hub_listing_add(job, listing, file))
            return false;
    }
    return true;
}

bool hub_listing_write(const hub_job *job, const hub_listing *listing, tr_buffer *json) {
    tare_error *err = job->err;
    bool ok = tr_buffer_format(json, err, "[");
    for (size_t i = 0; ok && i < listing->count; i++) {
        const hub_file *file = &listing->files[i];
        ok = tr_buffer_format(json, err, "%s\n{\"type\":\"file\",\"path\":", i ? "," : "") &&
             tr_json_write_string(json, tr_text_of(file->path), err) &&
             tr_buffer_format(json, err, ",\"oid\":") &&
             tr_json_write_string(json, tr_text_of(file->oid), err) &&
             tr_buffer_format(json, err, ",\"size\":%" PRIu64 "}", file->size);
    }
    return ok && tr_buffer_format(json, err, "]\n");
}

static bool fetch_commit(reader *r, const char *api, bool hurry, const char **commit) {
    const hub_job *job = r->job;
    const char *url = HUB_JOIN(job, api, "/revision/main");
    if (!url || !read_page(r, &url, hurry))
        return false;
    const tr_json *revision = parse_reply(job, tr_buffer_text(&r->body));
    if (!revision || !(*commit = copy_member(job, revision, "sha")))
        return false;
    if (!hub_is_hash(*commit, HUB_SHA1_DIGITS))
        return TR_FAIL(job->err, TARE_ERROR_FORMAT,
                       "the hub names the commit '%.100s'; expected 40 hexadecimal digits",
                       *commit);
    return true;
}

bool hub_listing_fetch(const hub_job *job, hub_http *http, bool hurry, hub_listing *listing) {
    reader r = {.job = job, .http = http, .body.arena = job->arena};
    const char *api = HUB_JOIN(job, job->endpoint, "/api/models/", job->repo);
    if (!fetch_commit(&r, api, hurry, &listing->commit))
        return false;
    const char *url = HUB_JOIN(job, api, "/tree/", listing->commit, "?recursive=true");
    if (!url)
        return false;
    for (int page = 0; url; page++) {
        if (page == MAX_PAGES)
            return TR_FAIL(job->err, TARE_ERROR_LIMIT, "its listing has more than %d pages",
                           MAX_PAGES);
        if (url[0] == '/' && !(url = HUB_JOIN(job, job->endpoint, url)))
            return false;
        if (!read_page(&r, &url, false) ||
            !hub_listing_parse(job, tr_buffer_text(&r.body), listing))
            return false;
    }
    return true;
}
