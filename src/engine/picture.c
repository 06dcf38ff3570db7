/* Checks a picture's options, builds its stages and plans them. */
#include "engine/picture.h"

#include <math.h>

#include "backend/carver.h"
#include "base/unicode.h"

#define SIDE_GRAIN (TR_LATENT_CELL * TR_PATCH_SIDE)
#define MAX_SIDE 8192 /* the transformer has 512 positions on each axis */
#define MAX_STEPS 1000
#define MAX_LORAS 32
#define MAX_FACTOR 1000 /* guidance, shift, and the strength of a LoRA */
#define MAX_PROMPT_BYTES (256 * TR_KIB)

/* ---- Options ---- */

static bool check_side(tr_call *call, const char *name, int32_t side) {
    return TR_REQUIRE(call, side > 0 && side <= MAX_SIDE && side % SIDE_GRAIN == 0,
                      "%s is %d; it must be a multiple of %d, up to %d", name, (int)side,
                      SIDE_GRAIN, MAX_SIDE);
}

static bool check_source(tr_call *call, const tare_picture_options *o, bool is_plan) {
    return TR_REQUIRE(call, o->strength > 0 && o->strength <= 1,
                      "strength must be above 0, up to 1") &&
           (tr_image_check(o->source, &call->err) || TR_FAIL_IN(&call->err, "source")) &&
           TR_REQUIRE(call, (is_plan || o->source->pixels) && !o->source->frames && o->steps,
                      "source must be a still image with pixels, and needs a step");
}

static bool read_options(tr_call *call, const tare_picture_options *given, bool is_plan,
                         tare_picture_options *o) {
    return tr_struct_read(o, given, "picture options", &call->err) &&
           check_side(call, "width", o->width) && check_side(call, "height", o->height) &&
           TR_REQUIRE(call, o->steps >= !o->noise && o->steps <= MAX_STEPS,
                      "steps is %d; it must be from 1 to %d", (int)o->steps, MAX_STEPS) &&
           TR_REQUIRE(call, o->prompt || is_plan || !o->steps, "prompt is NULL") &&
           TR_REQUIRE(call, o->guidance >= 0 && o->guidance <= MAX_FACTOR,
                      "guidance must be from 0 to %d", MAX_FACTOR) &&
           TR_REQUIRE(call, o->shift >= 0 && o->shift <= MAX_FACTOR, "shift must be from 0 to %d",
                      MAX_FACTOR) &&
           TR_REQUIRE(call, (unsigned)o->schedule <= TARE_SCHEDULE_REFERENCE,
                      "schedule is not a tare_schedule") &&
           TR_REQUIRE(call, (unsigned)o->noise_kind <= TARE_NOISE_TWISTER,
                      "noise_kind is not a tare_noise") &&
           TR_REQUIRE(call, o->preview_shrink >= 0, "preview_shrink is below zero") &&
           TR_REQUIRE(call, o->lora_count <= MAX_LORAS && (o->loras || !o->lora_count),
                      "loras is NULL, or has more than %d", MAX_LORAS) &&
           (!o->source || check_source(call, o, is_plan));
}

static bool tokenize(tr_picture *p, const char *prompt, tr_tokens *tokens) {
    const tr_tokenizer *tokenizer = p->studio.diffuser->tokenizer;
    tare_error *err = &p->call.err;
    tr_text text = tr_text_of(prompt);
    tr_buffer whole = {.arena = &p->call.arena};
    *tokens = (tr_tokens){.arena = &p->call.arena};
    if (text.size > MAX_PROMPT_BYTES)
        return TR_FAIL(err, TARE_ERROR_CONTEXT_FULL,
                       "it has %zu bytes, and the model takes %d tokens", text.size,
                       TR_MAX_PROMPT_TOKENS);
    return TR_REQUIRE(&p->call, tr_utf8_valid_size(text) == text.size, "it is not UTF-8") &&
           tr_tokenizer_guard(tokenizer, &p->call.arena, text, &text, err) &&
           tr_buffer_format(&whole, err, TR_PROMPT_BEFORE "%.*s" TR_PROMPT_AFTER, (int)text.size,
                            text.data) &&
           tr_tokenize(tokenizer, tr_buffer_text(&whole),
                       TARE_TOKENIZE_PARSE_SPECIAL | TR_TOKENIZE_GUARDED,
                       &p->call.object->cancelled, tokens, err) &&
           (tokens->count <= TR_MAX_PROMPT_TOKENS ||
            TR_FAIL(err, TARE_ERROR_CONTEXT_FULL, "it comes to %zu tokens, and the model takes %d",
                    tokens->count, TR_MAX_PROMPT_TOKENS));
}

static bool read_cues(tr_picture *p) {
    const tare_picture_options *o = &p->options;
    const char *prompts[] = {o->prompt, o->negative_prompt ? o->negative_prompt : ""};
    size_t count = p->cue_count = !o->steps ? 0 : o->guidance == 1 ? 1 : 2;
    for (size_t i = 0; i < count; i++) {
        tr_cue *cue = &p->cues[i];
        if (prompts[i] && !tokenize(p, prompts[i], &cue->tokens))
            return TR_FAIL_IN(&p->call.err, "%s", i ? "negative_prompt" : "prompt");
        cue->scene = (tr_scene){(uint32_t)o->width / SIDE_GRAIN, (uint32_t)o->height / SIDE_GRAIN,
                                prompts[i] ? (uint32_t)cue->tokens.count : TR_MAX_PROMPT_TOKENS};
    }
    return true;
}

/* Gives the transformer's files, with the adapters' after them. */
static const tr_file *open_loras(tr_picture *p) {
    const tr_weights *own = &p->studio.diffuser->parts[TR_TRANSFORMER];
    tr_call *call = &p->call;
    size_t count = own->file_count;
    bool ok = (p->loras.items = TR_NEW(&call->arena, tr_lora, p->options.lora_count, &call->err));
    while (ok && p->loras.count < p->options.lora_count) {
        tare_lora given = p->options.loras[p->loras.count];
        tr_lora *lora = &p->loras.items[p->loras.count++];
        ok = TR_REQUIRE(call, given.path && fabs(given.strength) <= MAX_FACTOR,
                        "each needs a path, and a strength within %d of zero", MAX_FACTOR);
        *lora =
            (tr_lora){.strength = ok ? (float)given.strength : 0, .files_before = (uint32_t)count};
        ok = ok &&
             tr_weights_open(&lora->weights, &call->object->account, given.path,
                             &(tr_weights_options){.is_part = true}, &call->err) &&
             tr_lora_read(lora, &call->err);
        count += lora->weights.file_count;
    }
    tr_file *files = ok ? TR_NEW(&call->arena, tr_file, count, &call->err) : NULL;
    if (!files)
        return NULL;
    memcpy(files, own->files, own->file_count * sizeof *files);
    for (const tr_lora *lora = p->loras.items; lora < p->loras.items + p->loras.count; lora++)
        memcpy(files + lora->files_before, lora->weights.files,
               lora->weights.file_count * sizeof *files);
    return files;
}

/* ---- Stages ---- */

static bool build_reader(tr_picture *p, size_t tokens) {
    const tare_diffuser *d = p->studio.diffuser;
    const tr_weights *weights = &d->parts[TR_TEXT_ENCODER];
    bool ok = tr_text_encoder_build(&p->reader, &p->call.arena, weights, &p->call.err);
    for (const tr_cue *cue = p->cues; cue < p->cues + p->cue_count; cue++)
        for (size_t i = 0; ok && i < cue->tokens.count; i++)
            ok = (uint32_t)cue->tokens.items[i] < p->reader.program.weights[p->reader.table].rows ||
                 TR_FAIL(&p->call.err, TARE_ERROR_FORMAT,
                         "it has no row for the tokenizer's token %d", (int)cue->tokens.items[i]);
    p->stages[TR_STAGE_READ] = (tr_stage){"the text encoder",
                                          &p->reader.program,
                                          weights->files,
                                          tokens,
                                          d->options.text_encoder_on_cpu,
                                          .streams = true};
    return ok || tr_diffuser_blame(d, TR_TEXT_ENCODER, &p->call.err);
}

/* Weights that are used once are always streamed. */
static bool build_transformer(tr_picture *p, tr_scene longest) {
    const tare_diffuser *d = p->studio.diffuser;
    tare_error *err = &p->call.err;
    tr_z_image *model = &p->transformer;
    const tr_file *files = open_loras(p);
    bool ok = files && tr_z_image_build(model, &p->call.arena, &d->parts[TR_TRANSFORMER], p->loras,
                                        longest, err);
    for (size_t i = 0; ok && i < p->loras.count; i++)
        ok = tr_lora_check_used(&p->loras.items[i], err);
    size_t text_rows = tr_scene_text_rows(longest);
    p->stages[TR_STAGE_REFINE] =
        (tr_stage){"the prompt", &model->refine, files, text_rows, .streams = true};
    p->stages[TR_STAGE_STEP] =
        (tr_stage){"the transformer", &model->step, files, tr_scene_image_rows(longest) + text_rows,
                   .streams = d->options.stream_weights};

    /* Loading built it without them. */
    return ok || (p->options.lora_count && TR_FAIL_IN(err, "loras"));
}

/* Each band uses a layer's weights, which are small, so they are not streamed by choice. */
static bool build_coder(tr_picture *p, tr_stage_kind kind, const char *name, tr_autoencoder *vae,
                        tr_cells cells) {
    const tare_diffuser *d = p->studio.diffuser;
    const tr_weights *weights = &d->parts[TR_VAE];
    p->stages[kind] = (tr_stage){name, &vae->program, weights->files, cells.columns * cells.rows,
                                 .needs_cpu = d->options.vae_on_cpu};
    return tr_autoencoder_build(vae, &p->call.arena, weights, kind == TR_STAGE_ENCODE,
                                (uint32_t)cells.columns, (uint32_t)cells.rows, &p->call.err) ||
           tr_diffuser_blame(d, TR_VAE, &p->call.err);
}

static bool check_noise(tr_picture *p) {
    const tare_picture_options *o = &p->options;
    bool ok = TR_REQUIRE(&p->call, o->noise_count == p->latent_count,
                         "noise has %zu values, and this picture's latent has %zu", o->noise_count,
                         p->latent_count);
    for (size_t i = 0; ok && i < p->latent_count; i++)
        ok = TR_REQUIRE(&p->call, isfinite(o->noise[i]), "noise has a value that is not finite");
    return ok;
}

static bool build_stages(tr_picture *p) {
    const tare_picture_options *o = &p->options;
    size_t width = (size_t)o->width, height = (size_t)o->height, shrink = (size_t)o->preview_shrink;
    p->cells = (tr_cells){width / TR_LATENT_CELL, height / TR_LATENT_CELL};
    if (!build_coder(p, TR_STAGE_DECODE, "the VAE", &p->decoder, p->cells))
        return false;
    p->latent_count = p->decoder.channels * p->cells.columns * p->cells.rows;
    if (o->noise && !check_noise(p))
        return false;
    if (!o->steps)
        return true;

    if (o->on_preview && shrink)
        p->preview_cells =
            (tr_cells){tr_divide_up(p->cells.columns, shrink), tr_divide_up(p->cells.rows, shrink)};
    tr_scene longest = p->cues[0].scene;
    longest.tokens = TR_MAX(longest.tokens, p->cues[1].scene.tokens);
    return build_reader(p, longest.tokens) && build_transformer(p, longest) &&
           (!p->preview_cells.rows ||
            build_coder(p, TR_STAGE_PREVIEW, "previews", &p->previewer, p->preview_cells)) &&
           (!o->source || (build_coder(p, TR_STAGE_ENCODE, "the source", &p->encoder, p->cells) &&
                           (p->resizer = tr_resizer_open(&p->call.arena, o->source, width, height,
                                                         &p->call.err))));
}

/* ---- The plan ---- */

/* Returns the size of the picture's own memory, and if that is open points the picture into it. */
static size_t lay_out(tr_picture *p) {
    tr_carver carver = {p->memory.start, 0};
    size_t preview_cells = p->preview_cells.columns * p->preview_cells.rows;
    p->latent = tr_carve(&carver, p->latent_count, sizeof(float));
    p->line = tr_carve(&carver, (size_t)p->options.width, 3);
    p->preview_pixels = tr_carve(&carver, preview_cells * TR_LATENT_CELL * TR_LATENT_CELL, 3);
    for (tr_cue *cue = p->cues; cue < p->cues + p->cue_count; cue++) {
        size_t rows = tr_scene_text_rows(cue->scene);
        cue->states = tr_carve(&carver, rows * p->transformer.state_width, sizeof(float));
        cue->text = tr_carve(&carver, rows * p->transformer.width, sizeof(float));
        cue->change = tr_carve(&carver, p->latent_count, sizeof(float));
    }
    return carver.used;
}

static bool make_plan(tr_picture *p) {
    tr_studio *studio = &p->studio;
    const tr_stage *preview = &p->stages[TR_STAGE_PREVIEW], *step = &p->stages[TR_STAGE_STEP];
    bool ok = tr_studio_begin(studio);
    for (tr_stage *stage = p->stages; ok && stage < p->stages + TR_STAGE_COUNT; stage++)
        ok = tr_studio_place(studio, stage, stage == step ? preview : NULL);
    if (!ok)
        return false;
    tr_studio_finish_plan(studio, tr_region_cost(&p->call.object->account, lay_out(p)));
    studio->plan.streams_weights = step->side == TR_ON_GPU && step->post.job.streams;
    studio->plan.imports_weights = step->side == TR_ON_GPU && step->post.job.imports;
    studio->plan.encoder_on_gpu = p->stages[TR_STAGE_READ].side == TR_ON_GPU;
    return true;
}

/* End it whether or not this succeeds. */
static bool begin(tr_picture *p, tare_diffuser *d, const tare_picture_options *options,
                  bool is_plan) {
    *p = (tr_picture){.options = TARE_PICTURE_OPTIONS_INIT, .result = TARE_PICTURE_RESULT_INIT};
    if (!tr_call_begin(&p->call, d) || !tr_call_claim(&p->call, &d->object))
        return false;
    atomic_fetch_add(&d->ticket, 1);
    p->studio = (tr_studio){&p->call, .diffuser = d};
    return read_options(&p->call, options, is_plan, &p->options) &&
           tr_diffuser_check_files(d, &p->call.err) && read_cues(p) && build_stages(p) &&
           make_plan(p);
}

static tare_status end(tr_picture *p, bool ok, tare_error *err) {
    for (tr_stage *stage = p->stages; stage < p->stages + TR_STAGE_COUNT; stage++)
        tr_stage_unload(stage);
    if (p->studio.diffuser)
        tr_studio_end(&p->studio);
    for (size_t i = 0; i < p->loras.count; i++)
        tr_weights_close(&p->loras.items[i].weights);
    tr_region_close(&p->memory);
    return tr_call_end(&p->call, ok, err);
}

tare_status tare_diffuser_plan(tare_diffuser *diffuser, const tare_picture_options *options,
                               tare_plan *plan, tare_error *err) {
    tr_picture p;
    bool ok = begin(&p, diffuser, options, true) && TR_REQUIRE(&p.call, plan, "the plan is NULL") &&
              tr_struct_read(&(tare_plan)TARE_PLAN_INIT, plan, "plan", &p.call.err);
    if (ok)
        tr_struct_write(plan, &p.studio.plan);
    return end(&p, ok, err);
}

static bool take_memory(tr_picture *p) {
    size_t bytes = lay_out(p);
    if (!tr_studio_take(&p->studio) ||
        !tr_region_open(&p->memory, &p->call.object->account, TARE_FOR_SCRATCH, bytes, bytes,
                        &p->call.err))
        return false;
    lay_out(p);
    return true;
}

tare_status tare_diffuser_generate(tare_diffuser *diffuser, const tare_picture_options *options,
                                   uint8_t *pixels, tare_picture_result *result, tare_error *err) {
    tr_picture p;
    bool ok = begin(&p, diffuser, options, false) &&
              TR_REQUIRE(&p.call, pixels, "pixels is NULL") &&
              tr_struct_read(&(tare_picture_result)TARE_PICTURE_RESULT_INIT, result, "result",
                             &p.call.err) &&
              take_memory(&p) && tr_picture_paint(&p, pixels);
    if (ok)
        tr_struct_write(result, &p.result);
    return end(&p, ok, err);
}
