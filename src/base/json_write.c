/* Writes JSON, with no white space. */
#include <inttypes.h>
#include <math.h>

#include "base/json.h"
#include "base/number.h"
#include "base/unicode.h"

static bool put(tr_buffer *out, const char *string, tare_error *err) {
    return tr_buffer_append(out, tr_text_of(string), err);
}

static bool write_escape(tr_buffer *out, uint32_t character, tare_error *err) {
    switch (character) {
    case '"': return put(out, "\\\"", err);
    case '\\': return put(out, "\\\\", err);
    case '\n': return put(out, "\\n", err);
    case '\t': return put(out, "\\t", err);
    default: return tr_buffer_format(out, err, "\\u%04x", (unsigned)character);
    }
}

bool tr_json_write_string(tr_buffer *out, tr_text text, tare_error *err) {
    bool ok = put(out, "\"", err);
    for (size_t at = 0; ok && at < text.size;) {
        uint32_t character;
        size_t length = tr_utf8_decode(text.data + at, text.size - at, &character);
        if (!length)
            ok = write_escape(out, TR_REPLACEMENT_CHARACTER, err);
        else if (character < ' ' || character == '"' || character == '\\')
            ok = write_escape(out, character, err);
        else
            ok = tr_buffer_append(out, (tr_text){text.data + at, length}, err);
        at += TR_MAX(length, 1);
    }
    return ok && put(out, "\"", err);
}

bool tr_json_write_real(tr_buffer *out, double value, tare_error *err) {
    char digits[TR_DOUBLE_TEXT_BYTES];
    return isfinite(value) ? tr_buffer_append(out, tr_format_double(value, digits), err)
                           : put(out, "null", err);
}

static bool write_container(tr_buffer *out, const tr_json *value, tare_error *err) {
    bool object = value->kind == TR_JSON_OBJECT;
    bool ok = put(out, object ? "{" : "[", err);
    for (size_t i = 0; ok && i < value->count; i++) {
        ok = i == 0 || put(out, ",", err);
        if (object)
            ok = ok && tr_json_write(out, &value->members[i].key, err) && put(out, ":", err);
        ok = ok && tr_json_write(out, object ? &value->members[i].value : &value->items[i], err);
    }
    return ok && put(out, object ? "}" : "]", err);
}

bool tr_json_write(tr_buffer *out, const tr_json *value, tare_error *err) {
    switch (value->kind) {
    case TR_JSON_NULL: return put(out, "null", err);
    case TR_JSON_BOOL: return put(out, value->boolean ? "true" : "false", err);
    case TR_JSON_INTEGER: return tr_buffer_format(out, err, "%" PRId64, value->integer);
    case TR_JSON_REAL: return tr_json_write_real(out, value->real, err);
    case TR_JSON_STRING: return tr_json_write_string(out, tr_json_text(value), err);
    default: return write_container(out, value, err);
    }
}
