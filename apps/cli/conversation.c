#include "cli/conversation.h"

#include "base/unicode.h"

/* What a growing context leaves for an answer of unknown length, and if memory is short. */
#define ANSWER_ROOM_TOKENS 4096
#define LEAST_ROOM_TOKENS 256

/* A long message is first judged by this much of its start, and more for a large context. */
#define SAMPLE_BYTES (64 * TR_KIB)
#define SAMPLE_BYTES_PER_TOKEN 8

/* ---- The session ---- */

static void use_session(conversation *c, tare_session *session) {
    os_cancel_on_interrupt(session);
    tare_session_close(c->session);
    c->session = session;
}

static bool move_to_session_of(conversation *c, int32_t context_tokens, tare_error *err) {
    tare_session_options options = TARE_SESSION_OPTIONS_INIT;
    options.context_tokens = context_tokens;
    tare_session *session = tare_session_open(c->model, &options, err);
    if (!session)
        return false;
    if (c->session) /* a copy that fails costs only time: the prompt is read again */
        tare_session_copy(session, c->session, NULL);
    use_session(c, session);
    return true;
}

static int64_t present_context(const conversation *c) {
    return c->session ? tare_session_capacity(c->session)
                      : tare_model_get_info(c->model)->context_tokens;
}

static int64_t largest_context(const conversation *c) {
    int64_t now = present_context(c);
    return c->grows ? TR_MAX(tare_model_get_info(c->model)->trained_context_tokens, now) : now;
}

static bool refuse_prompt(const conversation *c, const char *qualifier, size_t tokens,
                          tare_error *err) {
    return TR_FAIL(
        err, TARE_ERROR_CONTEXT_FULL,
        "the context is full: the prompt has %s%zu tokens, and %s %d with the answer; %s",
        qualifier, tokens, c->grows ? "the model was trained for" : "-c allows",
        (int)largest_context(c),
        c->grows ? "shorten it, or go past that with -c" : "shorten it, or raise -c");
}

static bool make_room(conversation *c, size_t prompt_tokens, tare_error *err) {
    int64_t now = present_context(c), most = largest_context(c), prompt = (int64_t)prompt_tokens;
    if (prompt >= most)
        return refuse_prompt(c, "", prompt_tokens, err);

    int64_t room = c->options.max_tokens < 0 ? ANSWER_ROOM_TOKENS : c->options.max_tokens;
    if (prompt + room > now && now < most) {
        /* A session that exists grows by half or more, so that a long chat is seldom copied. */
        int64_t larger = TR_MAX(prompt + room, c->session ? now + now / 2 : 0);
        if (move_to_session_of(c, (int32_t)TR_MIN(larger, most), err))
            return true;
    }
    if (prompt < now)
        return c->session || move_to_session_of(c, (int32_t)now, err);

    /* Memory is short: give up the cache, and settle for less room. */
    use_session(c, NULL);
    int64_t least = prompt + TR_MIN(room, LEAST_ROOM_TOKENS);
    return move_to_session_of(c, (int32_t)TR_MIN(least, most), err) ||
           TR_FAIL_IN(err, "cannot grow the context for a prompt of %zu tokens", prompt_tokens);
}

/* ---- Prompts that are far too long ---- */

/* Counts the prompt with each message cut to `size` bytes. Gives 0 if that fails: whatever is wrong
 * with the whole prompt is reported later. */
static size_t count_sample(const conversation *c, size_t size) {
    tr_arena scratch = tr_arena_make(&c->app->account, TARE_FOR_TEXT);
    tare_error ignored;
    tare_message *cut = TR_NEW(&scratch, tare_message, c->count, &ignored);
    bool ok = cut != NULL;
    for (size_t i = 0; ok && i < c->count; i++) {
        tr_text start = tr_text_of(c->messages[i].text);
        start.size = tr_utf8_valid_size((tr_text){start.data, TR_MIN(start.size, size)});
        cut[i] = c->messages[i];
        cut[i].text = tr_text_copy(&scratch, start, &ignored);
        ok = cut[i].text != NULL;
    }
    size_t count = 0;
    if (ok && c->raw) {
        tr_text text = tr_text_of(cut[c->count - 1].text);
        tare_tokenize(c->model, text.data, text.size, TARE_TOKENIZE_PARSE_SPECIAL, NULL, 0, &count,
                      NULL);
    } else if (ok) {
        tare_chat_tokenize(c->model, cut, c->count, &c->options, NULL, 0, &count, NULL);
    }
    tr_arena_release(&scratch);
    return count;
}

/* Makes a refusal cost what the context would, however large the input. More text changes only the
 * tokens near a cut, so a start that fills the context twice settles it. */
static bool may_fit(const conversation *c, tare_error *err) {
    size_t most = (size_t)largest_context(c), longest = 0;
    for (size_t i = 0; i < c->count; i++)
        longest = TR_MAX(longest, strlen(c->messages[i].text));
    for (size_t size = SAMPLE_BYTES + most * SAMPLE_BYTES_PER_TOKEN; size < longest / 2;
         size *= 2) {
        size_t count = count_sample(c, size);
        if (count > 2 * most)
            return refuse_prompt(c, "over ", count / 2, err);
    }
    return true;
}

/* ---- Answering ---- */

typedef struct answer_listener {
    conversation *conversation;
    tare_error err; /* why it cancelled the call, if it did */
} answer_listener;

static bool on_progress(void *user, uint64_t done, uint64_t total) {
    return progress_update(&((answer_listener *)user)->conversation->progress, done, total);
}

static bool on_text(void *user, const char *data, size_t size) {
    conversation *c = ((answer_listener *)user)->conversation;
    tare_error *err = &((answer_listener *)user)->err;
    tr_text text = {data, size};
    progress_end(&c->progress);
    if (!not_interrupted(err) || !tr_buffer_append(&c->answer, text, err))
        return false;
    if (c->streams)
        output_write(&c->app->out, text);
    return output_flush(&c->app->out, err);
}

/* Answers the messages, or completes `tokens` if there are any. */
static bool generate(conversation *c, const token_list *tokens, tare_error *err) {
    answer_listener listener = {.conversation = c};
    tare_chat_options options = c->options;
    options.sampling = &c->sampling;
    options.on_text = on_text;
    options.on_progress = on_progress;
    options.user = &listener;
    os_exit_on_interrupt(false); /* the session can be cancelled */
    c->progress = progress_start(&c->app->log, "Reading the prompt");
    tare_status status =
        tokens ? tare_complete(c->session, tokens->items, tokens->count, &options, &c->result, err)
               : tare_chat(c->session, c->messages, c->count, &options, &c->result, err);
    progress_end(&c->progress);
    c->sampling.seed++; /* or a retry would give the same answer */
    if (listener.err.status != TARE_OK)
        *err = listener.err;
    return status == TARE_OK;
}

static bool complete_text(conversation *c, const char *text, tare_error *err) {
    tr_arena scratch = tr_arena_make(&c->app->account, TARE_FOR_TEXT);
    token_list tokens;
    bool ok =
        model_tokenize(c->model, &scratch, tr_text_of(text),
                       TARE_TOKENIZE_ADD_SPECIAL | TARE_TOKENIZE_PARSE_SPECIAL, &tokens, err) &&
        make_room(c, tokens.count, err) && generate(c, &tokens, err);
    tr_arena_release(&scratch);
    return ok;
}

static bool answer_messages(conversation *c, tare_error *err) {
    size_t count;
    return tare_chat_tokenize(c->model, c->messages, c->count, &c->options, NULL, 0, &count, err) ==
               TARE_OK &&
           not_interrupted(err) && make_room(c, count, err) && generate(c, NULL, err);
}

static double rate(int32_t tokens, double seconds) {
    return seconds > 0 ? tokens / seconds : 0;
}

static void print_timings(conversation *c) {
    const tare_result *r = &c->result;
    output_print(&c->app->log, "[prompt: %d tokens", r->prompt_tokens);
    if (r->reused_tokens)
        output_print(&c->app->log, " (%d cached)", r->reused_tokens);
    output_print(&c->app->log, ", %.1f/s | answer: %d tokens, %.1f/s%s]\n",
                 rate(r->prompt_tokens - r->reused_tokens, r->prompt_seconds), r->generated_tokens,
                 rate(r->generated_tokens, r->generate_seconds),
                 r->finish == TARE_FINISH_MAX_TOKENS ? ", stopped by -n" : "");
}

/* Answers the last message. */
static bool answer(conversation *c, tare_error *err) {
    os_exit_on_interrupt(!c->outlives_interrupt); /* tokenizing cannot be cancelled */
    bool ok =
        not_interrupted(err) && may_fit(c, err) &&
        (c->raw ? complete_text(c, c->messages[c->count - 1].text, err) : answer_messages(c, err));
    os_exit_on_interrupt(false);
    tr_text text = tr_buffer_text(&c->answer);
    if (c->streams && (ok || text.size) && !tr_text_ends_with(text, tr_text_of("\n")))
        output_print(&c->app->out, "\n");
    if (!output_flush(&c->app->out, err) || !ok)
        return false;
    if (c->shows_timings)
        print_timings(c);
    return c->result.finish != TARE_FINISH_CONTEXT_FULL ||
           TR_FAIL(err, TARE_ERROR_CONTEXT_FULL,
                   "the context is full at %d tokens, so the answer is unfinished; raise -c",
                   tare_session_capacity(c->session));
}

/* ---- Turns ---- */

static bool add_message(conversation *c, const char *role, tr_text text, tare_error *err) {
    tare_message *messages =
        tr_grow(&c->arena, c->messages, &c->capacity, c->count + 1, sizeof *messages, err);
    if (!messages)
        return false;
    c->messages = messages;
    char *copy = tr_text_copy(&c->arena, text, err);
    if (!copy)
        return false;
    /* A message ends at its first zero, and a model can write one. */
    for (size_t i = 0; i < text.size; i++)
        copy[i] = copy[i] ? copy[i] : ' ';
    messages[c->count++] = (tare_message){.role = role, .text = copy};
    return true;
}

/* Answers and records the answer. With none to record, goes back to `count_before` messages. */
static bool finish_turn(conversation *c, size_t count_before, tare_error *err) {
    c->answer.arena = &c->arena;
    c->answer.size = 0;
    c->result = (tare_result)TARE_RESULT_INIT;
    bool ok = answer(c, err);
    if (ok || c->answer.size)
        return add_message(c, "assistant", tr_buffer_text(&c->answer), err) && ok;
    c->count = count_before;
    return false;
}

bool conversation_ask(conversation *c, const char *text, tare_error *err) {
    size_t count_before = c->count;
    if (!c->arena.account)
        c->arena = tr_arena_make(&c->app->account, TARE_FOR_TEXT);
    if (!c->count && c->system && !add_message(c, "system", tr_text_of(c->system), err))
        return false;
    return add_message(c, "user", tr_text_of(text), err) && finish_turn(c, count_before, err);
}

bool conversation_retry(conversation *c, tare_error *err) {
    if (!c->count)
        return TR_FAIL(err, TARE_ERROR_ARGUMENT, "there is no answer to write again");
    c->count--;
    return finish_turn(c, c->count + 1, err);
}

void conversation_clear(conversation *c) {
    use_session(c, NULL);
    tr_arena_release(&c->arena);
    c->messages = NULL;
    c->count = c->capacity = 0;
    c->answer = (tr_buffer){0};
}
