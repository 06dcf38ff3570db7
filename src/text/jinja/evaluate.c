/* Evaluates expressions. */
#include "text/jinja/interpreter.h"

static size_t count_nodes(const node *n) {
    size_t count = 0;
    for (; n; n = n->next)
        count++;
    return count;
}

static value evaluate_literal(jinja *j, const node *n) {
    (void)j;
    return n->constant;
}

static value evaluate_name(jinja *j, const node *n) {
    return tr_jinja_resolve(j, text_of(n->constant));
}

static value evaluate_array(jinja *j, const node *n) {
    size_t count = 0;
    value *items = JINJA_NEW(j, value, count_nodes(n->a));
    for (const node *item = n->a; item && items; item = item->next)
        items[count++] = tr_jinja_evaluate(j, item);
    return make_sequence(n->kind == N_LIST ? V_LIST : V_TUPLE, items, count);
}

static value evaluate_dict(jinja *j, const node *n) {
    value result = tr_jinja_new_dict(j, count_nodes(n->a) / 2);
    for (const node *pair = n->a; pair; pair = pair->next->next) {
        value key = tr_jinja_evaluate(j, pair);
        tr_jinja_store(j, result.dict, key, tr_jinja_evaluate(j, pair->next));
    }
    return result;
}

static value evaluate_attribute(jinja *j, const node *n) {
    return tr_jinja_attribute(j, tr_jinja_evaluate(j, n->a), text_of(n->constant));
}

static value evaluate_item(jinja *j, const node *n) {
    value subject = tr_jinja_evaluate(j, n->a);
    return tr_jinja_item(j, subject, tr_jinja_evaluate(j, n->b));
}

static value evaluate_slice(jinja *j, const node *n) {
    value subject = tr_jinja_evaluate(j, n->a);
    value start = tr_jinja_evaluate(j, n->b);
    value stop = tr_jinja_evaluate(j, n->b->next);
    return tr_jinja_slice(j, subject, start, stop, tr_jinja_evaluate(j, n->b->next->next));
}

static void add_named(jinja *j, arguments *args, value name, value v) {
    tr_text spelling = tr_jinja_need_string(j, "an argument's name", name);
    if (!args->named)
        args->named = tr_jinja_new_dict(j, 2).dict;
    if (tr_jinja_lookup(j, args->named, name))
        tr_jinja_fail(j, "the argument '%.*s' is given twice", TR_QUOTE(spelling));
    tr_jinja_store(j, args->named, name, v);
}

static void spread(jinja *j, const node *n, list_builder *positional, arguments *args) {
    value v = tr_jinja_evaluate(j, n->a);
    if (!n->variant) {
        value sequence = tr_jinja_iterate(j, v);
        for (size_t i = 0; i < sequence.size && tr_jinja_spend(j, 1); i++)
            tr_jinja_push(j, positional, item_at(sequence, i));
    } else if (v.kind != V_DICT) {
        tr_jinja_mismatch(j, "**", "a dict", v);
    } else {
        for (size_t i = 0; i < v.dict->count; i++)
            add_named(j, args, v.dict->pairs[2 * i], v.dict->pairs[2 * i + 1]);
    }
}

#define FEW_ARGUMENTS 4

/* Most calls fit in `few`, which is on the caller's stack, and so leave no garbage. */
static arguments evaluate_arguments(jinja *j, const node *call_node, value few[FEW_ARGUMENTS]) {
    arguments args = {0};
    list_builder positional = {.items = few, .capacity = FEW_ARGUMENTS};
    size_t count = 0;
    for (const node *n = call_node->b; n; n = n->next)
        count += n->kind == N_SPREAD ? FEW_ARGUMENTS + 1 : n->kind != N_KEYWORD;
    if (count > FEW_ARGUMENTS)
        positional = (list_builder){0};
    for (const node *n = call_node->b; n; n = n->next) {
        if (n->kind == N_KEYWORD)
            add_named(j, &args, n->constant, tr_jinja_evaluate(j, n->a));
        else if (n->kind == N_SPREAD)
            spread(j, n, &positional, &args);
        else
            tr_jinja_push(j, &positional, tr_jinja_evaluate(j, n));
    }
    args.items = positional.items;
    args.count = positional.count;
    j->line = call_node->line;
    return args;
}

static value evaluate_call(jinja *j, const node *n) {
    value self = NOTHING, callee, few[FEW_ARGUMENTS];
    const builtin *method = NULL;
    if (n->a->kind == N_ATTRIBUTE) { /* spares binding the method */
        tr_text name = text_of(n->a->constant);
        self = tr_jinja_evaluate(j, n->a->a);
        method = tr_jinja_find_method(self, name);
        callee = method ? NOTHING : tr_jinja_attribute(j, self, name);
    } else {
        callee = tr_jinja_evaluate(j, n->a);
    }
    arguments args = evaluate_arguments(j, n, few);
    if (j->failed)
        return NOTHING;
    if (method)
        return tr_jinja_apply(j, method, self, &args);
    if (callee.kind == V_BUILTIN)
        return tr_jinja_apply(j, callee.builtin, callee.self ? *callee.self : NOTHING, &args);
    if (callee.kind == V_MACRO)
        return tr_jinja_call_macro(j, callee.macro, &args);
    if (callee.kind == V_LOOP)
        return tr_jinja_recurse(j, callee.loop, &args);
    return tr_jinja_mismatch(j, "a call", "a function", callee);
}

static value evaluate_filter(jinja *j, const node *n) {
    value subject = tr_jinja_evaluate(j, n->a), few[FEW_ARGUMENTS];
    arguments args = evaluate_arguments(j, n, few);
    if (!n->builtin)
        return tr_jinja_unknown_filter(j, n->line, text_of(n->constant));
    return tr_jinja_apply(j, n->builtin, subject, &args);
}

static value evaluate_capture(jinja *j, const node *n) {
    size_t mark = j->text.size;
    tr_jinja_execute_in_scope(j, n->a);
    return take_string(j, mark);
}

static value evaluate_not(jinja *j, const node *n) {
    return make_bool(!tr_jinja_is_true(tr_jinja_evaluate(j, n->a)));
}

static value evaluate_sign(jinja *j, const node *n) {
    value v = tr_jinja_evaluate(j, n->a);
    if (!is_number(v))
        return tr_jinja_mismatch(j, "a sign", "a number", v);
    return tr_jinja_operate(j, MULTIPLY, v, make_integer(n->variant == SUBTRACT ? -1 : 1));
}

static value evaluate_arithmetic(jinja *j, const node *n) {
    value result = tr_jinja_evaluate(j, n->a);
    for (const node *operand = n->b; operand; operand = operand->next)
        result = tr_jinja_operate(j, operand->variant, result, tr_jinja_evaluate(j, operand->a));
    return result;
}

static value evaluate_comparison(jinja *j, const node *n) {
    value left = tr_jinja_evaluate(j, n->a);
    for (const node *operand = n->b; operand; operand = operand->next) {
        value right = tr_jinja_evaluate(j, operand->a);
        if (!tr_jinja_holds(j, operand->variant, left, right))
            return make_bool(false);
        left = right;
    }
    return make_bool(true);
}

static value evaluate_logic(jinja *j, const node *n) {
    for (const node *operand = n->a;; operand = operand->next) {
        value v = tr_jinja_evaluate(j, operand);
        if (!operand->next || tr_jinja_is_true(v) == (n->kind == N_OR))
            return v;
    }
}

static value evaluate_conditional(jinja *j, const node *n) {
    const node *chosen = tr_jinja_is_true(tr_jinja_evaluate(j, n->a)) ? n->b : n->c;
    return chosen ? tr_jinja_evaluate(j, chosen) : make_undefined(tr_text_of("an if with no else"));
}

static value evaluate_function(jinja *j, const node *n) {
    macro *m = JINJA_NEW(j, macro, 1);
    if (!m)
        return NOTHING;
    *m = (macro){n, tr_jinja_current_scope(j)};
    return (value){.kind = V_MACRO, .macro = m};
}

/* A table, where a switch would inline every case into one large frame. */
value tr_jinja_evaluate(jinja *j, const node *n) {
    static value (*const evaluators[])(jinja *,
                                       const node *) = {[N_LITERAL] = evaluate_literal,
                                                        [N_NAME] = evaluate_name,
                                                        [N_LIST] = evaluate_array,
                                                        [N_TUPLE] = evaluate_array,
                                                        [N_DICT] = evaluate_dict,
                                                        [N_ATTRIBUTE] = evaluate_attribute,
                                                        [N_ITEM] = evaluate_item,
                                                        [N_SLICE] = evaluate_slice,
                                                        [N_CALL] = evaluate_call,
                                                        [N_FILTER] = evaluate_filter,
                                                        [N_CAPTURE] = evaluate_capture,
                                                        [N_NOT] = evaluate_not,
                                                        [N_SIGN] = evaluate_sign,
                                                        [N_ARITHMETIC] = evaluate_arithmetic,
                                                        [N_COMPARISON] = evaluate_comparison,
                                                        [N_AND] = evaluate_logic,
                                                        [N_OR] = evaluate_logic,
                                                        [N_CONDITIONAL] = evaluate_conditional,
                                                        [N_FUNCTION] = evaluate_function};
    j->line = n->line;
    if (!tr_jinja_enter(j))
        return NOTHING;
    value v = evaluators[n->kind](j, n);
    leave(j);
    return j->failed ? NOTHING : v;
}
