#include "model/model.h"

#include "base/error.h"
#include "model/architectures.h"

typedef struct architecture {
    const char *name;       /* GGUF's general.architecture */
    const char *model_type; /* config.json's */
    tr_forward_fn *forward;
} architecture;

static const architecture architectures[] = {
    {"llama", "llama", tr_forward_llama},           {"llama", "mistral", tr_forward_llama},
    {"qwen2", "qwen2", tr_forward_qwen2},           {"qwen3", "qwen3", tr_forward_qwen3},
    {"qwen3moe", "qwen3_moe", tr_forward_qwen3moe},
};

static const tr_alias folder_aliases[] = {
    {"token_embd", "model.embed_tokens"},
    {"output_norm", "model.norm"},
    {"output", "lm_head"},
    {"attn_norm", "input_layernorm"},
    {"attn_q", "self_attn.q_proj"},
    {"attn_k", "self_attn.k_proj"},
    {"attn_v", "self_attn.v_proj"},
    {"attn_q_norm", "self_attn.q_norm"},
    {"attn_k_norm", "self_attn.k_norm"},
    {"attn_output", "self_attn.o_proj"},
    {"ffn_norm", "post_attention_layernorm"},
    {"ffn_gate", "mlp.gate_proj"},
    {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj"},
    {"ffn_gate_inp", "mlp.gate"},
    {"ffn_gate_exps", "mlp.experts.#.gate_proj"},
    {"ffn_up_exps", "mlp.experts.#.up_proj"},
    {"ffn_down_exps", "mlp.experts.#.down_proj"},
};

static const tr_naming gguf_naming = {"blk.", NULL, 0};
static const tr_naming folder_naming = {"model.layers.", folder_aliases, TR_COUNT(folder_aliases)};

static const architecture *recognise(const tr_weights *weights, tare_error *err) {
    const char *key = weights->config ? "model_type" : "general.architecture";
    tr_text name = tr_json_text(weights->config ? tr_json_get(weights->config, key)
                                                : tr_weights_value(weights, key));
    for (size_t i = 0; i < TR_COUNT(architectures); i++)
        if (tr_text_is(name, weights->config ? architectures[i].model_type : architectures[i].name))
            return &architectures[i];
    if (!name.size)
        tr_error_set(err, TARE_ERROR_FORMAT, "it names no architecture: %s is missing", key);
    else if (tr_text_is(name, "clip"))
        tr_error_set(err, TARE_ERROR_FORMAT,
                     "it is a vision projector (mmproj), not a language model; give the model "
                     "that it belongs to");
    else
        tr_error_set(err, TARE_ERROR_UNSUPPORTED,
                     "its architecture is '%.*s'; tare runs llama, qwen2, qwen3 and qwen3moe",
                     TR_QUOTE(name));
    return NULL;
}

static bool holds_a_whole_model(const tr_weights *weights, tare_error *err) {
    const tr_json *quantization = tr_json_get(weights->config, "quantization_config");
    tr_text method = tr_json_text(tr_json_get(quantization, "quant_method"));
    if (quantization)
        return TR_FAIL(err, TARE_ERROR_UNSUPPORTED,
                       "its quantization_config asks for '%.*s', which tare cannot compute on; use "
                       "a GGUF or the unquantised folder",
                       TR_QUOTE(method));
    if (tr_text_is(tr_json_text(tr_weights_value(weights, "general.type")), "adapter"))
        return TR_FAIL(err, TARE_ERROR_FORMAT, "it is a LoRA adapter, not a model");
    return weights->tensor_count > 0 ||
           TR_FAIL(err, TARE_ERROR_FORMAT, "it holds a vocabulary at most, and no tensors");
}

bool tr_model_build(tr_model *model, tr_arena *arena, const tr_weights *weights,
                    tr_cache_types cache_types, tare_error *err) {
    const architecture *found = recognise(weights, err);
    if (!found || !holds_a_whole_model(weights, err))
        return TR_FAIL_IN(err, "%s", weights->path);

    const tr_naming *naming = weights->config ? &folder_naming : &gguf_naming;
    tr_builder b = tr_builder_start(&model->program, arena, weights, naming, err);
    model->program.cache_types = cache_types;
    tr_decoder decoder = tr_decoder_read(&b, found->name);
    model->architecture = found->name;
    model->layers = decoder.layers;
    model->trained_context_tokens = decoder.context_tokens;
    tr_value logits = b.failed ? 0 : found->forward(&b, &decoder);
    return tr_builder_finish(&b, logits) || TR_FAIL_IN(err, "%s", weights->path);
}
