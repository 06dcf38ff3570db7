/* The filters that give text, and those that take any value. */
#include "text/jinja/builtins.h"

static value filter_string(jinja *j, const call *c) {
    return tr_jinja_str(j, c->self);
}

static value filter_safe(jinja *j, const call *c) {
    value text = tr_jinja_str(j, c->self);
    text.safe = true;
    return text;
}

static value filter_escape(jinja *j, const call *c) {
    value v = c->self;
    v.safe = v.safe && !c->variant;
    return tr_jinja_escape(j, v);
}

static value filter_default(jinja *j, const call *c) {
    (void)j;
    if (c->self.kind != V_UNDEFINED && (!tr_jinja_is_true(c->at[1]) || tr_jinja_is_true(c->self)))
        return c->self;
    return c->at[0].kind == V_ABSENT ? make_string(tr_text_of("")) : c->at[0];
}

static value filter_attr(jinja *j, const call *c) {
    return tr_jinja_own_attribute(j, c->self, tr_jinja_need_string(j, c->name, c->at[0]));
}

static value filter_like_method(jinja *j, const call *c) {
    return tr_jinja_call_method(j, c->name, tr_jinja_str(j, c->self), NULL, 0);
}

static value filter_trim(jinja *j, const call *c) {
    return tr_jinja_call_method(j, "strip", tr_jinja_str(j, c->self), c->at, 1);
}

static value filter_center(jinja *j, const call *c) {
    value width = make_integer(integer_or(j, c, 0, 80));
    return tr_jinja_call_method(j, "center", tr_jinja_str(j, c->self), &width, 1);
}

static value filter_replace(jinja *j, const call *c) {
    value text = make_string(text_of(tr_jinja_str(j, c->self)));
    value items[] = {tr_jinja_str(j, c->at[0]), tr_jinja_str(j, c->at[1]), c->at[2]};
    return tr_jinja_call_method(j, "replace", text, items, is_given(c->at[2]) ? 3 : 2);
}

static value filter_format(jinja *j, const call *c) {
    if (c->args->count && c->args->named)
        return FAIL(j, "format takes positional or named arguments, but not both");
    value operand = c->args->named ? (value){.kind = V_DICT, .dict = c->args->named}
                                   : make_sequence(V_TUPLE, c->args->items, c->args->count);
    return tr_jinja_format_percent(j, tr_jinja_str(j, c->self), operand);
}

/* Unlike the method, starts a word only after a space, a hyphen or an opening bracket. */
static value filter_title(jinja *j, const call *c) {
    tr_text text = text_of(tr_jinja_str(j, c->self));
    size_t mark = j->text.size;
    for (size_t at = 0, word = 0; at < text.size && !j->failed;) {
        uint32_t character = tr_jinja_read(text, &at);
        if (at == text.size || tr_jinja_is_space(character) || is_one_of((int)character, "-({[<")) {
            tr_jinja_put_cased(j, cut(text, word, at), UPPER, LOWER);
            word = at;
        }
    }
    return take_string(j, mark);
}

static value filter_wordcount(jinja *j, const call *c) {
    tr_text text = text_of(tr_jinja_str(j, c->self));
    int64_t count = 0;
    bool in_word = false;
    for (size_t at = 0; (at = skip_guards(text, at)) < text.size && tr_jinja_spend(j, 1);) {
        uint32_t character = tr_jinja_read(text, &at);
        bool was_in_word = in_word;
        in_word = character == '_' || tr_jinja_is_letter(character) || tr_jinja_is_digit(character);
        count += in_word && !was_in_word;
    }
    return make_integer(count);
}

static value filter_indent(jinja *j, const call *c) {
    value width = c->at[0].kind == V_ABSENT ? make_integer(4) : c->at[0];
    if (width.kind != V_STRING)
        width = tr_jinja_operate(j, MULTIPLY, make_string(tr_text_of(" ")), width);
    tr_text indent = tr_jinja_need_string(j, c->name, width);
    tr_jinja_need_string(j, c->name, c->self);
    value ended = tr_jinja_operate(j, ADD, c->self, make_string(tr_text_of("\n")));
    size_t mark = j->text.size;
    bool first = true;
    for (tr_text rest = text_of(ended); rest.size && !j->failed; first = false) {
        tr_text line = tr_jinja_next_line(j, &rest);
        put(j, first ? "" : "\n");
        if (first ? tr_jinja_is_true(c->at[1]) : !is_empty(line) || tr_jinja_is_true(c->at[2]))
            tr_jinja_put(j, indent);
        tr_jinja_put(j, line);
    }
    return make_markup(tr_jinja_take(j, mark), c->self.safe);
}

static value filter_truncate(jinja *j, const call *c) {
    value end = c->at[2].kind == V_ABSENT ? make_string(tr_text_of("...")) : c->at[2];
    int64_t most = integer_or(j, c, 0, 255), end_length = (int64_t)tr_jinja_length(j, end);
    int64_t leeway = is_given(c->at[3]) ? integer_or(j, c, 3, 0) : 5;
    if (most < end_length || leeway < 0)
        return FAIL(j, "truncate needs a length that holds its ending, and no negative leeway");
    if ((int64_t)tr_jinja_length(j, c->self) - most <= leeway)
        return c->self;
    value kept = tr_jinja_slice(j, c->self, NONE, make_integer(most - end_length), NONE);
    span space;
    if (!tr_jinja_is_true(c->at[1]) &&
        tr_jinja_find(j, tr_jinja_need_string(j, c->name, kept), tr_text_of(" "), RIGHT, &space))
        kept.size = (uint32_t)space.start;
    return tr_jinja_operate(j, ADD, kept, end);
}

const builtin tr_jinja_text_filters[] = {
    {"string", filter_string, "", 0},
    {"safe", filter_safe, "", 0},
    {"escape", filter_escape, "", false},
    {"e", filter_escape, "", false},
    {"forceescape", filter_escape, "", true},
    {"default", filter_default, "default_value? boolean?", 0},
    {"d", filter_default, "default_value? boolean?", 0},
    {"attr", filter_attr, "name", 0},
    {"tojson", tr_jinja_tojson, "ensure_ascii? indent? separators? sort_keys?", 0},
    {"lower", filter_like_method, "", 0},
    {"upper", filter_like_method, "", 0},
    {"capitalize", filter_like_method, "", 0},
    {"title", filter_title, "", 0},
    {"trim", filter_trim, "chars?", 0},
    {"center", filter_center, "width?", 0},
    {"replace", filter_replace, "old new count?", 0},
    {"format", filter_format, NULL, 0},
    {"wordcount", filter_wordcount, "", 0},
    {"indent", filter_indent, "width? first? blank?", 0},
    {"truncate", filter_truncate, "length? killwords? end? leeway?", 0},
    {0},
};
