/* Checks a GPU against the CPU on a small case, which takes each of its paths. Drivers differ, and
 * a wrong answer is worse than a slow one. */
#ifndef TR_BACKEND_CHECK_H
#define TR_BACKEND_CHECK_H

#include "backend/backend.h"

#define TR_CHECK_BYTES (4 * TR_MIB) /* the most private memory that it takes */

/* Fails only if the case could not be run. */
bool tr_check_device(tr_device *gpu, tr_account *account, bool *agrees, tare_error *err);

#endif
