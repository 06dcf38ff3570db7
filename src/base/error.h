/* Errors. An internal function that can fail takes a `tare_error *`, never NULL, and returns false
 * or NULL once it has filled it in. */
#ifndef TR_BASE_ERROR_H
#define TR_BASE_ERROR_H

#include <stdarg.h>

#include "base/common.h"

/* Formats take no floating-point values, whose spelling follows the host's locale. */
void tr_error_set(tare_error *err, tare_status status, const char *format, ...) TR_PRINTF(3, 4);
void tr_error_set_list(tare_error *err, tare_status status, const char *format, va_list arguments)
    TR_PRINTF(3, 0);

/* Puts "context: " before the message. */
void tr_error_prefix(tare_error *err, const char *format, ...) TR_PRINTF(2, 3);

/* For `return TR_FAIL(...)`. Macros, so that analysers see the false. */
#define TR_FAIL(err, ...) (tr_error_set(err, __VA_ARGS__), false)
#define TR_FAIL_IN(err, ...) (tr_error_prefix(err, __VA_ARGS__), false)

/* Fails with TARE_CANCELLED once the flag is set. The flag may be NULL. */
bool tr_not_cancelled(const atomic_bool *cancelled, tare_error *err);

#endif
