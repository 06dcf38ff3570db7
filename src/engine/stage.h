/* A stage is one program of a picture, on one device. It is loaded when its turn comes, and gives
 * all its memory back before the next is loaded. */
#ifndef TR_ENGINE_STAGE_H
#define TR_ENGINE_STAGE_H

#include "engine/diffuser.h"
#include "engine/placement.h"

/* What the stages of one picture share. Start one as `{call, diffuser}`, and end it whatever
 * happens. */
typedef struct tr_studio {
    tr_call *call;
    tare_diffuser *diffuser;
    tare_plan plan;
    tr_device *devices[TR_SIDES];
    bool uses[TR_SIDES];
    tare_bytes stacks[TR_SIDES];
    tare_bytes promised;

    tr_progress progress;
    tare_progress_fn *on_progress;
    void *user;
} tr_studio;

typedef struct tr_stage {
    const char *name;    /* for the plan's note */
    tr_program *program; /* NULL for a stage that this picture lacks */
    const tr_file *files;
    size_t rows;             /* the most in a run */
    bool needs_cpu, streams; /* a GPU streams the weights anyway if they do not fit */

    tr_side side;
    tr_post post;
    tare_memory cost;
    tr_handle cache;
} tr_stage;

/* Opens the GPU, if there is one to use. */
bool tr_studio_begin(tr_studio *studio);
void tr_studio_end(tr_studio *studio);

/* Chooses where a stage runs, and raises the plan to cover it. `beside`, which has been placed, is
 * loaded at the same time; or NULL. */
bool tr_studio_place(tr_studio *studio, tr_stage *stage, const tr_stage *beside);

/* Completes the plan, with what the diffuser holds and `more_bytes` that the picture will take. */
void tr_studio_finish_plan(tr_studio *studio, uint64_t more_bytes);

/* Refuses a plan that does not fit. Otherwise promises its memory, and starts the CPU's threads. */
bool tr_studio_take(tr_studio *studio);

/* Unload it whether or not this succeeds. */
bool tr_stage_load(tr_studio *studio, tr_stage *stage);
void tr_stage_unload(tr_stage *stage);

void *tr_stage_input(const tr_stage *stage, tr_value value);
const float *tr_stage_output(const tr_stage *stage, tr_value value);

/* Some of a stage's operations, over its first rows. */
typedef struct tr_pass {
    size_t first_op, end_op, rows;
} tr_pass;

static inline tr_pass tr_whole_pass(const tr_stage *stage, size_t rows) {
    return (tr_pass){0, stage->program->op_count, rows};
}

uint64_t tr_pass_multiplies(const tr_stage *stage, tr_pass pass);

/* Each row, whose token and position are written, sees all the others; or if `is_causal` the
 * earlier ones. */
bool tr_stage_run(tr_studio *studio, const tr_stage *stage, tr_pass pass, bool is_causal);

#endif
