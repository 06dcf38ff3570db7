/* Times drawing one token with the default settings from logits of Qwen's size. */
#include <stdio.h>

#include "base/system.h"

#define VOCABULARY 151936
#define DRAWS 2000

int main(void) {
    static float logits[VOCABULARY];
    uint32_t random = 1;
    for (size_t i = 0; i < VOCABULARY; i++) { /* a sum of four is near enough to normal */
        for (int k = 0; k < 4; k++) {
            random = random * 1664525 + 1013904223;
            logits[i] += (float)(random >> 8) * 0x1p-22f;
        }
    }
    tare_error err;
    tare_runtime *runtime = tare_runtime_open(NULL, &err);
    tare_sampler *sampler = runtime ? tare_sampler_open(runtime, VOCABULARY, NULL, &err) : NULL;
    bool ok = sampler != NULL;
    uint64_t start_ns = tr_clock_ns();
    for (int i = 0; ok && i < DRAWS; i++)
        ok = tare_sampler_draw(sampler, logits, &(tare_token){0}, &err) == TARE_OK;
    if (ok)
        printf("%.3f ms a draw\n", (double)(tr_clock_ns() - start_ns) / 1e6 / DRAWS);
    else
        fprintf(stderr, "%s\n", err.message);
    tare_runtime_close(runtime);
    return !ok;
}
