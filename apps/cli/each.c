#include "cli/each.h"

#include "cli/captioner.h"
#include "cli/context.h"
#include "cli/usage.h"

#define DEFAULT_SESSIONS 4
#define DEFAULT_MAX_TOKENS 2048 /* fixed, so that no caption depends on its neighbours */

/* ---- Before the work ---- */

/* The tokens of the prompt around any picture. */
static bool count_text(conversation *c, const run_settings *s, tare_model *model, size_t *tokens,
                       tare_error *err) {
    attachment dot = {"a picture", .clip.image = {.width = 1, .height = 1}};
    if (!conversation_start(c, model, &(attachment_settings){&dot, .count = 1}, err) ||
        !conversation_measure(c, s->prompt, tokens, err))
        return false;
    *tokens -= (size_t)c->attachments[0].grid.tokens;
    conversation_clear(c);
    int32_t unused;
    return context_choose(c, *tokens, &unused, err);
}

static bool measure_picture(const conversation *c, attachment *a, size_t text_tokens,
                            tare_error *err) {
    if (os_exists(a->path) && !os_is_regular_file(a->path))
        return TR_FAIL(err, TARE_ERROR_FILE, "%s: it is not a regular file, or a link to one",
                       a->path);
    if (!picture_probe(&c->app->account, a->path, &a->clip.image, err) ||
        !attachment_measure(a, c->model, err))
        return false;
    size_t tokens = text_tokens + (size_t)a->grid.tokens;
    return tokens < (size_t)context_largest(c) ||
           TR_FAIL(err, TARE_ERROR_CONTEXT_FULL,
                   "%s: its prompt has %zu tokens, and the context holds %d with the caption; %s, "
                   "or raise -c",
                   a->path, tokens, (int)context_largest(c), attachment_remedy(false));
}

/* Skips the pictures that their headers rule out, and sizes the model for the rest. */
static bool measure_pictures(conversation *c, run_settings *s, album *pictures, size_t text_tokens,
                             forecast *ahead, tare_error *err) {
    size_t large = 0;
    progress_line progress = progress_start(&c->app->log, "Measuring the pictures");
    for (size_t i = 0; i < pictures->count && progress_update(&progress, i, pictures->count); i++) {
        album_picture *picture = &pictures->pictures[i];
        attachment a = {.path = picture->path};
        if (picture->state != PICTURE_WAITING)
            continue;
        if (!measure_picture(c, &a, text_tokens, err)) {
            progress_end(&progress);
            album_skip(pictures, picture, err);
            continue;
        }
        forecast_add(ahead, &a, &s->model);
        ahead->resized_bytes = TR_MAX(ahead->resized_bytes, forecast_resized_bytes(&a));
        large += a.grid.tokens > MANY_IMAGE_TOKENS;
    }
    progress_end(&progress);
    ahead->image_tokens = (size_t)ahead->slice_tokens;
    ahead->prompt_tokens = text_tokens + ahead->image_tokens;
    if (large)
        app_note(c->app, "%zu %s over %d tokens, and up to %zu; to save time and memory, %s", large,
                 large == 1 ? "picture takes" : "pictures take", MANY_IMAGE_TOKENS,
                 ahead->image_tokens, attachment_remedy(false));
    size_t wanted = ahead->prompt_tokens + (size_t)c->options.max_tokens,
           most = (size_t)context_largest(c);
    ahead->context_tokens = (int32_t)(c->context_tokens ? most : TR_MIN(wanted, most));
    return not_interrupted(err);
}

/* Drops sessions until they fit, and push no work off a GPU that one session would leave there. */
static bool fit_sessions(tare_runtime *runtime, model_settings *model, tare_error *err) {
    model_settings single = *model;
    single.sessions = 1;
    placement one, many;
    if (!model_plan(runtime, &single, &one, err))
        return false;
    for (; model->sessions > 1; model->sessions--) {
        if (!model_plan(runtime, model, &many, err))
            return false;
        if (many.plan.fits && (!many.plan.note[0] || one.plan.note[0]))
            break;
    }
    return true;
}

/* Without -np, takes as many sessions as memory allows. */
static bool choose_sessions(model_settings *model, size_t pictures, tare_error *err) {
    bool is_given = model->sessions > 0;
    size_t most = is_given ? (size_t)model->sessions : DEFAULT_SESSIONS;
    model->sessions = (int32_t)TR_MAX(TR_MIN(most, pictures), 1);
    if (is_given || model->sessions == 1)
        return true;
    tare_runtime *runtime = model_open_runtime(model, err);
    bool ok = runtime && fit_sessions(runtime, model, err);
    tare_runtime_close(runtime);
    return ok;
}

static bool survey_album(conversation *c, run_settings *s, album *pictures, forecast *ahead,
                         tare_error *err) {
    loaded_model loaded;
    size_t text_tokens;
    *ahead = (forecast){0};
    if (c->options.max_tokens < 0)
        c->options.max_tokens = DEFAULT_MAX_TOKENS;
    bool ok = survey_open(&loaded, c->app, &s->model, err) && model_check_sees(loaded.model, err) &&
              count_text(c, s, loaded.model, &text_tokens, err) &&
              measure_pictures(c, s, pictures, text_tokens, ahead, err);
    conversation_clear(c);
    model_close(&loaded);
    s->model.context_tokens = ahead->context_tokens;
    return ok && choose_sessions(&s->model, pictures->counts[PICTURE_WAITING], err);
}

bool each_forecast(conversation *c, run_settings *s, forecast *ahead, tare_error *err) {
    album pictures;
    return album_open(&pictures, c->app, s->each.folder, err) &&
           survey_album(c, s, &pictures, ahead, err);
}

/* ---- The work ---- */

typedef struct outcome {
    captioner job;
    placement placement;
    tr_process_usage usage[MOMENT_COUNT];
    double seconds;
} outcome;

static bool caption_waiting(conversation *c, run_settings *s, caption_store *store, outcome *o,
                            tare_error *err) {
    const size_t *waiting = &store->album->counts[PICTURE_WAITING];
    bool needs_all_sessions = s->model.sessions > 0;
    forecast ahead;
    if (*waiting && !survey_album(c, s, store->album, &ahead, err))
        return false;
    if (!*waiting)
        return true;
    loaded_model loaded;
    bool ok = model_open(&loaded, c->app, &s->model, err);
    if (ok) {
        size_t sessions = (size_t)s->model.sessions;
        c->sampling = sampling_for(loaded.model, &s->sampling);
        o->job = (captioner){c,
                             s->prompt,
                             &loaded,
                             store,
                             needs_all_sessions ? sessions : 1,
                             .most_sessions = sessions};
        uint64_t start_ns = tr_clock_ns();
        ok = captioner_run(&o->job, err);
        o->seconds = (double)(tr_clock_ns() - start_ns) * 1e-9;
        o->job.loaded = NULL;
        o->placement = loaded.placement;
        o->usage[WHILE_LOADED] = tr_process_usage_now();
    }
    model_close(&loaded);
    return ok;
}

/* ---- The summary ---- */

static void print_summary(output *log, const run_settings *s, const size_t *counts,
                          const outcome *o) {
    if (s->shows_timings && o->job.image_tokens)
        output_print(
            log, "[images: %zu tokens, encoded in %.2f s | captions: %zu tokens | %.2f s in all]\n",
            (size_t)o->job.image_tokens, o->job.encode_seconds, (size_t)o->job.generated_tokens,
            o->seconds);
    output_print(log, "%zu captioned, %zu already had a caption, %zu skipped",
                 counts[PICTURE_CAPTIONED], counts[PICTURE_HAD_CAPTION], counts[PICTURE_SKIPPED]);
    if (counts[PICTURE_WAITING])
        output_print(log, ", %zu left", counts[PICTURE_WAITING]);
    output_print(log, "%s\n",
                 counts[PICTURE_HAD_CAPTION] && !o->job.image_tokens
                     ? "; --overwrite replaces captions"
                     : "");
    if (s->shows_memory)
        usage_print_moments(log, o->usage);
}

static bool print_json(conversation *c, const run_settings *s, const size_t *counts,
                       const outcome *o, tare_error *err) {
    json_writer json = json_start(&c->app->arena, err);
    json_open(&json, NULL, '{');
    json_put(&json, "captioned", json_size(counts[PICTURE_CAPTIONED]));
    json_put(&json, "existing", json_size(counts[PICTURE_HAD_CAPTION]));
    json_put(&json, "skipped", json_size(counts[PICTURE_SKIPPED]));
    json_put(&json, "sessions", json_size(o->job.most_sessions));
    json_put(&json, "image_tokens", json_size(o->job.image_tokens));
    json_put(&json, "generated_tokens", json_size(o->job.generated_tokens));
    json_put(&json, "encode_seconds", json_real(o->job.encode_seconds));
    json_put(&json, "seconds", json_real(o->seconds));
    if (o->job.most_sessions && c->sampling.seed <= INT64_MAX)
        json_put(&json, "seed", json_size(c->sampling.seed));
    if (o->job.most_sessions)
        placement_put(&o->placement, &json);
    if (s->shows_memory)
        usage_put_moments(&json, o->usage);
    json_close(&json, '}');
    return json_print(&json, &c->app->out);
}

bool each_caption(conversation *c, run_settings *s, tare_error *err) {
    album pictures;
    caption_store store = {0};
    outcome o = {.usage[BEFORE_LOADING] = tr_process_usage_now()};
    bool ok = album_open(&pictures, c->app, s->each.folder, err) &&
              caption_store_open(&store, &pictures, &s->each, err) &&
              caption_waiting(c, s, &store, &o, err);
    tare_error later;
    ok = caption_store_close(&store, ok ? err : &later) && ok;
    o.usage[AFTER_CLOSE] = tr_process_usage_now();

    output_resume(&c->app->log);
    if (ok ? !s->json : o.job.most_sessions > 0)
        print_summary(&c->app->log, s, pictures.counts, &o);
    if (!ok || (s->json && !print_json(c, s, pictures.counts, &o, err)))
        return false;
    return !pictures.counts[PICTURE_SKIPPED] ||
           TR_FAIL(err, TARE_ERROR_FORMAT, "%zu of %zu pictures got no caption",
                   pictures.counts[PICTURE_SKIPPED], pictures.count);
}
