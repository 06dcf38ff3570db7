/* Qwen2 and Qwen2.5: the plain decoder, with biases on q, k and v. */
#include "model/architectures.h"

tr_value tr_forward_qwen2(tr_builder *b, const tr_decoder *d) {
    return tr_decoder_forward(b, d, tr_project_qkv, tr_swiglu);
}
