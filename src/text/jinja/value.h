/* Python's values, as a template meets them. Only namespaces, generators and loops ever change. */
#ifndef TR_JINJA_VALUE_H
#define TR_JINJA_VALUE_H

#include "base/json.h"
#include "text/jinja/characters.h"

typedef enum value_kind {
    V_ABSENT, /* an argument that was left out, or the result of a failure */
    V_UNDEFINED,
    V_NONE,
    V_BOOL,
    V_INTEGER,
    V_REAL,
    V_STRING,
    V_LIST,
    V_TUPLE,
    V_RANGE,
    V_KEYS, /* these three are views of a dict's pairs */
    V_VALUES,
    V_ITEMS,
    V_DICT,
    V_GENERATOR,
    V_NAMESPACE,
    V_LOOP,
    V_MACRO,
    V_BUILTIN
} value_kind;

typedef struct value {
    uint8_t kind;
    bool safe;     /* a string that Jinja would hold as Markup */
    uint32_t size; /* bytes of a string, items of a sequence */
    union {
        int64_t integer; /* also a bool, and the start of a range */
        double real;
        const char *data; /* a string, or the name that is undefined */
        const struct value *items;
        struct value *remaining; /* the sequence that a generator has yet to give */
        struct dict *dict;       /* also a namespace */
        struct loop *loop;
        const struct macro *macro;
        const struct builtin *builtin;
    };
    union {
        struct room *room; /* the free space around a string or list that was made by joining */
        int64_t step;
        const struct value *self; /* of a method */
    };
} value;

typedef struct dict {
    value *pairs; /* key, value, key, value, in the order of insertion */
    size_t count, capacity;
    uint32_t *slots; /* once it is large: twice `capacity` of pair numbers, from 1 */
} dict;

/* Collects the items of a new list. Start one as {0}. */
typedef struct list_builder {
    value *items;
    size_t count, capacity;
} list_builder;

#define NOTHING ((value){.kind = V_ABSENT})
#define NONE ((value){.kind = V_NONE})

/* For `return FAIL(...)` where a value is due. */
#define FAIL(j, ...) (tr_jinja_fail(j, __VA_ARGS__), NOTHING)

static inline value make_undefined(tr_text name) {
    return (value){.kind = V_UNDEFINED, .size = (uint32_t)name.size, .data = name.data};
}

static inline value make_bool(bool truth) {
    return (value){.kind = V_BOOL, .integer = truth};
}

static inline value make_integer(int64_t integer) {
    return (value){.kind = V_INTEGER, .integer = integer};
}

static inline value make_real(double real) {
    return (value){.kind = V_REAL, .real = real};
}

static inline value make_markup(tr_text text, bool safe) {
    return (value){.kind = V_STRING, .safe = safe, .size = (uint32_t)text.size, .data = text.data};
}

static inline value make_string(tr_text text) {
    return make_markup(text, false);
}

static inline value make_sequence(value_kind kind, const value *items, size_t count) {
    return (value){.kind = (uint8_t)kind, .size = items ? (uint32_t)count : 0, .items = items};
}

static inline value make_list(const list_builder *list) {
    return make_sequence(V_LIST, list->items, list->count);
}

static inline value view_of(value mapping, value_kind view) {
    return make_sequence(view, mapping.dict->pairs, mapping.dict->count);
}

static inline tr_text text_of(value string) {
    return string.size ? (tr_text){string.data, string.size} : tr_text_of("");
}

/* A part of `string`, which can still grow into the same room. */
static inline value with_text(value string, tr_text part) {
    string.data = part.data;
    string.size = (uint32_t)part.size;
    return string;
}

static inline value take_string(jinja *j, size_t mark) {
    return make_string(tr_jinja_take(j, mark));
}

static inline bool is_given(value v) {
    return v.kind != V_ABSENT && v.kind != V_NONE;
}

static inline bool is_whole(value v) {
    return v.kind == V_BOOL || v.kind == V_INTEGER;
}

static inline bool is_number(value v) {
    return is_whole(v) || v.kind == V_REAL;
}

static inline bool is_array(value v) {
    return v.kind == V_LIST || v.kind == V_TUPLE;
}

/* Has `size` items, which item_at gives. */
static inline bool is_sequence(value v) {
    return v.kind >= V_LIST && v.kind <= V_ITEMS;
}

static inline double real_of(value number) {
    return number.kind == V_REAL ? number.real : (double)number.integer;
}

static inline value item_at(value sequence, size_t i) {
    switch (sequence.kind) {
    case V_RANGE:
        return make_integer((int64_t)((uint64_t)sequence.integer + (uint64_t)sequence.step * i));
    case V_KEYS: return sequence.items[2 * i];
    case V_VALUES: return sequence.items[2 * i + 1];
    case V_ITEMS: return make_sequence(V_TUPLE, sequence.items + 2 * i, 2);
    default: return sequence.items[i];
    }
}

/* value.c */
value tr_jinja_from_json(jinja *j, const tr_json *json);
const char *tr_jinja_type_name(value v);
bool tr_jinja_is_true(value v);
void tr_jinja_push(jinja *j, list_builder *list, value item);
value tr_jinja_generator(jinja *j, value sequence);
value tr_jinja_iterate(jinja *j, value v); /* always gives a sequence */
value tr_jinja_to_list(jinja *j, value v);
size_t tr_jinja_length(jinja *j, value v);

/* Fails with "`who` needs `expected`, but got ...". */
value tr_jinja_mismatch(jinja *j, const char *who, const char *expected, value found);
int64_t tr_jinja_need_integer(jinja *j, const char *who, value v);
tr_text tr_jinja_need_string(jinja *j, const char *who, value v);

/* compare.c */
typedef enum ordering { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 } ordering;
bool tr_jinja_equal(jinja *j, value a, value b);
ordering tr_jinja_order(jinja *j, value a, value b);
bool tr_jinja_contains(jinja *j, value container, value item);
bool tr_jinja_is_hashable(jinja *j, value v);
uint64_t tr_jinja_hash(jinja *j, value v);

/* Sorts a sequence stably by another, of keys, and gives a list. */
value tr_jinja_sort(jinja *j, value sequence, value keys, bool descending);

/* dict.c */
value tr_jinja_new_dict(jinja *j, size_t capacity);
const value *tr_jinja_lookup(jinja *j, const dict *d, value key);
void tr_jinja_store(jinja *j, dict *d, value key, value v);

/* operators.c */
typedef enum operation {
    ADD,
    SUBTRACT,
    CONCATENATE,
    MULTIPLY,
    DIVIDE,
    FLOOR_DIVIDE,
    MODULO,
    POWER
} operation;
value tr_jinja_operate(jinja *j, operation op, value a, value b);

/* access.c: a.name, a[key] and a[start:stop:step] */
value tr_jinja_attribute(jinja *j, value v, tr_text name);
value tr_jinja_own_attribute(jinja *j, value v, tr_text name); /* never a dict's item */
bool tr_jinja_check_namespace_key(jinja *j, value key);
value tr_jinja_item(jinja *j, value v, value key);
value tr_jinja_slice(jinja *j, value v, value start, value stop, value step);

/* print.c: Python's str() and repr(), and Jinja's escape */
void tr_jinja_put_quoted(jinja *j, tr_text text, char quote, bool json, bool ascii);
void tr_jinja_put_str(jinja *j, value v);
void tr_jinja_put_repr(jinja *j, value v);
value tr_jinja_str(jinja *j, value v);
value tr_jinja_escape(jinja *j, value v);

#endif
