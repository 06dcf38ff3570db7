/* What is not covered is refused by name, and no wrong call ends the process. */
#include "compat/fixture.h"
#include "support/temp_folder.h"

#define ASSERT_CONTEXT_REFUSES(field, value)                                                       \
    do {                                                                                           \
        struct llama_context_params params = with_threads(1);                                      \
        params.field = value;                                                                      \
        assert_null(llama_init_from_model(model, params));                                         \
        assert_logged(#field);                                                                     \
    } while (0)

#define ASSERT_MODEL_REFUSES(field, value)                                                         \
    do {                                                                                           \
        struct llama_model_params params = llama_model_default_params();                           \
        params.field = value;                                                                      \
        assert_null(llama_model_load_from_file(MODEL, params));                                    \
        assert_logged(#field);                                                                     \
    } while (0)

static void settings_that_cannot_be_honoured_are_named(void **state) {
    ASSERT_MODEL_REFUSES(kv_overrides, (void *)state);
    ASSERT_MODEL_REFUSES(tensor_buft_overrides, (void *)state);
    ASSERT_MODEL_REFUSES(check_tensors, true);
    ASSERT_MODEL_REFUSES(no_alloc, true);
    struct llama_model *model = load(MODEL);
    ASSERT_CONTEXT_REFUSES(embeddings, true);
    ASSERT_CONTEXT_REFUSES(pooling_type, LLAMA_POOLING_TYPE_MEAN);
    ASSERT_CONTEXT_REFUSES(attention_type, LLAMA_ATTENTION_TYPE_NON_CAUSAL);
    ASSERT_CONTEXT_REFUSES(rope_scaling_type, LLAMA_ROPE_SCALING_TYPE_YARN);
    ASSERT_CONTEXT_REFUSES(rope_freq_base, 5);
    ASSERT_CONTEXT_REFUSES(yarn_orig_ctx, 5);
    ASSERT_CONTEXT_REFUSES(type_k, GGML_TYPE_Q4_0);
    ASSERT_CONTEXT_REFUSES(n_samplers, 1);
    ASSERT_CONTEXT_REFUSES(n_seq_max, 257);
    ASSERT_CONTEXT_REFUSES(n_ctx, UINT32_MAX);
    llama_model_free(model);
    assert_null(llama_model_load_from_file("absent.gguf", llama_model_default_params()));
    assert_logged("absent.gguf");
    assert_null(ggml_backend_load("ggml-vulkan/libggml-sycl.so"));
    assert_logged("libggml-sycl.so");
}

static void wrong_handles_and_indices_are_errors(void **state) {
    (void)state;
    llama_token token = 1 << 24;
    char text[8];
    assert_null(llama_model_load_from_file(NULL, llama_model_default_params()));
    assert_null(llama_init_from_model(NULL, with_threads(1)));
    assert_int_equal(llama_decode(NULL, llama_batch_get_one(&token, 1)), -1);
    assert_int_equal(llama_sampler_sample(NULL, NULL, 0), LLAMA_TOKEN_NULL);
    assert_int_equal(llama_model_meta_val_str(NULL, "a", text, sizeof text), -1);
    assert_null(llama_batch_init(INT32_MAX, INT32_MAX, 1).pos);
    assert_logged("out of memory");

    struct llama_context *context = open_context(with_threads(1));
    const struct llama_vocab *vocab = llama_model_get_vocab(llama_get_model(context));
    assert_int_equal(llama_token_to_piece(vocab, token, text, 8, 0, true), INT32_MIN);
    assert_int_equal(llama_tokenize(vocab, NULL, 3, &token, 1, false, false), INT32_MIN);
    assert_int_equal(last_of(context, 1), -1);
    assert_logged("no sequence 1");
    struct llama_sampler *filter = llama_sampler_init_top_k(1);
    assert_int_equal(llama_sampler_sample(filter, context, -1), LLAMA_TOKEN_NULL);
    assert_logged("no logits");
    assert_int_equal(feed(context, 0, 0, 1), 0);
    assert_int_equal(llama_sampler_sample(filter, context, -1), LLAMA_TOKEN_NULL);
    assert_logged("no token was selected");
    llama_sampler_free(filter);
    llama_free(context);
}

static void a_vocabulary_or_a_folder_loads(void **state) {
    (void)state;
    struct llama_model_params params = llama_model_default_params();
    params.vocab_only = true;
    struct llama_model *whole = load(MODEL), *folder = load(TEST_MODELS "/tiny-qwen3");
    struct llama_model *words = llama_model_load_from_file(MODEL, params);
    assert_null(llama_init_from_model(words, with_threads(1)));
    assert_logged("vocab_only");
    assert_int_equal(llama_vocab_eot(llama_model_get_vocab(words)),
                     llama_vocab_eot(llama_model_get_vocab(folder)));
    assert_true(llama_vocab_is_eog(llama_model_get_vocab(whole),
                                   llama_vocab_eot(llama_model_get_vocab(words))));
    assert_true(llama_model_n_head_kv(whole) > 0);
    assert_int_equal(llama_model_n_head_kv(folder), llama_model_n_head_kv(whole));

    char text[2000], back[2000];
    llama_token tokens[2000];
    memset(text, 'x', sizeof text);
    const struct llama_vocab *vocab = llama_model_get_vocab(words);
    int32_t count = llama_tokenize(vocab, text, 2000, tokens, 2000, false, false);
    assert_int_equal(llama_detokenize(vocab, tokens, count, back, 1999, false, false), -2000);
    assert_int_equal(llama_detokenize(vocab, tokens, count, back, 2000, false, false), 2000);
    assert_memory_equal(text, back, sizeof text);
    llama_model_free(words);
    llama_model_free(whole);
    llama_model_free(folder);
}

static void assert_only_its_vocabulary_loads(const char *path, const struct llama_vocab *expected) {
    struct llama_model_params params = llama_model_default_params();
    assert_null(llama_model_load_from_file(path, params));
    assert_logged("safetensors");
    params.vocab_only = true;
    struct llama_model *words = llama_model_load_from_file(path, params);
    assert_non_null(words);
    assert_logged("no metadata");
    const struct llama_vocab *vocab = llama_model_get_vocab(words);
    llama_token tokens[2][16] = {0};
    assert_true(llama_tokenize(vocab, "the sky", 7, tokens[0], 16, true, false) > 0);
    llama_tokenize(expected, "the sky", 7, tokens[1], 16, true, false);
    assert_memory_equal(tokens[0], tokens[1], sizeof tokens[0]);
    assert_int_equal(llama_vocab_eot(vocab), llama_vocab_eot(expected));
    assert_int_equal(llama_model_meta_count(words), 0);
    llama_model_free(words);
}

static void a_vocabulary_needs_no_weights_in_its_folder(void **state) {
    (void)state;
    struct llama_model *whole = load(TEST_MODELS "/tiny-qwen3");
    temp_folder folder;
    temp_folder_open(&folder);
    temp_folder_copy(&folder, "tokenizer.json", TEST_MODELS "/tiny-qwen3/tokenizer.json");
    assert_only_its_vocabulary_loads(folder.root, llama_model_get_vocab(whole));
    temp_folder_write_text(&folder, "model.safetensors.index.json",
                           "{\"weight_map\": {\"a\": \"absent.safetensors\"}}");
    assert_only_its_vocabulary_loads(folder.root, llama_model_get_vocab(whole));
    temp_folder_close(&folder);
    llama_model_free(whole);
}

static void templates_of_other_families_are_rendered(void **state) {
    (void)state;
    const llama_chat_message chat[] = {{"user", "\"a\\\n"}, {"assistant", "{{ b }}"}};
    const char *source = "{{ bos_token }}{% for m in messages %}{{ m.role }}={{ m.content }};"
                         "{% endfor %}{{ add_generation_prompt }}";
    const char *expected = "user=\"a\\\n;assistant={{ b }};True";
    char text[64] = "........";
    assert_int_equal(llama_chat_apply_template(source, chat, 2, true, text, 4), strlen(expected));
    assert_string_equal(text, "user....");
    llama_chat_apply_template(source, chat, 2, true, text, sizeof text);
    assert_string_equal(text, expected);
    assert_int_equal(llama_chat_apply_template("{{ eos_token }}", chat, 2, true, NULL, 0), -1);
    assert_logged("eos_token");
    assert_int_equal(llama_chat_apply_template("vicuna", chat, 2, true, NULL, 0), -1);
    assert_logged("'vicuna'");
    assert_int_equal(llama_chat_apply_template("{{ raise_exception('No') }}", chat, 2, 1, NULL, 0),
                     -1);
    assert_logged("No");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(settings_that_cannot_be_honoured_are_named),
        cmocka_unit_test(wrong_handles_and_indices_are_errors),
        cmocka_unit_test(a_vocabulary_or_a_folder_loads),
        cmocka_unit_test(a_vocabulary_needs_no_weights_in_its_folder),
        cmocka_unit_test(templates_of_other_families_are_rendered)};
    return cmocka_run_group_tests(tests, listen_to_log, NULL);
}
