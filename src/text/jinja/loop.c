/* For loops, and their `loop` variable. */
#include "text/jinja/interpreter.h"

/* A condition is tested only when the next item is needed, since it may read a namespace that the
 * body changes. */
typedef struct loop {
    const node *statement;
    scope_id home;
    value source;
    size_t tested;
    list_builder passed;
    size_t index, depth;
    value last_seen; /* by loop.changed() */
} loop;

/* Returns how many items are known, which is at least `wanted` if there are so many. */
static size_t look_ahead(jinja *j, loop *l, size_t wanted) {
    const node *each = l->statement->a;
    if (!each->c)
        return l->source.size;
    while (l->passed.count < wanted && l->tested < l->source.size &&
           tr_jinja_open_scope(j, l->home)) {
        value item = item_at(l->source, l->tested++);
        tr_jinja_assign(j, each->a, item);
        if (tr_jinja_is_true(tr_jinja_evaluate(j, each->c)))
            tr_jinja_push(j, &l->passed, item);
        tr_jinja_close_scope(j);
    }
    return l->passed.count;
}

static value loop_item(jinja *j, loop *l, size_t index) {
    if (index >= look_ahead(j, l, index + 1))
        return NOTHING;
    return l->statement->a->c ? l->passed.items[index] : item_at(l->source, index);
}

static void run(jinja *j, const node *statement, scope_id home, value iterable, size_t depth) {
    bool visible = statement->variant & USES_LOOP; /* and so might outlive this call */
    loop local, *l = visible ? JINJA_NEW(j, loop, 1) : &local;
    if (!l)
        return;
    *l = (loop){.statement = statement, .home = home, .depth = depth};
    l->source = tr_jinja_iterate(j, iterable);
    bool completed_one = false; /* Jinja runs the else unless a pass reached the body's end */
    for (size_t i = 0;; i++) {
        value item = loop_item(j, l, i);
        if (item.kind == V_ABSENT || !tr_jinja_open_scope(j, home))
            break;
        l->index = i;
        if (visible)
            tr_jinja_define(j, tr_text_of("loop"), (value){.kind = V_LOOP, .loop = l});
        tr_jinja_assign(j, statement->a->a, item);
        tr_jinja_execute(j, statement->b);
        tr_jinja_close_scope(j);
        flow ending = j->variables->flow;
        j->variables->flow = FLOW_NEXT;
        completed_one |= ending == FLOW_NEXT;
        if (ending == FLOW_BREAK)
            break;
    }
    if (!completed_one && statement->c && tr_jinja_open_scope(j, home)) {
        tr_jinja_execute(j, statement->c);
        tr_jinja_close_scope(j);
    }
}

void tr_jinja_run_loop(jinja *j, const node *statement) {
    run(j, statement, tr_jinja_current_scope(j), tr_jinja_evaluate(j, statement->a->b), 0);
}

value tr_jinja_recurse(jinja *j, const loop *l, const arguments *args) {
    if (!l->statement->a->variant || args->count != 1 || args->named)
        return FAIL(j, "loop() takes one argument, in a loop that is marked recursive");
    size_t mark = j->text.size;
    run(j, l->statement, l->home, args->items[0], l->depth + 1);
    return take_string(j, mark);
}

value tr_jinja_loop_attribute(jinja *j, loop *l, tr_text name) {
    size_t from_one = !tr_text_ends_with(name, tr_text_of("0")), index = l->index;
    tr_text stem = cut(name, 0, name.size - !from_one);
    if (tr_text_is(stem, "index"))
        return make_integer((int64_t)(index + from_one));
    if (tr_text_is(name, "first"))
        return make_bool(index == 0);
    if (tr_text_is(name, "last"))
        return make_bool(look_ahead(j, l, index + 2) == index + 1);
    if (tr_text_is(name, "length"))
        return make_integer((int64_t)look_ahead(j, l, SIZE_MAX));
    if (tr_text_is(stem, "revindex"))
        return make_integer((int64_t)(look_ahead(j, l, SIZE_MAX) - index - 1 + from_one));
    if (tr_text_is(stem, "depth"))
        return make_integer((int64_t)(l->depth + from_one));
    if (tr_text_is(name, "previtem") && index)
        return loop_item(j, l, index - 1);
    return tr_text_is(name, "nextitem") ? loop_item(j, l, index + 1) : NOTHING;
}

static value loop_cycle(jinja *j, const call *c) {
    if (!c->args->count)
        return FAIL(j, "loop.cycle() needs an argument");
    return c->args->items[c->self.loop->index % c->args->count];
}

static value loop_changed(jinja *j, const call *c) {
    value seen = tr_jinja_rest(j, c->args, 0);
    bool changed = !tr_jinja_equal(j, seen, c->self.loop->last_seen);
    c->self.loop->last_seen = seen;
    return make_bool(changed);
}

const builtin tr_jinja_loop_methods[] = {
    {"cycle", loop_cycle, NULL, 0}, {"changed", loop_changed, NULL, 0}, {0}};
