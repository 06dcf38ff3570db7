/* Batches and sequences give, bit for bit, the logits that tare.h gives for the same tokens. */
#include "compat/fixture.h"
#include "tare.h"

#define MAX_VOCABULARY 4096

static void expected_logits(llama_pos from, llama_pos to, const float *last_embedding,
                            tare_cache_type cache, float *logits, size_t *bytes) {
    tare_model_options options = TARE_MODEL_OPTIONS_INIT;
    options.key_cache = options.value_cache = cache;
    tare_runtime *runtime = tare_runtime_open(NULL, NULL);
    tare_model *model = tare_model_load(runtime, MODEL, &options, NULL);
    tare_session *session = tare_session_open(model, NULL, NULL);
    assert_non_null(session);
    assert_true(tare_model_get_info(model)->vocabulary_size <= MAX_VOCABULARY);
    for (llama_pos p = from; p < to; p++) {
        const int32_t position[] = {p, p, p};
        tare_row row = {session,  token_at(p), p == to - 1 ? last_embedding : NULL,
                        position, logits,      NULL};
        assert_int_equal(tare_step(model, &row, 1, NULL), TARE_OK);
    }
    *bytes = (size_t)tare_model_get_info(model)->vocabulary_size * sizeof(float);
    tare_runtime_close(runtime);
}

static void assert_logits(struct llama_context *context, int32_t index, llama_pos from,
                          llama_pos to) {
    float expected[MAX_VOCABULARY];
    size_t bytes;
    expected_logits(from, to, NULL, TARE_CACHE_F16, expected, &bytes);
    assert_non_null(llama_get_logits_ith(context, index));
    assert_memory_equal(llama_get_logits_ith(context, index), expected, bytes);
}

static struct llama_context *open_sequences(bool is_unified) {
    struct llama_context_params params = with_threads(1);
    params.n_seq_max = 3;
    params.n_ubatch = 5;
    params.kv_unified = is_unified;
    return open_context(params);
}

static void sequences_share_a_batch_and_its_steps(void **state) {
    (void)state;
    struct llama_context *context = open_sequences(false);
    llama_batch batch = llama_batch_init(16, 0, 2);
    for (int32_t i = 0; i < 16; i++) { /* 0 and 2 start at 0 together, and 1 starts at 30 */
        batch.pos[i] = i / 2 + i % 2 * 30;
        batch.token[i] = token_at(batch.pos[i]);
        batch.n_seq_id[i] = 2 - i % 2;
        batch.seq_id[i][0] = i % 2;
        batch.seq_id[i][1] = 2;
        batch.logits[i] = (int8_t)(i == 4 || i >= 14);
    }
    batch.n_tokens = 16;
    assert_int_equal(llama_decode(context, batch), 0);
    assert_logits(context, 4, 0, 3);
    assert_logits(context, 14, 0, 8);
    assert_logits(context, -1, 30, 38);
    assert_ptr_equal(llama_get_logits(context), llama_get_logits_ith(context, -3));
    assert_null(llama_get_logits_ith(context, 5));
    assert_null(llama_get_logits_ith(context, 16));
    assert_null(llama_get_logits_ith(context, -4));
    assert_int_equal(llama_memory_seq_pos_min(llama_get_memory(context), 1), 30);
    assert_int_equal(feed(context, 2, 8, 9), 0);
    assert_logits(context, 0, 0, 9);
    llama_batch_free(batch);
    llama_free(context);
}

static void trimmed_and_copied_sequences_go_on(void **state) {
    (void)state;
    for (int is_unified = 0; is_unified < 2; is_unified++) {
        struct llama_context *context = open_sequences(is_unified);
        llama_memory_t memory = llama_get_memory(context);
        assert_int_equal(feed(context, 0, 10, 22), 0);
        assert_true(llama_memory_seq_rm(memory, 0, 18, -1));
        llama_memory_seq_cp(memory, 0, 1, -1, 14);
        assert_int_equal(feed(context, 1, 14, 16), 0);
        assert_logits(context, -1, 10, 16);
        llama_token token = token_at(18);
        assert_int_equal(llama_decode(context, llama_batch_get_one(&token, 1)), 0);
        assert_logits(context, -1, 10, 19);

        assert_false(llama_memory_seq_rm(memory, -1, 12, 17)); /* the end of 1, the middle of 0 */
        assert_logged("only from the end");
        assert_int_equal(last_of(context, 1), 15);
        llama_memory_seq_keep(memory, 1);
        assert_int_equal(last_of(context, 0), -1);
        assert_int_equal(last_of(context, 1), 15);
        llama_memory_clear(memory, false);
        assert_int_equal(feed(context, 1, 0, 2), 0);
        assert_logits(context, -1, 0, 2);
        llama_free(context);
    }
}

static void a_refused_change_stops_its_sequence_until_it_is_emptied(void **state) {
    (void)state;
    static const char *const names[] = {"seq_add was refused", "seq_div was refused",
                                        "seq_cp was refused", "seq_cp was refused"};
    struct llama_context *context = open_sequences(true);
    llama_memory_t memory = llama_get_memory(context);
    assert_int_equal(feed(context, 0, 0, 4), 0);
    for (int way = 0; way < 4; way++) {
        assert_int_equal(feed(context, 1, 0, 4), 0);
        llama_memory_seq_add(memory, 1, way == 0 ? 2 : 4, -1, -1);
        llama_memory_seq_div(memory, 1, -1, -1, way == 1 ? 2 : 1);
        if (way >= 2)
            llama_memory_seq_cp(memory, 0, 1, way == 2 ? 1 : 0, -1);
        assert_int_equal(feed(context, 1, 4, 5), -1);
        assert_logged(names[way]);
        assert_int_equal(feed(context, 0, 4 + way, 5 + way), 0);
        assert_true(llama_memory_seq_rm(memory, 1, -1, -1));
    }
    llama_free(context);
}

static void a_wrong_or_full_batch_changes_nothing(void **state) {
    (void)state;
    struct llama_context *context = open_sequences(false);
    llama_token tokens[600] = {0};
    assert_int_equal(feed(context, 0, 0, 4), 0);
    assert_int_equal(feed(context, 0, 5, 6), -1);
    assert_logged("goes on at 4");
    assert_int_equal(llama_decode(context, llama_batch_get_one(tokens, 600)), -1);
    assert_logged("n_batch is 512");
    assert_int_equal(llama_decode(context, llama_batch_get_one(tokens, 253)), 1);
    assert_logged("no room");
    tokens[20] = -1;
    assert_int_equal(llama_decode(context, llama_batch_get_one(tokens, 21)), -1);
    assert_logged("entry 20 has the token -1");
    assert_int_equal(llama_encode(context, llama_batch_get_one(tokens, 1)), -1);
    assert_logged("no encoder");

    struct llama_batch_ext *batch = llama_batch_ext_init(context);
    assert_int_equal(llama_batch_ext_add_token(batch, 3, 0), -3);
    assert_int_equal(llama_batch_ext_add_token(batch, 0, 1 << 20), -2);
    assert_int_equal(llama_batch_ext_add_token(batch, 1, 0), 0);
    assert_int_equal(llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch), -1);
    assert_logged("has no position");
    while (llama_batch_ext_add_token(batch, 0, 0) >= 0) {
    }
    assert_false(llama_batch_ext_set_output_logits(batch, 512, true));
    llama_batch_ext_free(batch);
    assert_int_equal(last_of(context, 0), 3);
    assert_logits(context, -1, 0, 4);
    llama_free(context);
}

static void the_last_sequence_reaches_the_last_position(void **state) {
    (void)state;
    const llama_pos end = 1 << 30;
    struct llama_context_params params = with_threads(1);
    params.n_seq_max = 256; /* test_arguments.c tries one more */
    struct llama_context *context = open_context(params);
    assert_int_equal(feed(context, 255, end - 2, end), 0);
    assert_int_equal(feed(context, 255, end, end + 1), -1);
    assert_logged("out of range");
    llama_free(context);
}

static bool count_down(void *steps_left) {
    return (*(int *)steps_left)-- == 0;
}

static void an_abort_keeps_the_finished_steps(void **state) {
    (void)state;
    for (int steps = 0; steps < 3; steps++) {
        int steps_left = steps;
        struct llama_context_params params = with_threads(1);
        params.abort_callback = count_down;
        params.abort_callback_data = &steps_left;
        struct llama_context *context = open_context(params);
        assert_int_equal(feed(context, 0, 0, 130), 2);
        assert_int_equal(last_of(context, 0), 64 * steps - 1);
        assert_null(llama_get_logits(context));
        assert_int_equal(feed(context, 0, 64 * steps, 130), 0);
        assert_logits(context, -1, 0, 130);
        llama_free(context);
    }
}

static void embeddings_and_cache_types_reach_the_model(void **state) {
    (void)state;
    struct llama_context_params params = with_threads(1);
    params.type_k = params.type_v = GGML_TYPE_Q8_0;
    struct llama_context *context = open_context(params);
    int32_t width = llama_model_n_embd(llama_get_model(context));
    llama_batch batch = llama_batch_init(1, width, 1);
    for (int32_t i = 0; i < width; i++)
        batch.embd[i] = (float)(i % 7) / 10;
    float expected[MAX_VOCABULARY];
    size_t bytes;
    expected_logits(0, 5, batch.embd, TARE_CACHE_Q8_0, expected, &bytes);

    assert_int_equal(feed(context, 0, 0, 4), 0);
    assert_int_equal(llama_decode(context, (llama_batch){.n_tokens = 1, .embd = batch.embd}), 0);
    assert_memory_equal(llama_get_logits(context), expected, bytes);

    llama_pos position = 4;
    struct llama_batch_ext *newer = llama_batch_ext_init(context);
    assert_true(llama_memory_seq_rm(llama_get_memory(context), 0, position, -1));
    assert_int_equal(llama_batch_ext_add_embd(newer, 0, (struct llama_embd){batch.embd, 1, 3}), -2);
    assert_int_equal(
        llama_batch_ext_add_embd(newer, 0, (struct llama_embd){batch.embd, 1, (size_t)width}), 0);
    assert_true(llama_batch_ext_set_pos(newer, 0, &position) &&
                llama_batch_ext_set_output_logits(newer, 0, true));
    assert_int_equal(llama_process(context, LLAMA_PROCESS_TYPE_DECODE, newer), 0);
    assert_memory_equal(llama_get_logits(context), expected, bytes);
    llama_free(context);
    llama_batch_ext_free(newer);
    llama_batch_free(batch);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sequences_share_a_batch_and_its_steps),
        cmocka_unit_test(trimmed_and_copied_sequences_go_on),
        cmocka_unit_test(a_refused_change_stops_its_sequence_until_it_is_emptied),
        cmocka_unit_test(a_wrong_or_full_batch_changes_nothing),
        cmocka_unit_test(the_last_sequence_reaches_the_last_position),
        cmocka_unit_test(an_abort_keeps_the_finished_steps),
        cmocka_unit_test(embeddings_and_cache_types_reach_the_model)};
    return cmocka_run_group_tests(tests, listen_to_log, NULL);
}
