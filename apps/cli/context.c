#include "cli/context.h"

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

void context_close(conversation *c) {
    use_session(c, NULL);
}

static int32_t present_context(const conversation *c) {
    if (c->session)
        return tare_session_capacity(c->session);
    int32_t trained = tare_model_get_info(c->model)->trained_context_tokens;
    return c->context_tokens ? c->context_tokens : TR_MIN(trained, DEFAULT_CONTEXT_TOKENS);
}

int32_t context_largest(const conversation *c) {
    return c->context_tokens ? c->context_tokens
                             : tare_model_get_info(c->model)->trained_context_tokens;
}

static bool refuse_prompt(const conversation *c, const char *qualifier, size_t tokens,
                          tare_error *err) {
    size_t image_tokens = 0;
    bool has_video = false, grows = !c->context_tokens;
    for (size_t i = 0; i < c->attached; i++) {
        image_tokens += (size_t)c->attachments[i].grid.tokens;
        has_video |= c->attachments[i].is_video;
    }
    char share[64] = "";
    if (image_tokens)
        snprintf(share, sizeof share, " (%zu for %s)", image_tokens,
                 has_video ? "video" : "images");
    return TR_FAIL(
        err, TARE_ERROR_CONTEXT_FULL,
        "the context is full: the prompt has %s%zu tokens%s, and %s %d with the answer; %s, or %s",
        qualifier, tokens, share, grows ? "the model was trained for" : "-c allows",
        (int)context_largest(c),
        image_tokens < tokens / 2 ? "shorten it" : attachment_remedy(has_video),
        grows ? "go past that with -c" : "raise -c");
}

static int64_t answer_room(const conversation *c) {
    return c->options.max_tokens < 0 ? ANSWER_ROOM_TOKENS : c->options.max_tokens;
}

bool context_may_grow(const conversation *c, const char *text) {
    const char *parts[] = {text, c->system, c->options.tools_json};
    size_t bytes = 0; /* no token is shorter than one */
    for (size_t i = 0; i < TR_COUNT(parts); i++)
        bytes += parts[i] ? strlen(parts[i]) : 0;
    return bytes + (size_t)answer_room(c) > DEFAULT_CONTEXT_TOKENS;
}

bool context_choose(const conversation *c, size_t prompt_tokens, int32_t *context_tokens,
                    tare_error *err) {
    int64_t now = present_context(c), most = context_largest(c);
    if (prompt_tokens >= (size_t)most)
        return refuse_prompt(c, "", prompt_tokens, err);
    /* A session that exists grows by half or more, so that a long chat is seldom copied. */
    int64_t wanted = (int64_t)prompt_tokens + answer_room(c);
    int64_t larger = TR_MAX(wanted, c->session ? now + now / 2 : 0);
    *context_tokens = (int32_t)(wanted > now ? TR_MIN(larger, most) : now);
    return true;
}

bool context_make_room(conversation *c, size_t prompt_tokens, tare_error *err) {
    int64_t now = present_context(c), most = context_largest(c), prompt = (int64_t)prompt_tokens;
    int32_t chosen = 0;
    if (!context_choose(c, prompt_tokens, &chosen, err))
        return false;
    if (chosen > now && move_to_session_of(c, chosen, err))
        return true;
    if (prompt < now)
        return c->session || move_to_session_of(c, (int32_t)now, err);

    /* Memory is short: give up the cache, and settle for less room. */
    use_session(c, NULL);
    int64_t least = prompt + TR_MIN(answer_room(c), LEAST_ROOM_TOKENS);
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

/* More text changes only the tokens near a cut, so a start that fills the context twice settles it.
 */
bool context_may_fit(const conversation *c, tare_error *err) {
    size_t most = (size_t)context_largest(c), longest = 0;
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
