/* Time zones, without localtime_r, which reads the environment and keeps heap for good. */
#ifndef TR_BASE_OS_ZONE_POSIX_H
#define TR_BASE_OS_ZONE_POSIX_H

#include <time.h>

#include "base/text.h"

/* The local time at `seconds` after 1970 began, by a TZif file of version 2 or later (RFC 8536).
 * Any other bytes give UTC. */
struct tm tr_zone_time(tr_text zone, int64_t seconds);

#endif
