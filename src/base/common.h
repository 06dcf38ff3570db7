/* The few definitions that every file needs. */
#ifndef TR_BASE_COMMON_H
#define TR_BASE_COMMON_H

#include <stdatomic.h>

#include "base/sizes.h"
#include "tare.h"

#if defined(__MINGW32__)
#define TR_PRINTF(format_at, arguments_at)                                                         \
    __attribute__((format(gnu_printf, format_at, arguments_at)))
#elif defined(__GNUC__)
#define TR_PRINTF(format_at, arguments_at) __attribute__((format(printf, format_at, arguments_at)))
#else
#define TR_PRINTF(format_at, arguments_at)
#endif

#endif
