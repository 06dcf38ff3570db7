/* Checks for calls that must be refused. */
#ifndef TESTS_ENGINE_REFUSALS_H
#define TESTS_ENGINE_REFUSALS_H

#include "engine/fixture.h"

/* A test goes on after a mistake, so that one run names them all. */
static int mistakes;

static inline void check(const rig *r, tare_status given, tare_status expected, const char *call) {
    if (given == expected && r->err.status == given && r->err.message[0])
        return;
    print_error("%s gave %d, not %d: %s\n", call, given, expected, r->err.message);
    mistakes++;
}

/* These use the test's `r`. */
#define REFUSED_AS(expected, call) (r->err = (tare_error){0}, check(r, call, expected, #call))
#define REFUSED(call) REFUSED_AS(TARE_ERROR_ARGUMENT, call)
#define NOT_OPENED(call) REFUSED(OPENED(r, call))

/* Declares `o`, starts it from its defaults, makes one change, and runs the check. */
#define WITH(type, defaults, change, check)                                                        \
    do {                                                                                           \
        type o = defaults;                                                                         \
        change;                                                                                    \
        int earlier = mistakes;                                                                    \
        check;                                                                                     \
        if (mistakes > earlier)                                                                    \
            print_error("    with %s\n", #change);                                                 \
    } while (0)

#endif
