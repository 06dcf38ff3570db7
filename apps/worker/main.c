/* tare-worker: the process in which an isolated back end runs. */
#include <stdio.h>
#include <stdlib.h>

#include "tare.h"

int main(void) {
    /* A thread may still be in a driver, whose exit handlers would then wait or crash. */
    if (tare_worker_serve() == TARE_OK) {
        fflush(NULL);
        _Exit(0);
    }
    fputs("tare-worker is started by the tare library, for --isolate; it is not run by hand\n",
          stderr);
    return 2;
}
