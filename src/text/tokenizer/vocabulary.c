#include "text/tokenizer/vocabulary.h"

#include "base/error.h"
#include "base/unicode.h"

#define TOKEN_MASK ((uint32_t)TR_MAX_TOKENS)
#define NEIGHBOUR_HASH_BITS 19

/* Honest tokens never crowd a table like this; made-up ones could make loading quadratic. */
#define MAX_PROBES 1024

/* Hashing a batch before inserting it lets the processor overlap the inserts' cache misses. */
#define BATCH_TOKENS 64

/* ---- Bytes ---- */

/* GPT-2 spells a printable Latin-1 byte as itself, and numbers the other 68 from U+0100. */
uint32_t tr_byte_to_character(uint8_t byte) {
    if (byte <= 0x20)
        return 0x100u + byte;
    if (byte >= 0x7f && byte <= 0xa0)
        return 0x121u + byte - 0x7f;
    return byte == 0xad ? 0x143 : byte;
}

int tr_character_to_byte(uint32_t character) {
    uint32_t byte = character < 0x100   ? character
                    : character < 0x121 ? character - 0x100
                    : character < 0x143 ? character - 0x121 + 0x7f
                                        : 0xad;
    return tr_byte_to_character((uint8_t)byte) == character ? (int)byte : -1;
}

static int hex_digit(char c) {
    return c >= '0' && c <= '9' ? c - '0' : c >= 'A' && c <= 'F' ? c - 'A' + 10 : -1;
}

int tr_spelled_byte(tr_text spelling) {
    if (spelling.size != 6 || memcmp(spelling.data, "<0x", 3) != 0 || spelling.data[5] != '>')
        return -1;
    int high = hex_digit(spelling.data[3]), low = hex_digit(spelling.data[4]);
    return high < 0 || low < 0 ? -1 : high * 16 + low;
}

/* ---- Tokens by spelling ---- */

/* A table stays under 70% full. */
static size_t mask_for(size_t count) {
    size_t slots = 16;
    while (slots * 7 < count * 10)
        slots *= 2;
    return slots - 1;
}

static uint32_t tag_of(uint64_t hash) {
    return (uint32_t)(hash >> 32) & ~TOKEN_MASK;
}

static tare_token token_in(uint32_t slot) {
    return (tare_token)(slot & TOKEN_MASK) - 1;
}

/* The slot that holds the spelling, or the empty one for it. NULL if there is neither. */
static uint32_t *spelling_slot(const tr_vocabulary *v, tr_text spelling, uint64_t hash) {
    for (size_t probe = 0, at = (size_t)hash; probe < MAX_PROBES; at += ++probe) {
        uint32_t *slot = &v->index[at & v->index_mask];
        if (!*slot || ((*slot & ~TOKEN_MASK) == tag_of(hash) &&
                       tr_text_equal(tr_spelling(v, token_in(*slot)), spelling)))
            return slot;
    }
    return NULL;
}

tare_token tr_vocabulary_find(const tr_vocabulary *v, tr_text spelling) {
    if (spelling.size > v->longest_bytes)
        return TARE_NO_TOKEN;
    const uint32_t *slot = spelling_slot(v, spelling, tr_text_hash(spelling));
    return slot ? token_in(*slot) : TARE_NO_TOKEN;
}

static bool is_plain(const tr_vocabulary *v, tare_token token) {
    return v->kinds[token] == TR_TOKEN_NORMAL || v->kinds[token] == TR_TOKEN_ADDED;
}

tare_token tr_vocabulary_find_plain(const tr_vocabulary *v, tr_text spelling) {
    tare_token token = tr_vocabulary_find(v, spelling);
    return token != TARE_NO_TOKEN && is_plain(v, token) ? token : TARE_NO_TOKEN;
}

bool tr_vocabulary_reserve(tr_vocabulary *v, tr_arena *arena, uint64_t size, tare_error *err) {
    if (!size)
        return TR_FAIL(err, TARE_ERROR_FORMAT, "the vocabulary has no tokens");
    if (size > TR_MAX_TOKENS)
        return TR_FAIL(err, TARE_ERROR_LIMIT, "the vocabulary has %llu tokens; the limit is %zu",
                       (unsigned long long)size, TR_MAX_TOKENS);
    v->size = (size_t)size;
    v->starts = TR_NEW(arena, uint32_t, v->size + 1, err);
    v->kinds = v->starts ? TR_NEW(arena, uint8_t, v->size, err) : NULL;
    return v->kinds != NULL;
}

static bool index_token(tr_vocabulary *v, tare_token token, uint64_t hash, tare_error *err) {
    tr_text spelling = tr_spelling(v, token);
    if (!spelling.size)
        return v->kinds[token] == TR_TOKEN_UNUSED ||
               TR_FAIL(err, TARE_ERROR_FORMAT, "token %d is empty", token);
    if (spelling.size > TR_MAX_TOKEN_BYTES)
        return TR_FAIL(err, TARE_ERROR_LIMIT, "token %d has %zu bytes; the limit is %d", token,
                       spelling.size, TR_MAX_TOKEN_BYTES);
    if (v->kinds[token] == TR_TOKEN_BYTE) {
        int byte = tr_spelled_byte(spelling);
        if (byte < 0)
            return TR_FAIL(err, TARE_ERROR_FORMAT,
                           "byte token %d is spelled \"%.*s\"; expected the form <0x0A>", token,
                           TR_QUOTE(spelling));
        v->byte_tokens[byte] = token;
    }
    v->longest_bytes = TR_MAX(v->longest_bytes, spelling.size);
    uint32_t *slot = spelling_slot(v, spelling, hash);
    if (!slot)
        return TR_FAIL(err, TARE_ERROR_LIMIT, "over %d tokens hash alike", MAX_PROBES);
    bool taken = *slot && v->kinds[token_in(*slot)] == TR_TOKEN_NORMAL;
    if (taken && v->byte_level && v->kinds[token] == TR_TOKEN_NORMAL)
        return TR_FAIL(err, TARE_ERROR_FORMAT, "tokens %d and %d are both \"%.*s\"",
                       token_in(*slot), token, TR_QUOTE(spelling));
    if (!taken)
        *slot = tag_of(hash) | (uint32_t)(token + 1);
    return true;
}

/* ---- What text starts from ---- */

/* SmolLM has no token for some rare bytes, and its own tokenizer leaves them out. */
static bool find_byte_level_bytes(tr_vocabulary *v, tare_error *err) {
    for (int byte = 0; byte < 256; byte++) {
        char spelling[4];
        size_t size = tr_utf8_encode(tr_byte_to_character((uint8_t)byte), spelling);
        tare_token token = tr_vocabulary_find(v, (tr_text){spelling, size});
        if (token != TARE_NO_TOKEN && !is_plain(v, token))
            return TR_FAIL(err, TARE_ERROR_FORMAT,
                           "token %d stands for byte 0x%02x, but is a control or unused token",
                           token, byte);
        if (token == TARE_NO_TOKEN && (byte == '\n' || (byte >= ' ' && byte <= '~')))
            return TR_FAIL(err, TARE_ERROR_FORMAT, "the vocabulary has no token for byte 0x%02x",
                           byte);
        v->byte_tokens[byte] = token == TARE_NO_TOKEN ? v->unknown : token;
    }
    return true;
}

static bool check_fallback(const tr_vocabulary *v, tare_error *err) {
    for (int byte = 0; byte < 256; byte++)
        if (v->byte_tokens[byte] == TARE_NO_TOKEN && v->unknown == TARE_NO_TOKEN)
            return TR_FAIL(err, TARE_ERROR_FORMAT,
                           "the vocabulary has no token for byte 0x%02x, and no unknown token",
                           byte);
    return true;
}

static size_t neighbour_bit(uint32_t left, uint32_t right) {
    uint64_t hash = ((uint64_t)left << 21 | right) * 0x9e3779b97f4a7c15u;
    return (size_t)(hash >> (64 - NEIGHBOUR_HASH_BITS));
}

bool tr_vocabulary_may_join(const tr_vocabulary *v, uint32_t left, uint32_t right) {
    size_t bit = neighbour_bit(left, right);
    return v->neighbours[bit / 8] >> bit % 8 & 1;
}

static bool find_neighbours(tr_vocabulary *v, tr_arena *arena, tare_error *err) {
    v->neighbours = TR_NEW(arena, uint8_t, ((size_t)1 << NEIGHBOUR_HASH_BITS) / 8, err);
    if (!v->neighbours)
        return false;
    for (tare_token token = 0; token < (tare_token)v->size; token++) {
        tr_text spelling = tr_spelling(v, token);
        uint32_t left = 0, right = 0;
        for (size_t at = 0, length = 1; length; at += length, left = right) {
            length = tr_utf8_decode(spelling.data + at, spelling.size - at, &right);
            size_t bit = neighbour_bit(left, right);
            if (at && length)
                v->neighbours[bit / 8] |= (uint8_t)(1u << bit % 8);
        }
    }
    return true;
}

bool tr_vocabulary_index(tr_vocabulary *v, tr_arena *arena, tare_error *err) {
    v->index_mask = mask_for(v->size);
    v->index = TR_NEW(arena, uint32_t, v->index_mask + 1, err);
    if (!v->index)
        return false;
    for (size_t byte = 0; byte < TR_COUNT(v->byte_tokens); byte++)
        v->byte_tokens[byte] = TARE_NO_TOKEN;
    for (tare_token first = 0; first < (tare_token)v->size; first += BATCH_TOKENS) {
        uint64_t hashes[BATCH_TOKENS];
        tare_token count = TR_MIN(BATCH_TOKENS, (tare_token)v->size - first);
        for (tare_token i = 0; i < count; i++)
            hashes[i] = tr_text_hash(tr_spelling(v, first + i));
        for (tare_token i = 0; i < count; i++)
            if (!index_token(v, first + i, hashes[i], err))
                return false;
    }
    if (v->byte_level)
        return find_byte_level_bytes(v, err);
    return check_fallback(v, err) && find_neighbours(v, arena, err);
}

/* ---- Merges ---- */

/* Both parts together have at most TR_MAX_TOKEN_BYTES. */
static tare_token find_joined(const tr_vocabulary *v, tr_text left, tr_text right) {
    char joined[TR_MAX_TOKEN_BYTES];
    memcpy(joined, left.data, left.size);
    memcpy(joined + left.size, right.data, right.size);
    return tr_vocabulary_find(v, (tr_text){joined, left.size + right.size});
}

/* The link that holds the rank + 1 of the token's merge with this left part, or 0 at the end. */
static uint32_t *merge_link(const tr_vocabulary *v, tare_token token, size_t left_size) {
    uint32_t *link = &v->first_merges[token];
    while (*link && v->merges[*link - 1].left_size != left_size)
        link = &v->merges[*link - 1].next;
    return link;
}

uint32_t tr_vocabulary_merge_rank(const tr_vocabulary *v, tare_token left, tare_token right) {
    if (left == TARE_NO_TOKEN || right == TARE_NO_TOKEN)
        return TR_NO_RANK;
    tr_text first = tr_spelling(v, left), second = tr_spelling(v, right);
    if (first.size + second.size > v->longest_bytes)
        return TR_NO_RANK;
    tare_token joined = find_joined(v, first, second);
    if (joined == TARE_NO_TOKEN || !is_plain(v, joined)) /* text never becomes a control token */
        return TR_NO_RANK;
    uint32_t link = *merge_link(v, joined, first.size);
    return link ? link - 1 : TR_NO_RANK;
}

bool tr_vocabulary_reserve_merges(tr_vocabulary *v, tr_arena *arena, size_t count,
                                  tare_error *err) {
    if (count > TR_MAX_MERGES)
        return TR_FAIL(err, TARE_ERROR_LIMIT, "the vocabulary has %zu merges; the limit is %zu",
                       count, TR_MAX_MERGES);
    v->first_merges = TR_NEW(arena, uint32_t, v->size, err);
    v->merges = v->first_merges ? TR_NEW(arena, tr_merge_rule, count, err) : NULL;
    return v->merges != NULL;
}

static bool is_spelled(const tr_vocabulary *v, tare_token token, tr_text left, tr_text right) {
    if ((size_t)token >= v->size || v->kinds[token] != TR_TOKEN_NORMAL)
        return false;
    tr_text spelling = tr_spelling(v, token);
    return spelling.size == left.size + right.size &&
           memcmp(spelling.data, left.data, left.size) == 0 &&
           memcmp(spelling.data + left.size, right.data, right.size) == 0;
}

/* Training numbers tokens in the order of their merges, which saves nearly every look-up. */
static tare_token find_next_merged(const tr_vocabulary *v, tr_text left, tr_text right) {
    if (!left.size || !right.size || left.size + right.size > v->longest_bytes)
        return TARE_NO_TOKEN;
    tare_token last = v->merge_count ? v->merges[v->merge_count - 1].token : 0;
    if (is_spelled(v, last + 1, left, right))
        return last + 1;
    return is_spelled(v, last, left, right) ? last : find_joined(v, left, right);
}

bool tr_vocabulary_add_merge(tr_vocabulary *v, tr_text left, tr_text right, tare_error *err) {
    tare_token token = find_next_merged(v, left, right);
    if (token == TARE_NO_TOKEN)
        return TR_FAIL(err, TARE_ERROR_FORMAT,
                       "merge %zu joins \"%.*s\" and \"%.*s\", which make no new token",
                       v->merge_count, TR_QUOTE(left), TR_QUOTE(right));

    /* A repeat takes the place of the earlier merge, as in Hugging Face's tokenizers. */
    uint32_t *link = merge_link(v, token, left.size);
    uint32_t next = *link ? v->merges[*link - 1].next : 0;
    v->merges[v->merge_count++] = (tr_merge_rule){token, (uint32_t)left.size, next};
    *link = (uint32_t)v->merge_count;
    return true;
}

bool tr_vocabulary_add_merge_line(tr_vocabulary *v, tr_text line, tare_error *err) {
    const char *space = line.size ? memchr(line.data + 1, ' ', line.size - 1) : NULL;
    if (!space)
        return TR_FAIL(err, TARE_ERROR_FORMAT,
                       "merge %zu is \"%.*s\"; expected two tokens with a space between",
                       v->merge_count, TR_QUOTE(line));
    tr_text left = {line.data, (size_t)(space - line.data)};
    return tr_vocabulary_add_merge(v, left, (tr_text){space + 1, line.size - left.size - 1}, err);
}
