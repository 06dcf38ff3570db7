/* Reads how a model's images are to be prepared: from a projector's metadata, or from the
 * configurations that transformers' processors save. */
#include "base/error.h"
#include "model/encoder.h"

#define MAX_AREA 1e12

static void read_colours(tr_builder *b, const tr_json *config, const char *gguf_key,
                         const char *config_key, double least, float out[3]) {
    const tr_gguf_array *stored = tr_weights_array(b->weights, gguf_key);
    const tr_json *listed =
        config ? tr_json_get(config, config_key) : tr_weights_value(b->weights, gguf_key);
    if (!stored && !listed)
        return;
    tr_gguf_array rest = stored ? *stored : (tr_gguf_array){0};
    for (size_t i = 0; i < 3; i++) {
        tr_json item = {0};
        if (stored && stored->count == 3)
            item = tr_gguf_array_next(&rest);
        else if (listed)
            item = listed->kind == TR_JSON_ARRAY && listed->count == 3 ? listed->items[i] : *listed;
        double value = 0;
        if (!tr_json_number(&item, &value) || !(value >= least && value <= 1))
            tr_builder_fail(b, TARE_ERROR_FORMAT, "its %s is not three shares of full brightness",
                            config_key);
        else
            out[i] = (float)value;
    }
}

static void read_pixels(tr_builder *b, const tr_json *config, const char *key, uint64_t *pixels) {
    const tr_json *value = tr_json_get(config, key);
    double number = 0;
    if (tr_json_number(value, &number) && number >= 1 && number <= MAX_AREA)
        *pixels = (uint64_t)number;
    else if (value)
        tr_builder_fail(b, TARE_ERROR_FORMAT, "its %s is not a count of pixels", key);
}

/* Older configurations have min_pixels and max_pixels, which come first. */
static void read_area(tr_builder *b, const tr_json *config, tr_area *area) {
    const tr_json *size = tr_json_get(config, "size");
    read_pixels(b, size, "shortest_edge", &area->least);
    read_pixels(b, size, "longest_edge", &area->most);
    read_pixels(b, config, "min_pixels", &area->least);
    read_pixels(b, config, "max_pixels", &area->most);
    area->least = TR_MIN(area->least, area->most);
}

typedef struct source {
    const tr_json *config; /* or NULL */
    const char *file_name;
} source;

static source read_file(tr_builder *b, tr_arena *arena, const char *name) {
    const tr_json *config = NULL;
    b->failed = b->failed || !tr_weights_read_json(b->weights, name, arena, &config, b->err);
    return (source){b->failed ? NULL : config, name};
}

/* transformers 5 saves both processors in one file, and older versions each in its own. */
static source find_source(tr_builder *b, tr_arena *arena, source both, const char *key,
                          const char *own_file_name) {
    const tr_json *nested = tr_json_get(both.config, key);
    return nested ? (source){nested, both.file_name} : read_file(b, arena, own_file_name);
}

static bool blame_if_failed(tr_builder *b, source from) {
    return !b->failed || (from.config && TR_FAIL_IN(b->err, "%s", from.file_name));
}

static bool read_still(tr_builder *b, source from, tr_tiling *tiling) {
    read_colours(b, from.config, "clip.vision.image_mean", "image_mean", 0, tiling->mean);
    read_colours(b, from.config, "clip.vision.image_std", "image_std", 1e-3, tiling->deviation);
    read_area(b, from.config, &tiling->still);
    return blame_if_failed(b, from);
}

void tr_tiling_read(tr_builder *b, tr_tiling *tiling) {
    tr_arena temporary = tr_arena_make(b->arena->account, TARE_FOR_STRUCTURE);
    source both = read_file(b, &temporary, "processor_config.json");
    source still = find_source(b, &temporary, both, "image_processor", "preprocessor_config.json");
    source video =
        find_source(b, &temporary, both, "video_processor", "video_preprocessor_config.json");
    if (!b->failed && read_still(b, still, tiling)) {
        read_area(b, video.config ? video.config : still.config, &tiling->video);
        blame_if_failed(b, video);
    }
    tr_arena_release(&temporary);
}
