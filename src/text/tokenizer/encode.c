/* Text to tokens. Added tokens cut the text into stretches. Each stretch is normalised into a small
 * window, split into words there, and each word is merged. Only a word longer than the window makes
 * the window grow. */
#include "base/error.h"
#include "base/unicode.h"
#include "text/tokenizer/merge.h"
#include "text/tokenizer/nfc.h"
#include "text/tokenizer/tables.h"

#define MAX_TEXT_BYTES (256 * TR_MIB)
#define WINDOW_BYTES (4 * TR_KIB)

typedef struct encoder {
    const tr_tokenizer *tokenizer;
    unsigned flags;
    const atomic_bool *cancelled;
    tr_tokens *tokens;
    tare_error *err;

    tr_nfc nfc;
    tr_buffer window;     /* normalised text that is not yet tokens; valid UTF-8 */
    size_t drain_at_size; /* doubles while a word goes on, so that its rescans stay linear */
    tr_splitter *splitter;
    tr_merger merger;
    bool after_unknown;
} encoder;

static bool emit(encoder *e, tare_token token) {
    tr_tokens *out = e->tokens;
    if (out->limit && out->count > out->limit)
        return TR_FAIL(e->err, TARE_ERROR_CONTEXT_FULL, "the text has more than %zu tokens",
                       out->limit);
    tare_token *items =
        tr_grow(out->arena, out->items, &out->capacity, out->count + 1, sizeof *items, e->err);
    if (!items)
        return false;
    out->items = items;
    items[out->count++] = token;
    e->after_unknown = false;
    return true;
}

static bool emit_list(encoder *e, const tr_token_list *list) {
    for (size_t i = 0; (e->flags & TARE_TOKENIZE_ADD_SPECIAL) && i < list->count; i++)
        if (!emit(e, list->items[i]))
            return false;
    return true;
}

static bool emit_unknown(encoder *e) {
    tare_token unknown = e->tokenizer->vocabulary.unknown;
    if (unknown == TARE_NO_TOKEN || (e->after_unknown && e->tokenizer->fuses_unknown))
        return true;
    e->after_unknown = emit(e, unknown);
    return e->after_unknown;
}

/* For a character that has no token, or a byte that is no character. */
static bool emit_bytes(encoder *e, tr_text bytes) {
    const tare_token *byte_tokens = e->tokenizer->vocabulary.byte_tokens;
    for (size_t i = 0; i < bytes.size; i++)
        if (byte_tokens[(uint8_t)bytes.data[i]] == TARE_NO_TOKEN)
            return emit_unknown(e);
    for (size_t i = 0; i < bytes.size; i++)
        if (!emit(e, byte_tokens[(uint8_t)bytes.data[i]]))
            return false;
    return true;
}

/* ---- Words ---- */

static tare_token find_whole_word(const tr_vocabulary *v, tr_text word) {
    if (!v->byte_level || word.size > v->longest_bytes)
        return tr_vocabulary_find_plain(v, word);
    char spelling[2 * TR_MAX_TOKEN_BYTES + 2];
    size_t size = 0;
    for (size_t i = 0; i < word.size; i++)
        size += tr_utf8_encode(tr_byte_to_character((uint8_t)word.data[i]), spelling + size);
    tare_token token = tr_vocabulary_find(v, (tr_text){spelling, size});
    return token != TARE_NO_TOKEN && v->kinds[token] == TR_TOKEN_NORMAL ? token : TARE_NO_TOKEN;
}

static bool encode_word(encoder *e, tr_text word) {
    if (e->tokenizer->whole_words) {
        tare_token token = find_whole_word(&e->tokenizer->vocabulary, word);
        if (token != TARE_NO_TOKEN)
            return emit(e, token);
    }
    bool ok = tr_merge(&e->merger, word, e->err);
    for (size_t at = 0; ok && at < e->merger.end; at += e->merger.symbols[at].size) {
        tr_symbol symbol = e->merger.symbols[at];
        ok = symbol.token == TARE_NO_TOKEN ? emit_bytes(e, (tr_text){word.data + at, symbol.size})
                                           : emit(e, symbol.token);
    }
    return ok;
}

/* As tr_splitter_next. SentencePiece merges a whole stretch at once, but the result is the same
 * when it is cut between characters that no token holds together. */
static size_t measure_sentencepiece_word(const tr_tokenizer *t, tr_text text, bool more) {
    uint32_t left, right;
    for (size_t at = tr_utf8_decode(text.data, text.size, &left); at < text.size; left = right) {
        size_t length = tr_utf8_decode(text.data + at, text.size - at, &right);
        if ((t->splits_at_spaces && right == TR_SPACE_MARK) ||
            (!t->whole_words && !tr_vocabulary_may_join(&t->vocabulary, left, right)))
            return at;
        at += length;
    }
    return more ? 0 : text.size;
}

/* Encodes the words in the window. If `more` text follows, the last may have to stay. */
static bool drain(encoder *e, bool more) {
    tr_text rest = tr_buffer_text(&e->window);
    while (rest.size) {
        size_t size;
        if (!e->splitter)
            size = measure_sentencepiece_word(e->tokenizer, rest, more);
        else if (!tr_splitter_next(e->splitter, rest, more, &size, e->err))
            return false;
        if (!size)
            break;
        if (!tr_not_cancelled(e->cancelled, e->err) || !encode_word(e, (tr_text){rest.data, size}))
            return false;
        rest = (tr_text){rest.data + size, rest.size - size};
    }
    if (rest.size)
        memmove(e->window.data, rest.data, rest.size);
    e->window.size = rest.size;
    e->drain_at_size = TR_MAX(WINDOW_BYTES, 2 * rest.size);
    return true;
}

/* ---- Stretches ---- */

static bool write_character(encoder *e, uint32_t character) {
    if (character == ' ' && !e->tokenizer->vocabulary.byte_level)
        character = TR_SPACE_MARK;
    char bytes[4];
    bool ok = e->tokenizer->nfc
                  ? tr_nfc_write(&e->nfc, character, &e->window, e->err)
                  : tr_buffer_append(&e->window, (tr_text){bytes, tr_utf8_encode(character, bytes)},
                                     e->err);
    return ok && (e->window.size < e->drain_at_size || drain(e, true));
}

static bool flush(encoder *e) {
    return tr_nfc_flush(&e->nfc, &e->window, e->err) && drain(e, false);
}

static bool needs_prefix(const tr_tokenizer *t, uint32_t first, bool starts_text) {
    bool spaced = first == ' ' || (first == TR_SPACE_MARK && !t->vocabulary.byte_level);
    switch (t->prefix) {
    case TR_PREFIX_ALL: return true;
    case TR_PREFIX_UNSPACED: return !spaced;
    case TR_PREFIX_FIRST_UNSPACED: return !spaced && starts_text;
    default: return false;
    }
}

static bool encode_stretch(encoder *e, tr_text text, bool starts_text) {
    bool first = true;
    for (size_t at = 0, length; at < text.size; at += TR_MAX(length, 1)) {
        uint32_t character;
        length = tr_utf8_decode(text.data + at, text.size - at, &character);
        if ((e->flags & TR_TOKENIZE_GUARDED) && text.data[at] == TR_GUARD_BYTE)
            continue;
        if (first && needs_prefix(e->tokenizer, length ? character : 0, starts_text) &&
            !write_character(e, ' '))
            return false;
        first = false;
        bool ok = length ? write_character(e, character)
                         : flush(e) && emit_bytes(e, (tr_text){text.data + at, 1});
        if (!ok || !tr_not_cancelled(e->cancelled, e->err))
            return false;
    }
    return flush(e);
}

/* ---- Added tokens ---- */

static bool encode_text(encoder *e, tr_text text) {
    size_t start = 0;
    for (size_t at = 0; at < text.size;) {
        if (!tr_not_cancelled(e->cancelled, e->err))
            return false;
        tr_added_token added;
        tr_text rest = {text.data + at, text.size - at};
        size_t size = tr_added_match(&e->tokenizer->added, rest, e->flags, &added);
        if (!size) {
            at++;
            continue;
        }
        tr_text before = {text.data + start, at - start};
        if (!encode_stretch(e, added.strip_left ? tr_without_trailing_space(before) : before,
                            !start) ||
            !emit(e, added.token))
            return false;
        at += size;
        while (added.strip_right && tr_space_at(text, at))
            at += tr_space_at(text, at);
        start = at;
    }
    return start == text.size ||
           encode_stretch(e, (tr_text){text.data + start, text.size - start}, !start);
}

bool tr_tokenize(const tr_tokenizer *tokenizer, tr_text text, unsigned flags,
                 const atomic_bool *cancelled, tr_tokens *tokens, tare_error *err) {
    if (text.size > MAX_TEXT_BYTES)
        return TR_FAIL(err, TARE_ERROR_LIMIT,
                       "the text has %zu bytes; the limit for tokenizing is %zu, so split it",
                       text.size, MAX_TEXT_BYTES);
    tr_arena work = tr_arena_make(tokens->arena->account, TARE_FOR_TEXT);
    encoder e = {
        .tokenizer = tokenizer,
        .flags = flags,
        .cancelled = cancelled,
        .tokens = tokens,
        .err = err,
        .nfc = {.arena = &work},
        .window = {.arena = &work},
        .drain_at_size = WINDOW_BYTES,
        .merger = {.vocabulary = &tokenizer->vocabulary, .arena = &work, .cancelled = cancelled}};
    if (tokenizer->pattern)
        e.splitter = tr_splitter_open(&work, tokenizer->pattern, err);
    bool ok = (e.splitter || !tokenizer->pattern) && emit_list(&e, &tokenizer->before) &&
              encode_text(&e, text) && emit_list(&e, &tokenizer->after);
    tr_arena_release(&work);
    return ok;
}
