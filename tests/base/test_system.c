/* What the system says of the real machine. */
#include "base/fixture.h"
#include "base/system.h"

static void the_clock_runs_forward(void **state) {
    (void)state;
    uint64_t start = tr_clock_ns();
    for (uint64_t last = start; last < start + 1000000;) {
        uint64_t now = tr_clock_ns();
        assert_true(now >= last);
        last = now;
    }
}

static void local_time_agrees_with_the_c_library(void **state) {
    (void)state;
#ifndef _WIN32
    unsetenv("TZ");
#endif
    time_t before = time(NULL);
    struct tm ours = tr_local_time(), theirs = ours;
    assert_in_range(mktime(&theirs), before, time(NULL) + 1);
    assert_int_equal(ours.tm_wday, theirs.tm_wday);
    assert_int_equal(ours.tm_yday, theirs.tm_yday);
}

static void seeds_differ(void **state) {
    (void)state;
    uint64_t first = tr_random_seed();
    assert_int_not_equal(first, tr_random_seed());
}

static void the_machine_has_cores_and_memory(void **state) {
    (void)state;
    assert_in_range(tr_usable_cores(), 1, 8192);
    assert_in_range(tr_available_memory(), TR_MIB, (uint64_t)1 << 48);
    assert_true(tr_process_id() > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_clock_runs_forward),
        TEST(local_time_agrees_with_the_c_library),
        TEST(seeds_differ),
        TEST(the_machine_has_cores_and_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
