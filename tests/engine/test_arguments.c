/* A wrong call is an error with a message, never a crash, and leaves the objects working. */
#include <math.h>

#include "engine/refusals.h"
#include "support/allocator.h"

static const tare_message hello = {.role = "user", .text = "Hello"};

static rig *begin(void **state) {
    mistakes = 0;
    open_rig(*state, (recipe){.context_tokens = 128, .batch_rows = 8});
    return *state;
}

static void finish(rig *r) {
    assert_int_equal(mistakes, 0);
    assert_int_equal(tare_session_length(r->session), 0);
    digest_of(r, job_named("chat"));
}

static void null_handles_are_refused(void **state) {
    rig *r = begin(state);
    tare_error *err = &r->err;
    tare_plan plan = TARE_PLAN_INIT;
    tare_token token = 0;
    size_t count;
    NOT_OPENED(tare_model_load(NULL, SMALLEST_MODEL, NULL, err));
    NOT_OPENED(tare_session_open(NULL, NULL, err));
    NOT_OPENED(tare_sampler_open(NULL, 10, NULL, err));
    REFUSED(tare_model_plan(NULL, SMALLEST_MODEL, NULL, &plan, err));
    REFUSED(tare_model_inspect(NULL, SMALLEST_MODEL, digest_text, r, err));
    REFUSED(tare_tokenize(NULL, "a", 1, 0, NULL, 0, &count, err));
    REFUSED(tare_detokenize(NULL, &token, 1, false, NULL, 0, &count, err));
    REFUSED(tare_session_trim(NULL, 0, err));
    REFUSED(tare_session_copy(NULL, r->session, err));
    REFUSED(tare_session_copy(r->session, NULL, err));
    REFUSED(tare_step(NULL, &(tare_row){.session = r->session}, 1, err));
    REFUSED(tare_sampler_draw(NULL, &(float){0}, &token, err));
    REFUSED(tare_sampler_accept(NULL, &token, 1, err));
    REFUSED(tare_chat(NULL, &hello, 1, NULL, NULL, err));
    REFUSED(tare_complete(NULL, &token, 1, NULL, NULL, err));
    REFUSED(tare_chat_tokenize(NULL, &hello, 1, NULL, NULL, 0, &count, err));
    REFUSED(tare_backend_load(NULL, "cpu", NULL, err));
    REFUSED(tare_backend_unload(NULL, "cpu", err));
    REFUSED(tare_runtime_device(NULL, 0, &(tare_device)TARE_DEVICE_INIT, err));
    REFUSED(tare_model_sleep(NULL, err));
    REFUSED(tare_model_get_plan(NULL, &plan, err));
    REFUSED(tare_template_render(NULL, "", "{}", digest_text, r, err));
    finish(r);
}

static void calls_that_cannot_fail_accept_null(void **state) {
    (void)state;
    tare_runtime_close(NULL);
    tare_model_close(NULL);
    tare_session_close(NULL);
    tare_sampler_close(NULL);
    tare_session_cancel(NULL);
    tare_model_get_sampling(NULL, NULL);
    assert_null(tare_model_get_info(NULL));
    assert_null(tare_runtime_cpu_kernels(NULL));
    assert_false(tare_token_is_end(NULL, 0));
    assert_false(tare_model_is_asleep(NULL));
    assert_int_equal(tare_model_traffic(NULL).submissions, 0);
    assert_int_equal(tare_runtime_threads(NULL), 0);
    assert_int_equal(tare_session_length(NULL), 0);
    assert_int_equal(tare_session_capacity(NULL), 0);
    assert_int_equal(tare_runtime_memory(NULL).total.private_bytes, 0);
    assert_int_equal(tare_model_memory(NULL).total.private_bytes, 0);
    assert_int_equal(tare_session_memory(NULL).total.private_bytes, 0);
}

static void null_data_is_refused(void **state) {
    rig *r = begin(state);
    tare_error *err = &r->err;
    tare_sampler *sampler = tare_sampler_open(r->runtime, 1, NULL, err);
    tare_token token = 0;
    size_t count;
    NOT_OPENED(tare_model_load(r->runtime, NULL, NULL, err));
    REFUSED(tare_model_plan(r->runtime, NULL, NULL, &(tare_plan)TARE_PLAN_INIT, err));
    REFUSED(tare_model_plan(r->runtime, SMALLEST_MODEL, NULL, NULL, err));
    REFUSED(tare_model_inspect(r->runtime, NULL, digest_text, r, err));
    REFUSED(tare_model_inspect(r->runtime, SMALLEST_MODEL, NULL, r, err));
    REFUSED(tare_tokenize(r->model, NULL, 1, 0, NULL, 0, &count, err));
    REFUSED(tare_tokenize(r->model, "a", 1, 0, &token, 1, NULL, err));
    REFUSED(tare_detokenize(r->model, NULL, 1, false, NULL, 0, &count, err));
    REFUSED(tare_detokenize(r->model, &token, 1, false, NULL, 0, NULL, err));
    REFUSED(tare_step(r->model, NULL, 1, err));
    REFUSED(tare_sampler_draw(sampler, NULL, &token, err));
    REFUSED(tare_sampler_draw(sampler, &(float){0}, NULL, err));
    REFUSED(tare_sampler_accept(sampler, NULL, 1, err));
    REFUSED(tare_chat(r->session, NULL, 1, NULL, NULL, err));
    REFUSED(tare_chat(r->session, &(tare_message){.text = "no role"}, 1, NULL, NULL, err));
    REFUSED(tare_complete(r->session, NULL, 1, NULL, NULL, err));
    REFUSED(tare_chat_tokenize(r->model, &hello, 1, NULL, NULL, 0, NULL, err));
    REFUSED(tare_template_render(r->runtime, NULL, "{}", digest_text, r, err));
    REFUSED(tare_template_render(r->runtime, "a", "{}", NULL, r, err));
    REFUSED(tare_backend_load(r->runtime, NULL, NULL, err));
    REFUSED(tare_backend_unload(r->runtime, NULL, err));
    REFUSED(tare_runtime_device(r->runtime, 0, NULL, err));
    REFUSED(tare_model_get_plan(r->model, NULL, err));
    assert_int_equal(tare_step(r->model, NULL, 1, NULL), TARE_ERROR_ARGUMENT);
    assert_null(tare_model_load(r->runtime, MODEL("absent"), NULL, NULL));
    finish(r);
}

#define BAD_RUNTIME(change)                                                                        \
    WITH(tare_runtime_options, TARE_RUNTIME_OPTIONS_INIT, change,                                  \
         NOT_OPENED(tare_runtime_open(&o, &r->err)))
#define BAD_MODEL(change)                                                                          \
    WITH(tare_model_options, TARE_MODEL_OPTIONS_INIT, change,                                      \
         NOT_OPENED(tare_model_load(r->runtime, SMALLEST_MODEL, &o, &r->err)))
#define BAD_SESSION(change)                                                                        \
    WITH(tare_session_options, TARE_SESSION_OPTIONS_INIT, change,                                  \
         NOT_OPENED(tare_session_open(r->model, &o, &r->err)))
#define BAD_SAMPLING(change)                                                                       \
    WITH(tare_sampling, TARE_SAMPLING_INIT, change,                                                \
         NOT_OPENED(tare_sampler_open(r->runtime, 10, &o, &r->err)))
#define BAD_CHAT(status, change)                                                                   \
    WITH(tare_chat_options, TARE_CHAT_OPTIONS_INIT, change,                                        \
         REFUSED_AS(status, tare_chat(r->session, &hello, 1, &o, NULL, &r->err)))

static void structs_that_skipped_their_initialiser_are_refused(void **state) {
    rig *r = begin(state);
    BAD_RUNTIME(o.size = 0);
    BAD_MODEL(o.size = 0);
    BAD_SESSION(o.size = 0);
    BAD_SAMPLING(o.size = 0);
    BAD_CHAT(TARE_ERROR_ARGUMENT, o.size = 0);
    BAD_CHAT(TARE_ERROR_ARGUMENT, o.sampling = &(tare_sampling){0});
    BAD_RUNTIME(o.size = SIZE_MAX);
    REFUSED(tare_model_plan(r->runtime, SMALLEST_MODEL, NULL, &(tare_plan){0}, &r->err));
    REFUSED(tare_model_get_plan(r->model, &(tare_plan){0}, &r->err));
    REFUSED(tare_runtime_device(r->runtime, 0, &(tare_device){0}, &r->err));
    REFUSED(tare_chat(r->session, &hello, 1, NULL, &(tare_result){0}, &r->err));
    finish(r);
}

static void options_out_of_range_are_refused(void **state) {
    rig *r = begin(state);
    test_allocator odd_pages;
    test_allocator_init(&odd_pages);
    odd_pages.table.page_bytes = 3;
    BAD_RUNTIME(o.threads = -1);
    BAD_RUNTIME(o.allocator = &(tare_allocator){.page_bytes = 1});
    BAD_RUNTIME(o.allocator = &odd_pages.table);
    BAD_MODEL(o.context_tokens = -1);
    BAD_MODEL(o.batch_rows = -1);
    BAD_MODEL(o.sessions = -1);
    BAD_MODEL(o.logit_rows = -1);
    BAD_MODEL(o.gpu_layers = -2);
    BAD_MODEL(o.cpu_expert_layers = -2);
    BAD_MODEL(o.device = "abacus");
    BAD_MODEL(o.device = "");
    BAD_SESSION(o.context_tokens = -1);
    BAD_SAMPLING(o.temperature = NAN);
    BAD_SAMPLING(o.top_p = 2);
    BAD_SAMPLING(o.bias_count = 1);
    BAD_SAMPLING((o.bias_count = 1, o.biases = &(tare_logit_bias){10, 1}));
    NOT_OPENED(tare_sampler_open(r->runtime, 0, NULL, &r->err));
    BAD_CHAT(TARE_ERROR_ARGUMENT, o.max_tokens = -2);
    BAD_CHAT(TARE_ERROR_ARGUMENT, o.thinking = (tare_thinking)9);
    BAD_CHAT(TARE_ERROR_ARGUMENT, o.stop_count = 1);
    BAD_CHAT(TARE_ERROR_ARGUMENT, (o.stop_count = 1, o.stops = (const char *[]){NULL}));
    BAD_CHAT(TARE_ERROR_FORMAT, o.tools_json = "[{");
    BAD_CHAT(TARE_ERROR_TEMPLATE, o.chat_template = "{% if %}");
    BAD_CHAT(TARE_ERROR_TEMPLATE, o.chat_template = "{{ raise_exception('no') }}");
    finish(r);
}

static void unknown_back_ends_libraries_and_devices_are_refused(void **state) {
    rig *r = begin(state);
    tare_error *err = &r->err;
    static char long_path[8192];
    memset(long_path, 'a', sizeof long_path - 1);
    REFUSED(tare_backend_load(r->runtime, "abacus", NULL, err));
    REFUSED(tare_backend_unload(r->runtime, "abacus", err));
    REFUSED(tare_backend_load(r->runtime, "vulkan", "", err));
    REFUSED(tare_backend_load(r->runtime, "vulkan", long_path, err));
    REFUSED_AS(TARE_ERROR_BUSY, tare_backend_unload(r->runtime, "cpu", err));
    REFUSED_AS(TARE_ERROR_LIMIT,
               tare_runtime_device(r->runtime, 1, &(tare_device)TARE_DEVICE_INIT, err));
    REFUSED_AS(TARE_ERROR_LIMIT,
               tare_runtime_device(r->runtime, SIZE_MAX, &(tare_device)TARE_DEVICE_INIT, err));
    assert_null(tare_backend_name(SIZE_MAX));
    assert_null(tare_gpu_path_name((tare_gpu_path)0));
    assert_null(tare_gpu_path_name(TARE_PATH_SUBGROUPS | TARE_PATH_IMPORT));
    finish(r);
}

/* A caller that was built before GPUs passes structs that end where they then did. */
static void shorter_structs_are_neither_read_nor_written_past_their_end(void **state) {
    rig *r = begin(state);
    tare_model_options options = TARE_MODEL_OPTIONS_INIT;
    options.size = offsetof(tare_model_options, device);
    options.device = "abacus";
    options.vocabulary_only = true;
    tare_plan plan = {offsetof(tare_plan, device), .device = "untouched"};
    assert_ok(r, tare_model_plan(r->runtime, SMALLEST_MODEL, &options, &plan, &r->err));
    assert_ok(r, tare_model_get_plan(r->model, &plan, &r->err));
    assert_int_equal(plan.batch_rows, 8);
    assert_string_equal(plan.device, "untouched");
    finish(r);
}

static void absurd_sizes_are_refused(void **state) {
    rig *r = *state;
    const recipe absurd[] = {
        {.threads = INT32_MAX},        {.cpu_kernels = "abacus"},
        {.context_tokens = INT32_MAX}, {.batch_rows = INT32_MAX},
        {.sessions = INT32_MAX},       {.context_tokens = INT32_MAX, .sessions = INT32_MAX},
        {.memory_limit_bytes = 1}};
    for (size_t i = 0; i < TR_COUNT(absurd); i++) {
        recipe from = absurd[i];
        from.path = SMALLEST_MODEL;
        from.memory_limit_bytes = from.memory_limit_bytes ? from.memory_limit_bytes : 256 * TR_MIB;
        if (rig_open(r, from) == TARE_OK || !r->err.message[0])
            fail_msg("recipe %zu opened", i);
        rig_close(r);
    }
}

static void tokens_outside_the_vocabulary_are_refused(void **state) {
    rig *r = begin(state);
    tare_sampler *sampler = tare_sampler_open(r->runtime, VOCABULARY, NULL, &r->err);
    const tare_token outside[] = {TARE_NO_TOKEN, VOCABULARY, INT32_MIN, INT32_MAX};
    for (size_t i = 0; i < TR_COUNT(outside); i++) {
        tare_token tokens[20] = {[19] = outside[i]};
        const tare_row rows[] = {{.session = r->session},
                                 {.session = r->session, .token = outside[i]}};
        size_t size;
        REFUSED(tare_step(r->model, rows, 2, &r->err));
        REFUSED(tare_complete(r->session, tokens, 20, NULL, NULL, &r->err));
        REFUSED(tare_detokenize(r->model, tokens, 20, true, NULL, 0, &size, &r->err));
        REFUSED(tare_sampler_accept(sampler, tokens, 20, &r->err));
        assert_false(tare_token_is_end(r->model, outside[i]));
    }
    finish(r);
}

static void wrong_rows_and_foreign_sessions_are_refused(void **state) {
    rig *r = begin(state);
    tare_error *err = &r->err;
    tare_model_options options = model_options_of(&r->recipe);
    tare_model *other = tare_model_load(r->runtime, SMALLEST_MODEL, &options, err);
    tare_session *foreign = tare_session_open(other, NULL, err);
    assert_non_null(foreign);
    tare_row rows[9];
    for (size_t i = 0; i < TR_COUNT(rows); i++)
        rows[i] = (tare_row){.session = r->session};
    REFUSED(tare_step(r->model, rows, 0, err));
    REFUSED(tare_step(r->model, rows, 9, err));
    REFUSED(tare_step(other, rows, 1, err));
    static const float embedding[1024] = {0, NAN};
    const tare_row wrong[] = {{.session = NULL},
                              {.session = r->session, .embedding = embedding},
                              {.session = foreign},
                              {.session = r->session, .features = (float[1]){0}},
                              {.session = r->session, .position = (const int32_t[]){-1, -1, -1}}};
    for (size_t i = 0; i < TR_COUNT(wrong); i++) {
        rows[1] = wrong[i];
        REFUSED(tare_step(r->model, rows, 2, err));
    }
    REFUSED(tare_session_copy(foreign, r->session, err));
    REFUSED(tare_session_trim(r->session, -1, err));
    REFUSED(tare_complete(r->session, &(tare_token){0}, 0, NULL, NULL, err));
    REFUSED(tare_chat(r->session, &(tare_message){.role = "user", .image_count = 1}, 1, NULL, NULL,
                      err));
    finish(r);
}

static void a_buffer_too_small_gets_what_fits_and_the_size_needed(void **state) {
    rig *r = begin(state);
    tare_token all[5], few[3] = {0, 0, -7};
    char text[] = "...";
    size_t count = 0, size = 0;
    assert_ok(r, tare_tokenize(r->model, "12345", 5, 0, all, 5, &count, &r->err));
    REFUSED_AS(TARE_ERROR_LIMIT, tare_tokenize(r->model, "12345", 5, 0, few, 2, &count, &r->err));
    assert_true(count == 5 && few[0] == all[0] && few[1] == all[1] && few[2] == -7);
    REFUSED_AS(TARE_ERROR_LIMIT, tare_detokenize(r->model, all, 5, false, text, 2, &size, &r->err));
    assert_int_equal(size, 5);
    assert_string_equal(text, "12.");
    assert_ok(r, tare_tokenize(r->model, NULL, 0, 0, NULL, 0, &count, &r->err));
    assert_int_equal(count, 0);
    finish(r);
}

static void a_vocabulary_alone_tokenizes_but_opens_no_session(void **state) {
    rig *r = begin(state);
    tare_model_options options = TARE_MODEL_OPTIONS_INIT;
    options.vocabulary_only = true;
    rig words = *r;
    words.model = tare_model_load(r->runtime, SMALLEST_MODEL, &options, &r->err);
    assert_int_equal(digest_of(&words, job_named("chat_tokenize")),
                     digest_of(r, job_named("chat_tokenize")));
    NOT_OPENED(tare_session_open(words.model, NULL, &r->err));
    REFUSED(tare_step(words.model, &(tare_row){.session = r->session}, 1, &r->err));
    finish(r);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(null_handles_are_refused),
        TEST(calls_that_cannot_fail_accept_null),
        TEST(null_data_is_refused),
        TEST(structs_that_skipped_their_initialiser_are_refused),
        TEST(options_out_of_range_are_refused),
        TEST(unknown_back_ends_libraries_and_devices_are_refused),
        TEST(shorter_structs_are_neither_read_nor_written_past_their_end),
        TEST(absurd_sizes_are_refused),
        TEST(tokens_outside_the_vocabulary_are_refused),
        TEST(wrong_rows_and_foreign_sessions_are_refused),
        TEST(a_buffer_too_small_gets_what_fits_and_the_size_needed),
        TEST(a_vocabulary_alone_tokenizes_but_opens_no_session),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
