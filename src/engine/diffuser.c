/* Loads and closes diffusers. Each part is checked, and checked against the others, before any
 * work.
 */
#include "engine/diffuser.h"

#include <math.h>

#include "model/autoencoder.h"
#include "model/text_encoder.h"
#include "model/z_image.h"

#define USUAL_SHIFT 3
#define ROWS_PER_SPARE_ROW 16 /* at least: Qwen3 pads its 151,669 tokens to 151,936 rows */

static const struct {
    const char *argument, *folder, *noun;
    bool (*is_one)(const tr_weights *weights);
} kinds[TR_PART_COUNT] = {
    {"path", "transformer", "a Z-Image transformer", tr_is_z_image},
    {"text_encoder_path", "text_encoder", "a text encoder", tr_is_text_encoder},
    {"vae_path", "vae", "a VAE", tr_is_autoencoder},
    {"tokenizer_path", "tokenizer", "a tokenizer", NULL},
};

static void interrupt_diffuser(tr_object *object) {
    tare_diffuser *d = (tare_diffuser *)object;
    atomic_store(&d->signals.cancelled_ticket, atomic_load(&d->ticket));
}

static void destroy_diffuser(tr_object *object) {
    tare_diffuser *d = (tare_diffuser *)object;
    tr_arena_release(&d->vocabulary_arena);
    for (tr_part part = 0; part < TR_PART_COUNT; part++)
        tr_weights_close(&d->parts[part]);
}

static const tr_class diffuser_class = {"diffuser", sizeof(tare_diffuser), interrupt_diffuser,
                                        destroy_diffuser};

static bool name_argument(tr_part part, tare_error *err) {
    return TR_FAIL_IN(err, "%s", kinds[part].argument);
}

bool tr_diffuser_blame(const tare_diffuser *d, tr_part part, tare_error *err) {
    return TR_FAIL_IN(err, "%s: %s", kinds[part].argument, d->paths[part]);
}

bool tr_diffuser_check_files(const tare_diffuser *d, tare_error *err) {
    for (tr_part part = 0; part < TR_PART_COUNT; part++)
        if (!tr_weights_check(&d->parts[part], err))
            return false;
    return true;
}

/* ---- Finding the parts ---- */

/* `*path` is NULL if the folder has no such entry. */
static bool look_in(tare_diffuser *d, const char *folder, const char *name, const char **path,
                    tare_error *err) {
    tr_buffer joined = {.arena = &d->object.arena};
    if (!tr_buffer_format(&joined, err, "%s/%s", folder, name))
        return false;
    *path = tr_path_kind_of(joined.data) == TR_PATH_MISSING ? NULL : joined.data;
    return true;
}

static bool find_parts(tare_diffuser *d, const char *path, tare_error *err) {
    const tare_diffuser_options *o = &d->options;
    const char *given[] = {path, o->text_encoder_path, o->vae_path, o->tokenizer_path};
    for (tr_part part = 0; part < TR_PART_COUNT; part++) {
        const char **found = &d->paths[part];
        if (*path && !look_in(d, path, kinds[part].folder, found, err))
            return false;
        if (given[part] && !(part == TR_TRANSFORMER && *found) &&
            !(*found = tr_text_copy(&d->object.arena, tr_text_of(given[part]), err)))
            return false;
    }
    d->options.text_encoder_path = d->options.vae_path = d->options.tokenizer_path = NULL;
    return true;
}

static bool check_kind(const tare_diffuser *d, tr_part part, tare_error *err) {
    if (kinds[part].is_one(&d->parts[part]))
        return true;
    for (tr_part other = 0; other < TR_VOCABULARY; other++)
        if (kinds[other].is_one(&d->parts[part]))
            return TR_FAIL(err, TARE_ERROR_FORMAT, "it is %s, not %s", kinds[other].noun,
                           kinds[part].noun);
    return TR_FAIL(err, TARE_ERROR_FORMAT, "it is not %s", kinds[part].noun);
}

static bool open_part(tare_diffuser *d, tr_part part, tare_error *err) {
    tr_weights_options options = {.skip_tensors = part == TR_VOCABULARY, .is_part = true};
    if (!d->paths[part] && part != TR_VOCABULARY && kinds[part].is_one(&d->parts[TR_TRANSFORMER]))
        d->paths[part] = d->paths[TR_TRANSFORMER]; /* a checkpoint that holds all three */
    if (!d->paths[part]) {
        tr_error_set(err, TARE_ERROR_ARGUMENT, "none was given, and the model needs %s",
                     kinds[part].noun);
        return name_argument(part, err);
    }
    if (!tr_weights_open(&d->parts[part], &d->object.account, d->paths[part], &options, err))
        return name_argument(part, err);
    return part == TR_VOCABULARY || check_kind(d, part, err) || tr_diffuser_blame(d, part, err);
}

/* Another model's smaller vocabulary would give tokens that all have rows, and a wrong picture. */
static bool check_tokenizer(const tare_diffuser *d, uint32_t rows, tare_error *err) {
    uint32_t tokens = (uint32_t)tr_tokenizer_get_info(d->tokenizer)->size;
    return tokens >= rows - rows / ROWS_PER_SPARE_ROW ||
           TR_FAIL(err, TARE_ERROR_FORMAT,
                   "the tokenizer has %u tokens, and the text encoder has %u; give Qwen3's",
                   (unsigned)tokens, (unsigned)rows);
}

static bool open_tokenizer(tare_diffuser *d, uint32_t rows, tare_error *err) {
    const tr_weights *encoder = &d->parts[TR_TEXT_ENCODER];
    const char *own = d->paths[TR_TEXT_ENCODER];
    if (encoder->container == TR_CONTAINER_FOLDER &&
        !look_in(d, encoder->path, "tokenizer.json", &own, err))
        return false;
    if (!d->paths[TR_VOCABULARY] && !own)
        return TR_FAIL(
            err, TARE_ERROR_ARGUMENT,
            "tokenizer_path: none was given, and %s has no tokenizer.json beside it; give "
            "the folder of Qwen3's, or any GGUF file of Qwen3",
            d->paths[TR_TEXT_ENCODER]);
    tr_part part = d->paths[TR_VOCABULARY] ? TR_VOCABULARY : TR_TEXT_ENCODER;
    if (part == TR_VOCABULARY && !open_part(d, part, err))
        return false;
    d->tokenizer = tr_tokenizer_open(&d->vocabulary_arena, &d->parts[part], err);
    return (d->tokenizer && check_tokenizer(d, rows, err)) || name_argument(part, err);
}

static bool read_shift(tare_diffuser *d, const char *path, tr_arena *arena, tare_error *err) {
    const tr_weights folder = {.path = path, .container = TR_CONTAINER_FOLDER};
    const char *name = "scheduler/scheduler_config.json";
    const tr_json *config = NULL;
    double shift = USUAL_SHIFT;
    if (tr_path_kind_of(path) == TR_PATH_FOLDER &&
        !tr_weights_read_json(&folder, name, arena, &config, err))
        return name_argument(TR_TRANSFORMER, err);
    tr_json_number(tr_json_get(config, "shift"), &shift);
    d->shift = (float)shift;
    return (d->shift > 0 && isfinite(d->shift) &&
            !tr_json_is_true(tr_json_get(config, "use_dynamic_shifting"))) ||
           TR_FAIL(err, TARE_ERROR_UNSUPPORTED, "path: %s/%s has no fixed shift above zero", path,
                   name);
}

/* ---- Checking them ---- */

static bool check_fit(const tare_diffuser *d, tr_part part, const char *what, uint32_t has,
                      uint32_t wanted, tare_error *err) {
    if (has == wanted)
        return true;
    tr_error_set(err, TARE_ERROR_FORMAT, "it has %u %s, and %s takes %u", (unsigned)has, what,
                 d->paths[TR_TRANSFORMER], (unsigned)wanted);
    return tr_diffuser_blame(d, part, err);
}

/* By building the programs of the smallest picture. Gives the rows of the table of tokens. */
static bool check_parts(tare_diffuser *d, tr_arena *arena, uint32_t *rows, tare_error *err) {
    tr_z_image transformer;
    tr_text_encoder encoder;
    tr_autoencoder vae;
    if (!tr_z_image_build(&transformer, arena, &d->parts[TR_TRANSFORMER], (tr_loras){0},
                          (tr_scene){1, 1, 1}, err))
        return tr_diffuser_blame(d, TR_TRANSFORMER, err);
    if (!tr_text_encoder_configure(&d->parts[TR_TEXT_ENCODER], err) ||
        !tr_text_encoder_build(&encoder, arena, &d->parts[TR_TEXT_ENCODER], err))
        return tr_diffuser_blame(d, TR_TEXT_ENCODER, err);
    if (!tr_autoencoder_build(&vae, arena, &d->parts[TR_VAE], false, 1, 1, err))
        return tr_diffuser_blame(d, TR_VAE, err);
    *rows = encoder.program.weights[encoder.table].rows;
    return check_fit(d, TR_TEXT_ENCODER, "values for a token",
                     encoder.program.values[encoder.states].width, transformer.state_width, err) &&
           check_fit(d, TR_VAE, "latent channels", vae.channels, transformer.channels, err);
}

static bool load(tr_call *call, tare_diffuser *d, const char *path) {
    tare_error *err = &call->err;
    tr_account *account = &d->object.account;
    d->runtime = (tare_runtime *)call->object;
    d->vocabulary_arena = tr_arena_make(account, TARE_FOR_VOCABULARY);
    const char *device = d->options.device;
    bool ok = (!device ||
               (d->options.device = tr_text_copy(&d->object.arena, tr_text_of(device), err))) &&
              find_parts(d, path, err);
    for (tr_part part = 0; ok && part < TR_VOCABULARY; part++)
        ok = open_part(d, part, err);
    tr_arena scratch = tr_arena_make(account, TARE_FOR_STRUCTURE);
    uint32_t rows = 0;
    ok = ok && check_parts(d, &scratch, &rows, err) && read_shift(d, path, &scratch, err);
    tr_arena_release(&scratch);
    ok = ok && open_tokenizer(d, rows, err);
    d->loading_peak_bytes = atomic_load(&account->peak_private_bytes);
    return ok;
}

tare_diffuser *tare_diffuser_load(tare_runtime *runtime, const char *path,
                                  const tare_diffuser_options *given, tare_error *err) {
    tr_call call;
    tare_diffuser_options options = TARE_DIFFUSER_OPTIONS_INIT;
    tare_diffuser *d = NULL;
    bool ok = tr_call_begin(&call, runtime) && TR_REQUIRE(&call, path, "path: it is NULL") &&
              tr_struct_read(&options, given, "diffuser options", &call.err) &&
              (d = tr_object_open(&call, &diffuser_class));
    if (ok)
        d->options = options;
    return tr_call_end_opening(&call, d, ok && load(&call, d, path), err);
}

void tare_diffuser_close(tare_diffuser *diffuser) {
    tr_object_close((tr_object *)diffuser);
}

void tare_diffuser_cancel(tare_diffuser *diffuser) {
    if (diffuser)
        tr_object_cancel(&diffuser->object);
}

tare_memory tare_diffuser_memory(const tare_diffuser *diffuser) {
    return diffuser ? tr_account_report(&diffuser->object.account) : (tare_memory){0};
}
