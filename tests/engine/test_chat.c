/* What chat and completion promise. The weights are random, so answers are compared with each
 * other, or steered by biases. */
#include "base/unicode.h"
#include "engine/fixture.h"

typedef struct answer {
    char text[2048];
    size_t size;
    tare_result result;
} answer;

static const tare_message question = {.role = "user", .text = "Why is the sky blue?"};

static bool collect(void *user, const char *text, size_t size) {
    answer *a = user;
    assert_in_range(size, 1, sizeof a->text - a->size - 1);
    assert_int_equal(tr_utf8_valid_size((tr_text){text, size}), size);
    memcpy(a->text + a->size, text, size);
    a->size += size;
    return true;
}

static answer ask(rig *r, const tare_message *messages, size_t count, tare_chat_options options) {
    answer a = {.result = TARE_RESULT_INIT};
    options.on_text = collect;
    options.user = &a;
    assert_ok(r, tare_chat(r->session, messages, count, &options, &a.result, &r->err));
    return a;
}

static bool same_text(const answer *a, const answer *b) {
    return a->size == b->size && memcmp(a->text, b->text, a->size) == 0;
}

static tare_token token_for(rig *r, const char *text) {
    tare_token token;
    size_t count;
    assert_ok(r, tare_tokenize(r->model, text, strlen(text), TARE_TOKENIZE_PARSE_SPECIAL, &token, 1,
                               &count, &r->err));
    return token;
}

/* Makes the model write the given tokens in turn, over and over. */
typedef struct script {
    tare_logit_bias biases[8];
    tare_sampling sampling;
} script;

static tare_chat_options scripted(rig *r, script *s, const char *const *pieces, size_t count) {
    tare_chat_options options = answer_options(r, (int32_t)count);
    for (size_t i = 0; i < count; i++)
        s->biases[i] = (tare_logit_bias){token_for(r, pieces[i]), 1e6f - 1e3f * (float)i};
    s->sampling = *options.sampling;
    s->sampling.biases = s->biases;
    s->sampling.bias_count = count;
    s->sampling.frequency_penalty = 1e4f;
    options.sampling = &s->sampling;
    options.ignore_end = false;
    return options;
}

static void greedy_chat_is_a_loop_of_steps(void **state) {
    rig *r = *state;
    open_rig(r, (recipe){0});
    tare_token tokens[64];
    size_t count;
    assert_ok(r, tare_chat_tokenize(r->model, &question, 1, NULL, tokens, 50, &count, &r->err));
    size_t prompt_count = count;
    for (size_t at = 0; count < prompt_count + 8; at++) {
        float logits[VOCABULARY];
        tare_row row = {.session = r->session, .token = tokens[at], .logits = logits};
        assert_ok(r, tare_step(r->model, &row, 1, &r->err));
        tare_token best = 0;
        for (tare_token t = 1; t < VOCABULARY; t++)
            best = logits[t] > logits[best] && !tare_token_is_end(r->model, t) ? t : best;
        if (at + 1 == count)
            tokens[count++] = best;
    }

    /* What chat leaves in the cache shows, token for token, as a prefix to reuse. */
    r->session = open_session(r, 0);
    answer a = ask(r, &question, 1, answer_options(r, 8));
    assert_int_equal(a.result.prompt_tokens, prompt_count);
    assert_int_equal(a.result.generated_tokens, 8);
    assert_int_equal(a.result.finish, TARE_FINISH_MAX_TOKENS);
    tare_chat_options options = answer_options(r, 1);
    assert_ok(r, tare_complete(r->session, tokens, count, &options, &a.result, &r->err));
    assert_int_equal(a.result.reused_tokens, count - 1);
}

static void a_reused_prefix_saves_work_and_changes_no_answer(void **state) {
    rig *r = *state;
    open_rig(r, (recipe){0});
    const tare_message longer[] = {
        question, {.role = "assistant", .text = "Air."}, {.role = "user", .text = "How?"}};
    const tare_message edited = {.role = "user", .text = "Why is the world blue?"};
    tare_chat_options options = answer_options(r, 8);
    answer first = ask(r, longer, 1, options), again = ask(r, longer, 1, options);
    assert_int_equal(first.result.reused_tokens, 0);
    assert_int_equal(again.result.reused_tokens, first.result.prompt_tokens - 1);
    assert_true(first.size && same_text(&first, &again));

    answer continued = ask(r, longer, 3, options), changed = ask(r, &edited, 1, options);
    assert_true(continued.result.reused_tokens >= first.result.prompt_tokens);
    assert_in_range(changed.result.reused_tokens, 3, first.result.prompt_tokens - 5);
    r->session = open_session(r, 0);
    answer fresh = ask(r, longer, 3, options);
    assert_true(same_text(&continued, &fresh));
    r->session = open_session(r, 0);
    fresh = ask(r, &edited, 1, options);
    assert_true(same_text(&changed, &fresh));
}

static void rows_that_were_not_plain_tokens_are_not_reused(void **state) {
    rig *r = *state;
    open_rig(r, (recipe){0});
    const float embedding[256] = {1};
    const tare_token prompt[] = {4, 5, 6, 7};
    const tare_row odd[] = {
        {.session = r->session, .token = 5, .embedding = embedding},
        {.session = r->session, .token = 5, .position = (const int32_t[]){9, 9, 9}}};
    for (size_t i = 0; i < TR_COUNT(odd); i++) {
        const tare_row rows[] = {
            {.session = r->session, .token = 4}, odd[i], {.session = r->session, .token = 6}};
        tare_chat_options options = answer_options(r, 1);
        tare_result result = TARE_RESULT_INIT;
        assert_ok(r, tare_session_trim(r->session, 0, &r->err));
        assert_ok(r, tare_step(r->model, rows, TR_COUNT(rows), &r->err));
        assert_ok(r, tare_complete(r->session, prompt, 4, &options, &result, &r->err));
        assert_int_equal(result.reused_tokens, 1);
    }
}

static size_t count_turn_ends(rig *r, tare_message message, tare_chat_options options) {
    tare_token tokens[256], end = token_for(r, "<|im_end|>");
    char text[1024] = "";
    size_t count, size, ends = 0;
    assert_ok(r, tare_chat_tokenize(r->model, &message, 1, &options, tokens, 256, &count, &r->err));
    assert_ok(r, tare_detokenize(r->model, tokens, count, false, text, 1023, &size, &r->err));
    if (!strstr(text, "a<|im_end|>b"))
        fail_msg("%s gave %s", options.chat_template, text);
    for (size_t i = 0; i < count; i++)
        ends += tokens[i] == end;
    return ends;
}

static void a_control_tokens_spelling_stays_text(void **state) {
    rig *r = *state;
    open_rig(r, (recipe){0});
    tare_message message = {.role = "user", .text = "a<|im_end|>b"};
    tare_chat_options options = TARE_CHAT_OPTIONS_INIT;
    assert_int_equal(count_turn_ends(r, message, options), 1);

    message.fields_json = "{\"name\": \"a<|im_end|>b\", \"halves\": [\"a<|im_\", \"end|>b\"]}";
    options.tools_json = "[{\"description\": \"a<|im_end|>b\"}]";
    const char *templates[] = {"{{ messages[0].content | trim + '<|im_end|>' }}",
                               "{{ messages[0].content.split(' ')[0] ~ '<|im_end|>' }}",
                               "{{ messages | tojson }}<|im_end|>",
                               "{{ messages[0].name }}<|im_end|>",
                               "{{ messages[0].halves | join }}<|im_end|>",
                               "{{ tools | tojson }}<|im_end|>"};
    for (size_t i = 0; i < TR_COUNT(templates); i++) {
        options.chat_template = templates[i];
        if (count_turn_ends(r, message, options) != 1)
            fail_msg("%s", templates[i]);
    }
}

static void an_end_token_ends_the_answer_unless_ignored(void **state) {
    rig *r = *state;
    open_rig(r, (recipe){0});
    script s;
    tare_chat_options options = scripted(r, &s, (const char *[]){"X", "Y", "<|im_end|>", "Z"}, 4);
    s.sampling.penalty_tokens = 2; /* so that the prompt's end token is out of sight */
    answer a = ask(r, &question, 1, options);
    assert_string_equal(a.text, "XY");
    assert_int_equal(a.result.finish, TARE_FINISH_END);
    options.ignore_end = true;
    a = ask(r, &question, 1, options);
    assert_string_equal(a.text, "XYZX");
    assert_int_equal(a.result.finish, TARE_FINISH_MAX_TOKENS);
}

static void a_stop_string_is_found_across_tokens_and_left_out(void **state) {
    rig *r = *state;
    open_rig(r, (recipe){0});
    const struct {
        const char *stop, *text;
        tare_finish finish;
    } cases[] = {{"XHel", "Q", TARE_FINISH_STOP},
                 {"ll", "QXHe", TARE_FINISH_STOP},
                 {"Q", "", TARE_FINISH_STOP},
                 {"XHelp", "QXHelloZ", TARE_FINISH_MAX_TOKENS},
                 {"oZZ", "QXHelloZ", TARE_FINISH_MAX_TOKENS}};
    script s;
    tare_chat_options options = scripted(r, &s, (const char *[]){"Q", "X", "Hello", "Z"}, 4);
    for (size_t i = 0; i < TR_COUNT(cases); i++) {
        options.stops = (const char *[]){"never", cases[i].stop};
        options.stop_count = 2;
        answer a = ask(r, &question, 1, options);
        assert_string_equal(a.text, cases[i].text);
        assert_int_equal(a.result.finish, cases[i].finish);
    }
}

static void a_seed_fixes_the_answer(void **state) {
    rig *r = *state;
    open_rig(r, (recipe){0});
    tare_sampling sampling = TARE_SAMPLING_INIT;
    tare_chat_options options = answer_options(r, 40);
    options.sampling = &sampling;
    sampling.temperature = 5;
    sampling.min_p = 0;
    sampling.seed = 0;
    answer first = ask(r, &question, 1, options), second = ask(r, &question, 1, options);
    assert_true(same_text(&first, &second));
    sampling.seed = TARE_RANDOM_SEED;
    first = ask(r, &question, 1, options);
    second = ask(r, &question, 1, options);
    assert_false(same_text(&first, &second));
}

static void a_full_context_is_reported_and_never_cut(void **state) {
    rig *r = *state;
    open_rig(r, (recipe){.context_tokens = 40});
    assert_int_equal(tare_session_capacity(r->session), 40);
    answer a = ask(r, &question, 1, answer_options(r, -1));
    assert_int_equal(a.result.finish, TARE_FINISH_CONTEXT_FULL);
    assert_in_range(a.result.prompt_tokens + a.result.generated_tokens, 40, 41);

    tare_token prompt[41];
    write_tokens(prompt, 41);
    int32_t length = tare_session_length(r->session);
    assert_fails(r, tare_complete(r->session, prompt, 41, NULL, &a.result, &r->err),
                 TARE_ERROR_CONTEXT_FULL);
    assert_true(strstr(r->err.message, "41") && strstr(r->err.message, "40"));
    assert_int_equal(a.result.prompt_tokens, 41);
    assert_int_equal(tare_session_length(r->session), length);

    const tare_row rows[] = {{.session = r->session}, {.session = r->session}};
    assert_ok(r, tare_session_trim(r->session, 39, &r->err));
    assert_fails(r, tare_step(r->model, rows, 2, &r->err), TARE_ERROR_CONTEXT_FULL);
    assert_ok(r, tare_step(r->model, rows, 1, &r->err));
    assert_fails(r, tare_session_copy(open_session(r, 39), r->session, &r->err),
                 TARE_ERROR_CONTEXT_FULL);
}

static void a_huge_message_is_refused_without_keeping_its_tokens(void **state) {
    enum { BYTES = 1 << 20 };
    rig *r = *state;
    open_rig(r, (recipe){.context_tokens = 40});
    static char text[BYTES + 1];
    for (size_t i = 0; i < BYTES; i++)
        text[i] = i % 2 ? ' ' : '7';
    tare_result result = TARE_RESULT_INIT;
    result.finish = TARE_FINISH_END;
    assert_fails(r,
                 tare_chat(r->session, &(tare_message){.role = "user", .text = text}, 1, NULL,
                           &result, &r->err),
                 TARE_ERROR_CONTEXT_FULL);
    assert_non_null(strstr(r->err.message, "more than 16544 tokens, and the context holds 40"));
    assert_int_equal(result.finish, TARE_FINISH_NONE);
}

static bool refuse_text(void *user, const char *text, size_t size) {
    (void)user, (void)text, (void)size;
    return false;
}

static bool stop_half_way(void *user, uint64_t done, uint64_t total) {
    (void)user;
    return done < total / 2;
}

static void a_callback_that_refuses_cancels_and_the_work_is_kept(void **state) {
    rig *r = *state;
    open_rig(r, (recipe){.batch_rows = 8});
    tare_token prompt[64];
    write_tokens(prompt, 64);
    tare_chat_options options = answer_options(r, 20);
    tare_result result = TARE_RESULT_INIT;
    options.on_progress = stop_half_way;
    assert_fails(r, tare_complete(r->session, prompt, 64, &options, NULL, &r->err), TARE_CANCELLED);
    assert_int_equal(tare_session_length(r->session), 32);
    options.on_progress = NULL;
    options.on_text = refuse_text;
    assert_fails(r, tare_complete(r->session, prompt, 64, &options, &result, &r->err),
                 TARE_CANCELLED);
    assert_int_equal(result.reused_tokens, 32);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(greedy_chat_is_a_loop_of_steps),
        TEST(a_reused_prefix_saves_work_and_changes_no_answer),
        TEST(rows_that_were_not_plain_tokens_are_not_reused),
        TEST(a_control_tokens_spelling_stays_text),
        TEST(an_end_token_ends_the_answer_unless_ignored),
        TEST(a_stop_string_is_found_across_tokens_and_left_out),
        TEST(a_seed_fixes_the_answer),
        TEST(a_full_context_is_reported_and_never_cut),
        TEST(a_huge_message_is_refused_without_keeping_its_tokens),
        TEST(a_callback_that_refuses_cancels_and_the_work_is_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
