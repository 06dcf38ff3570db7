/* What the parsers of expressions and of statements share. After a failure the current token is
 * T_END, which ends every loop, and new nodes are a spare that nobody reads. */
#ifndef TR_JINJA_PARSER_H
#define TR_JINJA_PARSER_H

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

typedef struct parser {
    jinja *j;
    lexer lexer;
    token token;
    node spare;
    const node *unknown; /* the first missing filter or test that no condition shields */
    unsigned uses;       /* USES_*, in the macro or loop being parsed */
    bool in_loop;
} parser;

/* Appends to a list of nodes. Start one as {0}. */
typedef struct chain {
    node *first, *last;
} chain;

static inline void append(chain *nodes, node *n) {
    *(nodes->last ? &nodes->last->next : &nodes->first) = n;
    nodes->last = n;
}

static inline bool is_at(const parser *p, const char *spelling) {
    return (p->token.kind == T_NAME || p->token.kind == T_SYMBOL) &&
           p->token.text.data[0] == spelling[0] && tr_text_is(p->token.text, spelling);
}

void tr_jinja_advance(parser *p);
bool tr_jinja_accept(parser *p, const char *spelling);
void tr_jinja_expect(parser *p, const char *spelling);
void tr_jinja_unexpected(parser *p, const char *expected);
node *tr_jinja_node(parser *p, node_kind kind, node *a);
node *tr_jinja_parse_name(parser *p, node_kind kind, node *a);

node *tr_jinja_parse_expression(parser *p);
node *tr_jinja_parse_or(parser *p); /* stops before an `if` */

/* One `element`, or a tuple of them if there is a comma. */
node *tr_jinja_parse_tuple(parser *p, node *(*element)(parser *));

/* One filter, from its name on. */
node *tr_jinja_parse_filter(parser *p, node *subject);

#endif
