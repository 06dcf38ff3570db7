/* Runs a picture's stages: read the prompts, start from noise, take Euler's steps, and decode. */
#include <math.h>

#include "base/system.h"
#include "engine/picture.h"
#include "image/noise.h"

/* Of the logarithm of a variance, as in diffusers. */
#define LEAST_LOG_VARIANCE (-30.0f)
#define MOST_LOG_VARIANCE 20.0f

static size_t count_of(tr_cells cells) {
    return cells.columns * cells.rows;
}

/* A picture that went wrong would otherwise come out black. */
static bool check_finite(tr_picture *p, tr_part part, const float *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(values[i])) {
            tr_error_set(&p->call.err, TARE_ERROR_FORMAT, "it gave a value that is not finite");
            return tr_diffuser_blame(p->studio.diffuser, part, &p->call.err);
        }
    }
    return true;
}

/* ---- Prompts ---- */

static bool read_cue(tr_picture *p, tr_cue *cue) {
    const tr_stage *stage = &p->stages[TR_STAGE_READ];
    const tr_weight_info *table = &stage->program->weights[p->reader.table];
    if (!tr_file_check(&stage->files[table->file], &p->call.err))
        return false;
    const uint8_t *data = stage->files[table->file].data + table->offset;
    tr_row *rows = tr_stage_input(stage, stage->program->rows);
    float *embeddings = tr_stage_input(stage, stage->program->embeddings);
    size_t tokens = cue->tokens.count, values = tokens * table->columns;
    for (size_t i = 0; i < tokens; i++) {
        rows[i] = (tr_row){.position = {(int32_t)i, (int32_t)i, (int32_t)i}};
        tr_type_info_of(table->type)
            ->decode(data + (size_t)cue->tokens.items[i] * tr_weight_row_bytes(table),
                     embeddings + i * table->columns, table->columns);
    }
    if (!tr_stage_run(&p->studio, stage, tr_whole_pass(stage, tokens), true))
        return false;
    memcpy(cue->states, tr_stage_output(stage, p->reader.states), values * sizeof(float));
    return check_finite(p, TR_TEXT_ENCODER, cue->states, values);
}

static bool refine_cue(tr_picture *p, tr_cue *cue) {
    const tr_stage *stage = &p->stages[TR_STAGE_REFINE];
    const tr_z_image *model = &p->transformer;
    size_t rows = tr_z_image_text_rows(cue->scene, tr_stage_input(stage, stage->program->rows));
    memcpy(tr_stage_input(stage, model->states), cue->states,
           rows * model->state_width * sizeof(float));
    if (!tr_stage_run(&p->studio, stage, tr_whole_pass(stage, rows), false))
        return false;
    memcpy(cue->text, tr_stage_output(stage, model->refined), rows * model->width * sizeof(float));
    return true;
}

static bool for_each_cue(tr_picture *p, tr_stage_kind kind, bool (*work)(tr_picture *, tr_cue *)) {
    bool ok = tr_stage_load(&p->studio, &p->stages[kind]);
    for (size_t i = 0; ok && i < p->cue_count; i++)
        ok = work(p, &p->cues[i]);
    tr_stage_unload(&p->stages[kind]);
    return ok;
}

static bool read_prompts(tr_picture *p) {
    return !p->cue_count || (for_each_cue(p, TR_STAGE_READ, read_cue) &&
                             for_each_cue(p, TR_STAGE_REFINE, refine_cue));
}

/* ---- The autoencoder ---- */

static bool run_coder(tr_picture *p, const tr_stage *stage) {
    return tr_stage_run(&p->studio, stage, tr_whole_pass(stage, stage->rows), false);
}

/* The latent is noise so far. The same noise draws from the encoder's spread, as in sd-cli. */
static void mix_in(tr_picture *p, const float *moments) {
    const tr_autoencoder *vae = &p->encoder;
    float level = tr_schedule_level(p->schedule, p->first_step), *latent = p->latent;
    for (size_t channel = 0; channel < vae->channels; channel++) {
        for (size_t cell = 0; cell < count_of(p->cells); cell++, latent++) {
            const float *mean = moments + cell * 2 * vae->channels + channel;
            float log_variance =
                fminf(fmaxf(mean[vae->channels], LEAST_LOG_VARIANCE), MOST_LOG_VARIANCE);
            float drawn = *mean + expf(log_variance / 2) * *latent;
            *latent = (1 - level) * (drawn - vae->shift) * vae->scale + level * *latent;
        }
    }
}

static bool encode_source(tr_picture *p) {
    tr_stage *stage = &p->stages[TR_STAGE_ENCODE];
    if (!stage->program)
        return true;
    if (!tr_stage_load(&p->studio, stage))
        return false;
    float *source = tr_stage_input(stage, p->encoder.source);
    for (size_t y = 0; y < (size_t)p->options.height; y++) {
        if (!tr_not_cancelled(&p->call.object->cancelled, &p->call.err))
            return false;
        tr_resizer_row(p->resizer, tr_image_frame(p->options.source, 0), y, p->line);
        for (size_t i = 0; i < 3 * (size_t)p->options.width; i++)
            *source++ = (float)p->line[i] / 127.5f - 1;
    }
    if (!run_coder(p, stage))
        return false;
    mix_in(p, tr_stage_output(stage, p->encoder.result));
    tr_stage_unload(stage);
    return check_finite(p, TR_VAE, p->latent, p->latent_count);
}

/* Fewer cells than the latent has are picked from it evenly: averages would be too faint. */
static bool decode(tr_picture *p, const tr_stage *stage, const tr_autoencoder *vae,
                   const float *latent, tr_cells cells, uint8_t *pixels) {
    float *source = tr_stage_input(stage, vae->source);
    for (size_t cell = 0; cell < count_of(cells); cell++) {
        size_t y = cell / cells.columns * p->cells.rows / cells.rows;
        size_t x = cell % cells.columns * p->cells.columns / cells.columns;
        for (size_t channel = 0; channel < vae->channels; channel++)
            *source++ = latent[(channel * p->cells.rows + y) * p->cells.columns + x] / vae->scale +
                        vae->shift;
    }
    if (!run_coder(p, stage))
        return false;
    const float *values = tr_stage_output(stage, vae->result);
    size_t count = 3 * count_of(cells) * TR_LATENT_CELL * TR_LATENT_CELL;
    if (!check_finite(p, TR_VAE, values, count))
        return false;
    for (size_t i = 0; i < count; i++)
        pixels[i] = (uint8_t)(TR_MIN(TR_MAX(values[i], -1), 1) * 127.5f + 128);
    return true;
}

/* ---- Steps ---- */

/* Where a value of the latent lies among the patches, which go by line, column and channel. */
static size_t place_in_patches(const tr_picture *p, size_t index) {
    size_t columns = p->cells.columns, channel = index / count_of(p->cells);
    size_t y = index / columns % p->cells.rows, x = index % columns;
    size_t patch = y / TR_PATCH_SIDE * (columns / TR_PATCH_SIDE) + x / TR_PATCH_SIDE;
    size_t cell = (patch * TR_PATCH_SIDE + y % TR_PATCH_SIDE) * TR_PATCH_SIDE + x % TR_PATCH_SIDE;
    return cell * p->transformer.channels + channel;
}

static bool predict_change(tr_picture *p, tr_cue *cue, float level) {
    const tr_stage *stage = &p->stages[TR_STAGE_STEP];
    const tr_z_image *model = &p->transformer;
    size_t image_rows = tr_z_image_image_rows(cue->scene, tr_stage_input(stage, model->step.rows));
    float *patches = tr_stage_input(stage, model->patches);
    memset(patches, 0, image_rows * model->step.values[model->patches].width * sizeof(float));
    for (size_t i = 0; i < p->latent_count; i++)
        patches[place_in_patches(p, i)] = p->latent[i];
    memcpy(tr_stage_input(stage, model->text), cue->text,
           (size_t)tr_scene_text_rows(cue->scene) * model->width * sizeof(float));
    tr_z_image_time(level, tr_stage_input(stage, model->time));
    if (!tr_stage_run(&p->studio, stage, tr_image_pass(p, cue), false))
        return false;

    tr_row *rows = tr_stage_input(stage, model->step.rows);
    tr_z_image_text_rows(cue->scene, rows + tr_z_image_image_rows(cue->scene, rows));
    if (!tr_stage_run(&p->studio, stage, tr_joint_pass(p, cue), false))
        return false;
    const float *change = tr_stage_output(stage, model->change);
    for (size_t i = 0; i < p->latent_count; i++)
        cue->change[i] = change[place_in_patches(p, i)];
    return true;
}

/* Leaves in the first cue's `change` the latent that the step points to, free of noise. */
static bool take_step(tr_picture *p, int32_t step) {
    float level = tr_schedule_level(p->schedule, step),
          next = tr_schedule_level(p->schedule, step + 1);
    for (size_t i = 0; i < p->cue_count; i++)
        if (!predict_change(p, &p->cues[i], level))
            return false;
    float *wanted = p->cues[0].change, *unwanted = p->cues[1].change;
    for (size_t i = 0; i < p->latent_count; i++) {
        float change =
            unwanted ? unwanted[i] + p->options.guidance * (wanted[i] - unwanted[i]) : wanted[i];
        wanted[i] = p->latent[i] + level * change;
        p->latent[i] += (level - next) * change;
    }
    return check_finite(p, TR_TRANSFORMER, p->latent, p->latent_count);
}

static bool show_step(tr_picture *p, int32_t step) {
    const tare_picture_options *o = &p->options;
    const tr_stage *stage = &p->stages[TR_STAGE_PREVIEW];
    tare_preview preview = {step + 1 - p->first_step, p->result.steps, p->latent,
                            .latent_count = p->latent_count};
    if (stage->program) {
        preview.image =
            (tare_image){p->preview_pixels, (int32_t)p->preview_cells.columns * TR_LATENT_CELL,
                         .height = (int32_t)p->preview_cells.rows * TR_LATENT_CELL};
        if (!decode(p, stage, &p->previewer, p->cues[0].change, p->preview_cells,
                    p->preview_pixels))
            return false;
    }
    return !o->on_preview || o->on_preview(o->user, &preview) ||
           TR_FAIL(&p->call.err, TARE_CANCELLED, "cancelled");
}

static bool take_steps(tr_picture *p) {
    tr_stage *stepping = &p->stages[TR_STAGE_STEP], *previews = &p->stages[TR_STAGE_PREVIEW];
    bool ok = (!stepping->program || tr_stage_load(&p->studio, stepping)) &&
              (!previews->program || tr_stage_load(&p->studio, previews));
    for (int32_t step = p->first_step; ok && step < p->schedule.steps; step++)
        ok = take_step(p, step) && show_step(p, step);
    tr_stage_unload(previews);
    tr_stage_unload(stepping);
    return ok;
}

/* ---- The whole ---- */

static uint64_t whole_multiplies(const tr_picture *p, tr_stage_kind kind, size_t rows) {
    const tr_stage *stage = &p->stages[kind];
    return stage->program ? tr_pass_multiplies(stage, tr_whole_pass(stage, rows)) : 0;
}

static uint64_t all_multiplies(const tr_picture *p) {
    const tr_stage *stepping = &p->stages[TR_STAGE_STEP];
    uint64_t each_step = whole_multiplies(p, TR_STAGE_PREVIEW, count_of(p->preview_cells));
    uint64_t once = whole_multiplies(p, TR_STAGE_ENCODE, count_of(p->cells)) +
                    whole_multiplies(p, TR_STAGE_DECODE, count_of(p->cells));
    for (const tr_cue *cue = p->cues; cue < p->cues + p->cue_count; cue++) {
        once += whole_multiplies(p, TR_STAGE_READ, cue->tokens.count) +
                whole_multiplies(p, TR_STAGE_REFINE, tr_scene_text_rows(cue->scene));
        each_step += tr_pass_multiplies(stepping, tr_image_pass(p, cue)) +
                     tr_pass_multiplies(stepping, tr_joint_pass(p, cue));
    }
    return once + each_step * (uint64_t)p->result.steps;
}

static void start(tr_picture *p) {
    const tare_picture_options *o = &p->options;
    p->schedule =
        (tr_schedule){o->schedule, o->steps, o->shift > 0 ? o->shift : p->studio.diffuser->shift};
    p->first_step = o->source ? tr_schedule_first_step(p->schedule, o->strength) : 0;
    p->result.steps = o->steps - p->first_step;
    p->result.prompt_tokens = (int32_t)p->cues[0].tokens.count;
    p->result.seed = o->seed == TARE_RANDOM_SEED ? (uint32_t)tr_random_seed() : o->seed;
    p->studio.progress.total = all_multiplies(p);
    p->studio.on_progress = o->on_progress;
    p->studio.user = o->user;
    if (o->noise)
        memcpy(p->latent, o->noise, p->latent_count * sizeof(float));
    else
        tr_noise_write(o->noise_kind, p->result.seed, p->latent, p->latent_count);
}

/* Gives the time since `*mark_ns`, and moves that to now. */
static double lap(uint64_t *mark_ns) {
    uint64_t before_ns = *mark_ns;
    *mark_ns = tr_clock_ns();
    return (double)(*mark_ns - before_ns) * 1e-9;
}

bool tr_picture_paint(tr_picture *p, uint8_t *pixels) {
    tr_stage *decoding = &p->stages[TR_STAGE_DECODE];
    start(p);
    uint64_t mark_ns = tr_clock_ns();
    bool ok = read_prompts(p);
    p->result.text_seconds = lap(&mark_ns);
    ok = ok && encode_source(p);
    p->result.encode_seconds = lap(&mark_ns);
    ok = ok && take_steps(p);
    p->result.steps_seconds = lap(&mark_ns);
    ok = ok && tr_stage_load(&p->studio, decoding) &&
         decode(p, decoding, &p->decoder, p->latent, p->cells, pixels);
    p->result.decode_seconds = lap(&mark_ns);
    return ok;
}
