/* tare perplexity: scores a text in chunks, and saves the run or compares it with a saved one. */
#include "cli/commands.h"
#include "cli/saved_run.h"
#include "cli/scores.h"
#include "common/input.h"
#include "common/model_settings.h"

#define DEFAULT_CHUNK_TOKENS 512
#define LOGIT_ROWS 32   /* computed in one pass */
#define WINDOW_ROWS 128 /* scored in one step, whose logits are all held at once */

typedef struct perplexity_settings {
    model_settings model;
    const char *text_path, *base_path;
    int32_t chunks;
    bool compares, json;
} perplexity_settings;

#define AT(field) offsetof(perplexity_settings, field)

static const flag_spec flags[] = {
    {"-f --file", "FILE", flag_text, AT(text_path), .help = "the text; - is standard input"},
    {"-c --ctx-size", "N", flag_integer, AT(model.context_tokens), .least = 3,
     .most = MAX_CONTEXT_TOKENS, .help = "tokens in a chunk, whose second half is scored [512]"},
    {"--chunks", "N", flag_integer, AT(chunks), .least = -1, .most = INT32_MAX,
     .help = "the most chunks to score [all]"},
    {"--kl-divergence-base", "FILE", flag_text, AT(base_path), .help = "save the run in this file"},
    {"--save-all-logits", "FILE", flag_text, .offset = AT(base_path)},
    {"--kl-divergence", NULL, flag_set, AT(compares),
     .help = "compare with that file instead, on its text"},
    {"--json", NULL, flag_set, AT(json), .help = "print one JSON object"},
    {0}};

typedef struct scorer {
    app_context *app;
    loaded_model loaded;
    tare_session *session;
    chunked_text text;
    tare_token start_token; /* takes the place of each chunk's first, or TARE_NO_TOKEN */
    tare_row *rows;
    float *logits;   /* WINDOW_ROWS rows */
    float *base_row; /* NULL unless comparing */
    run_reader base;
    run_writer saved;
    scores scores;
} scorer;

/* ---- Scoring ---- */

static bool score_row(scorer *s, float *row, tare_token next, tare_error *err) {
    size_t count = (size_t)s->text.vocabulary_size;
    if (!log_softmax(row, count))
        return TR_FAIL(err, TARE_ERROR_FORMAT,
                       "the model's logits are not finite; its weights may be damaged");
    scores_add(&s->scores, row, next);
    if (!s->base_row)
        return !s->saved.file || run_writer_add(&s->saved, row, err);
    if (!run_reader_next(&s->base, s->base_row, err))
        return false;
    scores_compare(&s->scores, row, s->base_row, count, next);
    return true;
}

static bool score_chunk(scorer *s, const tare_token *tokens, tare_error *err) {
    int32_t first = first_scored_row(&s->text), end = first + scored_rows(&s->text);
    if (tare_session_trim(s->session, 0, err) != TARE_OK)
        return false;
    for (int32_t at = 0, count; at < end; at += count) {
        bool scored = at >= first;
        count = scored ? TR_MIN(end - at, WINDOW_ROWS) : first - at;
        count = TR_MIN(count, s->loaded.info->batch_rows);
        for (int32_t i = 0; i < count; i++) {
            s->rows[i] = (tare_row){.session = s->session, .token = tokens[at + i]};
            if (scored)
                s->rows[i].logits = s->logits + (size_t)i * (size_t)s->text.vocabulary_size;
        }
        if (at == 0 && s->start_token != TARE_NO_TOKEN)
            s->rows[0].token = s->start_token;
        if (!not_interrupted(err) ||
            tare_step(s->loaded.model, s->rows, (size_t)count, err) != TARE_OK)
            return false;
        for (int32_t i = 0; scored && i < count; i++)
            if (!score_row(s, s->rows[i].logits, tokens[at + i + 1], err))
                return false;
    }
    return true;
}

static bool score_chunks(scorer *s, tare_error *err) {
    for (int32_t i = 0; i < s->text.chunks; i++) {
        if (!score_chunk(s, s->text.tokens + (size_t)i * (size_t)s->text.chunk_tokens, err))
            return false;
        output_print(&s->app->log, "[%d/%d] PPL %.4f", i + 1, s->text.chunks,
                     exp(s->scores.loss.mean));
        if (s->base_row)
            output_print(&s->app->log, ", KLD %.6f", s->scores.divergence.mean);
        output_print(&s->app->log, "\n");
    }
    return true;
}

/* ---- Setting up ---- */

static bool load_for_text(scorer *s, perplexity_settings *settings, tare_error *err) {
    model_settings *model = &settings->model;
    int32_t size = model->context_tokens ? model->context_tokens : DEFAULT_CHUNK_TOKENS;
    model->context_tokens = size;
    const char *text = input_read_prompt(&s->app->arena, settings->text_path, err);
    token_list tokens;
    if (!text || !model_open(&s->loaded, s->app, model, err) ||
        !model_tokenize(s->loaded.model, &s->app->arena, tr_text_of(text),
                        TARE_TOKENIZE_ADD_SPECIAL, &tokens, err))
        return false;
    s->text = (chunked_text){size, s->loaded.info->vocabulary_size,
                             (int32_t)(tokens.count / (size_t)size), tokens.items};
    return s->text.chunks ||
           TR_FAIL(err, TARE_ERROR_FORMAT,
                   "%s has %zu tokens, but a chunk takes %d; give more text, or lower -c",
                   input_name(settings->text_path), tokens.count, size);
}

static bool load_for_base(scorer *s, perplexity_settings *settings, tare_error *err) {
    model_settings *model = &settings->model;
    if (!run_reader_open(&s->base, &s->app->account, settings->base_path, err))
        return false;
    s->text = s->base.text;
    if (model->context_tokens && model->context_tokens != s->text.chunk_tokens)
        return TR_FAIL(err, TARE_ERROR_ARGUMENT,
                       "-c is %d, but %s has chunks of %d tokens; leave out -c",
                       model->context_tokens, settings->base_path, s->text.chunk_tokens);
    if (settings->text_path)
        app_note(s->app, "the text comes from %s; -f is not read", settings->base_path);
    model->context_tokens = s->text.chunk_tokens;
    if (!model_open(&s->loaded, s->app, model, err))
        return false;
    if (s->loaded.info->vocabulary_size != s->text.vocabulary_size)
        return TR_FAIL(
            err, TARE_ERROR_FORMAT,
            "%s has a vocabulary of %d, but the model's is %d; compare forms of one model",
            settings->base_path, s->text.vocabulary_size, s->loaded.info->vocabulary_size);
    s->base_row = TR_NEW(&s->app->arena, float, (size_t)s->text.vocabulary_size, err);
    s->scores.divergences =
        TR_NEW(&s->app->arena, float, (size_t)s->text.chunks *(size_t)scored_rows(&s->text), err);
    return s->base_row && s->scores.divergences;
}

static bool prepare(scorer *s, const perplexity_settings *settings, tare_error *err) {
    const tare_model_info *info = s->loaded.info;
    tr_arena *arena = &s->app->arena;
    if (settings->chunks > 0)
        s->text.chunks = TR_MIN(s->text.chunks, settings->chunks);

    /* The tokens of an empty text show whether the model wants a start token. */
    token_list added;
    if (!model_tokenize(s->loaded.model, arena, tr_text_of(""), TARE_TOKENIZE_ADD_SPECIAL, &added,
                        err))
        return false;
    s->start_token =
        added.count && added.items[0] == info->start_token ? info->start_token : TARE_NO_TOKEN;

    s->rows = TR_NEW(arena, tare_row, (size_t)info->batch_rows, err);
    s->logits = TR_NEW(arena, float, WINDOW_ROWS *(size_t)info->vocabulary_size, err);
    s->session = s->rows && s->logits ? tare_session_open(s->loaded.model, NULL, err) : NULL;
    os_cancel_on_interrupt(s->session);
    return s->session && (!settings->base_path || settings->compares ||
                          run_writer_open(&s->saved, arena, settings->base_path, &s->text, err));
}

static bool run(app_context *app, void *argument, tare_error *err) {
    perplexity_settings *settings = argument;
    if (settings->compares && !settings->base_path)
        return TR_FAIL(err, TARE_ERROR_ARGUMENT,
                       "--kl-divergence needs a saved run; add --kl-divergence-base FILE");
    if (!settings->compares && !settings->text_path)
        return TR_FAIL(err, TARE_ERROR_ARGUMENT, "no text: give -f FILE");
    settings->model.logit_rows = LOGIT_ROWS;
    scorer s = {.app = app};
    bool ok = model_locate(app, &settings->model, err) &&
              (settings->compares ? load_for_base(&s, settings, err)
                                  : load_for_text(&s, settings, err)) &&
              prepare(&s, settings, err) && score_chunks(&s, err);
    placement where = s.loaded.placement;
    model_close(&s.loaded);
    tr_file_close(&s.base.file);
    return run_writer_close(&s.saved, ok, err) &&
           scores_print(&s.scores, app, s.text.chunks, &where, settings->json, err);
}

static const flag_group groups[] = {{"Model", model_source_flags, AT(model)},
                                    {"Scoring", flags, 0},
                                    {"Loading", model_loading_flags, AT(model)},
                                    {"GPU", device_placement_flags, AT(model.device)},
                                    {"Its driver", device_driver_flags, AT(model.device)},
                                    {NULL, llama_flags, 0},
                                    {0}};

const command_spec perplexity_command = {
    .name = "perplexity",
    .summary = "Score a text, or measure KL divergence from a saved run",
    .usage = "-m MODEL -f FILE [FLAGS]",
    .groups = groups,
    .settings_size = sizeof(perplexity_settings),
    .run = run};
