/* Flags, described by tables that both the parser and --help read. */
#ifndef TARE_APPS_COMMON_FLAGS_H
#define TARE_APPS_COMMON_FLAGS_H

#include "common/output.h"

/* One flag as it was typed. */
typedef struct flag_use {
    const struct flag_spec *flag;
    const char *value;
    void *field;
    tr_arena *arena;
} flag_use;

/* Stores the value in the field. The caller puts the flag's name before any error. */
typedef bool flag_parser(const flag_use *use, tare_error *err);

/* A table of these ends with {0}. */
typedef struct flag_spec {
    const char *names; /* spellings, apart by spaces; FLAG_OPERAND takes a bare argument */
    const char *value; /* NULL for none; "a|b" lists choices, and "[a|b]" makes them optional */
    flag_parser *parse;
    size_t offset;      /* of the field, within the group's settings */
    const char *help;   /* NULL leaves the flag out of --help */
    double least, most; /* for numbers */
} flag_spec;

#define FLAG_OPERAND ""

/* A list of these ends with {0}. Where two flags share a spelling, the earlier one has it. */
typedef struct flag_group {
    const char *title; /* NULL leaves the group out of --help */
    const flag_spec *flags;
    size_t offset; /* of the group's settings, within the command's */
} flag_group;

typedef struct text_list {
    const char **items;
    size_t count, capacity;
} text_list;

typedef struct number_list {
    int32_t items[64];
    size_t count;
} number_list;

/* A number, "auto" or "all". As in llama.cpp, -1 is auto and any lower number is all. */
typedef struct given_amount {
    bool is_given;
    int32_t value;
} given_amount;

#define AMOUNT_AUTO (-1)
#define AMOUNT_ALL INT32_MAX

flag_parser flag_set;     /* bool */
flag_parser flag_clear;   /* bool */
flag_parser flag_text;    /* const char * */
flag_parser flag_texts;   /* text_list, an item for each use */
flag_parser flag_choice;  /* int, the index of the choice */
flag_parser flag_integer; /* int32_t */
flag_parser flag_numbers; /* number_list, from "1,2,3" */
flag_parser flag_amount;  /* given_amount */
flag_parser flag_amounts; /* number_list, from "0,8,all" */
flag_parser flag_real;    /* float */
flag_parser flag_double;  /* double */
flag_parser flag_bytes;   /* uint64_t, from "512M" or "1.5GiB" */

/* For the flags of other programs. A refusal gives the flag's help text as its reason. */
flag_parser flag_ignore, flag_refuse;
flag_parser flag_refuse_unless_off; /* lets the table's value through, which means off */

#define FLAG_ANY "[]" /* the value of a flag that is refused, whether or not one follows */

/* Takes the text up to the next separator off the front of `rest`, which ends with NULL data. */
tr_text flag_take_item(tr_text *rest, char separator);

/* As in llama.cpp, an underscore may stand for a dash. */
bool flag_spells(tr_text typed, tr_text name);

/* Fails with TARE_ERROR_ARGUMENT. Stops at -h or --help, and sets `wants_help`. */
bool flags_parse(const flag_group *groups, char **arguments, void *settings, tr_arena *arena,
                 bool *wants_help, tare_error *err);
void flags_print_help(const flag_group *groups, output *out);

/* The flags of llama.cpp that tare has no use for: ignored where they cannot change a result, and
 * refused by name where they would. */
extern const flag_spec llama_flags[];

#endif
