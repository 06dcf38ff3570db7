/* Runs the tree: variables, expressions, statements, loops and macros. */
#ifndef TR_JINJA_INTERPRETER_H
#define TR_JINJA_INTERPRETER_H

#include "text/jinja/builtins.h"
#include "text/jinja/syntax.h"

/* Scopes open and close as a stack, and each has a number that is never used again. */
typedef struct scope_id {
    size_t level;
    uint64_t number;
} scope_id;

typedef enum flow { FLOW_NEXT, FLOW_BREAK, FLOW_CONTINUE } flow;

typedef struct variables {
    const dict *given;
    struct binding *bindings;
    size_t binding_count, binding_capacity;
    struct scope *scopes;
    size_t scope_count, scope_capacity;
    uint64_t scopes_opened;
    flow flow;
} variables;

typedef struct macro {
    const node *definition;
    scope_id home;
} macro;

/* scope.c. A new scope sees the names of `parent`. Close it only after a true result. */
scope_id tr_jinja_current_scope(const jinja *j);
bool tr_jinja_open_scope(jinja *j, scope_id parent);
void tr_jinja_close_scope(jinja *j);
void tr_jinja_define(jinja *j, tr_text name, value bound);
value tr_jinja_resolve(jinja *j, tr_text name);

/* shadow.c */
void tr_jinja_shadow_names(jinja *j, node **statements);

/* evaluate.c */
value tr_jinja_evaluate(jinja *j, const node *n);

/* execute.c */
void tr_jinja_execute(jinja *j, const node *statements);
void tr_jinja_execute_in_scope(jinja *j, const node *statements);
void tr_jinja_assign(jinja *j, const node *target, value v);

/* loop.c */
void tr_jinja_run_loop(jinja *j, const node *statement);
value tr_jinja_loop_attribute(jinja *j, struct loop *l, tr_text name);
value tr_jinja_recurse(jinja *j, const struct loop *l, const arguments *args);

/* macro.c */
value tr_jinja_call_macro(jinja *j, const macro *m, const arguments *args);

#endif
