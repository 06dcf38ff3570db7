/* Tokens to bytes. */
#include "base/unicode.h"
#include "text/tokenizer/tables.h"

/* The byte that a character of a spelling stands for, or -1 if it stands for itself. */
static int byte_for(const tr_vocabulary *v, tare_token token, uint32_t character) {
    if (!v->byte_level)
        return character == TR_SPACE_MARK ? ' ' : -1;
    int byte = tr_character_to_byte(character);
    bool is_mapped =
        byte >= 0 && (v->kinds[token] == TR_TOKEN_NORMAL || v->byte_tokens[byte] == token);
    return is_mapped ? byte : -1; /* an added token is spelled as plain text */
}

/* Writes no more bytes than the spelling has. */
static size_t decode(const tr_vocabulary *v, tare_token token, char *out) {
    tr_text spelling = tr_spelling(v, token);
    if (v->kinds[token] == TR_TOKEN_BYTE) {
        out[0] = (char)tr_spelled_byte(spelling);
        return 1;
    }
    size_t size = 0;
    for (size_t at = 0; at < spelling.size;) {
        uint32_t character;
        size_t length = tr_utf8_decode(spelling.data + at, spelling.size - at, &character);
        int byte = length ? byte_for(v, token, character) : -1;
        out[size++] = (char)(byte < 0 ? spelling.data[at] : byte);
        at += byte < 0 ? 1 : length;
    }
    return size;
}

bool tr_detokenize(const tr_tokenizer *tokenizer, tare_token token, bool special, bool first,
                   tr_buffer *out, tare_error *err) {
    const tr_vocabulary *v = &tokenizer->vocabulary;
    if ((size_t)token >= v->size || v->kinds[token] == TR_TOKEN_UNUSED)
        return true;
    if (tr_is_control(v, token))
        return !special || tr_buffer_append(out, tr_spelling(v, token), err);
    char bytes[TR_MAX_TOKEN_BYTES];
    size_t size = decode(v, token, bytes);
    size_t skip = first && !v->byte_level && tokenizer->prefix && size && bytes[0] == ' ';
    return tr_buffer_append(out, (tr_text){bytes + skip, size - skip}, err);
}
