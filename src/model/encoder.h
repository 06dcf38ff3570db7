/* A vision encoder: a program whose rows are the patches of one slice of an image. */
#ifndef TR_MODEL_ENCODER_H
#define TR_MODEL_ENCODER_H

#include "image/grid.h"
#include "program/builder.h"

#define TR_MAX_DEEP_FEATURES 15

/* How a prompt spells the place of an image. */
typedef struct tr_image_marks {
    const char *start, *end, *image, *video;
} tr_image_marks;

typedef struct tr_encoder {
    tr_program program; /* not planned: each slice has a size of its own */
    tr_tiling tiling;
    tr_image_marks marks;

    /* Inputs. Without a second, the first has both frames of each channel. */
    tr_value pixels[TR_SLICE_FRAMES];
    tr_value places; /* in a square table of positions, with this many to a side */
    uint32_t table_side;

    /* Results, with a row for each token: its embedding, then what the first text layers add. */
    tr_value features[1 + TR_MAX_DEEP_FEATURES];
    uint32_t feature_count, feature_width;
} tr_encoder;

/* Builds the encoder from a projector file or a folder. Errors do not name the file. */
typedef bool tr_encoder_fn(tr_encoder *encoder, tr_arena *arena, const tr_weights *weights,
                           tare_error *err);

/* processor.c. Replaces the tiling's colours and limits by those that the files state. */
void tr_tiling_read(tr_builder *b, tr_tiling *tiling);

#endif
