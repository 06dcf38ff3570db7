#include "engine/session.h"

#define COPY_SLICE_BYTES (32 * TR_MIB) /* between looks at the cancel flag */

/* Runs in signal handlers, so it uses only atomics. Tickets only rise, so a late cancel can neither
 * stop a later step nor undo the cancelling of one. */
static void interrupt_session(tr_object *object) {
    tare_session *session = (tare_session *)object;
    uint64_t ticket = atomic_load(&session->ticket);
    if (!ticket)
        return;
    _Atomic uint64_t *word = &session->model->signals.cancelled_ticket;
    uint64_t seen = atomic_load(word);
    while (seen < ticket && !atomic_compare_exchange_weak(word, &seen, ticket)) {
    }
}

static void destroy_session(tr_object *object) {
    tare_session *session = (tare_session *)object;
    tare_model *model = session->model;
    if (session->cache)
        model->slot->backend->cache_close(model->device, session->cache);
    tr_region_close(&session->slot_memory);
    atomic_fetch_sub(&model->runtime->promised_bytes, session->promised_bytes);
}

static const tr_class session_class = {"session", sizeof(tare_session), interrupt_session,
                                       destroy_session};

static bool open_session(tr_call *call, tare_model *model, int32_t capacity,
                         tare_session **opened) {
    tare_memory plan = tr_plan_session(model, capacity);
    uint64_t needed = plan.total.private_bytes;
    uint64_t available = tr_runtime_available(model->runtime, 0);
    if (needed > available)
        return tr_plan_refuse("the session", &plan, available, capacity, &call->err);

    tare_session *session = *opened = tr_object_open(call, &session_class);
    if (!session)
        return false;
    session->model = model;
    session->capacity = capacity;
    session->promised_bytes = needed;
    atomic_fetch_add(&model->runtime->promised_bytes, needed);

    tr_account *account = &session->object.account;
    size_t bytes = (size_t)capacity * sizeof(tr_slot);
    if (!tr_region_open(&session->slot_memory, account, TARE_FOR_STRUCTURE, bytes, bytes,
                        &call->err))
        return false;
    session->slots = (tr_slot *)session->slot_memory.start;
    session->cache = model->slot->backend->cache_open(
        model->device, account, tr_cache_bytes(&model->graph.program, (size_t)capacity),
        &call->err);
    return session->cache != 0;
}

tare_session *tare_session_open(tare_model *model, const tare_session_options *given,
                                tare_error *err) {
    tr_call call;
    tare_session_options options = TARE_SESSION_OPTIONS_INIT;
    tare_session *session = NULL;
    bool ok =
        tr_model_call_begin(&call, model) &&
        tr_struct_read(&options, given, "session options", &call.err) &&
        TR_REQUIRE(&call, model->device, "the model was loaded with vocabulary_only") &&
        TR_REQUIRE(&call,
                   options.context_tokens >= 0 && options.context_tokens <= TR_MAX_CONTEXT_TOKENS,
                   "context_tokens is %d; it must be from 0 to %d", (int)options.context_tokens,
                   TR_MAX_CONTEXT_TOKENS) &&
        open_session(&call, model,
                     options.context_tokens ? options.context_tokens : model->info.context_tokens,
                     &session);
    return tr_call_end_opening(&call, session, ok, err);
}

void tare_session_close(tare_session *session) {
    tr_object_close((tr_object *)session);
}

void tare_session_cancel(tare_session *session) {
    if (session)
        tr_object_cancel(&session->object);
}

int32_t tare_session_length(const tare_session *session) {
    return session ? atomic_load(&session->length) : 0;
}

int32_t tare_session_capacity(const tare_session *session) {
    return session ? session->capacity : 0;
}

tare_memory tare_session_memory(const tare_session *session) {
    return session ? tr_account_report(&session->object.account) : (tare_memory){0};
}

bool tr_session_call_begin(tr_call *call, tare_session *session) {
    return tr_call_begin(call, session) && tr_call_claim(call, &session->object) &&
           tr_model_check_files(session->model, &call->err);
}

bool tr_session_fit(tare_session *session, int32_t length, tare_error *err) {
    const tare_model *model = session->model;
    return model->slot->backend->cache_resize(
        model->device, session->cache, tr_cache_bytes(&model->graph.program, (size_t)length), err);
}

void tr_session_trim(tare_session *session, int32_t length) {
    tare_error impossible;
    atomic_store(&session->length, length);
    tr_session_fit(session, length, &impossible);
}

tare_status tare_session_trim(tare_session *session, int32_t length, tare_error *err) {
    tr_call call;
    bool ok = tr_call_begin(&call, session) && tr_call_claim(&call, &session->object) &&
              TR_REQUIRE(&call, length >= 0 && length <= session->length,
                         "cannot keep %d tokens of a session that holds %d", (int)length,
                         (int)session->length);
    if (ok)
        tr_session_trim(session, length);
    return tr_call_end(&call, ok, err);
}

/* A copy that is cancelled part way leaves `to` empty. */
static bool copy_session(tr_call *call, tare_session *to, const tare_session *from) {
    const tare_model *model = to->model;
    int32_t length = from->length;
    if (length > to->capacity)
        return TR_FAIL(&call->err, TARE_ERROR_CONTEXT_FULL,
                       "cannot copy %d tokens into a context of %d", (int)length,
                       (int)to->capacity);
    if (!tr_session_fit(to, length, &call->err))
        return false;
    uint64_t bytes = tr_cache_bytes(&model->graph.program, (size_t)length);
    bool ok = true;
    for (uint64_t at = 0; ok && at < bytes; at += COPY_SLICE_BYTES)
        ok = tr_not_cancelled(&to->object.cancelled, &call->err) &&
             tr_not_cancelled(&from->object.cancelled, &call->err) &&
             model->slot->backend->cache_copy(model->device, to->cache, from->cache, at,
                                              TR_MIN(bytes - at, COPY_SLICE_BYTES), &call->err);
    memcpy(to->slots, from->slots, (size_t)length * sizeof(tr_slot));
    tr_session_trim(to, ok ? length : 0);
    return ok;
}

tare_status tare_session_copy(tare_session *to, tare_session *from, tare_error *err) {
    tr_call call;
    bool ok = tr_call_begin(&call, to) &&
              TR_REQUIRE(&call, from && from->model == to->model,
                         "the session to copy is NULL, or belongs to another model") &&
              tr_call_claim(&call, &to->object) && tr_call_claim(&call, &from->object) &&
              (to == from || copy_session(&call, to, from));
    return tr_call_end(&call, ok, err);
}
