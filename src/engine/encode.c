#include "engine/encode.h"

#include <inttypes.h>

#include "engine/turn.h"
#include "program/planner.h"

#define OPS_PER_TURN 8
#define TABLES_BYTES (512 * TR_KIB) /* the values of a program, and planning them */

bool tr_model_check_sees(const tare_model *model, tare_error *err) {
    if (model->info.feature_size)
        return true;
    if (model->options.vocabulary_only || (model->graph.could_see && model->options.text_only))
        return TR_FAIL(err, TARE_ERROR_ARGUMENT,
                       "%s was loaded for text alone, and takes no images", model->weights.path);
    if (model->graph.could_see)
        return TR_FAIL(err, TARE_ERROR_ARGUMENT,
                       "%s needs its vision projector (mmproj) to take images",
                       model->weights.path);
    return TR_FAIL(err, TARE_ERROR_UNSUPPORTED, "%s is a %s model, which takes no images",
                   model->weights.path, model->graph.architecture);
}

bool tr_model_measure_image(const tare_model *model, const tare_image *image, tare_image_grid *grid,
                            tare_error *err) {
    return tr_model_check_sees(model, err) &&
           tr_image_measure(&model->graph.encoder.tiling, image, grid, err);
}

/* ---- Planning ---- */

/* Copies the encoder's program, with its values placed for this many tokens. */
static bool plan_program(const tare_model *model, size_t tokens, tr_arena *arena,
                         tr_program *program, tare_error *err) {
    const tr_encoder *encoder = &model->graph.encoder;
    *program = encoder->program;
    program->values = TR_NEW(arena, tr_value_info, program->value_count, err);
    if (!program->values)
        return false;
    memcpy(program->values, encoder->program.values, program->value_count * sizeof(tr_value_info));
    uint32_t patches = (uint32_t)tokens * tr_token_patches(&encoder->tiling);
    return tr_program_plan(program, patches, 0, arena->account, err);
}

static size_t feature_bytes(const tare_model *model, size_t tokens) {
    return tokens * (size_t)model->info.feature_size * sizeof(float);
}

/* Resizing is over before the cache is opened, and the cache is closed before features come out. */
static tare_bytes cost_of(const tare_model *model, const tr_program *program, size_t tokens) {
    const tr_backend *backend = model->slot->backend;
    const tr_account *account = &model->encoder_account;
    tare_bytes cost = backend->measure(account, &model->slot->options, program).scratch;
    tare_bytes cache = backend->measure_cache(account, tr_cache_bytes(program, program->max_rows));
    uint64_t resizing = tr_patches_cost(&model->graph.encoder.tiling, tokens);
    uint64_t features = tr_region_cost(account, feature_bytes(model, tokens));
    cost.private_bytes += TABLES_BYTES + TR_MAX(cache.private_bytes, TR_MAX(resizing, features));
    cost.device_bytes += cache.device_bytes;
    return cost;
}

bool tr_encode_cost(tare_model *model, size_t tokens, tare_bytes *cost, tare_error *err) {
    tr_arena arena = tr_arena_make(&model->encoder_account, TARE_FOR_ENCODER);
    tr_program program;
    bool ok = plan_program(model, tokens, &arena, &program, err);
    if (ok)
        *cost = cost_of(model, &program, tokens);
    tr_arena_release(&arena);
    return ok;
}

/* ---- One slice ---- */

typedef struct job {
    tr_encoding *encoding;
    tare_model *model;
    const tr_backend *backend;
    const tr_encoder *encoder;
    const tr_slice *slice;
    tare_error *err;
    tr_program program;
    tr_handle loaded, cache;
    uint64_t promised_bytes; /* beyond the model's plan */
} job;

static bool promise_memory(job *j) {
    tare_model *model = j->model;
    size_t tokens = tr_slice_tokens(&j->slice->grid);
    uint64_t needed = cost_of(model, &j->program, tokens).private_bytes;
    uint64_t planned = model->encoder_cost.private_bytes;
    if (needed <= planned)
        return true;
    uint64_t available = tr_runtime_available(model->runtime, 0);
    if (needed - planned > available)
        return TR_FAIL(j->err, TARE_ERROR_MEMORY,
                       "encoding an image of %zu tokens needs %zu MiB of private memory, and "
                       "%" PRIu64 " MiB is available; allow an image fewer tokens",
                       tokens, tr_divide_up(needed, TR_MIB), (available + planned) / TR_MIB);
    j->promised_bytes = needed - planned;
    atomic_fetch_add(&model->runtime->promised_bytes, j->promised_bytes);
    return true;
}

static void *input(const job *j, tr_value value) {
    return j->backend->input(j->model->device, j->loaded, value, j->program.max_rows, j->err);
}

static bool write_pixels(const job *j) {
    const tr_encoder *encoder = j->encoder;
    size_t area = (size_t)encoder->tiling.patch_side * encoder->tiling.patch_side;
    size_t width = j->program.values[encoder->pixels[0]].width;
    tr_patch_layout layout = {{input(j, encoder->pixels[0])}, width, width / 3};
    if (!layout.frames[0])
        return false;
    layout.frames[1] = encoder->pixels[1] ? input(j, encoder->pixels[1]) : layout.frames[0] + area;

    tr_arena arena = tr_arena_make(&j->model->encoder_account, TARE_FOR_ENCODER);
    bool ok = layout.frames[1] && tr_patches_write(&encoder->tiling, j->slice, layout, &arena,
                                                   &j->encoding->session->object.cancelled, j->err);
    tr_arena_release(&arena);
    return ok;
}

/* The corner patches fall on the corners of the table. */
static float place_in_table(const job *j, size_t index, int32_t tokens) {
    size_t last = (size_t)tokens * j->encoder->tiling.merge_side - 1;
    return last ? (float)((double)index * (j->encoder->table_side - 1) / (double)last) : 0;
}

static bool write_rows(const job *j) {
    const tare_image_grid *grid = &j->slice->grid;
    int32_t count = (int32_t)j->program.max_rows;
    tr_row *rows = input(j, j->program.rows);
    float *places = rows ? input(j, j->encoder->places) : NULL;
    for (int32_t i = 0; places && i < count; i++, places += 2) {
        tr_patch_place at = tr_patch_place_of(&j->encoder->tiling, grid, (size_t)i);
        rows[i] =
            (tr_row){j->cache, i, count, TR_ROW_EMBEDDED, {0, (int32_t)at.row, (int32_t)at.column}};
        places[0] = place_in_table(j, at.row, grid->rows);
        places[1] = place_in_table(j, at.column, grid->columns);
    }
    return places != NULL;
}

/* Other sessions' steps run between the turns. */
static bool run_in_turns(const job *j) {
    const tr_encoding *e = j->encoding;
    const size_t ops = j->program.op_count;
    for (size_t first = 0; first < ops; first += OPS_PER_TURN) {
        size_t end = TR_MIN(first + OPS_PER_TURN, ops);
        bool ok = tr_turn_take(e->call, j->model, &(tare_row){.session = e->session}, 1);
        tr_run run = {first, end, j->program.max_rows, e->call->turn, j->model->options.profile};
        ok = ok && j->backend->run(j->model->device, j->loaded, &run, j->err);
        tr_turn_end(e->call, j->model);
        if (!ok)
            return false;
        if (e->on_progress && !e->on_progress(e->user, end, ops))
            return TR_FAIL(j->err, TARE_CANCELLED, "cancelled");
    }
    return true;
}

static bool run_with_cache(job *j) {
    tr_device *device = j->model->device;
    uint64_t bytes = tr_cache_bytes(&j->program, j->program.max_rows);
    j->cache = j->backend->cache_open(device, &j->model->encoder_account, bytes, j->err);
    if (!j->cache)
        return false;
    bool ok = j->backend->cache_resize(device, j->cache, bytes, j->err) && write_rows(j) &&
              run_in_turns(j);
    j->backend->cache_close(device, j->cache);
    return ok;
}

static bool read_features(const job *j, float *out) {
    tr_encoding *e = j->encoding;
    size_t tokens = tr_slice_tokens(&j->slice->grid), bytes = feature_bytes(j->model, tokens);
    size_t width = j->encoder->feature_width, count = j->encoder->feature_count;
    if (!out && !tr_region_open(&e->memory, &j->model->encoder_account, TARE_FOR_ENCODER, bytes,
                                bytes, j->err))
        return false;
    e->features = out = out ? out : (float *)e->memory.start;
    for (size_t part = 0; part < count; part++) {
        const float *values = j->backend->output(j->model->device, j->loaded,
                                                 j->encoder->features[part], tokens, j->err);
        if (!values)
            return false;
        for (size_t token = 0; token < tokens; token++)
            memcpy(out + (token * count + part) * width, values + token * width,
                   width * sizeof *out);
    }
    return true;
}

/* ---- Holding the encoder ---- */

static bool hold_encoder(tr_encoding *e) {
    tare_model *model = e->session->model;
    tr_tree *tree = model->object.tree;
    bool ok = true;
    tr_mutex_lock(&tree->lock);
    while (ok && model->encoder_holder) {
        ok = model->encoder_holder->thread != e->call->thread ||
             TR_FAIL(&e->call->err, TARE_ERROR_BUSY,
                     "the model's encoder is held by the call whose callback this is");
        if (ok)
            tr_condition_wait_for(&tree->changed, &tree->lock, TR_CANCEL_POLL_MS);
        ok = ok && tr_not_cancelled(&e->session->object.cancelled, &e->call->err);
    }
    if (ok)
        model->encoder_holder = e->call;
    tr_mutex_unlock(&tree->lock);
    return e->holds_encoder = ok;
}

void tr_encoding_release(tr_encoding *e) {
    tr_region_close(&e->memory);
    e->features = NULL;
    if (!e->holds_encoder)
        return;
    tr_tree *tree = e->session->object.tree;
    tr_mutex_lock(&tree->lock);
    e->session->model->encoder_holder = NULL;
    tr_condition_wake_all(&tree->changed);
    tr_mutex_unlock(&tree->lock);
    e->holds_encoder = false;
}

bool tr_encode(tr_encoding *encoding, const tr_slice *slice, float *out) {
    tare_model *model = encoding->session->model;
    job j = {encoding,
             model,
             model->slot->backend,
             &model->graph.encoder,
             slice,
             .err = &encoding->call->err};
    tr_arena arena = tr_arena_make(&model->encoder_account, TARE_FOR_ENCODER);
    tr_encoding_release(encoding);
    bool ok = hold_encoder(encoding) &&
              plan_program(model, tr_slice_tokens(&slice->grid), &arena, &j.program, j.err) &&
              promise_memory(&j) &&
              (j.loaded = j.backend->load(model->device, &model->encoder_account, &j.program,
                                          tr_model_encoder_weights(model)->files, &model->signals,
                                          j.err)) &&
              write_pixels(&j) && run_with_cache(&j) && read_features(&j, out);
    if (j.loaded)
        j.backend->unload(model->device, j.loaded);
    tr_arena_release(&arena);
    atomic_fetch_sub(&model->runtime->promised_bytes, j.promised_bytes);
    return ok;
}
