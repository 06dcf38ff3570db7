/* Parses JSON and looks things up in it. */
#include "base/json.h"

#include <math.h>

#include "base/error.h"
#include "base/number.h"
#include "base/unicode.h"

typedef struct parser {
    tr_text text;
    size_t at;
    tr_arena *arena;
    tr_arena pending_arena;
    tr_json *pending; /* finished children of the containers still open */
    size_t pending_count, pending_capacity;
    size_t values;
    tare_error *err;
} parser;

static bool expected(parser *p, const char *what) {
    size_t line = 1, column = 1;
    for (size_t i = 0; i < p->at; i++, column++) {
        if (p->text.data[i] == '\n') {
            line++;
            column = 0;
        }
    }
    return TR_FAIL(p->err, TARE_ERROR_FORMAT, "invalid JSON at line %zu, column %zu: expected %s%s",
                   line, column, what, p->at == p->text.size ? ", but the text ends" : "");
}

static char peek(const parser *p) {
    return (char)(p->at < p->text.size ? p->text.data[p->at] : '\0');
}

static void skip_space(parser *p) {
    for (char c = peek(p); c == ' ' || c == '\n' || c == '\r' || c == '\t'; c = peek(p))
        p->at++;
}

static bool take(parser *p, char c) {
    bool found = peek(p) == c;
    p->at += found;
    return found;
}

static bool take_word(parser *p, const char *word) {
    tr_text rest = {p->text.data + p->at, p->text.size - p->at};
    bool found = tr_text_starts_with(rest, tr_text_of(word));
    p->at += found ? strlen(word) : 0;
    return found;
}

static bool take_digits(parser *p) {
    size_t start = p->at;
    while (peek(p) >= '0' && peek(p) <= '9')
        p->at++;
    return p->at > start;
}

static bool take_hex(parser *p, uint32_t *unit) {
    *unit = 0;
    for (int i = 0; i < 4; i++, p->at++) {
        int c = (uint8_t)peek(p), letter = c | 0x20;
        if (c >= '0' && c <= '9')
            *unit = *unit << 4 | (uint32_t)(c - '0');
        else if (letter >= 'a' && letter <= 'f')
            *unit = *unit << 4 | (uint32_t)(letter - 'a' + 10);
        else
            return expected(p, "four hexadecimal digits");
    }
    return true;
}

/* Reads what follows a backslash. Half a surrogate pair becomes U+FFFD. */
static bool parse_escape(parser *p, uint32_t *character) {
    static const char names[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    for (size_t i = 0; names[i]; i++) {
        if (take(p, names[i])) {
            *character = (uint8_t)meanings[i];
            return true;
        }
    }
    if (!take(p, 'u'))
        return expected(p, "an escape such as \\n or \\u00e9");
    if (!take_hex(p, character))
        return false;
    if (*character < 0xd800 || *character > 0xdfff)
        return true;
    size_t after_first = p->at;
    uint32_t low = 0;
    if (*character < 0xdc00 && take_word(p, "\\u") && !take_hex(p, &low))
        return false;
    if (low >= 0xdc00 && low <= 0xdfff) {
        *character = 0x10000 + ((*character & 0x3ff) << 10) + (low & 0x3ff);
    } else {
        *character = TR_REPLACEMENT_CHARACTER;
        p->at = after_first;
    }
    return true;
}

static bool unescape(parser *p, size_t end, tr_json *value) {
    char *out = TR_NEW(p->arena, char, end - p->at, p->err); /* escapes only shrink */
    if (!out)
        return false;
    size_t size = 0;
    while (p->at < end) {
        uint32_t character = 0;
        if (!take(p, '\\'))
            out[size++] = p->text.data[p->at++];
        else if (parse_escape(p, &character))
            size += tr_utf8_encode(character, out + size);
        else
            return false;
    }
    p->at++;
    *value = tr_json_string((tr_text){out, size});
    return true;
}

static bool parse_string(parser *p, tr_json *value) {
    size_t start = p->at;
    bool has_escapes = false;
    while (!take(p, '"')) {
        if (take(p, '\\'))
            has_escapes = true;
        if ((uint8_t)peek(p) < ' ')
            return expected(p, "a closing quote");
        p->at++;
    }
    size_t end = p->at - 1;
    if (has_escapes) {
        p->at = start;
        return unescape(p, end, value);
    }
    *value = tr_json_string((tr_text){p->text.data + start, end - start});
    return true;
}

static bool parse_number(parser *p, tr_json *value) {
    size_t start = p->at;
    bool negative = take(p, '-');
    *value = (tr_json){.kind = TR_JSON_REAL};
    if (!take(p, '0') && !take_digits(p)) {
        if (take_word(p, "Infinity"))
            value->real = negative ? -INFINITY : INFINITY;
        else if (!negative && take_word(p, "NaN"))
            value->real = NAN;
        else
            return expected(p, "a value");
        return true;
    }
    if (take(p, '.') && !take_digits(p))
        return expected(p, "a digit");
    if (take(p, 'e') || take(p, 'E')) {
        (void)(take(p, '+') || take(p, '-'));
        if (!take_digits(p))
            return expected(p, "a digit");
    }
    tr_text number = {p->text.data + start, p->at - start};
    if (!tr_parse_integer(number, &value->integer))
        return tr_parse_double(number, &value->real) || expected(p, "a number");
    value->kind = TR_JSON_INTEGER;
    return true;
}

static bool parse_value(parser *p, int depth, tr_json *value);

static bool parse_child(parser *p, int depth) {
    tr_json child;
    if (!parse_value(p, depth, &child))
        return false;
    tr_json *pending = tr_grow(&p->pending_arena, p->pending, &p->pending_capacity,
                               p->pending_count + 1, sizeof child, p->err);
    if (!pending)
        return false;
    p->pending = pending;
    pending[p->pending_count++] = child;
    skip_space(p);
    return true;
}

static bool parse_key(parser *p, int depth) {
    skip_space(p);
    if (peek(p) != '"')
        return expected(p, "a name in quotes");
    return parse_child(p, depth) && (take(p, ':') || expected(p, "':'"));
}

static bool parse_container(parser *p, int depth, tr_json_kind kind, tr_json *value) {
    if (depth > TR_JSON_MAX_DEPTH)
        return TR_FAIL(p->err, TARE_ERROR_LIMIT, "JSON is nested more than %d deep",
                       TR_JSON_MAX_DEPTH);
    bool object = kind == TR_JSON_OBJECT;
    char closer = object ? '}' : ']';
    size_t first = p->pending_count;
    skip_space(p);
    if (!take(p, closer)) {
        do {
            if ((object && !parse_key(p, depth)) || !parse_child(p, depth))
                return false;
        } while (take(p, ','));
        if (!take(p, closer))
            return expected(p, object ? "',' or '}'" : "',' or ']'");
    }
    size_t count = p->pending_count - first;
    void *children = TR_NEW(p->arena, tr_json, count, p->err);
    if (!children)
        return false;
    if (count)
        memcpy(children, p->pending + first, count * sizeof(tr_json));
    p->pending_count = first;
    if (object)
        *value = (tr_json){.kind = kind, .count = (uint32_t)(count / 2), .members = children};
    else
        *value = (tr_json){.kind = kind, .count = (uint32_t)count, .items = children};
    return true;
}

static bool parse_value(parser *p, int depth, tr_json *value) {
    if (++p->values > TR_JSON_MAX_VALUES)
        return TR_FAIL(p->err, TARE_ERROR_LIMIT, "JSON has more than %zu values",
                       TR_JSON_MAX_VALUES);
    skip_space(p);
    if (take(p, '"'))
        return parse_string(p, value);
    if (take(p, '['))
        return parse_container(p, depth + 1, TR_JSON_ARRAY, value);
    if (take(p, '{'))
        return parse_container(p, depth + 1, TR_JSON_OBJECT, value);
    if (take_word(p, "true"))
        *value = (tr_json){.kind = TR_JSON_BOOL, .boolean = true};
    else if (take_word(p, "false"))
        *value = (tr_json){.kind = TR_JSON_BOOL, .boolean = false};
    else if (take_word(p, "null"))
        *value = (tr_json){.kind = TR_JSON_NULL};
    else
        return parse_number(p, value);
    return true;
}

tr_json *tr_json_parse(tr_arena *arena, tr_text text, tare_error *err) {
    if (text.size > TR_JSON_MAX_BYTES) {
        tr_error_set(err, TARE_ERROR_LIMIT, "JSON of %zu bytes is past the limit of %zu", text.size,
                     TR_JSON_MAX_BYTES);
        return NULL;
    }
    parser p = {.text = text.size ? text : tr_text_of(""), .arena = arena, .err = err};
    p.pending_arena = tr_arena_make(arena->account, arena->purpose);
    tr_json *root = tr_utf8_check(text, "the JSON", err) ? TR_NEW(arena, tr_json, 1, err) : NULL;
    bool ok = root && parse_value(&p, 0, root);
    tr_arena_release(&p.pending_arena);
    skip_space(&p);
    return ok && (p.at == text.size || expected(&p, "the end of the text")) ? root : NULL;
}

const tr_json *tr_json_get(const tr_json *object, const char *key) {
    for (size_t i = tr_json_is(object, TR_JSON_OBJECT) ? object->count : 0; i-- > 0;) {
        const tr_json_member *member = &object->members[i];
        if (tr_text_is(tr_json_text(&member->key), key))
            return member->value.kind == TR_JSON_NULL ? NULL : &member->value;
    }
    return NULL;
}

tr_text tr_json_text(const tr_json *value) {
    return tr_json_is(value, TR_JSON_STRING) ? (tr_text){value->string, value->count}
                                             : (tr_text){"", 0};
}

bool tr_json_number(const tr_json *value, double *number) {
    if (tr_json_is(value, TR_JSON_INTEGER))
        *number = (double)value->integer;
    else if (tr_json_is(value, TR_JSON_REAL))
        *number = value->real;
    else
        return false;
    return true;
}
