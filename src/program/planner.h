/* Places a program's values in one scratch buffer, and counts what it costs to run. */
#ifndef TR_PROGRAM_PLANNER_H
#define TR_PROGRAM_PLANNER_H

#include "base/ledger.h"
#include "program/program.h"

/* Values share space only if no operation needs both, so a result never overlaps its inputs. */
bool tr_program_plan(tr_program *program, uint32_t max_rows, uint32_t max_head_rows,
                     tr_account *account, tare_error *err);

typedef struct tr_program_cost {
    uint64_t weight_bytes; /* read by one row that wants logits */
    uint64_t multiplies;   /* with weights, by one row that wants none */
} tr_program_cost;

tr_program_cost tr_program_cost_of(const tr_program *program);

/* In a run whose rows all see one another. */
uint64_t tr_op_multiplies(const tr_program *program, tr_extent extent, const tr_op *op);

#endif
