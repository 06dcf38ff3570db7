/* States what a model and its sessions will take.
 *
 * What the headers decide has already been allocated, so the ledger gives its size. The rest is
 * measured by the back end, with the code that will later lay it out. */
#include <inttypes.h>

#include "engine/session.h"
#include "text/sampler.h"

/* Templating and tokenizing a conversation that fills the context. */
#define TEXT_BYTES (512 * TR_KIB)
#define TEXT_BYTES_PER_TOKEN 96

static void add(tare_memory *memory, int purpose, tare_bytes bytes, uint64_t times) {
    tare_bytes *sums[] = {&memory->by_purpose[purpose], &memory->total};
    for (size_t i = 0; i < TR_COUNT(sums); i++) {
        /* Far above any machine, and far enough below overflow for every sum here. */
        const uint64_t most = (uint64_t)1 << 58;
        sums[i]->private_bytes += TR_MIN(tr_multiply(bytes.private_bytes, times), most);
        sums[i]->shared_bytes += bytes.shared_bytes * times;
        sums[i]->device_bytes += TR_MIN(tr_multiply(bytes.device_bytes, times), most);
    }
}

static tare_bytes in_private(uint64_t bytes) {
    return (tare_bytes){.private_bytes = bytes};
}

tare_memory tr_plan_session(const tare_model *model, int32_t context_tokens) {
    const tr_account *account = &model->object.account;
    size_t tokens = (size_t)context_tokens, vocabulary = (size_t)model->info.vocabulary_size;
    uint64_t cache_bytes = tr_cache_bytes(&model->graph.program, tokens);
    tare_memory memory = {0};
    add(&memory, TARE_FOR_CACHE, model->slot->backend->measure_cache(account, cache_bytes), 1);
    add(&memory, TARE_FOR_STRUCTURE,
        in_private(tr_region_cost(account, sizeof(tare_session)) +
                   tr_region_cost(account, tokens * sizeof(tr_slot))),
        1);
    add(&memory, TARE_FOR_TEXT,
        in_private(TEXT_BYTES + tokens * TEXT_BYTES_PER_TOKEN + vocabulary * sizeof(float) +
                   tr_sampler_cost(model->info.vocabulary_size, context_tokens)),
        1);
    return memory;
}

/* Moves the files from shared pages to private ones, and returns what that costs. */
static uint64_t plan_copy(tare_memory *memory, const tare_model *model) {
    uint64_t bytes = 0;
    const tr_weights *sets[] = {&model->weights, &model->projector};
    for (size_t set = 0; set < TR_COUNT(sets); set++)
        for (size_t i = 0; i < sets[set]->file_count; i++)
            bytes += tr_region_cost(&model->object.account, sets[set]->files[i].size);
    memory->total.shared_bytes = memory->by_purpose[TARE_FOR_WEIGHTS].shared_bytes = 0;
    add(memory, TARE_FOR_WEIGHTS, in_private(bytes), 1);
    return bytes;
}

tare_plan tr_plan_model(const tare_model *model, bool copy_weights) {
    const tr_account *account = &model->object.account;
    const tare_model_options *options = &model->options;
    tare_plan plan = TARE_PLAN_INIT;
    tare_memory *memory = &plan.memory;
    *memory = tr_account_report(account);

    /* The runtime is counted, so that for one model the plan bounds the whole ledger. */
    uint64_t runtime_bytes = model->runtime->object.memory.committed;
    uint64_t held = memory->total.private_bytes + runtime_bytes;
    uint64_t loading_peak = memory->peak_private_bytes + runtime_bytes;
    add(memory, TARE_FOR_STRUCTURE, in_private(runtime_bytes), 1);
    if (copy_weights)
        loading_peak += plan_copy(memory, model);

    if (!options->vocabulary_only) {
        tr_footprint footprint =
            model->slot->backend->measure(account, &model->slot->options, &model->graph.program);
        add(memory, TARE_FOR_STACKS, footprint.stacks, 1);
        add(memory, TARE_FOR_SCRATCH, footprint.scratch, 1);
        add(memory, TARE_FOR_ENCODER, model->encoder_cost, 1);
        tare_memory session = tr_plan_session(model, options->context_tokens);
        for (int purpose = 0; purpose < TARE_PURPOSE_COUNT; purpose++)
            add(memory, purpose, session.by_purpose[purpose], (uint64_t)options->sessions);
        plan.session_bytes = session.total.private_bytes;
    }
    memory->peak_private_bytes = TR_MAX(loading_peak, memory->total.private_bytes);
    plan.available_bytes = tr_runtime_available(model->runtime, held);
    plan.context_tokens = options->context_tokens;
    plan.batch_rows = options->batch_rows;
    plan.fits = memory->peak_private_bytes <= plan.available_bytes;
    return plan;
}

bool tr_plan_refuse(const char *what, const tare_memory *needed, uint64_t available,
                    int32_t context_tokens, tare_error *err) {
    uint64_t bytes = TR_MAX(needed->peak_private_bytes, needed->total.private_bytes);
    bool encodes = needed->by_purpose[TARE_FOR_ENCODER].private_bytes > 0;
    return TR_FAIL(err, TARE_ERROR_MEMORY,
                   "%s needs %zu MiB of private memory with a context of %d tokens, and %" PRIu64
                   " MiB is available; choose a smaller context or batch%s",
                   what, tr_divide_up(bytes, TR_MIB), (int)context_tokens, available / TR_MIB,
                   encodes ? ", or allow an image fewer tokens" : "");
}
