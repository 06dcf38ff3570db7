/* Opens a Hugging Face folder: config.json, and safetensors that may be sharded. */
#include "base/unicode.h"
#include "weights/reader.h"

#define CONFIG_NAME "config.json"
#define WEIGHTS_NAME "model.safetensors"
#define PART_NAME "diffusion_pytorch_model.safetensors"
#define INDEX_ENDING ".index.json"

static bool is_separator(char c) {
#ifdef _WIN32
    if (c == '\\' || c == ':')
        return true;
#endif
    return c == '/';
}

static const char *path_in(const tr_weights *weights, tr_text name, tr_arena *arena,
                           tare_error *err) {
    tr_buffer path = {.arena = arena};
    bool ok =
        tr_buffer_append(&path, tr_text_of(weights->path), err) &&
        (is_separator(path.data[path.size - 1]) || tr_buffer_append(&path, tr_text_of("/"), err)) &&
        tr_buffer_append(&path, name, err);
    return ok ? path.data : NULL;
}

/* ---- Text files ---- */

static bool decode_text(const tr_file *file, tr_arena *arena, tr_text *text, tare_error *err) {
    tr_text bytes = tr_file_text(file);
    if ((bytes.size && !tr_not_a_known_mistake(bytes, err)) ||
        !tr_text_decode(arena, bytes, text, err))
        return false;
    if (!text->size || (uintptr_t)text->data - (uintptr_t)bytes.data < bytes.size)
        text->data = tr_text_copy(arena, text->size ? *text : tr_text_of(""), err);
    return text->data != NULL;
}

static bool read_text(const tr_weights *weights, const char *name, tr_arena *arena, tr_text *text,
                      const char **path, tare_error *err) {
    *text = (tr_text){NULL, 0};
    if (weights->container != TR_CONTAINER_FOLDER)
        return true;
    *path = path_in(weights, tr_text_of(name), arena, err);
    if (!*path || tr_path_kind_of(*path) == TR_PATH_MISSING)
        return *path != NULL;
    tr_file file; /* read, not mapped, so that an editor saving it cannot crash the host */
    bool ok = tr_file_read(&file, arena->account, arena->purpose, *path, TR_MAX_HEADER_BYTES, NULL,
                           NULL, err) &&
              (decode_text(&file, arena, text, err) || TR_FAIL_IN(err, "%s", *path));
    tr_file_close(&file);
    return ok;
}

bool tr_weights_read_text(const tr_weights *weights, const char *name, tr_arena *arena,
                          tr_text *text, tare_error *err) {
    const char *path;
    return read_text(weights, name, arena, text, &path, err);
}

bool tr_weights_read_json(const tr_weights *weights, const char *name, tr_arena *arena,
                          const tr_json **json, tare_error *err) {
    const char *path = NULL;
    tr_text text;
    *json = NULL;
    if (!read_text(weights, name, arena, &text, &path, err))
        return false;
    if (!text.data)
        return true;
    *json = tr_json_parse(arena, text, err);
    return *json || TR_FAIL_IN(err, "%s", path);
}

/* ---- Weights ---- */

typedef struct folder {
    tr_weights *weights;
    const tr_weights_options *options;
    tr_arena scratch;
    tare_error *err;
    const char *weights_name, *index_name;
} folder;

static bool holds(folder *f, const char *name, bool *found) {
    const char *path = path_in(f->weights, tr_text_of(name), &f->scratch, f->err);
    *found = path && tr_path_kind_of(path) != TR_PATH_MISSING;
    return path != NULL;
}

static bool open_safetensors(folder *f, tr_text name) {
    const char *path = path_in(f->weights, name, &f->weights->arena, f->err);
    return path && tr_weights_add_file(f->weights, path, f->options, f->err) &&
           (tr_safetensors_read(f->weights, f->err) || TR_FAIL_IN(f->err, "%s", path));
}

/* By the rules of every system, so that an index means the same on each. Links are followed,
 * because the Hugging Face cache is made of them. */
static bool stays_in_folder(tr_text name) {
    size_t length = 0, dots_and_spaces = 0; /* Windows ignores these at the end of a name */
    for (size_t i = 0; i <= name.size; i++) {
        char c = (char)(i < name.size ? name.data[i] : '/');
        if (c == '\\' || c == ':' || c == '\0' || (c == '/' && length == dots_and_spaces))
            return false;
        length = c == '/' ? 0 : length + 1;
        dots_and_spaces = c == '/' ? 0 : dots_and_spaces + (c == '.' || c == ' ');
    }
    return true;
}

typedef struct shard_list {
    const tr_json *map; /* from each tensor's name to its shard's */
    tr_text *names;
    size_t count;
    tr_name_index index;
} shard_list;

static bool list_shards(folder *f, const tr_json *index, shard_list *shards) {
    shards->map = tr_json_get(index, "weight_map");
    if (!tr_json_is(shards->map, TR_JSON_OBJECT) || !shards->map->count)
        return TR_FAIL(f->err, TARE_ERROR_FORMAT, "it has no weight_map" TR_DOWNLOAD_AGAIN);
    shards->names = TR_NEW(&f->scratch, tr_text, TR_MAX_FILES, f->err);
    if (!shards->names || !tr_name_index_open(&shards->index, &f->scratch, shards->names,
                                              TR_MAX_FILES, sizeof(tr_text), f->err))
        return false;
    for (size_t i = 0; i < shards->map->count; i++) {
        tr_text name = tr_json_text(&shards->map->members[i].value);
        if (tr_name_index_find(&shards->index, name))
            continue;
        if (!stays_in_folder(name))
            return TR_FAIL(f->err, TARE_ERROR_FORMAT,
                           "the shard \"%.*s\" is not a file inside the folder", TR_QUOTE(name));
        if (shards->count == TR_MAX_FILES)
            return TR_FAIL(f->err, TARE_ERROR_LIMIT, "it lists more than %d shards", TR_MAX_FILES);
        shards->names[shards->count] = name;
        if (!tr_name_index_add(&shards->index, shards->count++, "shard", f->err))
            return false;
    }
    return true;
}

/* Leaves the list empty if the folder has no index. */
static bool read_index(folder *f, shard_list *shards) {
    const tr_json *index;
    *shards = (shard_list){0};
    return tr_weights_read_json(f->weights, f->index_name, &f->scratch, &index, f->err) &&
           (!index || list_shards(f, index, shards) ||
            TR_FAIL_IN(f->err, "%s: %s", f->weights->path, f->index_name));
}

static bool open_shards(folder *f, const shard_list *shards) {
    for (size_t i = 0; i < shards->count; i++) {
        if (!open_safetensors(f, shards->names[i]))
            return false;
    }
    if (!tr_weights_index_tensors(f->weights, f->err))
        return false;
    for (size_t i = 0; i < shards->map->count; i++) {
        tr_text tensor = tr_json_text(&shards->map->members[i].key);
        tr_text shard = tr_json_text(&shards->map->members[i].value);
        if (!tr_weights_tensor(f->weights, tensor)) {
            tr_error_set(
                f->err, TARE_ERROR_FORMAT,
                "%.*s lacks %.*s, which %s puts there; they may come from different models",
                TR_QUOTE(shard), TR_QUOTE(tensor), f->index_name);
            return TR_FAIL_IN(f->err, "%s", f->weights->path);
        }
    }
    return true;
}

static bool explain_missing_weights(folder *f) {
    bool whole, sharded, is_pipeline;
    if (!holds(f, "pytorch_model.bin", &whole) ||
        !holds(f, "pytorch_model.bin.index.json", &sharded) ||
        !holds(f, "model_index.json", &is_pipeline))
        return false;
    tr_error_set(f->err, TARE_ERROR_FORMAT, "%s",
                 is_pipeline ? "it is a diffusers folder, for generating pictures; its weights are "
                               "in the folders of its parts"
                 : whole || sharded
                     ? "the folder has PyTorch weights but no safetensors; convert them, or find a "
                       "GGUF of the model"
                     : "the folder has neither " WEIGHTS_NAME " nor " WEIGHTS_NAME INDEX_ENDING
                       "; if it holds GGUF files, give the path of one");
    return TR_FAIL_IN(f->err, "%s", f->weights->path);
}

static bool choose_names(folder *f) {
    bool whole = false, sharded = false;
    if (f->options->is_part &&
        (!holds(f, PART_NAME, &whole) || !holds(f, PART_NAME INDEX_ENDING, &sharded)))
        return false;
    f->weights_name = whole || sharded ? PART_NAME : WEIGHTS_NAME;
    f->index_name = whole || sharded ? PART_NAME INDEX_ENDING : WEIGHTS_NAME INDEX_ENDING;
    return true;
}

/* A file that the caller named is the model, unless the index says that it is only a shard. */
static bool open_weights(folder *f, tr_text named) {
    bool whole = false;
    if (!named.size && !holds(f, f->weights_name, &whole))
        return false;
    shard_list shards = {0};
    if (whole) /* as in transformers, it wins over an index */
        named = tr_text_of(f->weights_name);
    else if (!read_index(f, &shards))
        return false;
    if (named.size && !tr_name_index_find(&shards.index, named))
        return open_safetensors(f, named) && tr_weights_index_tensors(f->weights, f->err);
    return shards.count ? open_shards(f, &shards) : explain_missing_weights(f);
}

static bool read_config(tr_weights *weights, bool optional, tare_error *err) {
    if (!tr_weights_read_json(weights, CONFIG_NAME, &weights->arena, &weights->config, err))
        return false;
    if (weights->config ? weights->config->kind == TR_JSON_OBJECT : optional)
        return true;
    tr_error_set(err, TARE_ERROR_FORMAT, "%s",
                 weights->config ? CONFIG_NAME " is not a JSON object" TR_DOWNLOAD_AGAIN
                                 : "the folder has no " CONFIG_NAME "; download the whole model");
    return TR_FAIL_IN(err, "%s", weights->path);
}

/* If the path is a file's, makes it that of its folder and gives the file's name. */
static bool split_path(tr_weights *weights, tr_text *name, tare_error *err) {
    tr_text path = tr_text_of(weights->path);
    *name = tr_text_of("");
    if (tr_path_kind_of(weights->path) == TR_PATH_FOLDER)
        return true;
    while (path.size && !is_separator(path.data[path.size - 1]))
        path.size--;
    *name = tr_text_of(path.data + path.size);
    weights->path = path.size ? tr_text_copy(&weights->arena, path, err) : ".";
    return weights->path != NULL;
}

bool tr_folder_open(tr_weights *weights, const tr_weights_options *options, tare_error *err) {
    folder f = {weights, options, tr_arena_make(weights->arena.account, weights->arena.purpose),
                .err = err};
    tr_text named;
    weights->container = TR_CONTAINER_FOLDER;
    bool ok = split_path(weights, &named, err) &&
              (options->skip_tensors || (choose_names(&f) && open_weights(&f, named))) &&
              read_config(weights, options->skip_tensors || options->is_part, err);
    tr_arena_release(&f.scratch);
    return ok;
}
