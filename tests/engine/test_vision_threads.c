/* Cancelling and sharing the encoder. Only the main thread may assert, so the others record. */
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include "engine/pictures.h"

static void open_with_small_steps(rig *r) {
    recipe from = seeing(DENSE_GGUF);
    from.batch_rows = 8;
    open_rig(r, from);
}

static bool count_down(void *user, uint64_t done, uint64_t total) {
    (void)done, (void)total;
    return --*(int *)user > 0;
}

static void a_prompt_cancelled_at_any_point_resumes_to_the_same_logits(void **state) {
    rig *r = *state;
    open_with_small_steps(r);
    const tare_image images[] = {noise(160, 130, 0), noisy_video(70, 40, 3, 1)};
    const tare_message question = about(images, 2, "What?");
    reading expected = read_afresh(r, question), got;
    int last = 0, partly_reused = 0;
    do {
        int calls_left = ++last;
        assert_ok(r, tare_session_trim(r->session, 0, &r->err));
        got = try_reading(r->session, question, count_down, &calls_left, &r->err);
        assert_int_equal(got.status, calls_left ? TARE_OK : TARE_CANCELLED);
        assert_int_equal(encoder_bytes(r), 0);
        reading resumed = read_in(r, r->session, question);
        assert_same_logits(resumed, expected);
        int32_t encoded = resumed.result.encoded_tokens;
        partly_reused += encoded > 0 && encoded < resumed.result.image_tokens;
    } while (got.status != TARE_OK);
    assert_true(partly_reused > 0);
}

static void an_encoding_cancelled_at_any_point_leaves_nothing(void **state) {
    rig *r = *state;
    open_with_small_steps(r);
    uint64_t expected = digest_of(r, job_named("encode_and_step"));
    const tare_image image = noise(32, 32, 0);
    float features[512];
    int last = 0, calls_left;
    do {
        calls_left = ++last;
        tare_status status =
            tare_image_encode(r->session, &image, 0, features, count_down, &calls_left, &r->err);
        assert_int_equal(status, calls_left ? TARE_OK : TARE_CANCELLED);
        assert_int_equal(encoder_bytes(r), 0);
        assert_int_equal(digest_of(r, job_named("encode_and_step")), expected);
    } while (!calls_left);
    assert_true(last > 2);
}

/* The reading of a video, which lasts for seconds unless something ends it. */
typedef struct long_reading {
    rig *r;
    tare_model *model; /* the rig's, which may close meanwhile */
    tare_session *session;
    tare_image video;
    action_fn *callback; /* what its first callback during encoding does, or NULL */
    atomic_bool encoding;
    reading got;
    pthread_t thread;
} long_reading;

static long_reading long_reading_of(rig *r, tare_session *session, action_fn *callback) {
    return (long_reading){r, r->model, session, noisy_video(32, 32, 64, 0), .callback = callback};
}

static bool linger_while_encoding(void *user, uint64_t done, uint64_t total) {
    (void)done, (void)total;
    long_reading *call = user;
    if (!tare_model_memory(call->model).by_purpose[TARE_FOR_ENCODER].private_bytes)
        return true;
    if (!atomic_exchange(&call->encoding, true) && call->callback)
        call->callback(call->r);
    usleep(10000);
    return true;
}

static void *read_slowly(void *argument) {
    long_reading *call = argument;
    call->got =
        try_reading(call->session, about(&call->video, 1, NULL), linger_while_encoding, call, NULL);
    atomic_store(&call->encoding, true);
    return NULL;
}

static void start_reading(long_reading *call) {
    assert_int_equal(pthread_create(&call->thread, NULL, read_slowly, call), 0);
    while (!atomic_load(&call->encoding))
        sched_yield();
}

static void assert_ended(rig *r, const long_reading *call, action_fn *ending) {
    assert_int_equal(call->got.status, TARE_CANCELLED);
    if (r->runtime)
        assert_int_equal(tare_runtime_memory(r->runtime).by_purpose[TARE_FOR_ENCODER].private_bytes,
                         0);
    if (ending == close_session)
        r->session = open_session(r, 0);
    if (ending == cancel || ending == close_session) {
        reading resumed = read_in(r, r->session, about(&call->video, 1, NULL));
        reading expected = read_afresh(r, about(&call->video, 1, NULL));
        assert_same_logits(resumed, expected);
    }
    rig_close(r);
}

static void another_thread_can_cancel_or_close_during_encoding(void **state) {
    rig *r = *state;
    for (size_t i = 0; i < TR_COUNT(endings); i++) {
        open_with_small_steps(r);
        long_reading call = long_reading_of(r, r->session, NULL);
        start_reading(&call);
        endings[i](r);
        pthread_join(call.thread, NULL);
        assert_ended(r, &call, endings[i]);
    }
}

static void a_callback_can_cancel_or_close_during_encoding(void **state) {
    rig *r = *state;
    for (size_t i = 0; i < TR_COUNT(endings); i++) {
        open_with_small_steps(r);
        long_reading call = long_reading_of(r, r->session, endings[i]);
        read_slowly(&call);
        assert_int_equal(call.got.result.encoded_tokens, 0);
        assert_ended(r, &call, endings[i]);
    }
}

static void call_back_in(rig *r) {
    rig inner = *r;
    inner.session = open_session(r, 0);
    assert_fails(&inner, job_named("caption")->run(&inner), TARE_ERROR_BUSY);
    assert_fails(&inner, job_named("encode_and_step")->run(&inner), TARE_ERROR_BUSY);
    digest_of(&inner, job_named("chat"));
    digest_of(&inner, job_named("measure_and_resize"));
    cancel(r);
}

static void a_callback_during_encoding_can_chat_but_the_encoder_is_busy(void **state) {
    rig *r = *state;
    open_with_small_steps(r);
    long_reading call = long_reading_of(r, r->session, call_back_in);
    read_slowly(&call);
    assert_ended(r, &call, cancel);
}

/* Runs while the rig's own session holds the encoder, so the other can only wait. */
static void cancel_a_waiter(rig *r) {
    long_reading waiter = long_reading_of(r, open_session(r, 0), NULL);
    start_reading(&waiter);
    usleep(10000);
    tare_session_cancel(waiter.session);
    pthread_join(waiter.thread, NULL);
    assert_int_equal(waiter.got.status, TARE_CANCELLED);
    assert_int_equal(waiter.got.result.encoded_tokens, 0);
    cancel(r);
}

static void a_call_that_waits_for_the_encoder_can_be_cancelled(void **state) {
    rig *r = *state;
    open_with_small_steps(r);
    long_reading call = long_reading_of(r, r->session, cancel_a_waiter);
    read_slowly(&call);
    assert_ended(r, &call, cancel);
}

typedef struct captioner {
    tare_session *session;
    tare_image images[12];
    reading got[12];
} captioner;

static void *caption_all(void *argument) {
    captioner *c = argument;
    for (size_t i = 0; i < TR_COUNT(c->images); i++)
        c->got[i] = try_reading(c->session, about(&c->images[i], 1, "What?"), NULL, NULL, NULL);
    return NULL;
}

/* The plan allows for one encoding at a time, however many sessions it covers. */
static void threads_that_caption_get_what_one_alone_gets_within_the_plan(void **state) {
    rig *r = *state;
    captioner captioners[3];
    pthread_t threads[TR_COUNT(captioners)];
    recipe from = seeing(EXPERTS_GGUF);
    from.sessions = TR_COUNT(captioners) + 1;
    from.context_tokens = 128;
    from.batch_rows = 16;
    from.memory_limit_bytes = plan_of(r, from).memory.peak_private_bytes;
    open_rig(r, from);
    for (size_t t = 0; t < TR_COUNT(captioners); t++) {
        captioners[t].session = open_session(r, 0);
        for (size_t i = 0; i < TR_COUNT(captioners[t].images); i++)
            captioners[t].images[i] =
                noise(320 - 25 * (int32_t)i, SANITIZED ? 64 : 160, 100 * t + i);
    }
    for (size_t t = 0; t < TR_COUNT(captioners); t++)
        assert_int_equal(pthread_create(&threads[t], NULL, caption_all, &captioners[t]), 0);
    for (size_t t = 0; t < TR_COUNT(captioners); t++)
        pthread_join(threads[t], NULL);
    for (const captioner *c = captioners; c < captioners + TR_COUNT(captioners); c++) {
        for (size_t i = 0; i < TR_COUNT(c->images); i++) {
            reading alone = read_in(r, r->session, about(&c->images[i], 1, "What?"));
            assert_int_equal(c->got[i].status, TARE_OK);
            assert_same_logits(c->got[i], alone);
        }
    }
}

int main(void) {
    alarm(300); /* a deadlock must fail */
    const struct CMUnitTest tests[] = {
        TEST(a_prompt_cancelled_at_any_point_resumes_to_the_same_logits),
        TEST(an_encoding_cancelled_at_any_point_leaves_nothing),
        TEST(another_thread_can_cancel_or_close_during_encoding),
        TEST(a_callback_can_cancel_or_close_during_encoding),
        TEST(a_callback_during_encoding_can_chat_but_the_encoder_is_busy),
        TEST(a_call_that_waits_for_the_encoder_can_be_cancelled),
        TEST(threads_that_caption_get_what_one_alone_gets_within_the_plan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
