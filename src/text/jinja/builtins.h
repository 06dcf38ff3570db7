/* Filters, tests, methods and global functions, which share one calling convention. */
#ifndef TR_JINJA_BUILTINS_H
#define TR_JINJA_BUILTINS_H

#include "text/jinja/value.h"

/* `items` lasts only as long as the call. */
typedef struct arguments {
    const value *items;
    size_t count;
    dict *named; /* NULL if there are none */
} arguments;

typedef struct call {
    const char *name;
    int variant;
    value self;  /* what is filtered or tested, or a method's object */
    value at[4]; /* one for each parameter, V_ABSENT if it was left out */
    const arguments *args;
} call;

typedef struct builtin {
    const char *name;
    value (*function)(jinja *j, const call *c); /* NULL for a method that the sandbox forbids */
    const char *parameters; /* as in "old new count?"; NULL to take any, through `args` */
    int variant;            /* lets several names share a function */
} builtin;

/* Each ends with a zeroed entry. */
extern const builtin tr_jinja_text_filters[], tr_jinja_number_filters[],
    tr_jinja_sequence_filters[], tr_jinja_tests[], tr_jinja_globals[], tr_jinja_string_methods[],
    tr_jinja_dict_methods[], tr_jinja_list_methods[], tr_jinja_loop_methods[];

const builtin *tr_jinja_find_filter(tr_text name);
const builtin *tr_jinja_find_test(tr_text name);
const builtin *tr_jinja_find_global(tr_text name);
const builtin *tr_jinja_find_method(value self, tr_text name);
value tr_jinja_unknown_filter(jinja *j, uint32_t line, tr_text name);

value tr_jinja_apply(jinja *j, const builtin *b, value self, const arguments *args);
value tr_jinja_bind(jinja *j, const builtin *method, value self);

/* The positional arguments from `first` on, as a tuple. */
value tr_jinja_rest(jinja *j, const arguments *args, size_t first);

/* Calls a string method by name, as most text filters do. */
value tr_jinja_call_method(jinja *j, const char *name, value self, const value *items,
                           size_t count);

static inline int64_t integer_or(jinja *j, const call *c, size_t parameter, int64_t fallback) {
    value v = c->at[parameter];
    return v.kind == V_ABSENT ? fallback : tr_jinja_need_integer(j, c->name, v);
}

/* Whether `a` stands in a relation (syntax.h) to `b`. */
bool tr_jinja_holds(jinja *j, int comparison, value a, value b);

/* As Python's int() and float() read text. They give V_ABSENT for what is no number. */
value tr_jinja_parse_integer(jinja *j, tr_text text, int64_t base);
value tr_jinja_parse_real(jinja *j, tr_text text);

/* 36 or more for what is no digit. */
static inline unsigned digit_value(char c) {
    unsigned letter = (unsigned)((c | 0x20) - 'a');
    return is_ascii_digit(c) ? (unsigned)(c - '0') : letter < 26 ? letter + 10 : 36;
}

value tr_jinja_format_percent(jinja *j, value format, value operand);
value tr_jinja_format_braces(jinja *j, const call *c);
void tr_jinja_put_fixed(jinja *j, double magnitude, int decimals);
value tr_jinja_tojson(jinja *j, const call *c);
value tr_jinja_strftime_now(jinja *j, const call *c);

#endif
