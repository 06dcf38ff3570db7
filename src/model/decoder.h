/* The decoder-only transformer that the architectures share. Each supplies its own attention and
 * feed-forward blocks, or takes the plain ones. */
#ifndef TR_MODEL_DECODER_H
#define TR_MODEL_DECODER_H

#include "model/rotary.h"

typedef struct tr_decoder {
    tr_settings settings; /* for what only one architecture needs */
    uint32_t layers, width, hidden_width;
    uint32_t heads, kv_heads, head_size;
    uint32_t context_tokens;
    float epsilon;
    tr_rotation rotation;
    bool adjacent_pairs;
    uint32_t deep_layers; /* the first layers each add one more of an image token's features */

    /* Unless 0, the model is a text encoder: it starts from these, and stops before its last layer.
     */
    tr_value given_embeddings;
} tr_decoder;

#define TR_MAX_LAYERS 1024
#define TR_MAX_WIDTH (1u << 18)

tr_naming tr_decoder_naming(const tr_weights *weights, const char *folder_root);
tr_decoder tr_decoder_read(tr_builder *b, const char *architecture, bool sees);

typedef struct tr_qkv {
    tr_value q, k, v;
} tr_qkv;

/* The two places where architectures differ. Each is given the normalised residual. */
typedef tr_qkv tr_project_fn(tr_builder *b, const tr_decoder *d, tr_value h);
typedef tr_value tr_feed_forward_fn(tr_builder *b, const tr_decoder *d, tr_value h);

tr_project_fn tr_project_qkv;
tr_feed_forward_fn tr_swiglu;

tr_value tr_decoder_forward(tr_builder *b, const tr_decoder *d, tr_project_fn *project,
                            tr_feed_forward_fn *feed_forward);

#endif
