/* Runs the tests in turn. A skip or a failure jumps back here. */
#include "support/cmocka_all.h"

#include <stdio.h>

typedef enum outcome { PASSED, SKIPPED, FAILED } outcome;

static jmp_buf test_ended;
static outcome current;

void standin_skip(void) {
    current = SKIPPED;
    longjmp(test_ended, 1);
}

void standin_fail(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    printf("%s:%d: ", file, line);
    vprintf(format, arguments);
    printf("\n");
    va_end(arguments);
    current = FAILED;
    longjmp(test_ended, 1);
}

void standin_within(const char *file, int line, uintmax_t value, uintmax_t least, uintmax_t most) {
    if (value < least || value > most)
        standin_fail(file, line, "%ju is not from %ju to %ju", value, least, most);
}

void standin_same_string(const char *file, int line, const char *found, const char *expected) {
    if (strcmp(found, expected) != 0)
        standin_fail(file, line, "\"%s\" is not \"%s\"", found, expected);
}

static void run_one(const struct CMUnitTest *test, void **state) {
    current = PASSED;
    if (setjmp(test_ended))
        return;
    assert_true(!test->setup || test->setup(state) == 0);
    test->run(state);
    assert_true(!test->teardown || test->teardown(state) == 0);
}

int standin_run(const struct CMUnitTest *tests, size_t count) {
    static const char *const words[] = {"ok", "skipped", "FAILED"};
    int failures = 0;
    for (size_t i = 0; i < count; i++) {
        void *state = NULL;
        run_one(&tests[i], &state);
        printf("%-8s%s\n", words[current], tests[i].name);
        fflush(stdout);
        failures += current == FAILED;
    }
    return failures;
}
