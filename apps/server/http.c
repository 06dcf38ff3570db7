/* What libmicrohttpd calls: admits a request, gathers its body and hands over its reply. */
#include "server/http.h"

#include "base/number.h"
#include "base/system.h"

#define MAX_BODY_BYTES (64 * TR_MIB)
#define MAX_ALL_BODIES_BYTES (256 * TR_MIB)
#define SMALL_BODY_BYTES (64 * TR_KIB) /* never refused for the others' sake */
#define LEAST_BYTES_PER_SECOND 8192    /* of a body, once the timeout is spent */
#define LINGER_SECONDS 5
#define BLOCK_BYTES (8 * TR_KIB)

/* It holds the headers. Past 32 KiB libmicrohttpd maps it, so it goes back to the system. */
#define CONNECTION_BYTES (36 * TR_KIB)

#define PAGE_POLICY                                                                                \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; "        \
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

static const char *header(const peer *p, const char *name) {
    return p->http->mhd.lookup_connection_value(p->connection, MHD_HEADER_KIND, name);
}

static void restart_deadline(peer *p) {
    uint64_t seconds = (uint64_t)p->http->server->settings->timeout_seconds;
    p->deadline_ns = tr_clock_ns() + seconds * HTTP_NS_PER_SECOND;
}

static void suspend(peer *p) {
    p->http->mhd.suspend_connection(p->connection);
    p->is_suspended = true;
}

void http_resume(peer *p) {
    if (p->is_suspended)
        p->http->mhd.resume_connection(p->connection);
    p->is_suspended = false;
}

void http_break(peer *p) {
    p->is_broken = true;
    net_break(p->socket);
    http_resume(p);
    if (p->task)
        lease_cancel(&p->task->x.lease);
}

/* ---- Tasks ---- */

task *task_open(http *h, tare_error *err) {
    tr_region memory;
    if (!tr_region_open(&memory, &h->server->account, TARE_FOR_STRUCTURE, sizeof(task),
                        sizeof(task), err))
        return NULL;
    task *t = (task *)memory.start;
    *t = (task){.memory = memory, .start_ns = tr_clock_ns(), .next = h->tasks};
    exchange_init(&t->x, h->server);
    h->tasks = t;
    h->task_count++;
    return t;
}

static void run_task(void *argument) {
    task *t = argument;
    exchange_run(&t->x, t->handle);
    t->has_returned = true;
    net_bell_ring(&t->x.server->bell);
}

bool task_start(task *t, handler_fn *handle, tare_error *err) {
    t->handle = handle;
    return t->has_thread = tr_thread_start(&t->thread, &t->x.server->account, run_task, t, err);
}

/* ---- Replying ---- */

static ssize_t on_read(void *user, uint64_t position, char *bytes, size_t capacity) {
    (void)position;
    peer *p = user;
    if (p->is_broken || !p->task)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    outbox *o = &p->task->x.outbox;
    bool was_complete = outbox_look(o).is_complete;
    size_t size = outbox_take(o, bytes, capacity);
    if (!size && was_complete)
        return MHD_CONTENT_READER_END_OF_STREAM;
    if (!size)
        suspend(p);
    return (ssize_t)size;
}

static const char *challenge_for(const task *t) {
    return t->route && t->route->access == ACCESS_PAGE ? "Basic realm=\"tare\", charset=\"UTF-8\""
                                                       : "Bearer";
}

static void add_headers(const peer *p, mhd_response *response, int status, outbox_view view) {
    const task *t = p->task;
    bool is_preflight = status == HTTP_NO_CONTENT, is_shared = t->is_origin_allowed;
    bool may_retry = status == HTTP_TOO_MANY || status == HTTP_UNAVAILABLE;
    const char *methods = t->route && t->route->is_post ? "POST, OPTIONS" : "GET, HEAD, OPTIONS";
    const char *const headers[][2] = {
        {"Content-Type", is_preflight ? NULL : view.content_type},
        {"Cache-Control", "no-store"},
        {"X-Content-Type-Options", "nosniff"},
        {"Content-Security-Policy", PAGE_POLICY},
        {"Referrer-Policy", "same-origin"},
        {"X-Accel-Buffering", view.is_stream ? "no" : NULL},
        {"Retry-After", may_retry ? "1" : NULL},
        {"WWW-Authenticate", status == HTTP_UNAUTHORIZED ? challenge_for(t) : NULL},
        {"Allow", status == HTTP_WRONG_METHOD || is_preflight ? methods : NULL},
        {"Connection", p->http->is_draining ? "close" : NULL},
        {"Vary", "Origin"},
        {"Access-Control-Allow-Origin", is_shared ? header(p, "Origin") : NULL},
        {"Access-Control-Expose-Headers", is_shared && may_retry ? "Retry-After" : NULL},
        {"Access-Control-Allow-Methods", is_shared && is_preflight ? "GET, POST" : NULL},
        {"Access-Control-Allow-Headers",
         is_shared && is_preflight ? header(p, "Access-Control-Request-Headers") : NULL},
        {"Access-Control-Max-Age", is_shared && is_preflight ? "600" : NULL}};
    for (size_t i = 0; i < TR_COUNT(headers); i++)
        if (headers[i][1])
            p->http->mhd.add_response_header(response, headers[i][0], headers[i][1]);
}

/* Or waits, until the handler has settled on a status. */
static mhd_result reply(peer *p) {
    const mhd_library *mhd = &p->http->mhd;
    task *t = p->task;
    outbox_view view = outbox_look(&t->x.outbox);
    int status = t->is_preflight && !t->is_refused ? HTTP_NO_CONTENT : view.status;
    if (!status) {
        suspend(p);
        return MHD_YES;
    }
    mhd_response *response = mhd->create_response_from_callback(
        view.is_stream ? MHD_SIZE_UNKNOWN : view.size, BLOCK_BYTES, on_read, p, NULL);
    if (!response)
        return MHD_NO;
    add_headers(p, response, status, view);
    mhd_result result = mhd->queue_response(p->connection, (unsigned)status, response);
    mhd->destroy_response(response);
    t->is_started = t->is_answered = true;
    p->http->server->responses[status]++;
    if (p->http->server->settings->is_verbose)
        app_note(p->http->server->app, "%s: %d after %d ms", t->route ? t->route->path : "no route",
                 status, (int)((tr_clock_ns() - t->start_ns) / 1000000));
    return result;
}

/* ---- Admitting ---- */

static bool refuse_as(exchange *x, int status) {
    x->refusal = status;
    return false;
}

static bool refuse_body(exchange *x) {
    return EXCHANGE_FAIL(x, HTTP_TOO_LARGE, "the body is larger than the limit of %zu MiB",
                         MAX_BODY_BYTES / TR_MIB);
}

/* A browser asks what it may send before it sends the key. */
static bool check_caller(peer *p) {
    task *t = p->task;
    exchange *x = &t->x;
    const guard *g = &x->server->guard;
    credentials c = {header(p, "Host"), header(p, "Origin"), header(p, "Authorization"),
                     header(p, "X-Api-Key")};
    if (!guard_check_host(g, &c, &x->err) || !guard_check_origin(g, &c, &x->err))
        return refuse_as(x, HTTP_FORBIDDEN);
    t->is_origin_allowed = c.origin != NULL;
    return (t->is_preflight && c.origin) || (t->route && t->route->access == ACCESS_OPEN) ||
           guard_check_key(g, &c, &x->arena, &x->err) || refuse_as(x, HTTP_UNAUTHORIZED);
}

/* Judges a request by its headers alone. */
static bool admit(peer *p, const char *path, const char *method, int64_t body_bytes) {
    http *h = p->http;
    task *t = p->task;
    exchange *x = &t->x;
    t->route = route_find(h->server, path);
    t->is_preflight = strcmp(method, "OPTIONS") == 0;
    if (!check_caller(p))
        return false;
    if (t->is_preflight)
        return true;
    if (!t->route)
        return EXCHANGE_FAIL(x, HTTP_NOT_FOUND, "nothing is served at %.200s", path);
    const char *expected = t->route->is_post ? "POST" : "GET";
    if (strcmp(strcmp(method, "HEAD") == 0 ? "GET" : method, expected) != 0)
        return EXCHANGE_FAIL(x, HTTP_WRONG_METHOD, "%.200s takes %s", path, expected);
    if (h->is_draining)
        return EXCHANGE_FAIL(x, HTTP_UNAVAILABLE, "the server is shutting down");
    if (body_bytes > (int64_t)MAX_BODY_BYTES)
        return refuse_body(x);
    if (t->route->is_post && h->task_count > HTTP_MAX_CONNECTIONS)
        return EXCHANGE_FAIL(x, HTTP_TOO_MANY, "%d requests are under way; try again shortly",
                             HTTP_MAX_CONNECTIONS);
    const char *id = h->mhd.lookup_connection_value(p->connection, MHD_GET_ARGUMENT_KIND, "model");
    return (x->path = tr_text_copy(&x->arena, tr_text_of(path), &x->err)) &&
           (!id || (x->model_id = tr_text_copy(&x->arena, tr_text_of(id), &x->err)));
}

static void refuse(task *t) {
    exchange_reject(&t->x);
    t->is_refused = true;
}

/* A refusal does not wait for a body. libmicrohttpd then closes the connection. */
static mhd_result begin(peer *p, const char *path, const char *method) {
    p->task = task_open(p->http, &(tare_error){0});
    if (!p->task)
        return MHD_NO;
    p->task->peer = p;
    restart_deadline(p);
    const char *length = header(p, "Content-Length");
    int64_t body_bytes = 0;
    if (length && !tr_parse_integer(tr_text_of(length), &body_bytes))
        body_bytes = INT64_MAX;
    if (admit(p, path, method, body_bytes))
        return MHD_YES;
    refuse(p->task);
    if (!body_bytes && !header(p, "Transfer-Encoding"))
        return MHD_YES;
    p->lingerer = net_duplicate(p->socket);
    return reply(p);
}

/* A body that is refused midway is dropped as it comes, since no reply can be sent before its end.
 * The body of a GET is never parsed, as that would hold up the main thread. */
static void gather(peer *p, tr_text bytes) {
    task *t = p->task;
    exchange *x = &t->x;
    if (t->is_refused || t->is_preflight || !t->route->is_post)
        return;
    size_t size = x->body.size + bytes.size;
    bool ok;
    if (size > MAX_BODY_BYTES)
        ok = refuse_body(x);
    else if (size > SMALL_BODY_BYTES && p->http->body_bytes + bytes.size > MAX_ALL_BODIES_BYTES)
        ok = EXCHANGE_FAIL(x, HTTP_TOO_MANY, "the server holds %zu MiB of requests; try again",
                           MAX_ALL_BODIES_BYTES / TR_MIB);
    else
        ok = tr_buffer_append(&x->body, bytes, &x->err);
    if (!ok) {
        refuse(t);
        return;
    }
    t->body_bytes += bytes.size;
    p->http->body_bytes += bytes.size;
    p->deadline_ns += bytes.size * HTTP_NS_PER_SECOND / LEAST_BYTES_PER_SECOND;
}

static void dispatch(task *t) {
    t->is_started = true;
    if (t->is_refused || t->is_preflight)
        return;
    if (!t->route->is_post)
        exchange_run(&t->x, t->route->handle);
    else if (!task_start(t, t->route->handle, &t->x.err))
        refuse(t);
}

/* ---- Callbacks ---- */

static peer *peer_of(http *h, mhd_connection *connection) {
    return h->mhd.get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)
        ->socket_context;
}

/* Called for the headers, for each piece of the body, at its end, and whenever it is resumed. */
static mhd_result on_request(void *user, mhd_connection *connection, const char *path,
                             const char *method, const char *version, const char *bytes,
                             size_t *size, void **context) {
    (void)version;
    peer *p = peer_of(user, connection);
    if (!p || p->is_broken)
        return MHD_NO;
    if (!*context) {
        *context = p;
        return begin(p, path, method);
    }
    if (*size) {
        gather(p, (tr_text){bytes, *size});
        *size = 0;
        return MHD_YES;
    }
    if (!p->task->is_started)
        dispatch(p->task);
    return reply(p);
}

static void detach(peer *p) {
    task *t = p->task;
    if (!t)
        return;
    if (t->has_thread && !outbox_look(&t->x.outbox).is_complete)
        lease_cancel(&t->x.lease);
    p->http->server->hang_ups += t->x.lease.cancelled;
    t->peer = NULL;
    p->task = NULL;
    restart_deadline(p);
}

static void on_completed(void *user, mhd_connection *connection, void **context,
                         enum MHD_RequestTerminationCode code) {
    (void)user, (void)connection, (void)code;
    if (*context)
        detach(*context);
    *context = NULL;
}

/* Connections that send nothing cannot keep others out. */
static void break_longest_idle(http *h, const peer *but) {
    peer *oldest = NULL;
    for (peer *p = h->peers; p < h->peers + TR_COUNT(h->peers); p++)
        if (p != but && p->connection && !p->task && !p->is_broken &&
            (!oldest || p->deadline_ns < oldest->deadline_ns))
            oldest = p;
    if (oldest)
        http_break(oldest);
}

static peer *add_peer(http *h, mhd_connection *connection) {
    for (peer *p = h->peers; p < h->peers + TR_COUNT(h->peers); p++) {
        if (p->connection)
            continue;
        MHD_socket socket =
            h->mhd.get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
        *p = (peer){h, connection, (net_socket)socket, .lingerer = NET_NO_SOCKET};
        restart_deadline(p);
        if (++h->server->connections > HTTP_MAX_CONNECTIONS)
            break_longest_idle(h, p);
        return p;
    }
    return NULL;
}

static void remove_peer(http *h, peer *p) {
    detach(p);
    if (p->lingerer != NET_NO_SOCKET && h->lingerer_count < HTTP_MAX_LINGERING)
        h->lingerers[h->lingerer_count++] =
            (lingerer){p->lingerer, tr_clock_ns() + LINGER_SECONDS * HTTP_NS_PER_SECOND};
    else
        net_close(p->lingerer);
    p->connection = NULL;
    h->server->connections--;
}

static void on_connection(void *user, mhd_connection *connection, void **context,
                          enum MHD_ConnectionNotificationCode code) {
    if (code == MHD_CONNECTION_NOTIFY_STARTED)
        *context = add_peer(user, connection);
    else if (*context)
        remove_peer(user, *context);
}

bool http_start(http *h, tare_error *err) {
    server *s = h->server;
    h->daemon = h->mhd.start_daemon(MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL, on_request, h,    //
                                    MHD_OPTION_LISTEN_SOCKET, (MHD_socket)s->listener.socket,  //
                                    MHD_OPTION_CONNECTION_LIMIT, (unsigned)TR_COUNT(h->peers), //
                                    MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_BYTES,      //
                                    MHD_OPTION_CONNECTION_TIMEOUT,
                                    (unsigned)s->settings->timeout_seconds,         //
                                    MHD_OPTION_NOTIFY_CONNECTION, on_connection, h, //
                                    MHD_OPTION_NOTIFY_COMPLETED, on_completed, h, MHD_OPTION_END);
    return h->daemon || TR_FAIL(err, TARE_ERROR_SYSTEM, "libmicrohttpd cannot start");
}
