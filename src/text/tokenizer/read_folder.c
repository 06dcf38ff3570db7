/* Reads the tokens and merges of tokenizer.json. Nothing points into the file afterwards. */
#include "base/error.h"
#include "text/tokenizer/tables.h"

typedef struct token_source {
    const tr_json *vocab; /* an object from spelling to id */
    const tr_json *added; /* an array of objects */
    bool byte_fallback;
} token_source;

static bool check_model(tr_tokenizer_reader *r, const tr_json *model) {
    static const char affixes[][32] = {"continuing_subword_prefix", "end_of_word_suffix"};
    const tr_json *type = tr_json_get(model, "type"); /* the oldest files have none */
    if (type && !tr_text_is(tr_json_text(type), "BPE"))
        return TR_FAIL(r->err, TARE_ERROR_UNSUPPORTED,
                       "the model \"%.*s\" is not supported; tare has BPE",
                       TR_QUOTE(tr_json_text(type)));
    if (!tr_json_is(tr_json_get(model, "vocab"), TR_JSON_OBJECT))
        return TR_FAIL(r->err, TARE_ERROR_FORMAT, "model.vocab is missing, or is not an object");
    if (!tr_json_is(tr_json_get(model, "merges"), TR_JSON_ARRAY))
        return TR_FAIL(r->err, TARE_ERROR_FORMAT, "model.merges is missing, or is not an array");
    for (size_t i = 0; i < TR_COUNT(affixes); i++)
        if (tr_json_text(tr_json_get(model, affixes[i])).size)
            return TR_FAIL(r->err, TARE_ERROR_UNSUPPORTED, "model.%s is not supported", affixes[i]);
    return true;
}

typedef struct entry {
    const tr_json *id;
    tr_text spelling;
    tr_token_kind kind;
} entry;

static size_t entry_count(const token_source *source) {
    return (size_t)source->vocab->count + source->added->count;
}

/* The model's tokens come first, so that an added token of the same id replaces one. */
static entry entry_at(const token_source *source, size_t index) {
    if (index < source->vocab->count) {
        const tr_json_member *member = &source->vocab->members[index];
        tr_text spelling = tr_json_text(&member->key);
        bool is_byte = source->byte_fallback && tr_spelled_byte(spelling) >= 0;
        return (entry){&member->value, spelling, is_byte ? TR_TOKEN_BYTE : TR_TOKEN_NORMAL};
    }
    const tr_json *added = &source->added->items[index - source->vocab->count];
    bool special = tr_json_is_true(tr_json_get(added, "special"));
    return (entry){tr_json_get(added, "id"), tr_json_text(tr_json_get(added, "content")),
                   special ? TR_TOKEN_CONTROL : TR_TOKEN_ADDED};
}

static bool count_tokens(tr_tokenizer_reader *r, const token_source *source, uint64_t *size) {
    *size = 0;
    for (size_t i = 0; i < entry_count(source); i++) {
        entry e = entry_at(source, i);
        if (!tr_json_is(e.id, TR_JSON_INTEGER) || e.id->integer < 0)
            return TR_FAIL(r->err, TARE_ERROR_FORMAT,
                           "the id of token \"%.*s\" is not an integer of 0 or more",
                           TR_QUOTE(e.spelling));
        *size = TR_MAX(*size, (uint64_t)e.id->integer + 1);
    }
    return true;
}

/* Ids come in any order and may leave gaps. `entries` gets the index + 1 of each token's entry. */
static bool place_tokens(tr_tokenizer_reader *r, const token_source *source, uint32_t *entries) {
    for (size_t i = 0; i < entry_count(source); i++) {
        entry e = entry_at(source, i);
        uint32_t *placed = &entries[e.id->integer];
        if (*placed && i < source->vocab->count)
            return TR_FAIL(r->err, TARE_ERROR_FORMAT,
                           "tokens \"%.*s\" and \"%.*s\" both have id %lld",
                           TR_QUOTE(entry_at(source, *placed - 1).spelling), TR_QUOTE(e.spelling),
                           (long long)e.id->integer);
        *placed = (uint32_t)i + 1;
    }
    return true;
}

static bool read_spellings(tr_tokenizer_reader *r, const token_source *source) {
    tr_vocabulary *v = &r->tokenizer->vocabulary;
    uint64_t size;
    if (!count_tokens(r, source, &size) || !tr_vocabulary_reserve(v, r->arena, size, r->err))
        return false;
    uint32_t *entries = TR_NEW(&r->scratch, uint32_t, v->size, r->err);
    if (!entries || !place_tokens(r, source, entries))
        return false;
    for (size_t i = 0; i < v->size; i++) {
        entry e = entries[i] ? entry_at(source, entries[i] - 1) : (entry){.kind = TR_TOKEN_UNUSED};
        v->starts[i + 1] = v->starts[i] + (uint32_t)e.spelling.size; /* under the file's size */
        v->kinds[i] = (uint8_t)e.kind;
    }
    char *spellings = TR_NEW(r->arena, char, v->starts[v->size], r->err);
    for (size_t i = 0; spellings && i < v->size; i++)
        if (v->starts[i + 1] > v->starts[i])
            memcpy(spellings + v->starts[i], entry_at(source, entries[i] - 1).spelling.data,
                   v->starts[i + 1] - v->starts[i]);
    v->spellings = spellings;
    return spellings != NULL;
}

static void find_unknown(tr_vocabulary *v, tr_text spelling) {
    for (tare_token token = 0; spelling.size && token < (tare_token)v->size; token++)
        if (tr_text_equal(tr_spelling(v, token), spelling))
            v->unknown = token;
}

static bool read_whole_tokens(tr_tokenizer_reader *r, const tr_json *added) {
    for (size_t i = 0; i < added->count; i++) {
        const tr_json *item = &added->items[i];
        tr_added_token token = {.token = (tare_token)tr_json_get(item, "id")->integer,
                                .strip_left = tr_json_is_true(tr_json_get(item, "lstrip")),
                                .strip_right = tr_json_is_true(tr_json_get(item, "rstrip"))};
        if (tr_json_is_true(tr_json_get(item, "single_word")))
            return TR_FAIL(r->err, TARE_ERROR_UNSUPPORTED,
                           "added token %d sets single_word, which is not supported", token.token);
        if (!tr_add_whole_token(r, token))
            return false;
    }
    return true;
}

static bool read_merges(tr_tokenizer_reader *r, const tr_json *merges) {
    tr_vocabulary *v = &r->tokenizer->vocabulary;
    bool ok = tr_vocabulary_reserve_merges(v, r->arena, merges->count, r->err);
    for (size_t i = 0; ok && i < merges->count; i++) {
        const tr_json *merge = &merges->items[i];
        if (merge->kind == TR_JSON_ARRAY && merge->count == 2)
            ok = tr_vocabulary_add_merge(v, tr_json_text(&merge->items[0]),
                                         tr_json_text(&merge->items[1]), r->err);
        else
            ok = tr_vocabulary_add_merge_line(v, tr_json_text(merge), r->err);
    }
    return ok;
}

static bool read_model(tr_tokenizer_reader *r, const tr_json *model, const tr_json *added) {
    tr_tokenizer *t = r->tokenizer;
    const tr_json none = {.kind = TR_JSON_ARRAY};
    token_source source = {tr_json_get(model, "vocab"), added ? added : &none,
                           tr_json_is_true(tr_json_get(model, "byte_fallback"))};
    if (source.added->kind != TR_JSON_ARRAY)
        return TR_FAIL(r->err, TARE_ERROR_FORMAT, "added_tokens is not an array");
    t->whole_words = tr_json_is_true(tr_json_get(model, "ignore_merges"));
    t->fuses_unknown = tr_json_is_true(tr_json_get(model, "fuse_unk"));
    if (!read_spellings(r, &source))
        return false;
    find_unknown(&t->vocabulary, tr_json_text(tr_json_get(model, "unk_token")));
    return tr_vocabulary_index(&t->vocabulary, r->arena, r->err) &&
           read_whole_tokens(r, source.added) && read_merges(r, tr_json_get(model, "merges"));
}

bool tr_read_folder_tokenizer(tr_tokenizer_reader *r) {
    const tr_json *root;
    if (!tr_weights_read_json(r->weights, "tokenizer.json", &r->scratch, &root, r->err))
        return false;
    if (!root)
        return TR_FAIL(r->err, TARE_ERROR_FILE,
                       "%s has no tokenizer.json; download it with the model, or write one with "
                       "transformers' save_pretrained",
                       r->weights->path);
    const tr_json *model = tr_json_get(root, "model");
    if (!check_model(r, model) || !tr_read_text_steps(r, root) ||
        !read_model(r, model, tr_json_get(root, "added_tokens")) ||
        !tr_read_post_processor(r, root))
        return TR_FAIL_IN(r->err, "%s: tokenizer.json", r->weights->path);
    tr_arena_release(&r->scratch);
    return tr_read_token_configs(r);
}
