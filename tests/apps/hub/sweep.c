/* Fails each allocation of hub_resolve in turn. test_cache.py supplies the hub.
 *
 * usage: apps_hub_sweep REPO [FOLDER]    With a folder, every run gets an empty cache in it. */
#include <stdio.h>
#include <stdlib.h>

#include "hub/hub.h"
#include "support/allocator.h"
#include "support/cmocka_all.h"

typedef struct sweep {
    const char *repo;
    const char *folder;
    int runs;
} sweep;

static bool resolve(const tare_allocator *allocator, void *context, tare_error *err) {
    sweep *s = context;
    if (s->folder) {
        char cache[1024];
        snprintf(cache, sizeof cache, "%s/%d", s->folder, s->runs++);
        assert_int_equal(setenv("HF_HUB_CACHE", cache, 1), 0);
    }
    tr_account account;
    tr_account_init_root(&account, allocator);
    tr_arena arena = tr_arena_make(&account, TARE_FOR_TEXT);
    hub_request request = {.repo = s->repo, .projector = HUB_PROJECTOR_WANTED};
    hub_paths paths;
    bool ok = hub_resolve(&arena, &request, &paths, err);
    tr_arena_release(&arena);
    return ok;
}

static void failed_allocations_are_errors(void **state) {
    sweep_failed_allocations(resolve, *state);
}

int main(int argc, char **argv) {
    if (argc < 2)
        return 2;
    sweep s = {.repo = argv[1], .folder = argv[2]};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(failed_allocations_are_errors, &s)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
