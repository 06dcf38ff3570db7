/* Llama, and the many models in its shape: Mistral, SmolLM, TinyLlama. */
#include "model/architectures.h"

tr_value tr_forward_llama(tr_builder *b, const tr_decoder *d) {
    /* The GGUF converter reorders the rows of q and k, which moves each rotary pair together. */
    tr_decoder llama = *d;
    llama.adjacent_pairs = b->weights->container == TR_CONTAINER_GGUF;
    return tr_decoder_forward(b, &llama, tr_project_qkv, tr_swiglu);
}
