/* Cuts a template into tokens, with trim_blocks and lstrip_blocks on. */
#ifndef TR_JINJA_LEXER_H
#define TR_JINJA_LEXER_H

#include "text/jinja/value.h"

typedef enum token_kind {
    T_END,
    T_TEXT,
    T_OPEN_PRINT,
    T_CLOSE_PRINT,
    T_OPEN_BLOCK,
    T_CLOSE_BLOCK,
    T_NAME,
    T_SYMBOL,
    T_LITERAL
} token_kind;

typedef struct token {
    token_kind kind;
    uint32_t line;
    tr_text text;
    value literal;
} token;

/* A copy of one can look ahead. */
typedef struct lexer {
    jinja *j;
    tr_text source;
    size_t at;
    uint32_t line;
    token_kind closer; /* what ends the open tag; T_END outside one */
    size_t brackets;
} lexer;

lexer tr_jinja_lexer(jinja *j, tr_text source);

/* Gives T_END after any failure. */
token tr_jinja_next_token(lexer *l);

#endif
