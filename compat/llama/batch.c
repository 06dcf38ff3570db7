/* Builds batches, in both forms. The newer one keeps its entries in the older. */
#include "context.h"

llama_batch llama_batch_get_one(llama_token *tokens, int32_t count) {
    return (llama_batch){.n_tokens = count, .token = tokens};
}

/* `seq_id` and the lists that it points to are one block, so a program may reorder the pointers. */
static llama_seq_id **allocate_ids(const char *function, size_t entries, size_t each) {
    llama_seq_id **lists =
        tl_allocate(function, entries + 1, sizeof *lists + each * sizeof(llama_seq_id));
    for (size_t i = 0; lists && i < entries; i++)
        lists[i] = (llama_seq_id *)(lists + entries + 1) + i * each;
    return lists;
}

static llama_batch allocate(const char *function, size_t entries, size_t width, size_t sequences) {
    llama_batch b = {0};
    if (width)
        b.embd = tl_allocate(function, entries, width * sizeof *b.embd);
    else
        b.token = tl_allocate(function, entries, sizeof *b.token);
    if ((b.token || b.embd) && (b.pos = tl_allocate(function, entries, sizeof *b.pos)) &&
        (b.n_seq_id = tl_allocate(function, entries, sizeof *b.n_seq_id)) &&
        (b.seq_id = allocate_ids(function, entries, sequences)) &&
        (b.logits = tl_allocate(function, entries, sizeof *b.logits)))
        return b;
    llama_batch_free(b);
    return (llama_batch){0};
}

llama_batch llama_batch_init(int32_t capacity, int32_t n_embd, int32_t n_seq_max) {
    if (!TL_REQUIRE(__func__, capacity >= 0 && n_embd >= 0 && n_seq_max >= 0, "a size is negative"))
        return (llama_batch){0};
    return allocate(__func__, (size_t)capacity, (size_t)n_embd, (size_t)n_seq_max);
}

void llama_batch_free(llama_batch batch) {
    tl_free(batch.token);
    tl_free(batch.embd);
    tl_free(batch.pos);
    tl_free(batch.n_seq_id);
    tl_free(batch.seq_id);
    tl_free(batch.logits);
}

/* ---- The newer form ---- */

enum { FULL = -1, WRONG_CONTENT = -2, WRONG_SEQUENCE = -3 };

/* It copies its limits, so that it may outlive its context. */
struct llama_batch_ext {
    llama_batch entries; /* `embd` is NULL until an entry needs it */
    int32_t capacity, sequence_count, vocabulary_size, embedding_size;
};

struct llama_batch_ext *llama_batch_ext_init(struct llama_context *context) {
    struct llama_batch_ext *batch = NULL;
    if (!TL_REQUIRE(__func__, context, "the context is NULL") ||
        !(batch = tl_allocate(__func__, 1, sizeof *batch)))
        return NULL;
    const struct llama_context_params *params = &context->params;
    *batch =
        (struct llama_batch_ext){allocate(__func__, params->n_batch, 0, params->n_seq_max),
                                 (int32_t)params->n_batch, (int32_t)params->n_seq_max,
                                 context->model->vocab.size, context->model->info->embedding_size};
    if (batch->entries.token)
        return batch;
    tl_free(batch);
    return NULL;
}

void llama_batch_ext_free(struct llama_batch_ext *batch) {
    if (batch)
        llama_batch_free(batch->entries);
    tl_free(batch);
}

void llama_batch_ext_clear(struct llama_batch_ext *batch) {
    if (batch)
        batch->entries.n_tokens = 0;
}

static int32_t add(struct llama_batch_ext *batch, llama_seq_id id, llama_token token,
                   bool has_content) {
    if (!batch || batch->entries.n_tokens == batch->capacity)
        return FULL;
    if (id < 0 || id >= batch->sequence_count)
        return WRONG_SEQUENCE;
    if (!has_content)
        return WRONG_CONTENT;
    llama_batch *entries = &batch->entries;
    int32_t index = entries->n_tokens++;
    entries->token[index] = token;
    entries->pos[index] = -1;
    entries->n_seq_id[index] = 1;
    entries->seq_id[index][0] = id;
    entries->logits[index] = false;
    return index;
}

int32_t llama_batch_ext_add_token(struct llama_batch_ext *batch, llama_seq_id id,
                                  llama_token token) {
    return add(batch, id, token, batch && token >= 0 && token < batch->vocabulary_size);
}

int32_t llama_batch_ext_add_embd(struct llama_batch_ext *batch, llama_seq_id id,
                                 struct llama_embd embedding) {
    if (!batch)
        return FULL;
    size_t width = (size_t)batch->embedding_size, row_bytes = width * sizeof(float);
    float **rows = &batch->entries.embd;
    if (!TL_REQUIRE(__func__, embedding.data && embedding.n_rows * embedding.n_embd == width,
                    "an embedding must have %d values", (int)width) ||
        (!*rows && !(*rows = tl_allocate(__func__, (size_t)batch->capacity, row_bytes))))
        return WRONG_CONTENT;
    int32_t index = add(batch, id, LLAMA_TOKEN_NULL, true);
    if (index >= 0)
        memcpy(*rows + (size_t)index * width, embedding.data, row_bytes);
    return index;
}

static bool has_entry(const struct llama_batch_ext *batch, int32_t index) {
    return batch && index >= 0 && index < batch->entries.n_tokens;
}

bool llama_batch_ext_add_seq(struct llama_batch_ext *batch, int32_t index, llama_seq_id id) {
    if (!has_entry(batch, index) || id < 0 || id >= batch->sequence_count)
        return false;
    llama_seq_id *ids = batch->entries.seq_id[index];
    int32_t *count = &batch->entries.n_seq_id[index];
    for (int32_t i = 0; i < *count; i++)
        if (ids[i] == id)
            return true;
    ids[(*count)++] = id;
    return true;
}

bool llama_batch_ext_set_pos(struct llama_batch_ext *batch, int32_t index,
                             const llama_pos *position) {
    if (!has_entry(batch, index) || !position)
        return false;
    batch->entries.pos[index] = *position;
    return true;
}

bool llama_batch_ext_set_output_logits(struct llama_batch_ext *batch, int32_t index, bool wanted) {
    if (!has_entry(batch, index))
        return false;
    batch->entries.logits[index] = (int8_t)wanted;
    return true;
}

int32_t llama_process(struct llama_context *context, enum llama_process_type type,
                      struct llama_batch_ext *batch) {
    if (!TL_REQUIRE(__func__, context && batch, "the context or the batch is NULL") ||
        !TL_REQUIRE(__func__, type == LLAMA_PROCESS_TYPE_DECODE,
                    "LLAMA_PROCESS_TYPE_ENCODE is not supported: the model has no encoder") ||
        !TL_REQUIRE(__func__, batch->embedding_size == context->model->info->embedding_size,
                    "the batch was made for another model"))
        return -1;
    return tl_decode(context, __func__, &batch->entries);
}
