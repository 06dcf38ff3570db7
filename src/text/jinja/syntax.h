/* The tree that a template is parsed into. */
#ifndef TR_JINJA_SYNTAX_H
#define TR_JINJA_SYNTAX_H

#include "text/jinja/value.h"

/* Plurals are chains, linked by `next`. */
typedef enum node_kind {
    N_LITERAL,     /* constant; as a statement, text */
    N_NAME,        /* constant; among parameters, a: default */
    N_LIST,        /* a: items */
    N_TUPLE,       /* a: items */
    N_DICT,        /* a: keys and values in turn */
    N_ATTRIBUTE,   /* a.constant */
    N_ITEM,        /* a[b] */
    N_SLICE,       /* a[b], where b is three bounds */
    N_CALL,        /* a(b) */
    N_FILTER,      /* a|builtin(b); a test is a filter that gives a bool */
    N_CAPTURE,     /* the output of the statements a */
    N_NOT,         /* not a */
    N_SIGN,        /* variant a, with an operation */
    N_ARITHMETIC,  /* a, then each of the N_OPERANDs b */
    N_COMPARISON,  /* a, then each of the N_OPERANDs b */
    N_OPERAND,     /* variant a, with an operation or a comparison */
    N_AND,         /* a: operands */
    N_OR,          /* a: operands */
    N_CONDITIONAL, /* b if a else c */
    N_KEYWORD,     /* constant=a, among arguments */
    N_SPREAD,      /* *a, or **a if variant, among arguments */
    N_FUNCTION,    /* a macro named constant, with parameters a and statements b */

    N_PRINT, /* a */
    N_IF,    /* if a, statements b; else statements c */
    N_FOR,   /* the N_EACH a, statements b; else statements c */
    N_EACH,  /* a in b if c; recursive if variant */
    N_SET,   /* a = b */
    N_WITH,  /* the N_SETs a, statements b */
    N_BREAK,
    N_CONTINUE
} node_kind;

/* A comparison is a set of orderings, or one of these. */
enum { IS_EQUAL = 16, IS_UNEQUAL, IS_IN, IS_NOT_IN };

/* The variant of an N_FUNCTION or N_FOR: which special names its body reads. */
enum { USES_VARARGS = 1, USES_KWARGS = 2, USES_CALLER = 4, USES_LOOP = 8 };

typedef struct node {
    uint8_t kind, variant;
    uint32_t line;
    struct node *a, *b, *c, *next;
    const struct builtin *builtin; /* NULL for a filter that does not exist */
    value constant;
} node;

/* Whether the else branch of an N_IF is nothing but another, which a loop can then follow. */
static inline bool is_elif(const node *branch) {
    return branch && branch->kind == N_IF && !branch->next;
}

/* Returns the statements, which may point into `source`. */
node *tr_jinja_parse(jinja *j, tr_text source);

#endif
