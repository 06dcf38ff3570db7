/* The tojson of transformers, which is Python's json.dumps. */
#include <math.h>

#include "text/jinja/builtins.h"

typedef struct layout {
    bool ascii, indented, sorted;
    tr_text indent, comma, colon;
} layout;

static void put_json(jinja *j, value v, const layout *style, int level);

static void break_line(jinja *j, const layout *style, int level) {
    if (style->indented) {
        put(j, "\n");
        tr_jinja_put_times(j, style->indent, level);
    }
}

static void put_key(jinja *j, value key, const layout *style) {
    if (key.kind > V_STRING)
        tr_jinja_mismatch(j, "tojson", "strings or numbers as keys", key);
    put(j, key.kind == V_STRING ? "" : "\"");
    put_json(j, key, style, 0);
    put(j, key.kind == V_STRING ? "" : "\"");
    tr_jinja_put(j, style->colon);
}

static void put_container(jinja *j, value v, const layout *style, int level) {
    bool object = v.kind == V_DICT;
    value entries = object ? view_of(v, V_ITEMS) : v;
    if (object && style->sorted)
        entries = tr_jinja_sort(j, entries, view_of(v, V_KEYS), false);
    put(j, object ? "{" : "[");
    for (size_t i = 0; i < entries.size && !j->failed; i++) {
        value entry = item_at(entries, i);
        if (i)
            tr_jinja_put(j, style->comma);
        break_line(j, style, level + 1);
        if (object)
            put_key(j, entry.items[0], style);
        put_json(j, object ? entry.items[1] : entry, style, level + 1);
    }
    if (entries.size)
        break_line(j, style, level);
    put(j, object ? "}" : "]");
}

static void put_json(jinja *j, value v, const layout *style, int level) {
    if (!tr_jinja_enter(j))
        return;
    if (v.kind == V_STRING)
        tr_jinja_put_quoted(j, text_of(v), '"', true, style->ascii);
    else if (v.kind == V_NONE || v.kind == V_BOOL)
        put(j, v.kind == V_NONE ? "null" : v.integer ? "true" : "false");
    else if (v.kind == V_REAL && !isfinite(v.real))
        put(j, isnan(v.real) ? "NaN" : v.real < 0 ? "-Infinity" : "Infinity");
    else if (is_number(v))
        tr_jinja_put_repr(j, v);
    else if (is_array(v) || v.kind == V_DICT)
        put_container(j, v, style, level);
    else
        tr_jinja_mismatch(j, "tojson", "a value that JSON can hold", v);
    leave(j);
}

value tr_jinja_tojson(jinja *j, const call *c) {
    value indent = c->at[1], separators = c->at[2];
    layout style = {.ascii = tr_jinja_is_true(c->at[0]),
                    .indented = is_given(indent),
                    .sorted = tr_jinja_is_true(c->at[3]),
                    .comma = tr_text_of(is_given(indent) ? "," : ", "),
                    .colon = tr_text_of(": ")};
    if (is_whole(indent))
        indent = tr_jinja_operate(j, MULTIPLY, make_string(tr_text_of(" ")), indent);
    if (style.indented)
        style.indent = tr_jinja_need_string(j, "tojson's indent", indent);
    if (is_given(separators)) {
        separators = tr_jinja_iterate(j, separators);
        if (separators.size != 2)
            return FAIL(j, "tojson needs two separators, but got %u", (unsigned)separators.size);
        style.comma = tr_jinja_need_string(j, "tojson's separator", item_at(separators, 0));
        style.colon = tr_jinja_need_string(j, "tojson's separator", item_at(separators, 1));
    }
    size_t mark = j->text.size;
    put_json(j, c->self, &style, 0);
    return take_string(j, mark);
}
