/* Reads what a model's files advise: its name, its chat templates and how to sample it. */
#include "engine/model.h"

#define UNSET (-2) /* -1 is a window of penalties */

/* An empty text stays NULL. */
static bool keep(tr_arena *arena, tr_text text, const char **kept, tare_error *err) {
    if (text.size)
        *kept = tr_text_copy(arena, text, err);
    return !text.size || *kept;
}

/* The field is one template, or a list of named ones. */
static tr_text named_template(const tr_json *field, const char *name) {
    if (!tr_json_is(field, TR_JSON_ARRAY))
        return tr_json_text(strcmp(name, "default") == 0 ? field : NULL);
    for (size_t i = 0; i < field->count; i++)
        if (tr_text_is(tr_json_text(tr_json_get(&field->items[i], "name")), name))
            return tr_json_text(tr_json_get(&field->items[i], "template"));
    return tr_json_text(NULL);
}

static bool find_templates(const tr_weights *weights, tr_arena *temporary, tr_text *chat,
                           tr_text *tools, tare_error *err) {
    if (weights->container == TR_CONTAINER_GGUF) {
        *chat = tr_json_text(tr_weights_value(weights, "tokenizer.chat_template"));
        *tools = tr_json_text(tr_weights_value(weights, "tokenizer.chat_template.tool_use"));
        return true;
    }
    if (!tr_weights_read_text(weights, "chat_template.jinja", temporary, chat, err) ||
        !tr_weights_read_text(weights, "additional_chat_templates/tool_use.jinja", temporary, tools,
                              err))
        return false;
    static const char *const configs[] = {"chat_template.json", "tokenizer_config.json"};
    for (size_t i = 0; i < TR_COUNT(configs) && !chat->size; i++) {
        const tr_json *config;
        if (!tr_weights_read_json(weights, configs[i], temporary, &config, err))
            return false;
        *chat = named_template(tr_json_get(config, "chat_template"), "default");
        *tools = named_template(tr_json_get(config, "chat_template"), "tool_use");
    }
    return true;
}

typedef struct sources {
    const tr_weights *weights;
    const tr_json *generation_config;
} sources;

/* Advice that makes no sense is ignored. */
static float advised(const sources *from, const char *gguf_key, const char *config_key,
                     double least, double most) {
    const tr_json *value = tr_weights_value(from->weights, gguf_key);
    double number;
    if (!value && config_key)
        value = tr_json_get(from->generation_config, config_key);
    return tr_json_number(value, &number) && number >= least && number <= most ? (float)number
                                                                               : UNSET;
}

static tare_sampling read_sampling(const sources *from) {
    const double large = 1 << 20;
    tare_sampling sampling = {
        .temperature = advised(from, "general.sampling.temp", "temperature", 0, large),
        .top_k = (int32_t)advised(from, "general.sampling.top_k", "top_k", 0, large),
        .top_p = advised(from, "general.sampling.top_p", "top_p", 1 / large, 1),
        .min_p = advised(from, "general.sampling.min_p", "min_p", 0, 1),
        .repeat_penalty = advised(from, "general.sampling.penalty_repeat", "repetition_penalty",
                                  1 / large, large),
        .penalty_tokens =
            (int32_t)advised(from, "general.sampling.penalty_last_n", NULL, -1, large)};
    const tr_json *do_sample = tr_json_get(from->generation_config, "do_sample");
    if (tr_json_is(do_sample, TR_JSON_BOOL) && !do_sample->boolean)
        sampling.temperature = 0;
    return sampling;
}

bool tr_advice_read(tr_advice *advice, tr_arena *arena, const tr_weights *weights,
                    tare_error *err) {
    tr_arena temporary = tr_arena_make(arena->account, TARE_FOR_TEXT);
    sources from = {weights, NULL};
    tr_text chat, tools;
    advice->name = weights->path;
    bool ok =
        find_templates(weights, &temporary, &chat, &tools, err) &&
        keep(arena, chat, &advice->chat_template, err) &&
        keep(arena, tools, &advice->tool_template, err) &&
        keep(arena, tr_json_text(tr_weights_value(weights, "general.name")), &advice->name, err) &&
        tr_weights_read_json(weights, "generation_config.json", &temporary, &from.generation_config,
                             err);
    if (ok)
        advice->sampling = read_sampling(&from);
    tr_arena_release(&temporary);
    return ok;
}

void tare_model_get_sampling(const tare_model *model, tare_sampling *given) {
    tare_sampling sampling = TARE_SAMPLING_INIT;
    tare_error ignored;
    if (!model || !given || !tr_struct_read(&sampling, given, "sampling", &ignored))
        return;
    const tare_sampling *advice = &model->advice.sampling;
#define TAKE(field) (sampling.field = advice->field == UNSET ? sampling.field : advice->field)
    TAKE(temperature);
    TAKE(top_k);
    TAKE(top_p);
    TAKE(min_p);
    TAKE(repeat_penalty);
    TAKE(penalty_tokens);
#undef TAKE
    tr_struct_write(given, &sampling);
}
