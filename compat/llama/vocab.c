/* Between text and tokens. */
#include "model.h"

#define FAILED INT32_MIN
#define PROBE_TOKENS 16

/* ---- Learning what tare.h does not state, by trying the tokenizer ---- */

typedef struct probe {
    tare_model *model;
    tare_token tokens[PROBE_TOKENS];
    size_t count;
    tare_error err; /* the first failure, after which nothing is tried */
} probe;

/* Returns the last token of the text. */
static llama_token try_text(probe *p, const char *text, unsigned flags) {
    tare_error err;
    tare_status status = p->err.status ? p->err.status
                                       : tare_tokenize(p->model, text, strlen(text), flags,
                                                       p->tokens, PROBE_TOKENS, &p->count, &err);
    if (status != TARE_OK)
        p->count = 0;
    if (status == TARE_ERROR_MEMORY && !p->err.status)
        p->err = err;
    return p->count ? p->tokens[p->count - 1] : LLAMA_TOKEN_NULL;
}

static bool is_spaced(probe *p) {
    char text[PROBE_TOKENS];
    size_t size = 0;
    try_text(p, "a", 0);
    return p->count &&
           tare_detokenize(p->model, p->tokens, p->count, false, text, sizeof text, &size,
                           &p->err) == TARE_OK &&
           size && text[0] == ' ';
}

static llama_token find_turn_end(probe *p) {
    static const char *const spellings[] = {"<|eot_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>",
                                            "<|endoftext|>"};
    for (size_t i = 0; i < TL_COUNT(spellings); i++) {
        llama_token token = try_text(p, spellings[i], TARE_TOKENIZE_PARSE_SPECIAL);
        if (p->count == 1)
            return token;
    }
    return LLAMA_TOKEN_NULL;
}

static llama_token read_token(const struct llama_vocab *vocab, const tl_metadata *metadata,
                              const char *key, llama_token otherwise) {
    llama_token token = tl_metadata_integer(metadata, "tokenizer.ggml.", key, otherwise);
    return token < vocab->size ? token : otherwise;
}

bool tl_vocab_read(struct llama_vocab *vocab, const char *function, tare_model *model,
                   const tl_metadata *metadata) {
    const tare_model_info *info = tare_model_get_info(model);
    probe p = {.model = model};
    vocab->model = model;
    vocab->size = info->vocabulary_size;
    vocab->start = info->start_token;
    vocab->end = info->end_token;
    vocab->adds_space = is_spaced(&p);

    const char *kind = tl_metadata_find(metadata, "tokenizer.ggml.", "model");
    bool is_sentencepiece = kind ? strcmp(kind, "llama") == 0 : vocab->adds_space;
    vocab->type = is_sentencepiece ? LLAMA_VOCAB_TYPE_SPM : LLAMA_VOCAB_TYPE_BPE;
    vocab->unknown = read_token(vocab, metadata, "unknown_token_id", is_sentencepiece ? 0 : -1);
    vocab->padding = read_token(vocab, metadata, "padding_token_id", LLAMA_TOKEN_NULL);
    vocab->turn_end = read_token(vocab, metadata, "eot_token_id", find_turn_end(&p));
    vocab->newline = try_text(&p, "\n", 0);

    llama_token last = try_text(&p, "a", TARE_TOKENIZE_ADD_SPECIAL);
    vocab->adds_start = p.count > 1 && p.tokens[0] == vocab->start;
    vocab->adds_end = p.count > 1 && last == vocab->end;
    return TL_REQUIRE(function, !p.err.status, "%s", p.err.message);
}

/* ---- What a vocabulary is ---- */

int32_t llama_vocab_n_tokens(const struct llama_vocab *vocab) {
    return vocab ? vocab->size : 0;
}

enum llama_vocab_type llama_vocab_type(const struct llama_vocab *vocab) {
    return vocab ? vocab->type : LLAMA_VOCAB_TYPE_NONE;
}

bool llama_vocab_is_eog(const struct llama_vocab *vocab, llama_token token) {
    return vocab && tare_token_is_end(vocab->model, token);
}

/* A control token is one that is spelled only on request. So is SentencePiece's unknown one. */
bool llama_vocab_is_control(const struct llama_vocab *vocab, llama_token token) {
    size_t plain = 0, special = 0;
    return vocab && !(token == vocab->unknown && vocab->type == LLAMA_VOCAB_TYPE_SPM) &&
           tare_detokenize(vocab->model, &token, 1, false, NULL, 0, &plain, NULL) == TARE_OK &&
           !plain &&
           tare_detokenize(vocab->model, &token, 1, true, NULL, 0, &special, NULL) == TARE_OK &&
           special;
}

bool llama_vocab_get_add_bos(const struct llama_vocab *vocab) {
    return vocab && vocab->adds_start;
}

bool llama_vocab_get_add_eos(const struct llama_vocab *vocab) {
    return vocab && vocab->adds_end;
}

llama_token llama_vocab_bos(const struct llama_vocab *vocab) {
    return vocab ? vocab->start : LLAMA_TOKEN_NULL;
}

llama_token llama_vocab_eos(const struct llama_vocab *vocab) {
    return vocab ? vocab->end : LLAMA_TOKEN_NULL;
}

llama_token llama_vocab_eot(const struct llama_vocab *vocab) {
    return vocab ? vocab->turn_end : LLAMA_TOKEN_NULL;
}

llama_token llama_vocab_nl(const struct llama_vocab *vocab) {
    return vocab ? vocab->newline : LLAMA_TOKEN_NULL;
}

llama_token llama_vocab_pad(const struct llama_vocab *vocab) {
    return vocab ? vocab->padding : LLAMA_TOKEN_NULL;
}

/* ---- Converting ---- */

static size_t room_in(const void *buffer, int32_t capacity) {
    return buffer && capacity > 0 ? (size_t)capacity : 0;
}

static int32_t count_or_need(const char *function, size_t count, size_t room) {
    if (!TL_REQUIRE(function, count <= INT32_MAX, "the result is too long to count"))
        return FAILED;
    return count <= room ? (int32_t)count : -(int32_t)count;
}

int32_t llama_tokenize(const struct llama_vocab *vocab, const char *text, int32_t size,
                       llama_token *tokens, int32_t capacity, bool add_special,
                       bool parse_special) {
    if (!TL_REQUIRE(__func__, vocab && size >= 0, "the vocabulary is NULL, or the size negative"))
        return FAILED;
    unsigned flags = (add_special ? TARE_TOKENIZE_ADD_SPECIAL : 0) |
                     (parse_special ? TARE_TOKENIZE_PARSE_SPECIAL : 0);
    size_t count = 0, room = room_in(tokens, capacity);
    tare_error err;
    tare_status status =
        tare_tokenize(vocab->model, text, (size_t)size, flags, tokens, room, &count, &err);
    if (!TL_REQUIRE(__func__, status == TARE_OK || count > room, "%s", err.message))
        return FAILED;
    return count_or_need(__func__, count, room);
}

/* Spells tokens, less up to `spaces` spaces at the start. */
static int32_t spell(const char *function, const struct llama_vocab *vocab,
                     const llama_token *tokens, size_t count, bool special, int32_t spaces,
                     char *text, size_t room) {
    char usual[256], *whole = usual;
    size_t size = 0, skipped = 0;
    tare_error err;
    tare_status status =
        tare_detokenize(vocab->model, tokens, count, special, usual, sizeof usual, &size, &err);
    if (size > sizeof usual) {
        if (!(whole = tl_allocate(function, size, 1)))
            return FAILED;
        status = tare_detokenize(vocab->model, tokens, count, special, whole, size, &size, &err);
    }
    bool ok = TL_REQUIRE(function, status == TARE_OK, "%s", err.message);
    while (ok && skipped < size && spaces-- > 0 && whole[skipped] == ' ')
        skipped++;
    if (ok && room && size - skipped <= room)
        memcpy(text, whole + skipped, size - skipped);
    if (whole != usual)
        tl_free(whole);
    return ok ? count_or_need(function, size - skipped, room) : FAILED;
}

int32_t llama_token_to_piece(const struct llama_vocab *vocab, llama_token token, char *text,
                             int32_t capacity, int32_t spaces_to_strip, bool special) {
    if (!TL_REQUIRE(__func__, vocab, "the vocabulary is NULL"))
        return FAILED;
    return spell(__func__, vocab, &token, 1, special, spaces_to_strip, text,
                 room_in(text, capacity));
}

int32_t llama_detokenize(const struct llama_vocab *vocab, const llama_token *tokens, int32_t count,
                         char *text, int32_t capacity, bool remove_special, bool unparse_special) {
    if (!TL_REQUIRE(__func__, vocab && count >= 0 && (tokens || !count),
                    "the vocabulary or the tokens are NULL, or the count negative"))
        return FAILED;

    /* As in llama.cpp, the space that was added goes only if it is in the very first token. */
    bool strips = count && vocab->adds_space && !llama_vocab_is_control(vocab, tokens[0]);
    if (remove_special && vocab->adds_start && count && tokens[0] == vocab->start) {
        tokens++;
        count--;
    }
    if (remove_special && vocab->adds_end && count && tokens[count - 1] == vocab->end)
        count--;
    return spell(__func__, vocab, tokens, (size_t)count, unparse_special, strips, text,
                 room_in(text, capacity));
}
