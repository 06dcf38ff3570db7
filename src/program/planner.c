#include "program/planner.h"

#include <string.h>

#include "base/arena.h"
#include "program/defer.h"

#define VALUE_ALIGNMENT 64
#define FOREVER SIZE_MAX

typedef struct planner {
    tr_program *program;
    size_t *last_use; /* by value: the last operation that needs it */
    tr_value *live;   /* by offset */
    size_t live_count;
} planner;

static uint64_t bytes_of(const tr_program *program, tr_value value) {
    return tr_round_up(tr_extent_bytes(program, tr_largest_extent(program), value),
                       VALUE_ALIGNMENT);
}

/* Whatever carries out a deferred operation reads its inputs. */
static void note_reads(planner *p, const tr_op *op, size_t until) {
    for (int k = 0; k < TR_OP_INPUTS; k++) {
        p->last_use[op->in[k]] = TR_MAX(p->last_use[op->in[k]], until);
        if (tr_deferred_op(p->program, op->in[k]))
            note_reads(p, tr_deferred_op(p->program, op->in[k]), until);
    }
}

static void find_last_uses(planner *p) {
    const tr_program *program = p->program;
    for (size_t i = 0; i < program->op_count; i++) {
        const tr_op *op = &program->ops[i];
        p->last_use[op->out] = i;
        note_reads(p, op, op->kind == TR_OP_PICK ? FOREVER : i); /* the head reruns */
    }
    for (size_t value = 1; value < program->value_count; value++)
        if (program->values[value].is_result)
            p->last_use[value] = FOREVER;
}

/* Takes the first gap that is large enough. */
static void place(planner *p, tr_value value) {
    tr_program *program = p->program;
    uint64_t offset = 0, bytes = bytes_of(program, value);
    size_t at = 0;
    for (; at < p->live_count && offset + bytes > program->values[p->live[at]].offset; at++)
        offset = program->values[p->live[at]].offset + bytes_of(program, p->live[at]);
    memmove(p->live + at + 1, p->live + at, (p->live_count++ - at) * sizeof *p->live);
    p->live[at] = value;
    program->values[value].offset = offset;
    program->scratch_bytes = TR_MAX(program->scratch_bytes, offset + bytes);
}

static void retire(planner *p, size_t finished_op) {
    size_t kept = 0;
    for (size_t i = 0; i < p->live_count; i++)
        if (p->last_use[p->live[i]] > finished_op)
            p->live[kept++] = p->live[i];
    p->live_count = kept;
}

bool tr_program_plan(tr_program *program, uint32_t max_rows, uint32_t max_head_rows,
                     tr_account *account, tare_error *err) {
    program->max_rows = max_rows;
    program->max_head_rows = max_head_rows;
    program->scratch_bytes = 0;

    tr_arena arena = tr_arena_make(account, TARE_FOR_STRUCTURE);
    planner p = {.program = program};
    bool ok = (p.last_use = TR_NEW(&arena, size_t, program->value_count, err)) &&
              (p.live = TR_NEW(&arena, tr_value, program->value_count, err));
    if (ok) {
        find_last_uses(&p);
        for (tr_value value = 1; value < program->value_count; value++)
            if (program->values[value].is_input)
                place(&p, value);
        for (size_t i = 0; i < program->op_count; i++) {
            tr_value out = program->ops[i].out;
            if (out && !program->values[out].deferred)
                place(&p, out);
            retire(&p, i);
        }
    }
    tr_arena_release(&arena);
    return ok;
}

tr_program_cost tr_program_cost_of(const tr_program *program) {
    tr_program_cost cost = {0, 0};
    for (size_t i = 0; i < program->op_count; i++) {
        const tr_op *op = &program->ops[i];
        uint64_t uses = op->kind == TR_OP_EXPERTS ? op->experts.used : 1;
        for (size_t k = 0; k < TR_COUNT(op->weights) && op->weights[k]; k++) {
            const tr_weight_info *weight = &program->weights[op->weights[k]];
            uint64_t rows = op->kind == TR_OP_EMBED ? 1 : uses * weight->rows;
            cost.weight_bytes += rows * tr_weight_row_bytes(weight);
            if (i < program->body_ops && rows > 1)
                cost.multiplies += rows * weight->columns;
        }
    }
    return cost;
}

uint64_t tr_op_multiplies(const tr_program *program, tr_extent extent, const tr_op *op) {
    uint64_t rows = tr_extent_rows(program, extent, tr_op_subject(op));
    const tr_weight_info *weight = op->weights[0] ? &program->weights[op->weights[0]] : NULL;
    uint64_t product = weight ? rows * weight->rows * weight->columns : 0;
    switch (op->kind) {
    case TR_OP_LINEAR:
    case TR_OP_CONVOLVE: return product;
    case TR_OP_GATED: return 2 * product;
    case TR_OP_EXPERTS: return 3 * product * op->experts.used;
    case TR_OP_ATTENTION: return 2 * rows * rows * program->values[op->out].width;
    default: return 0;
    }
}
