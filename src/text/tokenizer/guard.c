/* Keeps a user's text from spelling a control token. */
#include "base/unicode.h"
#include "text/tokenizer/tables.h"

bool tr_tokenizer_guard(const tr_tokenizer *tokenizer, tr_arena *arena, tr_text text,
                        tr_text *guarded, tare_error *err) {
    const char guard = TR_GUARD_BYTE;
    tr_buffer out = {.arena = arena};
    size_t copied = 0;

    /* A template may trim this text and put another after it, which could finish a spelling. */
    size_t trimmed = tr_without_trailing_space(text).size;

    /* Every position is tried, so a spelling that starts inside another gets its own guard. */
    for (size_t at = 0; at < text.size; at++) {
        tr_text rest = {text.data + at, text.size - at};
        if (!tr_added_may_start_control(&tokenizer->added, rest, trimmed - TR_MIN(at, trimmed)))
            continue;
        uint32_t first;
        size_t end = at + tr_utf8_decode(rest.data, rest.size, &first);
        if (!tr_buffer_append(&out, (tr_text){text.data + copied, end - copied}, err) ||
            !tr_buffer_append(&out, (tr_text){&guard, 1}, err))
            return false;
        copied = end;
    }
    if (copied && !tr_buffer_append(&out, (tr_text){text.data + copied, text.size - copied}, err))
        return false;
    *guarded = copied ? tr_buffer_text(&out) : text;
    return true;
}
