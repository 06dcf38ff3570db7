/* The tests that follow `is`. */
#include "text/jinja/builtins.h"
#include "text/jinja/syntax.h"

#define KIND(kind) (1 << (kind))

enum {
    NUMBERS = KIND(V_BOOL) | KIND(V_INTEGER) | KIND(V_REAL),
    /* To Jinja, whatever has a length and takes [] is a sequence. */
    SEQUENCES = KIND(V_UNDEFINED) | KIND(V_STRING) | KIND(V_LIST) | KIND(V_TUPLE) | KIND(V_RANGE) |
                KIND(V_DICT),
    ITERABLES = SEQUENCES | KIND(V_KEYS) | KIND(V_VALUES) | KIND(V_ITEMS) | KIND(V_GENERATOR) |
                KIND(V_LOOP),
    CALLABLES = KIND(V_UNDEFINED) | KIND(V_LOOP) | KIND(V_MACRO) | KIND(V_BUILTIN)
};

bool tr_jinja_holds(jinja *j, int comparison, value a, value b) {
    switch (comparison) {
    case IS_EQUAL: return tr_jinja_equal(j, a, b);
    case IS_UNEQUAL: return !tr_jinja_equal(j, a, b);
    case IS_IN: return tr_jinja_contains(j, b, a);
    case IS_NOT_IN: return !tr_jinja_contains(j, b, a);
    default: return ((int)tr_jinja_order(j, a, b) & comparison) != 0;
    }
}

static value test_kind(jinja *j, const call *c) {
    (void)j;
    return make_bool(KIND(c->self.kind) & c->variant);
}

static value test_truth(jinja *j, const call *c) {
    (void)j;
    return make_bool(c->self.kind == V_BOOL && c->self.integer == c->variant);
}

static value test_escaped(jinja *j, const call *c) {
    (void)j;
    return make_bool(c->self.safe);
}

static value test_comparison(jinja *j, const call *c) {
    return make_bool(tr_jinja_holds(j, c->variant, c->self, c->at[0]));
}

static value test_remainder(jinja *j, const call *c) {
    value divisor = c->at[0].kind == V_ABSENT ? make_integer(2) : c->at[0];
    value remainder = tr_jinja_operate(j, MODULO, c->self, divisor);
    return make_bool(tr_jinja_equal(j, remainder, make_integer(c->variant)));
}

static value test_case(jinja *j, const call *c) {
    const char *method = c->variant == UPPER ? "isupper" : "islower";
    return tr_jinja_call_method(j, method, tr_jinja_str(j, c->self), NULL, 0);
}

static value test_sameas(jinja *j, const call *c) {
    value a = c->self, b = c->at[0];
    bool by_address = is_array(a) || a.kind == V_DICT;
    return make_bool(a.kind == b.kind && a.kind != V_UNDEFINED &&
                     (!by_address || a.items == b.items) && tr_jinja_equal(j, a, b));
}

static value test_exists(jinja *j, const call *c) {
    (void)j;
    tr_text name = text_of(c->self.kind == V_STRING ? c->self : NOTHING);
    return make_bool(c->variant ? tr_jinja_find_test(name) : tr_jinja_find_filter(name));
}

const builtin tr_jinja_tests[] = {
    {"defined", test_kind, "", ~KIND(V_UNDEFINED)},
    {"undefined", test_kind, "", KIND(V_UNDEFINED)},
    {"none", test_kind, "", KIND(V_NONE)},
    {"boolean", test_kind, "", KIND(V_BOOL)},
    {"integer", test_kind, "", KIND(V_INTEGER)},
    {"float", test_kind, "", KIND(V_REAL)},
    {"number", test_kind, "", NUMBERS},
    {"string", test_kind, "", KIND(V_STRING)},
    {"mapping", test_kind, "", KIND(V_DICT)},
    {"sequence", test_kind, "", SEQUENCES},
    {"iterable", test_kind, "", ITERABLES},
    {"callable", test_kind, "", CALLABLES},
    {"true", test_truth, "", true},
    {"false", test_truth, "", false},
    {"escaped", test_escaped, "", 0},
    {"even", test_remainder, "", 0},
    {"odd", test_remainder, "", 1},
    {"divisibleby", test_remainder, "num", 0},
    {"lower", test_case, "", LOWER},
    {"upper", test_case, "", UPPER},
    {"sameas", test_sameas, "other", 0},
    {"filter", test_exists, "", 0},
    {"test", test_exists, "", 1},
    {"in", test_comparison, "seq", IS_IN},
    {"==", test_comparison, "other", IS_EQUAL},
    {"eq", test_comparison, "other", IS_EQUAL},
    {"equalto", test_comparison, "other", IS_EQUAL},
    {"!=", test_comparison, "other", IS_UNEQUAL},
    {"ne", test_comparison, "other", IS_UNEQUAL},
    {"<", test_comparison, "other", LESS},
    {"lt", test_comparison, "other", LESS},
    {"lessthan", test_comparison, "other", LESS},
    {"<=", test_comparison, "other", LESS | EQUAL},
    {"le", test_comparison, "other", LESS | EQUAL},
    {">", test_comparison, "other", GREATER},
    {"gt", test_comparison, "other", GREATER},
    {"greaterthan", test_comparison, "other", GREATER},
    {">=", test_comparison, "other", GREATER | EQUAL},
    {"ge", test_comparison, "other", GREATER | EQUAL},
    {0},
};
