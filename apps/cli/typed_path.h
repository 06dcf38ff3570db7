/* A path as it arrives in a chat: typed, pasted, or dropped on the terminal. */
#ifndef TARE_APPS_CLI_TYPED_PATH_H
#define TARE_APPS_CLI_TYPED_PATH_H

#include "base/arena.h"

/* A path that exists as typed is kept. In any other, quotes and backslashes are read as a shell
 * reads them, and a first ~/ is the home folder. */
const char *typed_path_read(tr_arena *arena, const char *typed, tare_error *err);

#endif
