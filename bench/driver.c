/* Keeps a runtime loaded, and times what compare.py asks of it.
 *
 *     driver MODEL THREADS CONTEXT VARIANT
 *
 * It first prints the seconds from opening to the first token. Then each line of input gets one
 * line of output, in seconds:
 *     fill N        reads N tokens, and keeps them as the depth of later requests
 *     prompt N      reads N tokens
 *     generate N    runs N steps of one token */
#include "driver.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static int number(const char *text) {
    return (int)strtol(text, NULL, 10);
}

/* Tokens depend on the position alone, so every runtime gets the same ones. */
static bool feed(int first, int count, int batch) {
    int32_t tokens[DRIVER_BATCH];
    for (int position = first; position < first + count; position += batch) {
        int size = first + count - position < batch ? first + count - position : batch;
        for (int i = 0; i < size; i++)
            tokens[i] = (int32_t)((uint32_t)(position + i + 1) * 2654435761u %
                                  (uint32_t)driver_vocabulary_size());
        const float *logits = driver_step(tokens, size, position);
        if (!logits || !(logits[0] > -1e30f && logits[0] < 1e30f))
            return false;
    }
    return true;
}

static bool report(double start) {
    return printf("%.6f\n", now() - start) > 0 && fflush(stdout) == 0;
}

int main(int argc, char **argv) {
    if (argc != 5) {
        fprintf(stderr, "usage: driver MODEL THREADS CONTEXT VARIANT\n");
        return 2;
    }
    driver_settings settings = {argv[1], number(argv[2]), number(argv[3]), argv[4]};
    double start = now();
    if (!driver_open(&settings))
        return 1;
    bool ok = feed(0, 1, 1) && report(start);
    int depth = 0;
    for (char line[64]; ok && fgets(line, sizeof line, stdin);) {
        int count = number(line + strcspn(line, " "));
        depth = line[0] == 'f' ? 0 : depth;
        driver_trim(depth);
        start = now();
        ok = feed(depth, count, line[0] == 'g' ? 1 : DRIVER_BATCH) && report(start);
        depth = line[0] == 'f' ? count : depth;
    }
    driver_close();
    return !ok;
}
