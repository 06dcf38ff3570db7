/* Runs apps/media for the Python tests.
 *
 * usage: apps_media_reader probe|picture PATH...
 *        apps_media_reader names NAME...           prints those that end like a picture's
 *        apps_media_reader memory PATH             prints what reading it many times leaves behind
 *        apps_media_reader video MODEL FPS MAX_FRAMES PATH...    with "-" for MODEL, only probes
 *        apps_media_reader sweep MODEL|- PATH      a video or a picture; fails and cancels it
 *
 * Each path gets a line, "error STATUS MESSAGE" or "ok BYTES WIDTH HEIGHT SECONDS...", and then
 * that many bytes of pixels. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "base/system.h"
#include "media/media.h"
#include "support/allocator.h"
#include "support/cmocka_all.h"

typedef struct request {
    const char *path;
    bool is_video, only_probes, prints;
    tare_model *model;
    video_sampling sampling;
    atomic_bool cancelled;
    uint64_t last_frame; /* after which the progress callback cancels; 0 for none */
} request;

static bool on_progress(void *user, uint64_t done, uint64_t total) {
    const request *r = user;
    assert_true(done >= 1 && done <= total);
    return done != r->last_frame;
}

static bool load(request *r, tr_arena *arena, tare_image *image, tare_error *err) {
    if (!r->is_video)
        return r->only_probes ? picture_probe(arena->account, r->path, image, err)
                              : picture_read(arena, r->path, &r->cancelled, image, err);
    video v;
    if (!video_probe(arena, r->path, r->sampling, &r->cancelled, &v, err))
        return false;
    v.on_progress = on_progress;
    v.user = r;
    bool ok = r->only_probes || video_read(arena, r->model, &v, &r->cancelled, err);
    *image = v.image;
    return ok;
}

static void print_image(const tare_image *image) {
    size_t area = (size_t)image->width * (size_t)image->height;
    size_t size = image->pixels ? 3 * area * TR_MAX(image->frames, 1) : 0;
    printf("ok %zu %d %d", size, (int)image->width, (int)image->height);
    for (size_t i = 0; i < image->frames; i++)
        printf(" %.17g", image->seconds[i]);
    printf("\n");
    if (size)
        fwrite(image->pixels, 1, size, stdout);
}

/* However it ends, it leaves no memory, descriptor or child. */
static bool run(const tare_allocator *allocator, void *context, tare_error *err) {
    request *r = context;
    uint64_t descriptors = tr_process_usage_now().descriptors;
    tr_account account;
    tr_account_init_root(&account, allocator);
    tr_arena arena = tr_arena_make(&account, TARE_FOR_SCRATCH);
    tare_image image;
    bool ok = load(r, &arena, &image, err);
    if (r->prints && ok)
        print_image(&image);
    else if (r->prints)
        printf("error %d %s\n", (int)err->status, err->message);
    tr_arena_release(&arena);
    assert_int_equal(account.private_bytes, 0);
    assert_int_equal(tr_process_usage_now().descriptors, descriptors);
    assert_true(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
    return ok;
}

static void failed_allocations_are_errors(void **state) {
    sweep_failed_allocations(run, *state);
}

typedef struct canceller {
    test_allocator base; /* first, because the table's `user` points to it */
    void *(*reserve)(void *user, size_t size);
    atomic_bool *cancelled;
    long countdown;
} canceller;

static void *reserve_and_cancel(void *user, size_t size) {
    canceller *c = user;
    if (--c->countdown == 0)
        *c->cancelled = true;
    return c->reserve(user, size);
}

static void cancelling_at_any_allocation_ends_it(void **state) {
    request *r = *state;
    for (long n = 1;; n++) {
        canceller c = {.cancelled = &r->cancelled, .countdown = n};
        test_allocator_init(&c.base);
        c.reserve = c.base.table.reserve;
        c.base.table.reserve = reserve_and_cancel;
        tare_error err = {0};
        bool ok = run(&c.base.table, r, &err);
        if (!atomic_exchange(&r->cancelled, false)) {
            assert_true(ok && n > 1);
            return;
        }
        assert_false(ok);
        assert_int_equal(err.status, TARE_CANCELLED);
    }
}

static int sweep(request *r) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(failed_allocations_are_errors, r),
        cmocka_unit_test_prestate(cancelling_at_any_allocation_ends_it, r)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

static int print_growth(request *r) {
    tare_error err;
    int64_t before = (int64_t)tr_process_usage_now().private_bytes;
    for (int i = 0; i < 5; i++) {
        if (!run(NULL, r, &err))
            return 1;
    }
    printf("%" PRId64 "\n", (int64_t)tr_process_usage_now().private_bytes - before);
    return 0;
}

static int print_each(request *r, char **paths) {
    tare_error err;
    r->prints = true;
    while ((r->path = *paths++))
        run(NULL, r, &err);
    return 0;
}

static int print_picture_names(char **names) {
    for (; *names; names++) {
        if (picture_has_extension(*names))
            puts(*names);
    }
    return 0;
}

static int run_with_model(request *r, int argc, char **argv) {
    if (strcmp(argv[1], "sweep") == 0 && argc == 4) {
        r->is_video = r->model != NULL;
        r->path = argv[3];
        return sweep(r);
    }
    if (strcmp(argv[1], "video") != 0 || argc < 6)
        return 2;
    const char *last_frame = getenv("CANCEL_AFTER_FRAME");
    r->last_frame = last_frame ? strtoull(last_frame, NULL, 10) : 0;
    r->is_video = true;
    r->only_probes = !r->model;
    r->sampling = (video_sampling){strtod(argv[3], NULL), (int32_t)strtol(argv[4], NULL, 10)};
    return print_each(r, argv + 5);
}

int main(int argc, char **argv) {
    if (argc < 3)
        return 2;
    request r = {.path = argv[2], .only_probes = strcmp(argv[1], "probe") == 0};
    if (r.only_probes || strcmp(argv[1], "picture") == 0)
        return print_each(&r, argv + 2);
    if (strcmp(argv[1], "memory") == 0)
        return print_growth(&r);
    if (strcmp(argv[1], "names") == 0)
        return print_picture_names(argv + 2);

    tare_error err = {0};
    tare_runtime *runtime = tare_runtime_open(NULL, &err);
    if (runtime && strcmp(argv[2], "-") != 0)
        r.model = tare_model_load(runtime, argv[2], NULL, &err);
    if (err.status != TARE_OK)
        fprintf(stderr, "%s\n", err.message);
    int status = err.status == TARE_OK ? run_with_model(&r, argc, argv) : 1;
    tare_runtime_close(runtime);
    return status;
}
