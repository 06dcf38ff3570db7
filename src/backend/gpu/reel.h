/* A reel takes launches and copies one at a time, and feeds them to the GPU.
 *
 * It puts a barrier only between commands that touch the same bytes. It cuts a tape, and a grid if
 * need be, at the device's budget of work. Two tapes run while the next is recorded. Weights pass
 * through a ring of three slots, so that filling one, sending the last and computing on the one
 * before all overlap.
 *
 * A reel keeps its first error. Later calls then do nothing, and the caller checks at the end. */
#ifndef TR_BACKEND_GPU_REEL_H
#define TR_BACKEND_GPU_REEL_H

#include "backend/gpu/device.h"

#define TR_RING_SLOTS 3
#define TR_RECORDING_TAPES 8
#define TR_MOST_HAZARDS 64

/* Reading a byte takes about as long as this many multiply-adds. */
#define TR_BYTE_COST 16

typedef struct tr_launch {
    tr_variant variant;
    size_t grid[3];
    uint32_t numbers[TR_NUMBERS];
    tr_span operands[TR_OPERANDS];
    uint64_t multiplies; /* it is also charged for its operands' bytes, if they cost more */
    tr_span cache;       /* stands for what it touches through the rows' caches */
} tr_launch;

/* A longer run uses its tapes again, in turn, and so cannot be replayed. */
typedef struct tr_recording {
    tr_tape tapes[TR_RECORDING_TAPES];
    size_t tape_count;
    bool can_replay;
    uint64_t traffic[TR_COUNTER_COUNT];
} tr_recording;

typedef struct tr_reel {
    tr_gpu *gpu;
    tr_signals *signals;
    tr_gpu_buffer host_ring, device_ring; /* either may be absent */
    uint64_t slot_bytes;
    tr_tape uploads[TR_RING_SLOTS];

    /* The run in hand. */
    tr_recording *recording;
    uint64_t ticket;
    tare_error *err;
    bool failed;
    size_t slot;
    uint64_t staged, sent; /* bytes of that slot */

    /* The tape in hand. */
    tr_tape *tape;
    uint64_t cost;
    tr_span hazards[TR_MOST_HAZARDS]; /* touched since the last barrier */
    size_t hazard_count;
} tr_reel;

/* A ticket of 0 cannot be cancelled. Finish whatever happens; the GPU is then at rest. */
void tr_reel_start(tr_reel *reel, tr_recording *recording, uint64_t ticket, tare_error *err);
bool tr_reel_finish(tr_reel *reel);

/* In place of recording it all again. */
void tr_reel_replay(tr_reel *reel);

void tr_reel_launch(tr_reel *reel, const tr_launch *launch);
void tr_reel_copy(tr_reel *reel, tr_span to, tr_span from);

/* Waits for all that has been recorded. The host will act on it, so it cannot be replayed. */
bool tr_reel_drain(tr_reel *reel);

/* Makes the next `bytes`, at most a slot, lie in one slot. */
void tr_reel_reserve(tr_reel *reel, uint64_t bytes);

/* Takes reserved bytes, a multiple of 16, for the caller to fill at once. Gives where later
 * commands will find them: with `streams` in the device's ring, and otherwise in the host's. NULL
 * once the reel has failed. */
uint8_t *tr_reel_stage(tr_reel *reel, uint64_t bytes, bool streams, tr_span *span);

/* Before recording on it again. */
void tr_recording_clear(tr_recording *recording);
void tr_recording_close(tr_gpu *gpu, tr_recording *recording);

#endif
