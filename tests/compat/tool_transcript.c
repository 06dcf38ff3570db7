/* Prints what each call gives. It builds against llama.cpp too, and the two must agree.
 *
 *     compat_transcript MODEL
 *
 * A line that starts with ~ holds numbers that depend on rounding. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "llama.h"

#define COUNT(array) (sizeof(array) / sizeof(array)[0])
#define SHOW(call) printf("%s = %lld\n", #call, (long long)(call))

#ifdef PENALTIES_LACK_N_VOCAB
#define PENALTIES(n_vocab, ...) llama_sampler_init_penalties(__VA_ARGS__)
#else
#define PENALTIES(...) llama_sampler_init_penalties(__VA_ARGS__)
#endif

static void show_text(const char *label, const char *text, int32_t size) {
    printf("%s = %d ", label, (int)size);
    for (int32_t i = 0; i < size; i++)
        printf(text[i] >= ' ' && text[i] < 127 ? "%c" : "\\%02x", (unsigned char)text[i]);
    printf("\n");
}

static void show_model(const struct llama_model *model) {
    static char key[256], value[16384];
    SHOW(llama_model_n_ctx_train(model));
    SHOW(llama_model_n_embd(model));
    SHOW(llama_model_n_layer(model));
    SHOW(llama_model_n_head(model));
    SHOW(llama_model_n_head_kv(model));
    SHOW(llama_model_n_params(model));
    SHOW(llama_model_size(model));
    SHOW(llama_model_decoder_start_token(model));
    SHOW(llama_model_chat_template(model, "absent") != NULL);
    SHOW(llama_model_meta_val_str(model, "absent", value, sizeof value));
    SHOW(llama_model_meta_val_str(model, "general.architecture", value, 3));
    SHOW(llama_model_meta_key_by_index(model, llama_model_meta_count(model), key, sizeof key));
    for (int32_t i = 0; i < llama_model_meta_count(model); i++) {
        llama_model_meta_key_by_index(model, i, key, sizeof key);
        printf("meta ");
        show_text(key, value, llama_model_meta_val_str_by_index(model, i, value, sizeof value));
    }
}

static void show_vocabulary(const struct llama_vocab *vocab) {
    static const char *const texts[] = {"",
                                        " ",
                                        "Hello world",
                                        "  two\n\nlines\t",
                                        "caf\xc3\xa9 \xf0\x9f\x99\x82 1234",
                                        "<|im_start|>user\nhi<|im_end|></s>"};
    char text[512];
    llama_token tokens[128];
    SHOW(llama_vocab_type(vocab));
    SHOW(llama_vocab_n_tokens(vocab));
    SHOW(llama_vocab_bos(vocab));
    SHOW(llama_vocab_eos(vocab));
    SHOW(llama_vocab_nl(vocab));
    SHOW(llama_vocab_pad(vocab));
    SHOW(llama_vocab_get_add_bos(vocab));
    SHOW(llama_vocab_get_add_eos(vocab));
    SHOW(llama_vocab_is_eog(vocab, llama_vocab_eos(vocab)));
    for (size_t i = 0; i < COUNT(texts) * 4; i++) {
        const char *given = texts[i / 4];
        int32_t size = (int32_t)strlen(given);
        SHOW(llama_tokenize(vocab, given, size, NULL, 0, i & 1, i & 2));
        int32_t count = llama_tokenize(vocab, given, size, tokens, COUNT(tokens), i & 1, i & 2);
        for (int32_t j = 0; j < count; j++)
            printf("%d ", (int)tokens[j]);
        SHOW(llama_detokenize(vocab, tokens, count, text, 1, false, true));
        for (int way = 0; way < 4; way++)
            show_text("text", text,
                      llama_detokenize(vocab, tokens, count, text, sizeof text, way & 1, way & 2));
    }
    for (llama_token token = 0; token < llama_vocab_n_tokens(vocab); token++) {
        printf("%d %d %d ", (int)token, llama_vocab_is_control(vocab, token),
               (int)llama_token_to_piece(vocab, token, text, 2, 1, false));
        show_text("piece", text, llama_token_to_piece(vocab, token, text, sizeof text, 0, true));
    }
}

static void show_templates(const struct llama_model *model) {
    const llama_chat_message chat[] = {
        {"system", "Be brief."}, {"user", " Why? "}, {"assistant", "So.\n"}, {"user", "And?"}};
    const char *const sources[] = {NULL,     "chatml",     "phi3",
                                   "phi4",   "falcon3",    "zephyr",
                                   "llama3", "mistral-v7", "mistral-v7-tekken",
                                   "none",   "deepseek3",  llama_model_chat_template(model, NULL)};
    char text[1024];
    for (size_t i = 0; i < COUNT(sources) * 4; i++) {
        size_t skipped = i & 1, count = COUNT(chat) - skipped;
        SHOW(llama_chat_apply_template(sources[i / 4], chat + skipped, count, i & 2, NULL, 0));
        show_text("chat", text,
                  llama_chat_apply_template(sources[i / 4], chat + skipped, count, i & 2, text,
                                            sizeof text));
    }
}

/* ---- Decoding ---- */

static void show_logits(struct llama_context *context, int32_t index) {
    const float *logits = llama_get_logits_ith(context, index);
    printf("~");
    for (int i = 0; logits && i < 8; i++)
        printf(" %.4f", logits[31 * i + 5]);
    printf("\n");
}

static void show_sequences(struct llama_context *context) {
    llama_memory_t memory = llama_get_memory(context);
    for (llama_seq_id id = 0; id < (llama_seq_id)llama_n_seq_max(context); id++)
        printf("[%d %d] ", (int)llama_memory_seq_pos_min(memory, id),
               (int)llama_memory_seq_pos_max(memory, id));
    printf("\n");
}

static void add(llama_batch *batch, llama_seq_id id, llama_pos from, llama_pos to) {
    for (llama_pos position = from; position < to; position++) {
        int32_t i = batch->n_tokens++;
        batch->token[i] = 40 + (position * 7 + id * 13) % 200;
        batch->pos[i] = position;
        batch->n_seq_id[i] = 1;
        batch->seq_id[i][0] = id;
        batch->logits[i] = (int8_t)(position == to - 1);
    }
}

static void decode(struct llama_context *context, llama_batch *batch) {
    int32_t result = llama_decode(context, *batch);
    printf("decode = %d ", (int)result);
    show_sequences(context);
    for (int32_t i = 0; result == 0 && i < batch->n_tokens; i++)
        if (batch->logits[i])
            show_logits(context, i);
    batch->n_tokens = 0;
}

static bool always(void *data) {
    (void)data;
    return true;
}

static void show_decoding(struct llama_model *model, bool is_unified) {
    struct llama_context_params params = llama_context_default_params();
    params.n_ctx = is_unified ? 200 : 700;
    params.n_ubatch = 6;
    params.n_seq_max = 3;
    params.n_threads = params.n_threads_batch = 1;
    params.kv_unified = is_unified;
    struct llama_context *context = llama_init_from_model(model, params);
    llama_memory_t memory = llama_get_memory(context);
    llama_batch batch = llama_batch_init(300, 0, 2);
    SHOW(llama_n_ctx(context));
    SHOW(llama_n_ctx_seq(context));
    SHOW(llama_n_batch(context));
    SHOW(llama_n_ubatch(context));
    SHOW(llama_n_threads(context));

    add(&batch, 0, 0, 9);
    add(&batch, 1, 20, 24);
    decode(context, &batch);
    show_logits(context, -2);
    add(&batch, 0, 3, 4); /* goes back */
    decode(context, &batch);
    add(&batch, 300, 0, 1);
    decode(context, &batch);
    decode(context, &batch); /* is empty */
    add(&batch, 0, 9, 10);
    batch.token[0] = 1 << 24;
    decode(context, &batch);

    SHOW(llama_memory_seq_rm(memory, 0, 6, -1));
    SHOW(llama_memory_seq_rm(memory, 1, 2, 10));
    llama_memory_seq_cp(memory, 0, 2, -1, is_unified ? 4 : -1);
    add(&batch, 2, is_unified ? 4 : 6, 8);
    add(&batch, 1, 24, 25);
    add(&batch, 0, 6, 8);
    decode(context, &batch);
    SHOW(llama_memory_seq_rm(memory, -1, 7, -1));
    show_sequences(context);
    llama_memory_seq_keep(memory, 0);
    SHOW(llama_memory_seq_rm(memory, 2, -1, -1));

    llama_token tokens[] = {50, 60, 70};
    SHOW(llama_decode(context, llama_batch_get_one(tokens, 3)));
    show_logits(context, 2);
    show_sequences(context);
    llama_set_abort_callback(context, always, NULL);
    SHOW(llama_decode(context, llama_batch_get_one(tokens, 3)));
    llama_set_abort_callback(context, NULL, NULL);
    show_sequences(context);
    if (!is_unified) {
        add(&batch, 0, 10, 260); /* does not fit */
        decode(context, &batch);
    }

    llama_memory_clear(memory, true);
    add(&batch, 0, 0, 3);
    for (int32_t i = 0; is_unified && i < 3; i++)
        batch.seq_id[i][batch.n_seq_id[i]++] = 1;
    decode(context, &batch);
    add(&batch, 1, 3, 4);
    decode(context, &batch);
    llama_batch_free(batch);
    llama_free(context);
}

/* ---- Sampling, from made-up logits, so that both sides see the same ones ---- */

enum { SAMPLED_TOKENS = 2000, FILTER_KINDS = 11 };

static uint32_t next_number(uint32_t *state) {
    *state = *state * 1664525U + 1013904223U;
    return *state >> 8;
}

static struct llama_sampler *make_filter(uint32_t kind) {
    static const llama_logit_bias biases[] = {{3, 4.0f}, {7, -1.5f}, {1999, 6.0f}};
    switch (kind) {
    case 0: return llama_sampler_init_top_k(40);
    case 1: return llama_sampler_init_top_k(300);
    case 2: return llama_sampler_init_top_p(0.9f, 3);
    case 3: return llama_sampler_init_min_p(0.05f, 4);
    case 4: return llama_sampler_init_temp(1.4f);
    case 5: return llama_sampler_init_temp_ext(1.0f, 0.5f, 1.2f);
    case 6: return llama_sampler_init_xtc(0.5f, 0.1f, 2, 5);
    case 7: return PENALTIES(SAMPLED_TOKENS, 6, 1.3f, 0.2f, 0.4f);
    case 8: return llama_sampler_init_typical(0.8f, 2);
    case 9: return llama_sampler_init_top_n_sigma(2.5f);
    default: return llama_sampler_init_logit_bias(SAMPLED_TOKENS, COUNT(biases), biases);
    }
}

static struct llama_sampler *make_chain(uint32_t seed) {
    struct llama_sampler *chain = llama_sampler_chain_init(llama_sampler_chain_default_params());
    uint32_t state = seed * 2654435761U;
    bool has_bans = false;
    for (int i = 0; i < 4; i++) {
        /* llama.cpp leaves biased candidates marked as sorted, and its entropy of bans is NaN. */
        uint32_t kind = next_number(&state) % (FILTER_KINDS - (i > 0));
        if (!has_bans)
            llama_sampler_chain_add(chain, make_filter(kind));
        has_bans |= kind == 9;
    }
    llama_sampler_chain_add(
        chain, has_bans || seed % 8 > 2 ? llama_sampler_init_dist(seed)
               : seed % 8 == 0          ? llama_sampler_init_greedy()
               : seed % 8 == 1
                   ? llama_sampler_init_mirostat_v2(seed, 4.0f, 0.1f)
                   : llama_sampler_init_mirostat(SAMPLED_TOKENS, seed, 4.0f, 0.1f, 100));
    return chain;
}

static void draw(struct llama_sampler *chain, uint32_t round) {
    static llama_token_data data[SAMPLED_TOKENS];
    for (llama_token token = 0; token < SAMPLED_TOKENS; token++) {
        float noise = (float)next_number(&round) / (float)(1 << 24);
        data[token] = (llama_token_data){token, 5 + 2 * noise - 1.3f * logf(1.0f + token), 0};
    }
    llama_token_data_array candidates = {data, SAMPLED_TOKENS, -1, false};
    llama_sampler_apply(chain, &candidates);
    llama_sampler_accept(chain, candidates.data[candidates.selected].id);
    printf(" %d", (int)candidates.data[candidates.selected].id);
}

static void show_sampling(void) {
    for (uint32_t seed = 0; seed < 200; seed++) {
        struct llama_sampler *chain = make_chain(seed);
        printf("chain");
        for (int32_t i = 0; i < llama_sampler_chain_n(chain); i++)
            printf(" %s", llama_sampler_name(llama_sampler_chain_get(chain, i)));
        printf(" seed %u:", (unsigned)llama_sampler_get_seed(chain));
        for (uint32_t round = 0; round < 20; round++) {
            if (round == 15)
                llama_sampler_reset(chain);
            draw(chain, round);
        }
        printf("\n");
        llama_sampler_free(chain);
    }
}

int main(int argc, char **argv) {
    struct llama_model_params params = llama_model_default_params();
    params.n_gpu_layers = 0;
    ggml_backend_load_all();
    llama_backend_init();
    struct llama_model *model = argc == 2 ? llama_model_load_from_file(argv[1], params) : NULL;
    if (!model)
        return 1;
    show_model(model);
    show_vocabulary(llama_model_get_vocab(model));
    show_templates(model);
    show_decoding(model, false);
    show_decoding(model, true);
    show_sampling();
    llama_model_free(model);
    llama_backend_free();
    return 0;
}
