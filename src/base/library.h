/* Shared libraries that are opened at run time, such as a GPU's driver. */
#ifndef TR_BASE_LIBRARY_H
#define TR_BASE_LIBRARY_H

#include "base/common.h"

typedef struct tr_library tr_library;
typedef void tr_function(void);

/* A bare name is looked for where the system keeps its libraries. Fails with TARE_ERROR_DEVICE. */
tr_library *tr_library_open(const char *name, tare_error *err);
tr_function *tr_library_function(tr_library *library, const char *name); /* or NULL */
void tr_library_close(tr_library *library);

#endif
