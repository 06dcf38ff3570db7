/* JSON's look-ups, messages and limits. test_against_python.py checks what it accepts and means. */
#include <math.h>

#include "base/fixture.h"
#include "base/json.h"
#include "support/allocator.h"

static void look_ups_chain_through_what_is_absent(void **state) {
    fixture *f = *state;
    const char *text = "{\"a\": 1, \"a\": {\"n\": 2, \"s\": \"x\\ty\", \"t\": true, \"z\": null}}";
    const tr_json *a = tr_json_get(tr_json_parse(&f->arena, tr_text_of(text), &f->err), "a");
    double number = 0;
    assert_true(tr_json_number(tr_json_get(a, "n"), &number) && number == 2);
    assert_text(tr_json_text(tr_json_get(a, "s")), "x\ty");
    assert_true(tr_json_is_true(tr_json_get(a, "t")));
    assert_null(tr_json_get(a, "z"));
    assert_null(tr_json_get(tr_json_get(tr_json_get(a, "n"), "absent"), "deeper"));
    assert_false(tr_json_number(tr_json_get(a, "s"), &number));
    assert_text(tr_json_text(NULL), "");
}

static void errors_give_the_place_and_what_was_expected(void **state) {
    fixture *f = *state;
    const char *cases[][2] = {{"", "line 1, column 1: expected a value, but the text ends"},
                              {"{\n  \"a\" 1}", "line 2, column 7: expected ':'"},
                              {"[1,]", "column 4: expected a value"},
                              {"{'a': 1}", "a name in quotes"},
                              {"\"a\\", "a closing quote, but the text ends"},
                              {"\"\\u12\"", "four hexadecimal digits"},
                              {"1 2", "the end of the text"},
                              {"\"\xe9\"", "not UTF-8: byte 1"}};
    for (size_t i = 0; i < TR_COUNT(cases); i++) {
        assert_null(tr_json_parse(&f->arena, tr_text_of(cases[i][0]), &f->err));
        assert_error(f->err, TARE_ERROR_FORMAT, cases[i][1]);
    }
}

static tr_json *parse_nested(fixture *f, size_t depth) {
    char *text = TR_NEW(&f->arena, char, 2 * depth, &f->err);
    memset(text, '[', depth);
    memset(text + depth, ']', depth);
    return tr_json_parse(&f->arena, (tr_text){text, 2 * depth}, &f->err);
}

static void depth_is_limited(void **state) {
    fixture *f = *state;
    assert_non_null(parse_nested(f, TR_JSON_MAX_DEPTH));
    assert_null(parse_nested(f, TR_JSON_MAX_DEPTH + 1));
    assert_error(f->err, TARE_ERROR_LIMIT, "nested more than 128");
    assert_null(parse_nested(f, 100000));
}

static tr_json *parse_zeros(fixture *f, size_t count) {
    tr_arena_release(&f->arena);
    char *text = TR_NEW(&f->arena, char, 2 * count + 1, &f->err);
    for (size_t i = 0; i < 2 * count; i++)
        text[i] = i % 2 ? '0' : ',';
    text[0] = '[';
    text[2 * count] = ']';
    return tr_json_parse(&f->arena, (tr_text){text, 2 * count + 1}, &f->err);
}

/* These two take hundreds of megabytes, and a sanitizer multiplies that. */
static void skip_unless_full(const fixture *f) {
    if (!getenv("TARE_TEST_FULL") || f->account.allocator.page_bytes == 1)
        skip();
}

static void the_count_of_values_is_limited(void **state) {
    fixture *f = *state;
    skip_unless_full(f);
    assert_non_null(parse_zeros(f, TR_JSON_MAX_VALUES - 1));
    assert_null(parse_zeros(f, TR_JSON_MAX_VALUES));
    assert_error(f->err, TARE_ERROR_LIMIT, "more than 8388608 values");
}

static void the_largest_text_parses(void **state) {
    fixture *f = *state;
    skip_unless_full(f);
    char *text = TR_NEW(&f->arena, char, TR_JSON_MAX_BYTES, &f->err);
    memset(text, ' ', TR_JSON_MAX_BYTES);
    text[0] = text[TR_JSON_MAX_BYTES - 1] = '"';
    tr_json *value = tr_json_parse(&f->arena, (tr_text){text, TR_JSON_MAX_BYTES}, &f->err);
    assert_int_equal(tr_json_text(value).size, TR_JSON_MAX_BYTES - 2);
}

static void a_larger_text_is_refused_unread(void **state) {
    fixture *f = *state;
    assert_null(tr_json_parse(&f->arena, (tr_text){"", TR_JSON_MAX_BYTES + 1}, &f->err));
    assert_error(f->err, TARE_ERROR_LIMIT, "past the limit of 268435456");
}

static void the_writer_gives_valid_json_for_anything(void **state) {
    fixture *f = *state;
    tr_buffer out = {.arena = &f->arena};
    assert_true(tr_json_write_string(&out, BYTES("\"\\\n\0é\xff"), &f->err));
    assert_true(tr_json_write_real(&out, NAN, &f->err));
    assert_string_equal(out.data, "\"\\\"\\\\\\n\\u0000é\\ufffd\"null");
}

static bool parse_and_write(const tare_allocator *allocator, void *context, tare_error *err) {
    const char *text = context;
    tr_account account;
    tr_account_init_root(&account, allocator);
    tr_arena arena = tr_arena_make(&account, TARE_FOR_TEXT);
    tr_buffer out = {.arena = &arena};
    tr_json *value = tr_json_parse(&arena, tr_text_of(text), err);
    bool ok = value && tr_json_write(&out, value, err);
    if (ok)
        assert_string_equal(out.data, text);
    tr_arena_release(&arena);
    return ok;
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    char text[] = "{\"a\\n\":[1,2,3,4,5,6,7,8,9,-2.5,true,null,{}],\"b\":{\"c\":[\"é\"]}}";
    sweep_failed_allocations(parse_and_write, text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(look_ups_chain_through_what_is_absent),
        TEST(errors_give_the_place_and_what_was_expected),
        TEST(depth_is_limited),
        TEST(the_count_of_values_is_limited),
        TEST(the_largest_text_parses),
        TEST(a_larger_text_is_refused_unread),
        TEST(the_writer_gives_valid_json_for_anything),
        TEST(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
