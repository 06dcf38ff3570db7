/* Reads how a model's images are to be prepared: from a projector's metadata, or from the
 * configurations that transformers' processors save. */
#include "model/encoder.h"

#define MAX_AREA 1e12

static void read_colours(tr_builder *b, const tr_json *config, const char *gguf_key,
                         const char *config_key, double least, float out[3]) {
    const tr_gguf_array *stored = tr_weights_array(b->weights, gguf_key);
    const tr_json *listed = tr_json_get(config, config_key);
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

static void read_pixels(tr_builder *b, const tr_json *value, uint64_t *pixels) {
    double number = 0;
    if (tr_json_number(value, &number) && number >= 1 && number <= MAX_AREA)
        *pixels = (uint64_t)number;
    else if (value)
        tr_builder_fail(b, TARE_ERROR_FORMAT, "a limit on its images' pixels is not a count");
}

/* Older configurations have min_pixels and max_pixels, which come first. */
static void read_area(tr_builder *b, const tr_json *config, tr_area *area) {
    const tr_json *size = tr_json_get(config, "size");
    read_pixels(b, tr_json_get(size, "shortest_edge"), &area->least);
    read_pixels(b, tr_json_get(size, "longest_edge"), &area->most);
    read_pixels(b, tr_json_get(config, "min_pixels"), &area->least);
    read_pixels(b, tr_json_get(config, "max_pixels"), &area->most);
    area->least = TR_MIN(area->least, area->most);
}

static const tr_json *read_file(tr_builder *b, tr_arena *arena, const char *name) {
    const tr_json *config = NULL;
    b->failed = b->failed || !tr_weights_read_json(b->weights, name, arena, &config, b->err);
    return b->failed ? NULL : config;
}

void tr_tiling_read(tr_builder *b, tr_tiling *tiling) {
    tr_arena temporary = tr_arena_make(b->arena->account, TARE_FOR_STRUCTURE);
    const tr_json *both = read_file(b, &temporary, "processor_config.json");
    const tr_json *still = tr_json_get(both, "image_processor");
    const tr_json *video = tr_json_get(both, "video_processor");
    still = still ? still : read_file(b, &temporary, "preprocessor_config.json");
    video = video ? video : read_file(b, &temporary, "video_preprocessor_config.json");

    read_colours(b, still, "clip.vision.image_mean", "image_mean", 0, tiling->mean);
    read_colours(b, still, "clip.vision.image_std", "image_std", 1e-3, tiling->deviation);
    read_area(b, still, &tiling->still);
    read_area(b, video ? video : still, &tiling->video);
    tr_arena_release(&temporary);
}
