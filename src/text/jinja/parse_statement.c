/* Parses statements. Most block forms become a plain statement around an N_CAPTURE or N_FUNCTION.
 */
#include "text/jinja/builtins.h"
#include "text/jinja/parser.h"

static node *parse_statements(parser *p);

static void close_tag(parser *p, token_kind closer) {
    if (p->token.kind == closer)
        tr_jinja_advance(p);
    else
        tr_jinja_unexpected(p, closer == T_CLOSE_BLOCK ? "%}" : "}}");
}

/* From the end of the opening tag to the word that starts the closing one. */
static node *parse_body(parser *p) {
    tr_jinja_accept(p, ":");
    close_tag(p, T_CLOSE_BLOCK);
    return parse_statements(p);
}

/* Like Jinja, forgives a missing filter under an `if` until it runs, but not in a new scope. */
static node *check_filters(parser *p, node *statements, const node *unknown_outside) {
    if (p->unknown)
        tr_jinja_unknown_filter(p->j, p->unknown->line, text_of(p->unknown->constant));
    p->unknown = unknown_outside;
    return statements;
}

static node *parse_scope(parser *p, bool in_loop) {
    const node *unknown = p->unknown;
    bool was_in_loop = p->in_loop;
    p->unknown = NULL;
    p->in_loop = in_loop;
    node *statements = parse_body(p);
    p->in_loop = was_in_loop;
    return check_filters(p, statements, unknown);
}

static void parse_body_noting_uses(parser *p, node *n) {
    unsigned outer_uses = p->uses;
    p->uses = 0;
    n->b = parse_scope(p, n->kind == N_FOR);
    n->variant = (uint8_t)p->uses;
    p->uses |= outer_uses;
}

static node *parse_target(parser *p) {
    if (!tr_jinja_accept(p, "(")) {
        node *name = tr_jinja_parse_name(p, N_NAME, NULL);
        return tr_jinja_accept(p, ".") ? tr_jinja_parse_name(p, N_ATTRIBUTE, name) : name;
    }
    if (!tr_jinja_enter(p->j))
        return &p->spare;
    node *n = tr_jinja_parse_tuple(p, parse_target);
    tr_jinja_expect(p, ")");
    leave(p->j);
    return n;
}

static node *parse_if(parser *p) {
    const node *unknown = p->unknown;
    node *first = NULL, **rest = &first;
    do {
        node *n = tr_jinja_node(p, N_IF, tr_jinja_parse_tuple(p, tr_jinja_parse_or));
        n->b = parse_body(p);
        *rest = n;
        rest = &n->c;
    } while (tr_jinja_accept(p, "elif"));
    if (tr_jinja_accept(p, "else"))
        *rest = parse_body(p);
    tr_jinja_expect(p, "endif");
    p->unknown = unknown;
    return first;
}

static node *parse_for(parser *p) {
    node *each = tr_jinja_node(p, N_EACH, tr_jinja_parse_tuple(p, parse_target));
    node *n = tr_jinja_node(p, N_FOR, each);
    tr_jinja_expect(p, "in");
    each->b = tr_jinja_parse_tuple(p, tr_jinja_parse_or);
    each->c = tr_jinja_accept(p, "if") ? tr_jinja_parse_expression(p) : NULL;
    each->variant = tr_jinja_accept(p, "recursive");
    parse_body_noting_uses(p, n);
    if (tr_jinja_accept(p, "else"))
        n->c = parse_scope(p, p->in_loop && !each->variant);
    tr_jinja_expect(p, "endfor");
    return n;
}

static node *parse_filtered_block(parser *p, bool starts_with_filter, const char *end) {
    node *capture = tr_jinja_node(p, N_CAPTURE, NULL);
    node *n = starts_with_filter ? tr_jinja_parse_filter(p, capture) : capture;
    while (tr_jinja_accept(p, "|"))
        n = tr_jinja_parse_filter(p, n);
    capture->a = parse_scope(p, p->in_loop);
    tr_jinja_expect(p, end);
    return n;
}

static node *parse_filter_block(parser *p) {
    return tr_jinja_node(p, N_PRINT, parse_filtered_block(p, true, "endfilter"));
}

static node *parse_set(parser *p) {
    node *n = tr_jinja_node(p, N_SET, tr_jinja_parse_tuple(p, parse_target));
    n->b = tr_jinja_accept(p, "=") ? tr_jinja_parse_tuple(p, tr_jinja_parse_expression)
                                   : parse_filtered_block(p, false, "endset");
    return n;
}

static node *parse_with(parser *p) {
    chain settings = {0};
    while (p->token.kind != T_CLOSE_BLOCK && !p->j->failed) {
        if (settings.first)
            tr_jinja_expect(p, ",");
        node *setting = tr_jinja_node(p, N_SET, tr_jinja_parse_tuple(p, parse_target));
        tr_jinja_expect(p, "=");
        setting->b = tr_jinja_parse_expression(p);
        append(&settings, setting);
    }
    node *n = tr_jinja_node(p, N_WITH, settings.first);
    n->b = parse_scope(p, p->in_loop);
    tr_jinja_expect(p, "endwith");
    return n;
}

static node *parse_parameters(parser *p) {
    chain parameters = {0};
    tr_jinja_expect(p, "(");
    while (!tr_jinja_accept(p, ")") && !p->j->failed) {
        if (parameters.first)
            tr_jinja_expect(p, ",");
        node *parameter = tr_jinja_parse_name(p, N_NAME, NULL);
        if (tr_jinja_accept(p, "="))
            parameter->a = tr_jinja_parse_expression(p);
        else if (parameters.last && parameters.last->a)
            tr_jinja_unexpected(p, "a default value");
        append(&parameters, parameter);
    }
    return parameters.first;
}

static node *parse_macro(parser *p) {
    node *n = tr_jinja_node(p, N_SET, tr_jinja_parse_name(p, N_NAME, NULL));
    node *function = tr_jinja_node(p, N_FUNCTION, parse_parameters(p));
    function->constant = p->j->failed ? NOTHING : n->a->constant;
    n->b = function;
    parse_body_noting_uses(p, function);
    tr_jinja_expect(p, "endmacro");
    return n;
}

static node *parse_call_block(parser *p) {
    node *function = tr_jinja_node(p, N_FUNCTION, is_at(p, "(") ? parse_parameters(p) : NULL);
    node *keyword = tr_jinja_node(p, N_KEYWORD, function);
    function->constant = keyword->constant = make_string(tr_text_of("caller"));
    node *invocation = tr_jinja_parse_expression(p);
    if (invocation->kind != N_CALL)
        tr_jinja_unexpected(p, "a call");
    keyword->next = invocation->b;
    invocation->b = keyword;
    parse_body_noting_uses(p, function);
    tr_jinja_expect(p, "endcall");
    return tr_jinja_node(p, N_PRINT, invocation);
}

/* transformers uses this tag to find the assistant's text, and renders it as a scope. */
static node *parse_generation(parser *p) {
    node *n = tr_jinja_node(p, N_WITH, NULL);
    n->b = parse_scope(p, false);
    tr_jinja_expect(p, "endgeneration");
    return n;
}

static node *parse_tag(parser *p) {
    static const struct {
        const char *name;
        node *(*parse)(parser *);
    } tags[] = {{"if", parse_if},
                {"for", parse_for},
                {"set", parse_set},
                {"with", parse_with},
                {"macro", parse_macro},
                {"call", parse_call_block},
                {"filter", parse_filter_block},
                {"generation", parse_generation}};
    for (size_t i = 0; i < TR_COUNT(tags); i++)
        if (tr_jinja_accept(p, tags[i].name))
            return tags[i].parse(p);
    if (!is_at(p, "break") && !is_at(p, "continue"))
        tr_jinja_fail(p->j, "the tag '%.*s' is not supported", TR_QUOTE(p->token.text));
    else if (!p->in_loop)
        tr_jinja_fail(p->j, "'%.*s' is outside a loop", TR_QUOTE(p->token.text));
    node *n = tr_jinja_node(p, is_at(p, "break") ? N_BREAK : N_CONTINUE, NULL);
    tr_jinja_advance(p);
    return n;
}

static bool ends_body(const parser *p) {
    return is_at(p, "elif") || is_at(p, "else") ||
           tr_text_starts_with(p->token.text, tr_text_of("end"));
}

static node *parse_statements(parser *p) {
    chain statements = {0};
    if (!tr_jinja_enter(p->j))
        return NULL;
    while (p->token.kind != T_END) {
        token_kind opener = p->token.kind;
        node *n = opener == T_OPEN_BLOCK ? NULL : tr_jinja_node(p, N_LITERAL, NULL);
        if (opener == T_TEXT)
            n->constant = make_string(p->token.text);
        tr_jinja_advance(p);
        if (opener == T_OPEN_PRINT) {
            n->kind = N_PRINT;
            n->a = tr_jinja_parse_tuple(p, tr_jinja_parse_expression);
            close_tag(p, T_CLOSE_PRINT);
        } else if (opener == T_OPEN_BLOCK) {
            if (ends_body(p))
                break;
            n = parse_tag(p);
            close_tag(p, T_CLOSE_BLOCK);
        }
        append(&statements, n);
    }
    leave(p->j);
    return statements.first;
}

node *tr_jinja_parse(jinja *j, tr_text source) {
    parser p = {.j = j, .lexer = tr_jinja_lexer(j, source)};
    tr_jinja_advance(&p);
    node *statements = check_filters(&p, parse_statements(&p), NULL);
    if (p.token.kind != T_END)
        tr_jinja_fail(j, "'%.*s' belongs to no open block", TR_QUOTE(p.token.text));
    return j->failed ? NULL : statements;
}
