/* Parses expressions, with Jinja's precedence, which is not quite Python's. */
#include "text/jinja/builtins.h"
#include "text/jinja/parser.h"

void tr_jinja_advance(parser *p) {
    p->token = tr_jinja_next_token(&p->lexer);
}

bool tr_jinja_accept(parser *p, const char *spelling) {
    if (!is_at(p, spelling))
        return false;
    tr_jinja_advance(p);
    return true;
}

void tr_jinja_unexpected(parser *p, const char *expected) {
    if (p->token.kind == T_END)
        tr_jinja_fail(p->j, "expected %s, but the template ends", expected);
    else
        tr_jinja_fail(p->j, "expected %s, but found %.*s", expected,
                      TR_QUOTE(tr_jinja_strip(p->j, p->token.text, NULL, RIGHT)));
    tr_jinja_advance(p);
}

void tr_jinja_expect(parser *p, const char *spelling) {
    if (!tr_jinja_accept(p, spelling))
        tr_jinja_unexpected(p, spelling);
}

node *tr_jinja_node(parser *p, node_kind kind, node *a) {
    node *n = JINJA_NEW(p->j, node, 1);
    if (!n) {
        n = &p->spare;
        p->token.kind = T_END;
    }
    *n = (node){.kind = (uint8_t)kind, .line = p->token.line, .a = a};
    return n;
}

node *tr_jinja_parse_name(parser *p, node_kind kind, node *a) {
    node *n = tr_jinja_node(p, kind, a);
    if (p->token.kind != T_NAME)
        tr_jinja_unexpected(p, "a name");
    n->constant = make_string(p->token.text);
    tr_jinja_advance(p);
    return n;
}

static bool next_is(const parser *p, const char *spelling) {
    lexer ahead = p->lexer;
    token next = tr_jinja_next_token(&ahead);
    return next.kind != T_LITERAL && tr_text_is(next.text, spelling);
}

static node *literal(parser *p, value constant) {
    node *n = tr_jinja_node(p, N_LITERAL, NULL);
    n->constant = constant;
    return n;
}

/* Builds a list of constants once, so that `role in ['a', 'b']` costs no memory in a loop. */
static node *array(parser *p, node_kind kind, node *items) {
    size_t count = 0;
    for (const node *item = items; item && !p->j->failed; item = item->next, count++)
        if (item->kind != N_LITERAL)
            return tr_jinja_node(p, kind, items);
    value *constants = JINJA_NEW(p->j, value, count);
    for (size_t i = 0; constants && items; i++, items = items->next)
        constants[i] = items->constant;
    return literal(p, make_sequence(kind == N_LIST ? V_LIST : V_TUPLE, constants, count));
}

/* Whether another item follows in a bracketed list, which may end with a comma. */
static bool has_more(parser *p, const chain *items, const char *closer) {
    if (items->first && !is_at(p, closer) && !tr_jinja_accept(p, ","))
        tr_jinja_unexpected(p, closer);
    return !tr_jinja_accept(p, closer) && !p->j->failed;
}

node *tr_jinja_parse_tuple(parser *p, node *(*element)(parser *)) {
    chain items = {0};
    append(&items, element(p));
    if (!is_at(p, ","))
        return items.first;
    while (tr_jinja_accept(p, ",") && !is_at(p, ")") && !is_at(p, "in") &&
           p->token.kind != T_CLOSE_BLOCK && p->token.kind != T_CLOSE_PRINT)
        append(&items, element(p));
    return array(p, N_TUPLE, items.first);
}

static node *parse_word(parser *p) {
    if (tr_jinja_accept(p, "true") || tr_jinja_accept(p, "True"))
        return literal(p, make_bool(true));
    if (tr_jinja_accept(p, "false") || tr_jinja_accept(p, "False"))
        return literal(p, make_bool(false));
    if (tr_jinja_accept(p, "none") || tr_jinja_accept(p, "None"))
        return literal(p, NONE);
    p->uses |= is_at(p, "varargs")  ? USES_VARARGS
               : is_at(p, "kwargs") ? USES_KWARGS
               : is_at(p, "caller") ? USES_CALLER
               : is_at(p, "loop")   ? USES_LOOP
                                    : 0;
    return tr_jinja_parse_name(p, N_NAME, NULL);
}

static node *parse_literal(parser *p) {
    node *n = literal(p, p->token.literal);
    tr_jinja_advance(p);
    while (n->constant.kind == V_STRING && p->token.literal.kind == V_STRING) {
        n->constant = tr_jinja_operate(p->j, ADD, n->constant, p->token.literal);
        tr_jinja_advance(p);
    }
    return n;
}

static node *parse_primary(parser *p) {
    chain items = {0};
    if (p->token.kind == T_NAME)
        return parse_word(p);
    if (p->token.kind == T_LITERAL)
        return parse_literal(p);
    if (tr_jinja_accept(p, "(")) {
        node *n = is_at(p, ")") ? array(p, N_TUPLE, NULL)
                                : tr_jinja_parse_tuple(p, tr_jinja_parse_expression);
        tr_jinja_expect(p, ")");
        return n;
    }
    if (tr_jinja_accept(p, "[")) {
        while (has_more(p, &items, "]"))
            append(&items, tr_jinja_parse_expression(p));
        return array(p, N_LIST, items.first);
    }
    if (!tr_jinja_accept(p, "{"))
        tr_jinja_unexpected(p, "an expression");
    while (has_more(p, &items, "}")) {
        append(&items, tr_jinja_parse_expression(p));
        tr_jinja_expect(p, ":");
        append(&items, tr_jinja_parse_expression(p));
    }
    return tr_jinja_node(p, N_DICT, items.first);
}

/* From after the opening bracket. */
static node *parse_arguments(parser *p) {
    chain list = {0};
    bool named = false;
    while (has_more(p, &list, ")")) {
        node *n = NULL;
        if (is_at(p, "*") || is_at(p, "**")) {
            n = tr_jinja_node(p, N_SPREAD, NULL);
            n->variant = is_at(p, "**");
        } else if (p->token.kind == T_NAME && next_is(p, "=")) {
            n = tr_jinja_parse_name(p, N_KEYWORD, NULL);
            named = true;
        } else if (named) {
            tr_jinja_unexpected(p, "another named argument");
        }
        if (n) {
            tr_jinja_advance(p);
            n->a = tr_jinja_parse_expression(p);
        }
        append(&list, n ? n : tr_jinja_parse_expression(p));
    }
    return list.first;
}

static node *parse_call(parser *p, node *callee) {
    node *n = tr_jinja_node(p, N_CALL, callee);
    n->b = parse_arguments(p);
    return n;
}

static node *parse_bound(parser *p) {
    return is_at(p, ":") || is_at(p, "]") ? literal(p, NONE) : tr_jinja_parse_expression(p);
}

static node *parse_subscript(parser *p, node *subject) {
    node *n = tr_jinja_node(p, N_ITEM, subject);
    chain bounds = {0};
    append(&bounds, parse_bound(p));
    if (tr_jinja_accept(p, ":")) {
        n->kind = N_SLICE;
        append(&bounds, parse_bound(p));
        append(&bounds, tr_jinja_accept(p, ":") ? parse_bound(p) : literal(p, NONE));
    }
    n->b = bounds.first;
    tr_jinja_expect(p, "]");
    return n;
}

static node *parse_postfix(parser *p, node *n) {
    for (;;) {
        if (tr_jinja_accept(p, "[")) {
            n = parse_subscript(p, n);
        } else if (tr_jinja_accept(p, "(")) {
            n = parse_call(p, n);
        } else if (!tr_jinja_accept(p, ".")) {
            return n;
        } else if (p->token.literal.kind == V_INTEGER) {
            n = tr_jinja_node(p, N_ITEM, n);
            n->b = parse_literal(p);
        } else {
            n = tr_jinja_parse_name(p, N_ATTRIBUTE, n);
        }
    }
}

static node *parse_builtin(parser *p, node *subject, const builtin *(*find)(tr_text)) {
    node *n = tr_jinja_parse_name(p, N_FILTER, subject);
    n->builtin = find(text_of(n->constant));
    if (!n->builtin && !p->unknown)
        p->unknown = n;
    return n;
}

node *tr_jinja_parse_filter(parser *p, node *subject) {
    node *n = parse_builtin(p, subject, tr_jinja_find_filter);
    if (tr_jinja_accept(p, "("))
        n->b = parse_arguments(p);
    return n;
}

static node *parse_test(parser *p, node *subject) {
    bool negated = tr_jinja_accept(p, "not");
    node *n = parse_builtin(p, subject, tr_jinja_find_test);
    bool has_word =
        p->token.kind == T_NAME && !is_at(p, "else") && !is_at(p, "or") && !is_at(p, "and");
    if (tr_jinja_accept(p, "("))
        n->b = parse_arguments(p);
    else if (has_word || p->token.kind == T_LITERAL || is_at(p, "[") || is_at(p, "{"))
        n->b = parse_postfix(p, parse_primary(p));
    return negated ? tr_jinja_node(p, N_NOT, n) : n;
}

/* A level of the grammar takes a dozen small frames, so it counts as several. */
static node *parse_nested(parser *p, node *(*parse)(parser *)) {
    unsigned depth = p->j->depth;
    for (int i = 0; i < 4; i++)
        tr_jinja_enter(p->j);
    node *n = p->j->failed ? literal(p, NONE) : parse(p);
    p->j->depth = depth;
    return n;
}

static node *parse_signed(parser *p) {
    if (!is_at(p, "-") && !is_at(p, "+"))
        return parse_postfix(p, parse_primary(p));
    node *n = tr_jinja_node(p, N_SIGN, NULL);
    n->variant = is_at(p, "-") ? SUBTRACT : ADD;
    tr_jinja_advance(p);
    n->a = parse_nested(p, parse_signed);
    return n;
}

static node *parse_filtered(parser *p) {
    for (node *n = parse_signed(p);;) {
        if (tr_jinja_accept(p, "|"))
            n = tr_jinja_parse_filter(p, n);
        else if (tr_jinja_accept(p, "is"))
            n = parse_test(p, n);
        else if (tr_jinja_accept(p, "("))
            n = parse_call(p, n);
        else
            return n;
    }
}

enum { COMPARING, ADDING, CONCATENATING, MULTIPLYING, RAISING, TIGHTEST };

/* Takes an operator of this precedence, if one is next. */
static node *parse_operator(parser *p, int level) {
    static const struct {
        char spelling[4];
        uint8_t level, variant;
    } operators[] = {{"==", COMPARING, IS_EQUAL},
                     {"!=", COMPARING, IS_UNEQUAL},
                     {"<", COMPARING, LESS},
                     {"<=", COMPARING, LESS | EQUAL},
                     {">", COMPARING, GREATER},
                     {">=", COMPARING, GREATER | EQUAL},
                     {"in", COMPARING, IS_IN},
                     {"not", COMPARING, IS_NOT_IN},
                     {"+", ADDING, ADD},
                     {"-", ADDING, SUBTRACT},
                     {"~", CONCATENATING, CONCATENATE},
                     {"*", MULTIPLYING, MULTIPLY},
                     {"/", MULTIPLYING, DIVIDE},
                     {"//", MULTIPLYING, FLOOR_DIVIDE},
                     {"%", MULTIPLYING, MODULO},
                     {"**", RAISING, POWER}};
    for (size_t i = 0; i < TR_COUNT(operators); i++) {
        if (operators[i].level != level || !tr_jinja_accept(p, operators[i].spelling))
            continue;
        if (operators[i].variant == IS_NOT_IN)
            tr_jinja_expect(p, "in");
        node *n = tr_jinja_node(p, N_OPERAND, NULL);
        n->variant = operators[i].variant;
        return n;
    }
    return NULL;
}

/* Operands form a chain and not a tree, so that a long sum is not a deep one. */
static node *parse_binary(parser *p, int level) {
    if (level == TIGHTEST)
        return parse_filtered(p);
    node *n = parse_binary(p, level + 1);
    chain operands = {0};
    for (node *operand; (operand = parse_operator(p, level)) != NULL;) {
        operand->a = parse_binary(p, level + 1);
        append(&operands, operand);
    }
    if (operands.first) {
        n = tr_jinja_node(p, level == COMPARING ? N_COMPARISON : N_ARITHMETIC, n);
        n->b = operands.first;
    }
    return n;
}

static node *parse_not(parser *p) {
    if (tr_jinja_accept(p, "not"))
        return tr_jinja_node(p, N_NOT, parse_nested(p, parse_not));
    return parse_binary(p, COMPARING);
}

static node *parse_logic(parser *p, node_kind kind, const char *word, node *(*operand)(parser *)) {
    chain operands = {0};
    do
        append(&operands, operand(p));
    while (tr_jinja_accept(p, word));
    return operands.first == operands.last ? operands.first
                                           : tr_jinja_node(p, kind, operands.first);
}

static node *parse_and(parser *p) {
    return parse_logic(p, N_AND, "and", parse_not);
}

node *tr_jinja_parse_or(parser *p) {
    return parse_logic(p, N_OR, "or", parse_and);
}

static node *parse_conditional(parser *p) {
    const node *unknown = p->unknown;
    node *n = tr_jinja_parse_or(p);
    while (tr_jinja_accept(p, "if")) {
        node *chosen = n;
        n = tr_jinja_node(p, N_CONDITIONAL, tr_jinja_parse_or(p));
        n->b = chosen;
        n->c = tr_jinja_accept(p, "else") ? tr_jinja_parse_expression(p) : NULL;
        p->unknown = unknown;
    }
    return n;
}

node *tr_jinja_parse_expression(parser *p) {
    return parse_nested(p, parse_conditional);
}
