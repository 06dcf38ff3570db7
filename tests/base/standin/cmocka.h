/* The part of cmocka's interface that these tests use, for targets that have no cmocka. */
#ifndef TESTS_BASE_STANDIN_CMOCKA_H
#define TESTS_BASE_STANDIN_CMOCKA_H

#include <string.h>

#include "base/common.h"

typedef int standin_fixture_fn(void **state);

struct CMUnitTest {
    const char *name;
    void (*run)(void **state);
    standin_fixture_fn *setup, *teardown;
};

int standin_run(const struct CMUnitTest *tests, size_t count);
_Noreturn void standin_skip(void);
_Noreturn void standin_fail(const char *file, int line, const char *format, ...) TR_PRINTF(3, 4);
void standin_within(const char *file, int line, uintmax_t value, uintmax_t least, uintmax_t most);
void standin_same_string(const char *file, int line, const char *found, const char *expected);

#define cmocka_unit_test_setup_teardown(run, setup, teardown)                                      \
    { #run, run, setup, teardown }
#define cmocka_unit_test(run) cmocka_unit_test_setup_teardown(run, NULL, NULL)
#define cmocka_run_group_tests(tests, no_setup, no_teardown) standin_run(tests, TR_COUNT(tests))

#define skip() standin_skip()
#define fail_msg(...) standin_fail(__FILE__, __LINE__, __VA_ARGS__)
#define assert_true(claim) ((claim) ? (void)0 : fail_msg("not so: %s", #claim))
#define assert_false(claim) assert_true(!(claim))
#define assert_null(pointer) assert_true((pointer) == NULL)
#define assert_non_null(pointer) assert_true((pointer) != NULL)
#define assert_ptr_equal(a, b) assert_true((const void *)(a) == (const void *)(b))
#define assert_memory_equal(a, b, size) assert_true(memcmp(a, b, size) == 0)
#define assert_int_equal(a, b) assert_true((uintmax_t)(a) == (uintmax_t)(b))
#define assert_int_not_equal(a, b) assert_true((uintmax_t)(a) != (uintmax_t)(b))
#define assert_in_range(value, least, most) standin_within(__FILE__, __LINE__, value, least, most)
#define assert_string_equal(a, b) standin_same_string(__FILE__, __LINE__, a, b)

#endif
