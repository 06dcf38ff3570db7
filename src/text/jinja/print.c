/* Values as text, spelled as Python spells them. */
#include <inttypes.h>
#include <stdio.h>

#include "base/number.h"
#include "text/jinja/value.h"

static void put_escape(jinja *j, uint32_t c, bool json) {
    char text[16];
    const char *const named = json ? "\n\r\t\b\f\\\"" : "\n\r\t\\'";
    if (is_one_of((int)c, named))
        snprintf(text, sizeof text, "\\%c",
                 (json ? "nrtbf\\\"" : "nrt\\'")[strchr(named, (int)c) - named]);
    else if (json && c > 0xffff)
        snprintf(text, sizeof text, "\\u%04x\\u%04x", (uint16_t)(0xd7c0 + (c >> 10)),
                 (uint16_t)(0xdc00 + (c & 0x3ff)));
    else if (c > 0xffff)
        snprintf(text, sizeof text, "\\U%08" PRIx32, c);
    else
        snprintf(text, sizeof text, json || c > 0xff ? "\\u%04" PRIx32 : "\\x%02" PRIx32, c);
    put(j, text);
}

void tr_jinja_put_quoted(jinja *j, tr_text text, char quote, bool json, bool ascii) {
    size_t done = 0;
    spend_bytes(j, 4 * text.size);
    tr_jinja_put(j, (tr_text){&quote, 1});
    for (size_t at = 0; at < text.size && !j->failed;) {
        size_t start = at;
        uint32_t c = tr_jinja_read(text, &at);
        bool plain = ascii ? c >= ' ' && c < 0x7f : json ? c >= ' ' : tr_jinja_is_printable(c);
        if (c == GUARD_CHARACTER || (plain && c != '\\' && c != (uint32_t)quote))
            continue;
        tr_jinja_put(j, cut(text, done, start));
        put_escape(j, c, json);
        done = at;
    }
    tr_jinja_put(j, cut_from(text, done));
    tr_jinja_put(j, (tr_text){&quote, 1});
}

static void put_string(jinja *j, value v) {
    tr_text text = text_of(v);
    bool doubled = memchr(text.data, '\'', text.size) && !memchr(text.data, '"', text.size);
    put(j, v.safe ? "Markup(" : "");
    tr_jinja_put_quoted(j, text, doubled ? '"' : '\'', false, false);
    put(j, v.safe ? ")" : "");
}

static void put_scalar(jinja *j, value v) {
    char digits[TR_DOUBLE_TEXT_BYTES];
    if (v.kind == V_REAL) {
        tr_jinja_spend(j, 256); /* finding the shortest digits is slow */
        tr_jinja_put(j, tr_format_double(v.real, digits));
    } else {
        snprintf(digits, sizeof digits, "%" PRId64, v.integer);
        put(j, digits);
    }
}

static void put_items(jinja *j, const char *open, value sequence, const char *close) {
    put(j, open);
    for (size_t i = 0; i < sequence.size && !j->failed; i++) {
        put(j, i ? ", " : "");
        tr_jinja_put_repr(j, item_at(sequence, i));
    }
    put(j, close);
}

static void put_pairs(jinja *j, const char *open, const dict *d, const char *close) {
    put(j, open);
    for (size_t i = 0; i < 2 * d->count && !j->failed; i++) {
        put(j, i % 2 ? ": " : i ? ", " : "");
        tr_jinja_put_repr(j, d->pairs[i]);
    }
    put(j, close);
}

void tr_jinja_put_repr(jinja *j, value v) {
    if (!tr_jinja_enter(j))
        return;
    switch (v.kind) {
    case V_UNDEFINED:
    case V_NONE: put(j, tr_jinja_type_name(v)); break;
    case V_BOOL: put(j, v.integer ? "True" : "False"); break;
    case V_INTEGER:
    case V_REAL: put_scalar(j, v); break;
    case V_STRING: put_string(j, v); break;
    case V_LIST: put_items(j, "[", v, "]"); break;
    case V_TUPLE: put_items(j, "(", v, v.size == 1 ? ",)" : ")"); break;
    case V_KEYS: put_items(j, "dict_keys([", v, "])"); break;
    case V_VALUES: put_items(j, "dict_values([", v, "])"); break;
    case V_ITEMS: put_items(j, "dict_items([", v, "])"); break;
    case V_DICT: put_pairs(j, "{", v.dict, "}"); break;
    case V_NAMESPACE: put_pairs(j, "<Namespace {", v.dict, "}>"); break;
    default: /* Python adds an address to most of these, so no template can rely on them */
        put(j, "<");
        put(j, tr_jinja_type_name(v));
        put(j, ">");
    }
    leave(j);
}

void tr_jinja_put_str(jinja *j, value v) {
    if (v.kind == V_STRING)
        tr_jinja_put(j, text_of(v));
    else if (v.kind > V_UNDEFINED)
        tr_jinja_put_repr(j, v);
}

value tr_jinja_str(jinja *j, value v) {
    if (v.kind == V_STRING)
        return v;
    size_t mark = j->text.size;
    tr_jinja_put_str(j, v);
    return take_string(j, mark);
}

value tr_jinja_escape(jinja *j, value v) {
    static const char special[] = "&<>'\"";
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    if (v.safe)
        return v;
    tr_text text = text_of(tr_jinja_str(j, v));
    size_t mark = j->text.size, done = 0;
    spend_bytes(j, 4 * text.size);
    for (size_t at = 0; at < text.size && !j->failed; at++) {
        if (!is_one_of(text.data[at], special))
            continue;
        tr_jinja_put(j, cut(text, done, at));
        put(j, entities[strchr(special, text.data[at]) - special]);
        done = at + 1;
    }
    tr_jinja_put(j, cut_from(text, done));
    return make_markup(tr_jinja_take(j, mark), true);
}
