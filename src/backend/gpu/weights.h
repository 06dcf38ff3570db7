/* Where a program's weights lie on a GPU.
 *
 * A matrix keeps its type and its bytes, but that a row of floats is padded to whole groups, and
 * untransposed. It is resident, imported or streamed. It is made of units, which are never cut: 16
 * rows, or an expert. A vector is small, and always resident as 32-bit floats. */
#ifndef TR_BACKEND_GPU_WEIGHTS_H
#define TR_BACKEND_GPU_WEIGHTS_H

#include "backend/carver.h"
#include "backend/gpu/reel.h"

typedef enum tr_residence { TR_NOWHERE, TR_RESIDENT, TR_IMPORTED, TR_STREAMED } tr_residence;

/* One of an operation's weights. */
typedef struct tr_home {
    tr_residence residence;
    bool is_vector;
    bool is_shared;  /* with an earlier one, which fills it */
    uint32_t buffer; /* of its first unit. A resident one goes on in the blocks that follow. */
    uint64_t offset;
    size_t units, unit_rows;
    uint64_t unit_bytes, row_bytes;
} tr_home;

/* A block, or the part of a file that one import covers. */
typedef struct tr_holder {
    tr_gpu_buffer buffer;
    uint32_t file;
    uint64_t first, end;
} tr_holder;

typedef struct tr_gpu_weights {
    const tr_gpu *gpu;
    tr_job job;
    uint64_t block_bytes;
    size_t block_count, import_count;
    uint64_t device_bytes;                   /* of the blocks */
    uint64_t resident_bytes, streamed_bytes; /* of the units */
    uint64_t resident_unit, streamed_unit;   /* the most that must be staged at once */

    tr_home *homes;     /* three for each operation */
    tr_holder *holders; /* the imports, then the blocks */
    size_t next_home, next_unit;
    uint64_t filled_bytes;
} tr_gpu_weights;

/* Call it once with a carver that has no memory, and then to load, again with one that has. */
void tr_gpu_weights_lay_out(tr_gpu_weights *w, tr_carver *carver);

/* Close them whether or not they open. */
bool tr_gpu_weights_open(tr_gpu_weights *w, tr_gpu *gpu, tr_account *account, tare_error *err);
void tr_gpu_weights_close(tr_gpu_weights *w, tr_gpu *gpu);

/* Sends about a slot more of what is resident. */
void tr_gpu_weights_fill(tr_gpu_weights *w, tr_reel *reel);

static inline const tr_home *tr_home_of(const tr_gpu_weights *w, const tr_op *op, int index) {
    return &w->homes[(op - w->job.program->ops) * 3 + index];
}

/* Empty if the operation has no such weight. */
tr_span tr_vector_of(const tr_gpu_weights *w, const tr_op *op, int index);

/* Consecutive units, of one matrix or of two side by side. */
typedef struct tr_piece {
    size_t first, count;
    tr_span spans[2];
} tr_piece;

/* Moves a piece, which starts zeroed, on to the next that can be computed on, and streams it if
 * need be. It takes `matrices` of the operation's weights from `index` on. `wanted`, by unit, may
 * be NULL for all. False at the end, or once the reel has failed. */
bool tr_next_piece(const tr_gpu_weights *w, tr_reel *reel, const tr_op *op, int index, int matrices,
                   const bool *wanted, tr_piece *piece);

#endif
