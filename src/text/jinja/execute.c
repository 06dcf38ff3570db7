/* Executes statements. */
#include "text/jinja/interpreter.h"

/* The parser bounds how deeply targets nest. */
void tr_jinja_assign(jinja *j, const node *target, value v) {
    if (target->kind == N_NAME) {
        tr_jinja_define(j, text_of(target->constant), v);
    } else if (target->kind == N_ATTRIBUTE) {
        value owner = tr_jinja_evaluate(j, target->a);
        if (owner.kind != V_NAMESPACE)
            tr_jinja_mismatch(j, "setting an attribute", "a namespace", owner);
        if (tr_jinja_check_namespace_key(j, target->constant))
            tr_jinja_store(j, owner.dict, target->constant, v);
    } else if (tr_jinja_enter(j)) {
        value sequence = tr_jinja_iterate(j, v);
        size_t count = 0;
        for (const node *part = target->a; part; part = part->next, count++)
            if (count < sequence.size)
                tr_jinja_assign(j, part, item_at(sequence, count));
        if (count != sequence.size)
            tr_jinja_fail(j, "expected %zu values to unpack, but got %u", count,
                          (unsigned)sequence.size);
        leave(j);
    }
}

static void execute_if(jinja *j, const node *n) {
    while (!tr_jinja_is_true(tr_jinja_evaluate(j, n->a))) {
        n = n->c;
        if (!is_elif(n)) {
            tr_jinja_execute(j, n);
            return;
        }
    }
    tr_jinja_execute(j, n->b);
}

static void execute_with(jinja *j, const node *n) {
    list_builder values = {0};
    for (const node *setting = n->a; setting; setting = setting->next)
        tr_jinja_push(j, &values, tr_jinja_evaluate(j, setting->b));
    if (!tr_jinja_open_scope(j, tr_jinja_current_scope(j)))
        return;
    const node *setting = n->a;
    for (size_t i = 0; setting && i < values.count; i++, setting = setting->next)
        tr_jinja_assign(j, setting->a, values.items[i]);
    tr_jinja_execute(j, n->b);
    tr_jinja_close_scope(j);
}

/* A break inside a captured block abandons the statement around it. */
static void execute_print_or_set(jinja *j, const node *n) {
    value v = tr_jinja_evaluate(j, n->kind == N_SET ? n->b : n->a);
    if (j->variables->flow != FLOW_NEXT)
        return;
    if (n->kind == N_SET)
        tr_jinja_assign(j, n->a, v);
    else
        tr_jinja_put_str(j, v);
}

void tr_jinja_execute(jinja *j, const node *statements) {
    if (!statements || !tr_jinja_enter(j))
        return;
    for (const node *n = statements; n && !j->failed && j->variables->flow == FLOW_NEXT;
         n = n->next) {
        switch (n->kind) {
        case N_LITERAL: tr_jinja_put(j, text_of(n->constant)); break;
        case N_IF: execute_if(j, n); break;
        case N_FOR: tr_jinja_run_loop(j, n); break;
        case N_WITH: execute_with(j, n); break;
        case N_BREAK: j->variables->flow = FLOW_BREAK; break;
        case N_CONTINUE: j->variables->flow = FLOW_CONTINUE; break;
        default: execute_print_or_set(j, n);
        }
    }
    leave(j);
}

void tr_jinja_execute_in_scope(jinja *j, const node *statements) {
    if (tr_jinja_open_scope(j, tr_jinja_current_scope(j))) {
        tr_jinja_execute(j, statements);
        tr_jinja_close_scope(j);
    }
}
