/* Loads a model in a worker, and prints which program that is. */
#include <stdio.h>
#include <unistd.h>

#include "tare.h"

int main(int argc, char **argv) {
    tare_error err = {.message = "usage: isolated_guest MODEL"};
    tare_runtime_options options = TARE_RUNTIME_OPTIONS_INIT;
    tare_device cpu = TARE_DEVICE_INIT;
    options.isolate = TARE_ISOLATE_ON;
    tare_runtime *runtime = argc == 2 ? tare_runtime_open(&options, &err) : NULL;
    bool ok = runtime && tare_model_load(runtime, argv[1], NULL, &err) &&
              tare_runtime_device(runtime, 0, &cpu, &err) == TARE_OK;
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/%d/exe", (int)cpu.worker_process_id);
    ok = ok && readlink(link, path, sizeof path - 1) > 0;
    puts(ok ? path : err.message);
    tare_runtime_close(runtime);
    return !ok;
}
