/* One step over rows: the primitive under everything that runs a model. */
#include <math.h>

#include "engine/turn.h"

#define MAX_POSITION (1 << 30)

typedef struct step {
    tr_call *call;
    tare_model *model;
    const tare_row *rows;
    size_t count;
} step;

/* What stands in place of the row's token, or NULL. */
static const float *embedding_of(const tare_row *row) {
    return row->features ? row->features : row->embedding;
}

static bool check_row(const step *s, size_t index) {
    const tare_row *row = &s->rows[index];
    int32_t vocabulary_size = s->model->info.vocabulary_size;
    for (int axis = 0; row->position && axis < 3; axis++)
        if (!TR_REQUIRE(s->call, row->position[axis] >= 0 && row->position[axis] <= MAX_POSITION,
                        "row %zu has the position %d; it must be from 0 to %d", index,
                        (int)row->position[axis], MAX_POSITION))
            return false;
    const float *values = embedding_of(row);
    int32_t count = row->features ? s->model->info.feature_size : s->model->info.embedding_size;
    for (int32_t i = 0; values && i < count; i++)
        if (!TR_REQUIRE(s->call, isfinite(values[i]),
                        "value %d of row %zu's embedding is not finite", (int)i, index))
            return false;
    return TR_REQUIRE(s->call, count, "row %zu has features, and the model cannot see", index) &&
           TR_REQUIRE(s->call, values || (row->token >= 0 && row->token < vocabulary_size),
                      "row %zu has the token %d; the model's go from 0 to %d", index,
                      (int)row->token, (int)vocabulary_size - 1);
}

/* Notes what each row adds, beyond its session's length, and makes room in the caches. */
static bool reserve_slots(const step *s) {
    for (size_t i = 0; i < s->count; i++) {
        const tare_row *row = &s->rows[i];
        tare_session *session = row->session;
        int32_t slot = session->length + session->pending;
        if (!check_row(s, i))
            return false;
        if (slot == session->capacity)
            return TR_FAIL(&s->call->err, TARE_ERROR_CONTEXT_FULL,
                           "row %zu does not fit in its session's context of %d tokens", i,
                           (int)session->capacity);
        session->pending++;
        int32_t natural = slot ? session->slots[slot - 1].next_position : 0;
        const int32_t *p = row->position;
        bool moved = p && (p[0] != natural || p[1] != natural || p[2] != natural);
        session->slots[slot] = (tr_slot){embedding_of(row) || moved ? TARE_NO_TOKEN : row->token,
                                         1 + (p ? TR_MAX(p[0], TR_MAX(p[1], p[2])) : natural), 0};
    }
    for (size_t i = 0; i < s->count; i++) {
        tare_session *session = s->rows[i].session;
        if (!tr_session_fit(session, session->length + session->pending, &s->call->err))
            return false;
    }
    return true;
}

static void settle(const step *s, bool keep) {
    for (size_t i = 0; i < s->count; i++) {
        tare_session *session = s->rows[i].session;
        if (session->pending)
            tr_session_trim(session, session->length + (keep ? session->pending : 0));
        session->pending = 0;
    }
}

static void *input(const step *s, tr_value value, size_t rows) {
    const tare_model *model = s->model;
    return model->slot->backend->input(model->device, model->loaded, value, rows, &s->call->err);
}

static bool run(const step *s, size_t first_op, size_t end_op, size_t rows) {
    const tare_model *model = s->model;
    tr_run request = {first_op, end_op, rows, s->call->turn, model->options.profile};
    return model->slot->backend->run(model->device, model->loaded, &request, &s->call->err);
}

/* Writes the part of each row's embedding or features that starts `first` values in. */
static bool write_embeddings(const step *s, tr_value value, size_t first) {
    size_t width = s->model->graph.program.values[value].width;
    float *window = NULL;
    for (size_t i = 0; value && i < s->count; i++) {
        const float *values = first ? s->rows[i].features : embedding_of(&s->rows[i]);
        if (!values)
            continue;
        if (!window && !(window = input(s, value, s->count)))
            return false;
        memcpy(window + i * width, values + first, width * sizeof(float));
    }
    return true;
}

static bool run_body(const step *s) {
    const tr_program *program = &s->model->graph.program;
    tr_row *rows = input(s, program->rows, s->count);
    if (!rows || !write_embeddings(s, program->embeddings, 0) ||
        !write_embeddings(s, program->deep_embeddings, (size_t)s->model->info.embedding_size))
        return false;
    for (size_t i = 0; i < s->count; i++)
        s->rows[i].session->pending = 0; /* counted again below */
    for (size_t i = 0; i < s->count; i++) {
        const tare_row *row = &s->rows[i];
        tare_session *session = row->session;
        int32_t slot = session->length + session->pending++;
        int32_t token = row->features ? TR_ROW_DEEP : row->embedding ? TR_ROW_EMBEDDED : row->token;
        rows[i] = (tr_row){session->cache, slot, slot + 1, token, {0}};
        for (int axis = 0; axis < 3; axis++)
            rows[i].position[axis] =
                row->position ? row->position[axis] : session->slots[slot].next_position - 1;
    }
    return run(s, 0, program->body_ops, s->count);
}

/* Runs the head on as many rows that want logits as it takes, from `*next` on. */
static bool run_head(const step *s, size_t *next) {
    const tare_model *model = s->model;
    const tr_program *program = &model->graph.program;
    int32_t *picks = input(s, program->picks, program->max_head_rows);
    if (!picks)
        return false;
    size_t first = *next, count = 0, width = (size_t)model->info.vocabulary_size;
    for (; *next < s->count && count < program->max_head_rows; ++*next)
        if (s->rows[*next].logits)
            picks[count++] = (int32_t)*next;
    if (!count)
        return true;
    if (!run(s, program->body_ops, program->op_count, count))
        return false;
    const float *logits = model->slot->backend->output(model->device, model->loaded,
                                                       program->logits, count, &s->call->err);
    for (size_t i = first, done = 0; logits && i < *next; i++)
        if (s->rows[i].logits)
            memcpy(s->rows[i].logits, logits + done++ * width, width * sizeof(float));
    return logits != NULL;
}

bool tr_step(tr_call *call, tare_model *model, const tare_row *rows, size_t count) {
    step s = {call, model, rows, count};
    bool ok = reserve_slots(&s) && tr_turn_take(call, model, rows, count) && run_body(&s);
    for (size_t next = 0; ok && next < count;)
        ok = run_head(&s, &next);
    tr_turn_end(call, model);
    settle(&s, ok);
    return ok;
}

tare_status tare_step(tare_model *model, const tare_row *rows, size_t count, tare_error *err) {
    tr_call call;
    bool ok = tr_call_begin(&call, model) && TR_REQUIRE(&call, rows, "the rows are NULL") &&
              TR_REQUIRE(&call, count >= 1 && count <= (size_t)model->info.batch_rows,
                         "a step of %zu rows; the model's batch_rows allows 1 to %d", count,
                         (int)model->info.batch_rows);
    for (size_t i = 0; ok && i < count; i++)
        ok = TR_REQUIRE(&call, rows[i].session && rows[i].session->model == model,
                        "the session of row %zu is NULL, or belongs to another model", i) &&
             tr_call_claim(&call, &rows[i].session->object);
    return tr_call_end(&call, ok && tr_step(&call, model, rows, count), err);
}
