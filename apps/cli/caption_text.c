#include "cli/caption_text.h"

#include "base/unicode.h"

#define THOUGHT_START "<think>"
#define THOUGHT_END "</think>"
#define PROMPT_TAIL_TOKENS 16 /* enough to spell a tag and its line ends, a byte at a time */

static bool is_space(char c) {
    return c == ' ' || (c >= '\t' && c <= '\r');
}

static tr_text trim_end(tr_text text) {
    while (text.size && is_space(text.data[text.size - 1]))
        text.size--;
    return text;
}

/* The result lasts until the next call. */
static bool spell(caption_text *text, const tare_token *tokens, size_t count, bool special,
                  tr_text *spelling, tare_error *err) {
    tr_buffer *piece = &text->piece;
    size_t size;
    if (tare_detokenize(text->model, tokens, count, special, NULL, 0, &size, err) != TARE_OK)
        return false;
    piece->data = tr_grow(piece->arena, piece->data, &piece->capacity, size, 1, err);
    *spelling = (tr_text){piece->data, size};
    return piece->data && tare_detokenize(text->model, tokens, count, special, piece->data, size,
                                          &size, err) == TARE_OK;
}

bool caption_text_start(caption_text *text, tr_arena *arena, tare_model *model,
                        const tare_chat_options *options, token_list prompt, tare_error *err) {
    *text = (caption_text){model, options, .bytes = {.arena = arena}, .piece = {.arena = arena}};
    size_t count = TR_MIN(prompt.count, PROMPT_TAIL_TOKENS);
    tr_text tail;
    if (!spell(text, prompt.items + prompt.count - count, count, true, &tail, err))
        return false;
    text->is_thinking = tr_text_ends_with(trim_end(tail), tr_text_of(THOUGHT_START));
    return true;
}

static bool ends_with(const caption_text *text, const char *ending) {
    return tr_text_ends_with(tr_buffer_text(&text->bytes), tr_text_of(ending));
}

static void look_at_ending(caption_text *text) {
    tr_buffer *bytes = &text->bytes;
    if (ends_with(text, THOUGHT_END)) {
        /* With no start, everything so far was a thought. */
        bytes->size = text->is_thinking ? text->thought_start : 0;
        text->is_thinking = false;
    } else if (!text->is_thinking && ends_with(text, THOUGHT_START)) {
        text->thought_start = bytes->size - strlen(THOUGHT_START);
        text->is_thinking = true;
    }
    size_t longest = 0;
    for (size_t i = 0; !text->is_thinking && i < text->options->stop_count; i++)
        if (ends_with(text, text->options->stops[i]))
            longest = TR_MAX(longest, strlen(text->options->stops[i]));
    bytes->size -= longest;
    text->is_stopped = longest > 0;
}

bool caption_text_add(caption_text *text, tare_token token, tare_error *err) {
    tr_text piece; /* the tags are the only control tokens that are spelled out */
    if (!spell(text, &token, 1, true, &piece, err) ||
        (!tr_text_is(piece, THOUGHT_START) && !tr_text_is(piece, THOUGHT_END) &&
         !spell(text, &token, 1, false, &piece, err)))
        return false;
    for (size_t i = 0; i < piece.size && !text->is_stopped; i++) {
        char byte = piece.data[i] ? piece.data[i] : ' ';
        if (!text->bytes.size && is_space(byte))
            continue;
        if (!tr_buffer_append(&text->bytes, (tr_text){&byte, 1}, err))
            return false;
        look_at_ending(text);
    }
    return true;
}

/* The bytes that one U+FFFD stands for: the longest start of a character, or else one. */
static size_t damaged_size(tr_text text) {
    for (size_t size = TR_MIN(text.size, 3); size > 1; size--) {
        char completed[] = "\x80\x80\x80\x80";
        uint32_t character;
        memcpy(completed, text.data, size);
        if (tr_utf8_decode(completed, 4, &character) > size)
            return size;
    }
    return 1;
}

bool caption_text_finish(caption_text *text, tr_text *caption, tare_error *err) {
    tr_text rest = tr_buffer_text(&text->bytes);
    rest = trim_end((tr_text){rest.data, text->is_thinking ? text->thought_start : rest.size});
    tr_buffer clean = {.arena = text->bytes.arena};
    while (rest.size) {
        size_t valid = tr_utf8_valid_size(rest), size = valid ? valid : damaged_size(rest);
        if (!tr_buffer_append(
                &clean, valid ? (tr_text){rest.data, valid} : tr_text_of("\xef\xbf\xbd"), err))
            return false;
        rest = (tr_text){rest.data + size, rest.size - size};
    }
    *caption = tr_buffer_text(&clean);
    return true;
}
