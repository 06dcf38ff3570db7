/* Cancelling, closing and sharing a diffuser. Only the main thread may assert. */
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include "engine/fixture.h"

static void cancel_diffuser(rig *r) {
    tare_diffuser_cancel(r->diffuser);
}

static void close_diffuser(rig *r) {
    tare_diffuser_close(r->diffuser);
}

static action_fn *const picture_endings[] = {cancel_diffuser, close_diffuser, rig_close};

/* A picture whose callbacks are counted, the previews among them. */
typedef struct watched {
    rig *r;
    int calls_left;
    action_fn *action; /* what the last call does; NULL: it returns false */
    int32_t steps;
    atomic_bool has_stepped;
    uint64_t done, total;
    bool went_backwards;
    tare_status status;
} watched;

static bool count_down(watched *w) {
    if (--w->calls_left == 0 && w->action)
        w->action(w->r);
    return w->calls_left != 0 || w->action;
}

static bool on_progress(void *user, uint64_t done, uint64_t total) {
    watched *w = user;
    w->went_backwards |= done < w->done || (w->total && total != w->total);
    w->done = done;
    w->total = total;
    return count_down(w);
}

static bool on_preview(void *user, const tare_preview *preview) {
    (void)preview;
    atomic_store(&((watched *)user)->has_stepped, true);
    return count_down(user);
}

static void *paint_watched(void *argument) {
    watched *w = argument;
    rig own = *w->r; /* which another thread may close */
    picture_parts parts;
    tare_picture_options options = elaborate_picture(&own, &parts);
    options.steps = w->steps ? w->steps : 1;
    options.on_progress = on_progress;
    options.on_preview = on_preview;
    options.user = w;
    w->status = generate(&own, &options);
    atomic_store(&w->has_stepped, true);
    return NULL;
}

static int count_callbacks(rig *r) {
    watched w = {r, .calls_left = 0};
    paint_watched(&w);
    assert_int_equal(w.status, TARE_OK);
    assert_true(w.done == w.total && !w.went_backwards && w.calls_left < -6);
    return -w.calls_left;
}

static void a_picture_cancelled_at_any_point_leaves_nothing(void **state) {
    rig *r = *state;
    open_rig(r, painting(SEPARATE_FILES));
    tare_bytes idle = tare_runtime_memory(r->runtime).total;
    uint64_t expected = digest_of(r, job_named("picture_to_picture"));
    for (int last = count_callbacks(r); last > 0; last -= SANITIZED ? 3 : 1) {
        watched w = {r, .calls_left = last};
        paint_watched(&w);
        assert_int_equal(w.status, TARE_CANCELLED);
        assert_int_equal(w.calls_left, 0);
        tare_bytes now = tare_runtime_memory(r->runtime).total;
        assert_memory_equal(&now, &idle, sizeof now);
    }
    assert_int_equal(digest_of(r, job_named("picture_to_picture")), expected);
}

static void assert_ended(rig *r, const watched *w, action_fn *ending) {
    assert_int_equal(w->status, TARE_CANCELLED);
    if (ending == cancel_diffuser)
        digest_of(r, job_named("text_to_picture"));
    if (ending == close_diffuser)
        assert_int_equal(tare_runtime_memory(r->runtime).total.shared_bytes, 0);
    rig_close(r);
}

/* After the last callback the picture is whole, so that one is left out. */
static void a_callback_can_cancel_or_close_at_any_point(void **state) {
    rig *r = *state;
    open_rig(r, painting(SEPARATE_FILES));
    int calls = count_callbacks(r);
    rig_close(r);
    for (int i = 0; i < (int)TR_COUNT(picture_endings); i++) {
        for (int last = 1 + i; last < calls; last += SANITIZED ? 6 : 3) {
            open_rig(r, painting(SEPARATE_FILES));
            watched w = {r, last, .action = picture_endings[i]};
            paint_watched(&w);
            assert_in_range(-w.calls_left, 0, 1); /* a step's preview follows its last report */
            assert_ended(r, &w, picture_endings[i]);
        }
    }
}

static void another_thread_finds_it_busy_and_can_cancel_or_close(void **state) {
    rig *r = *state;
    for (size_t i = 0; i < TR_COUNT(picture_endings); i++) {
        open_rig(r, painting(SEPARATE_FILES));
        watched w = {r, .steps = 1000};
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, paint_watched, &w), 0);
        while (!atomic_load(&w.has_stepped))
            sched_yield();
        tare_status second = job_named("text_to_picture")->run(r);
        picture_endings[i](r);
        pthread_join(thread, NULL);
        assert_int_equal(second, TARE_ERROR_BUSY);
        assert_ended(r, &w, picture_endings[i]);
    }
}

static void call_back_in(rig *r) {
    assert_fails(r, job_named("text_to_picture")->run(r), TARE_ERROR_BUSY);
    assert_fails(r, job_named("plan_picture")->run(r), TARE_ERROR_BUSY);
    rig other = *r;
    assert_ok(&other, rig_load(&other));
    r->digest = digest_of(&other, job_named("text_to_picture"));
    tare_diffuser_close(other.diffuser);
}

static void a_callback_finds_it_busy_but_can_use_another(void **state) {
    rig *r = *state;
    open_rig(r, painting(SEPARATE_FILES));
    watched w = {r, 2, .action = call_back_in};
    paint_watched(&w);
    assert_int_equal(w.status, TARE_OK);
    uint64_t inner = r->digest;
    assert_int_equal(digest_of(r, job_named("text_to_picture")), inner);
}

static void a_cancel_between_pictures_is_forgotten(void **state) {
    rig *r = *state;
    open_rig(r, painting(SEPARATE_FILES));
    for (int i = 0; i < 2; i++) {
        cancel_diffuser(r);
        digest_of(r, job_named("text_to_picture"));
    }
}

static void *paint_a_picture(void *argument) {
    job_named("picture_to_picture")->run(argument);
    return NULL;
}

static void diffusers_and_a_model_share_a_runtime(void **state) {
    rig *r = *state;
    open_rig(r, (recipe){0});
    uint64_t answer = digest_of(r, job_named("chat"));
    rig painters[2];
    pthread_t threads[TR_COUNT(painters)];
    for (size_t i = 0; i < TR_COUNT(painters); i++) {
        painters[i] = (rig){painting((int)i), .runtime = r->runtime};
        assert_ok(&painters[i], rig_load(&painters[i]));
    }
    for (size_t i = 0; i < TR_COUNT(painters); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, paint_a_picture, &painters[i]), 0);
    r->digest = 0;
    job_named("chat")->run(r);
    for (size_t i = 0; i < TR_COUNT(painters); i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(r->digest, answer);
    for (rig *p = painters; p < painters + TR_COUNT(painters); p++) {
        uint64_t together = p->digest;
        assert_int_equal(digest_of(p, job_named("picture_to_picture")), together);
    }
}

/* The digest has each step's latent, bit for bit. */
static void no_bit_depends_on_the_number_of_threads(void **state) {
    rig *r = *state;
    static const int32_t counts[] = {1, 3, 2, 7};
    for (int which = 0; which < (SANITIZED ? 1 : PAINTING_MODELS); which++) {
        uint64_t expected = 0;
        for (size_t i = 0; i < (SANITIZED ? 2 : TR_COUNT(counts)); i++) {
            recipe from = painting(which);
            from.threads = counts[i];
            open_rig(r, from);
            picture_parts parts;
            tare_picture_options options = elaborate_picture(r, &parts);
            options.width = SANITIZED ? 32 : 80;
            options.height = SANITIZED ? 16 : 48;
            assert_ok(r, generate(r, &options));
            expected = i ? expected : r->digest;
            assert_int_equal(r->digest, expected);
            rig_close(r);
        }
    }
}

int main(void) {
    alarm(300); /* a deadlock must fail */
    const struct CMUnitTest tests[] = {
        TEST(a_picture_cancelled_at_any_point_leaves_nothing),
        TEST(a_callback_can_cancel_or_close_at_any_point),
        TEST(another_thread_finds_it_busy_and_can_cancel_or_close),
        TEST(a_callback_finds_it_busy_but_can_use_another),
        TEST(a_cancel_between_pictures_is_forgotten),
        TEST(diffusers_and_a_model_share_a_runtime),
        TEST(no_bit_depends_on_the_number_of_threads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
