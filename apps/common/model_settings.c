#include "common/model_settings.h"

#include <string.h>

#include "base/file.h"

#define AT(field) offsetof(model_settings, field)
#define MAX_BATCH_ROWS 65536
#define MAX_CHECKPOINTS 32
#define MAX_IMAGE_TOKENS (1 << 17)

const flag_spec model_source_flags[] = {
    {"-m --model", "PATH", flag_text, AT(path), .help = "a GGUF file, or a Hugging Face folder"},
    {"-hf -hfr --hf-repo", "REPO", flag_text, AT(hub_repo),
     .help = "owner/name[:quant] on Hugging Face; downloaded once"},
    {"-hff --hf-file", "FILE", flag_text, AT(hub_file), .help = "the file to take from it"},
    {"--offline", NULL, flag_set, AT(offline), .help = "use only what is already downloaded"},
    {0}};

static bool parse_checkpoints(const flag_use *use, tare_error *err) {
    int32_t *count = use->field;
    if (!flag_integer(use, err))
        return false;
    *count = *count ? *count : TARE_NO_CHECKPOINTS;
    return true;
}

const flag_spec model_loading_flags[] = {
    {"-c --ctx-size", "N", flag_integer, AT(context_tokens), .most = MAX_CONTEXT_TOKENS,
     .help = "tokens of context [8192, or the model's if smaller]"},
    {"-b --batch-size", "N", flag_integer, AT(batch_rows), .least = 1, .most = MAX_BATCH_ROWS,
     .help = "the most tokens in one step [512]"},
    {"-ub --ubatch-size", "N", flag_integer, AT(micro_batch_rows), .least = 1,
     .most = MAX_BATCH_ROWS, .help = "the same; given both, the smaller holds"},
    {"-t --threads", "N", flag_integer, AT(threads), .least = -1, .most = MAX_THREADS,
     .help = "threads [one for each usable core]"},
    {"-np --parallel", "N", flag_integer, AT(sessions), .least = 1, .most = MAX_SESSIONS,
     .help = "sessions to plan memory for [1; up to 4 with --each]"},
    {"-ctk --cache-type-k", "f16|q8_0", flag_choice, AT(key_cache),
     .help = "the type of cached keys [f16]"},
    {"-ctv --cache-type-v", "f16|q8_0", flag_choice, AT(value_cache),
     .help = "the type of cached values [f16]"},
    {"-ctxcp --ctx-checkpoints --swa-checkpoints", "N", parse_checkpoints, AT(checkpoints),
     .most = MAX_CHECKPOINTS, .help = "that recurrent or sliding layers can go back to [3]"},
    {"--no-mmap", NULL, flag_set, AT(copy_weights), .help = "copy the weights into private memory"},
    {"--mmap", NULL, flag_clear, .offset = AT(copy_weights)},
    {"--cpu-kernels", "NAME", flag_text, AT(cpu_kernels),
     .help = "portable, avx2, avx512, ... [the fastest]"},
    {"--memory-limit", "SIZE", flag_bytes, AT(memory_limit_bytes),
     .help = "on private memory, such as 4G [what is available]"},
    {"--constraint-memory", "SIZE", flag_bytes, AT(constraint_memory_bytes),
     .help = "for a session's grammar, schema or tools [by the model and -c]"},
    {0}};

/* The encoder shares the model's GPU or has none, so only "none" changes anything. */
static bool parse_encoder_device(const flag_use *use, tare_error *err) {
    (void)err;
    *(bool *)use->field = strcmp(use->value, "none") == 0;
    return true;
}

const flag_spec model_vision_flags[] = {
    {"-mm --mmproj", "FILE", flag_text, AT(projector_path),
     .help = "the vision projector of a GGUF model [that of -hf]"},
    {"--no-mmproj --no-mmproj-auto", NULL, flag_set, AT(no_projector),
     .help = "fetch and load no vision encoder unasked"},
    {"--mmproj-auto", NULL, flag_clear, .offset = AT(no_projector)},
    {"--no-mmproj-offload", NULL, flag_set, AT(device.encoder_on_cpu),
     .help = "run the vision encoder on the CPU"},
    {"--mmproj-offload", NULL, flag_clear, .offset = AT(device.encoder_on_cpu)},
    {"-mmdev --mmproj-device", "NAME", parse_encoder_device, .offset = AT(device.encoder_on_cpu)},
    {"--image-min-tokens", "N", flag_integer, AT(image_min_tokens), .least = -1,
     .most = MAX_IMAGE_TOKENS, .help = "enlarge an image or a frame to this [the model's]"},
    {"--image-max-tokens", "N", flag_integer, AT(image_max_tokens), .least = -1,
     .most = MAX_IMAGE_TOKENS, .help = "shrink an image or a frame to this [the model's]"},
    {0}};

bool model_check(const model_settings *settings, tare_error *err) {
    if (settings->image_max_tokens > 0 && settings->image_min_tokens > settings->image_max_tokens)
        return TR_FAIL(err, TARE_ERROR_ARGUMENT, "--image-min-tokens is above --image-max-tokens");
    if (settings->path && settings->hub_repo)
        return TR_FAIL(err, TARE_ERROR_ARGUMENT, "-m and -hf each name a model; give only one");
    if (settings->hub_file && !settings->hub_repo)
        return TR_FAIL(err, TARE_ERROR_ARGUMENT, "-hff names a file in a repository; add -hf REPO");
    return settings->path || settings->hub_repo ||
           TR_FAIL(err, TARE_ERROR_ARGUMENT, "no model: give -m PATH or -hf OWNER/NAME");
}

/* As in owner/name, with no model file's ending. */
static bool seems_a_repository(const char *path) {
    const char *slash = strchr(path, '/');
    return slash && slash > path && path[0] != '.' && slash[1] && !strchr(slash + 1, '/') &&
           !strstr(path, ".gguf") && !strstr(path, ".safetensors") &&
           tr_path_kind_of(path) == TR_PATH_MISSING;
}

bool model_locate(app_context *app, model_settings *settings, tare_error *err) {
    if (!model_check(settings, err))
        return false;
    if (settings->path)
        return !seems_a_repository(settings->path) ||
               TR_FAIL(err, TARE_ERROR_FILE,
                       "%.200s: no such file; for a repository on Hugging Face, use -hf",
                       settings->path);
    hub_request request = {.repo = settings->hub_repo,
                           .file = settings->hub_file,
                           .offline = settings->offline,
                           .cancelled = os_interrupted()};
    if (!settings->projector_path && !settings->no_projector)
        request.projector = settings->hub_projector;
    hub_paths paths;
    if (!hub_resolve(&app->arena, &request, &paths, err))
        return false;
    settings->path = paths.model;
    settings->projector_is_from_hub = paths.projector != NULL;
    if (paths.projector)
        settings->projector_path = paths.projector;
    return true;
}

static bool will_compute(const model_settings *settings) {
    return !settings->is_survey && !settings->vocabulary_only;
}

tare_runtime *model_open_runtime(const model_settings *settings, tare_error *err) {
    tare_runtime_options options = TARE_RUNTIME_OPTIONS_INIT;
    options.threads = TR_MAX(settings->threads, 0);
    options.memory_limit_bytes = settings->memory_limit_bytes;
    options.cpu_kernels = settings->cpu_kernels;
    if (will_compute(settings))
        device_apply_to_runtime(&settings->device, &options);
    tare_runtime *runtime = tare_runtime_open(&options, err);
    if (runtime && will_compute(settings) && !device_is_cpu(&settings->device) &&
        !device_load_libraries(&settings->device, runtime, err)) {
        tare_runtime_close(runtime);
        return NULL;
    }
    return runtime;
}

tare_model_options model_options(const model_settings *settings) {
    int32_t batch = settings->batch_rows, micro = settings->micro_batch_rows;
    tare_model_options options = TARE_MODEL_OPTIONS_INIT;
    options.context_tokens = settings->context_tokens;
    options.batch_rows = batch && micro ? TR_MIN(batch, micro) : TR_MAX(batch, micro);
    options.sessions = settings->sessions;
    options.checkpoints = settings->checkpoints;
    options.constraint_memory_bytes = settings->constraint_memory_bytes;
    options.logit_rows = settings->logit_rows;
    options.key_cache = (tare_cache_type)settings->key_cache;
    options.value_cache = (tare_cache_type)settings->value_cache;
    options.copy_weights = settings->copy_weights;
    options.vocabulary_only = settings->vocabulary_only;
    options.profile = settings->profile;
    options.text_only = !settings->sees;
    if (settings->sees) {
        options.projector_path = settings->projector_path;
        options.image_min_tokens = TR_MAX(settings->image_min_tokens, 0);
        options.image_max_tokens = TR_MAX(settings->image_max_tokens, 0);
        options.planned_image = settings->planned_image.width ? &settings->planned_image : NULL;
    }
    if (will_compute(settings))
        device_apply(&settings->device, &options);
    else
        options.device = DEVICE_CPU;
    return options;
}

bool model_plan(tare_runtime *runtime, const model_settings *settings, placement *planned,
                tare_error *err) {
    tare_model_options options = model_options(settings);
    *planned = (placement){.plan = TARE_PLAN_INIT};
    if (tare_model_plan(runtime, settings->path, &options, &planned->plan, err) != TARE_OK)
        return device_blame(&settings->device, err);
    return placement_read_device(planned, runtime, err);
}

bool model_open(loaded_model *loaded, app_context *app, const model_settings *settings,
                tare_error *err) {
    *loaded = (loaded_model){.runtime = model_open_runtime(settings, err)};
    if (!loaded->runtime)
        return false;
    progress_line progress = progress_start(&app->log, "Loading the weights");
    tare_model_options options = model_options(settings);
    options.on_progress = progress_update;
    options.user = &progress;
    loaded->model = tare_model_load(loaded->runtime, settings->path, &options, err);
    progress_end(&progress);
    if (!loaded->model)
        return device_blame(&settings->device, err);
    loaded->info = tare_model_get_info(loaded->model);
    if (will_compute(settings)) {
        if (!placement_read(&loaded->placement, loaded->runtime, loaded->model, err))
            return false;
        if (!settings->is_placement_told)
            placement_tell(&loaded->placement, app);
    }
    return not_interrupted(err);
}

void model_close(loaded_model *loaded) {
    os_cancel_on_interrupt(NULL);
    tare_runtime_close(loaded->runtime);
    *loaded = (loaded_model){0};
}

bool model_tokenize(tare_model *model, tr_arena *arena, tr_text text, unsigned flags,
                    token_list *tokens, tare_error *err) {
    /* A token for each byte spares a counting pass, unless normalising lengthens the text. */
    for (size_t capacity = text.size + 4;; capacity = tokens->count) {
        *tokens = (token_list){.items = TR_NEW(arena, tare_token, capacity, err)};
        if (!tokens->items)
            return false;
        tare_status status = tare_tokenize(model, text.data, text.size, flags, tokens->items,
                                           capacity, &tokens->count, err);
        if (status != TARE_ERROR_LIMIT || tokens->count <= capacity)
            return status == TARE_OK && not_interrupted(err);
    }
}
