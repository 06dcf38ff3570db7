/* Chooses the operations that a GPU carries out in passing, to save it a launch and a wait:
 *
 *     linear, then add          norm of each head, then rotary
 *     experts, then add         rotary, then store as keys */
#ifndef TR_PROGRAM_DEFER_H
#define TR_PROGRAM_DEFER_H

#include "base/ledger.h"
#include "program/program.h"

/* Sets the values' `deferred`. Call it before planning. */
bool tr_program_defer(tr_program *program, tr_account *account, tare_error *err);

/* The operation that stands for a deferred value, or NULL. */
static inline const tr_op *tr_deferred_op(const tr_program *program, tr_value value) {
    uint32_t deferred = program->values[value].deferred;
    return deferred ? &program->ops[deferred - 1] : NULL;
}

#endif
