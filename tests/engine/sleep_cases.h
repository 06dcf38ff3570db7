/* What sleep must do on any device. Each case takes a rig that is open. */
#ifndef TESTS_ENGINE_SLEEP_CASES_H
#define TESTS_ENGINE_SLEEP_CASES_H

#include <pthread.h>
#include <unistd.h>

#include "engine/fixture.h"

static inline void put_to_sleep(rig *r) {
    assert_ok(r, tare_model_sleep(r->model, &r->err));
    assert_true(tare_model_is_asleep(r->model));
    tare_memory held = tare_runtime_memory(r->runtime);
    const tare_purpose given_back[] = {TARE_FOR_WEIGHTS, TARE_FOR_SCRATCH, TARE_FOR_CACHE,
                                       TARE_FOR_ENCODER};
    for (size_t i = 0; i < TR_COUNT(given_back); i++)
        assert_int_equal(held.by_purpose[given_back[i]].private_bytes, 0);
    assert_int_equal(held.total.device_bytes, 0);
    assert_int_equal(tare_session_length(r->session), 0);
}

static inline tare_result chat_of(rig *r, size_t count) {
    const tare_message messages[] = {{.role = "user", .text = "Hi"},
                                     {.role = "assistant", .text = "Hello"},
                                     {.role = "user", .text = "Why?"}};
    tare_chat_options options = answer_options(r, 3);
    tare_result result = TARE_RESULT_INIT;
    r->digest = 0;
    assert_ok(r, tare_chat(r->session, messages, count, &options, &result, &r->err));
    return result;
}

static inline void check_that_a_chat_goes_on(rig *r) {
    chat_of(r, 3);
    uint64_t expected = r->digest;
    chat_of(r, 1);
    assert_true(chat_of(r, 3).reused_tokens > 0);
    chat_of(r, 1);
    put_to_sleep(r);
    assert_int_equal(chat_of(r, 3).reused_tokens, 0);
    assert_false(tare_model_is_asleep(r->model));
    assert_int_equal(r->digest, expected);
}

/* ---- Races. Only the main thread may assert, so the others record. ---- */

typedef struct racer {
    rig rig;
    const char *(*round)(struct racer *self); /* gives what went wrong, or NULL */
    uint64_t answer;
    int rounds;
    const char *problem;
    atomic_bool done;
    pthread_t thread;
} racer;

static inline const char *race_to_chat(racer *self) {
    rig *r = &self->rig;
    r->digest = 0;
    if (job_named("complete")->run(r) != TARE_OK)
        return "a completion failed";
    return r->digest == self->answer ? NULL : "the answer changed";
}

static inline const char *race_to_open_and_close(racer *self) {
    rig *r = &self->rig;
    tare_session_close(r->session);
    r->session = tare_session_open(r->model, NULL, &r->err);
    tare_plan plan = TARE_PLAN_INIT;
    bool ok = r->session && tare_model_get_plan(r->model, &plan, &r->err) == TARE_OK && plan.fits;
    return ok ? NULL : "a session did not open";
}

/* Between any two of these calls the session may be emptied, and must then say so. */
static inline const char *race_to_step_and_trim(racer *self) {
    rig *r = &self->rig;
    const tare_row row = {.session = r->session, .token = 1};
    if (tare_session_trim(r->session, 0, &r->err) != TARE_OK ||
        tare_step(r->model, &row, 1, &r->err) != TARE_OK)
        return "an empty session refused a step";
    usleep(100);
    tare_status status = tare_session_trim(r->session, 1, &r->err);
    if (status == TARE_OK)
        status = tare_step(r->model, &row, 1, &r->err);
    if (status == TARE_OK && tare_session_length(r->session) == 1)
        return "a step went on from tokens that were lost";
    return status == TARE_OK || status == TARE_ERROR_EMPTIED ? NULL : "a trim or step failed";
}

static inline void *race(void *argument) {
    racer *self = argument;
    for (int i = 0; i < self->rounds && !self->problem; i++) {
        self->problem = self->round(self);
        usleep(300);
    }
    atomic_store(&self->done, true);
    return NULL;
}

/* The rig's plan must cover four sessions. Returns how often the model fell asleep. */
static inline int race_with_sleep(rig *r, int rounds) {
    uint64_t expected = digest_of(r, job_named("complete"));
    racer racers[] = {{*r, race_to_chat, expected, .rounds = rounds},
                      {*r, race_to_open_and_close, .rounds = rounds},
                      {*r, race_to_step_and_trim, .rounds = rounds}};
    for (size_t i = 0; i < TR_COUNT(racers); i++)
        racers[i].rig.session = open_session(r, 0);
    for (size_t i = 0; i < TR_COUNT(racers); i++)
        assert_int_equal(pthread_create(&racers[i].thread, NULL, race, &racers[i]), 0);
    int sleeps = 0, failures = 0;
    for (size_t i = 0; i < TR_COUNT(racers); i++) {
        for (; !atomic_load(&racers[i].done); usleep(50)) {
            bool was_awake = !tare_model_is_asleep(r->model);
            tare_status status = tare_model_sleep(r->model, &r->err);
            sleeps += was_awake && status == TARE_OK;
            failures += status != TARE_OK && status != TARE_ERROR_BUSY;
        }
        pthread_join(racers[i].thread, NULL);
    }
    for (size_t i = 0; i < TR_COUNT(racers); i++) {
        if (racers[i].problem)
            fail_msg("%s: %s", racers[i].problem, racers[i].rig.err.message);
        tare_session_close(racers[i].rig.session);
    }
    assert_int_equal(failures, 0);
    put_to_sleep(r);
    assert_int_equal(digest_of(r, job_named("complete")), expected);
    return sleeps;
}

#endif
