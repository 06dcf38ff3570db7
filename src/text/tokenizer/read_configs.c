/* Reads what a folder's configs say of its tokens: which start a text, and which end a turn. */
#include "base/error.h"
#include "text/tokenizer/tables.h"

/* A config gives a token as a string, or as an object with its content. */
static tr_text spelling_in(const tr_json *config, const char *name) {
    const tr_json *token = tr_json_get(config, name);
    return tr_json_text(tr_json_is(token, TR_JSON_OBJECT) ? tr_json_get(token, "content") : token);
}

static bool read_named_tokens(tr_tokenizer_reader *r, const tr_json *config, const tr_json *map) {
    static const char names[][12] = {"bos_token", "eos_token", "unk_token", "pad_token",
                                     "sep_token", "cls_token", "mask_token"};
    _Static_assert(TR_COUNT(names) <= TR_MAX_TEMPLATE_TOKENS, "each name needs a member");
    for (size_t i = 0; i < TR_COUNT(names); i++) {
        tr_text spelling = spelling_in(config, names[i]);
        if (!spelling.size)
            spelling = spelling_in(map, names[i]);
        if (spelling.size && !tr_add_template_token(r, names[i], spelling))
            return false;
    }
    tr_tokenizer *t = r->tokenizer;
    tr_text start = spelling_in(&t->template_tokens, "bos_token");
    tr_text end = spelling_in(&t->template_tokens, "eos_token");
    t->info.start_token = tr_vocabulary_find(&t->vocabulary, start);
    t->info.end_token = tr_vocabulary_find(&t->vocabulary, end);
    if (t->info.start_token == TARE_NO_TOKEN && t->before.count)
        t->info.start_token = t->before.items[0];
    return tr_add_turn_end(r, t->info.end_token);
}

/* eos_token_id is one id or a list. */
static bool read_end_ids(tr_tokenizer_reader *r, const tr_json *config, const char *file) {
    const tr_json *ids = tr_json_get(config, "eos_token_id");
    bool is_list = tr_json_is(ids, TR_JSON_ARRAY);
    for (size_t i = 0; ids && i < (is_list ? ids->count : 1); i++) {
        tare_token token;
        if (!tr_read_token(r, is_list ? &ids->items[i] : ids, "eos_token_id", &token) ||
            !tr_add_turn_end(r, token))
            return TR_FAIL_IN(r->err, "%s: %s", r->weights->path, file);
        if (r->tokenizer->info.end_token == TARE_NO_TOKEN)
            r->tokenizer->info.end_token = token;
    }
    return true;
}

static bool read_config(tr_tokenizer_reader *r, const char *file, const tr_json **config) {
    return tr_weights_read_json(r->weights, file, &r->scratch, config, r->err);
}

bool tr_read_token_configs(tr_tokenizer_reader *r) {
    const tr_json *config, *map, *generation;
    return read_config(r, "tokenizer_config.json", &config) &&
           read_config(r, "special_tokens_map.json", &map) &&
           read_config(r, "generation_config.json", &generation) &&
           read_named_tokens(r, config, map) &&
           read_end_ids(r, generation, "generation_config.json") &&
           read_end_ids(r, r->weights->config, "config.json");
}
