/* What each test of the base gets. Its teardown checks that the test left the ledger at zero. */
#ifndef TESTS_BASE_FIXTURE_H
#define TESTS_BASE_FIXTURE_H

#include <stdlib.h>

#include "base/text.h"
#include "support/cmocka_all.h"
#include "support/temp_folder.h"

typedef struct fixture {
    tr_account account;
    tr_arena arena;
    tare_error err;
    temp_folder folder;
} fixture;

static inline tare_bytes held(const tr_account *account) {
    return tr_account_report(account).total;
}

static inline int open_fixture(void **state) {
    fixture *f = *state = calloc(1, sizeof *f);
    if (!f)
        return 1;
    tr_account_init_root(&f->account, NULL);
    f->arena = tr_arena_make(&f->account, TARE_FOR_TEXT);
    temp_folder_open(&f->folder);
    return 0;
}

static inline int close_fixture(void **state) {
    fixture *f = *state;
    tr_arena_release(&f->arena);
    temp_folder_close(&f->folder);
    tare_bytes left = held(&f->account);
    free(f);
    return left.private_bytes || left.shared_bytes;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_fixture, close_fixture)

/* A literal, with any zeros in it. */
#define BYTES(literal) ((tr_text){literal, sizeof(literal) - 1})

#define assert_text(found, expected)                                                               \
    do {                                                                                           \
        tr_text text_found = (found);                                                              \
        if (!tr_text_is(text_found, expected))                                                     \
            fail_msg("\"%.*s\" is not \"%s\"", TR_QUOTE(text_found), expected);                    \
    } while (0)

#define assert_error(err, expected_status, words)                                                  \
    do {                                                                                           \
        if ((err).status != (expected_status) || !strstr((err).message, words))                    \
            fail_msg("status %d, \"%s\": expected \"%s\"", (err).status, (err).message, words);    \
    } while (0)

#endif
