/* The system's pages. Only the ledger calls this. */
#ifndef TR_BASE_PAGES_H
#define TR_BASE_PAGES_H

#include "base/common.h"

/* Pages straight from the system. In a POSIX build with TARE_HEAP_BLOCKS, one heap block for each
 * allocation instead, so that sanitizers see them. */
tare_allocator tr_system_allocator(void);

/* Asks for large pages in a reservation of that allocator's, where the system has them. */
void tr_prefer_large_pages(void *start, size_t size);

#endif
