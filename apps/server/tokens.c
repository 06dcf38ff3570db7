/* The routes that need only a model's vocabulary and template, and so no slot. */
#include "base/unicode.h"
#include "server/logprobs.h"
#include "server/messages.h"
#include "server/options.h"
#include "server/routes.h"

#define MAX_TEXT_BYTES (4 * TR_MIB)
#define MAX_TOKENS (1 << 22)

bool tokens_spell(exchange *x, const token_list *tokens, tr_text *text) {
    tare_model *model = x->lease.model->open.model;
    size_t size;
    if (tare_detokenize(model, tokens->items, tokens->count, true, NULL, 0, &size, &x->err) !=
        TARE_OK)
        return false;
    if (size >= TR_JSON_MAX_BYTES)
        return TR_FAIL(&x->err, TARE_ERROR_LIMIT,
                       "the text would have %zu bytes; it must be below %zu MiB", size,
                       TR_JSON_MAX_BYTES / TR_MIB);
    char *bytes = TR_NEW(&x->arena, char, size, &x->err);
    *text = (tr_text){bytes, size};
    return bytes && tare_detokenize(model, tokens->items, tokens->count, true, bytes, size, &size,
                                    &x->err) == TARE_OK;
}

/* A piece that is not whole characters is given as bytes. */
static bool put_piece(exchange *x, tare_token token) {
    tr_text piece;
    if (!tokens_spell(x, &(token_list){&token, 1}, &piece))
        return false;
    json_open(&x->json, NULL, '{');
    json_put(&x->json, "id", json_integer(token));
    if (tr_utf8_valid_size(piece) == piece.size)
        json_put(&x->json, "piece", tr_json_string(piece));
    else
        json_put_bytes(&x->json, "piece", piece);
    json_close(&x->json, '}');
    return tr_not_cancelled(&x->lease.cancelled, &x->err);
}

bool serve_tokenize(exchange *x) {
    const tr_json *content;
    bool adds = false, parses = true, has_pieces = false;
    if (!field_of_kind(x, x->request, "content", TR_JSON_STRING, &content) ||
        !field_bool(x, x->request, "add_special", &adds) ||
        !field_bool(x, x->request, "parse_special", &parses) ||
        !field_bool(x, x->request, "with_pieces", &has_pieces))
        return false;
    if (!content || content->count > MAX_TEXT_BYTES)
        return FIELD_FAIL(x, "content", "expected a text of at most %zu MiB",
                          MAX_TEXT_BYTES / TR_MIB);
    unsigned flags =
        (adds ? TARE_TOKENIZE_ADD_SPECIAL : 0) | (parses ? TARE_TOKENIZE_PARSE_SPECIAL : 0);
    token_list tokens;
    if (!exchange_use_model(x, KIND_TEXT, false) ||
        !model_tokenize(x->lease.model->open.model, &x->arena, tr_json_text(content), flags,
                        &tokens, &x->err))
        return false;
    json_open(&x->json, NULL, '{');
    json_open(&x->json, "tokens", '[');
    for (size_t i = 0; i < tokens.count; i++) {
        if (!has_pieces)
            json_put(&x->json, NULL, json_integer(tokens.items[i]));
        else if (!put_piece(x, tokens.items[i]))
            return false;
    }
    json_close(&x->json, ']');
    json_close(&x->json, '}');
    return true;
}

static bool reply_with_text(exchange *x, const char *key, const token_list *tokens) {
    tr_text text;
    if (!tokens_spell(x, tokens, &text))
        return false;
    json_open(&x->json, NULL, '{');
    json_put(&x->json, key, tr_json_string(text));
    json_close(&x->json, '}');
    return true;
}

bool serve_detokenize(exchange *x) {
    const tr_json *given;
    token_list tokens;
    if (!field_of_kind(x, x->request, "tokens", TR_JSON_ARRAY, &given))
        return false;
    if (!given || given->count > MAX_TOKENS)
        return FIELD_FAIL(x, "tokens", "expected an array of at most %d", MAX_TOKENS);
    return exchange_use_model(x, KIND_TEXT, false) && field_tokens(x, "tokens", given, &tokens) &&
           reply_with_text(x, "content", &tokens);
}

/* The prompt as the model reads it: a chat's own tokens, spelled out. */
bool serve_template(exchange *x) {
    answer_options o;
    message_list messages;
    token_list tokens = {0};
    if (!exchange_use_model(x, KIND_TEXT, false) || !options_read_chat(x, &o) ||
        !messages_read(x, &o.chat, &messages))
        return false;
    tare_model *model = x->lease.model->open.model;
    return tare_chat_tokenize(model, messages.items, messages.count, &o.chat, NULL, 0,
                              &tokens.count, &x->err) == TARE_OK &&
           (tokens.items = TR_NEW(&x->arena, tare_token, tokens.count, &x->err)) &&
           tare_chat_tokenize(model, messages.items, messages.count, &o.chat, tokens.items,
                              tokens.count, &tokens.count, &x->err) == TARE_OK &&
           reply_with_text(x, "prompt", &tokens);
}
