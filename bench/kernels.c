/* Times the matmul kernel of each tensor type on one thread.
 *
 *     bench_kernels [KERNELS [TYPE...]]
 *
 * Each figure is the best of several passes over a matrix that is larger than any cache, except in
 * the last column, where one token runs over weights that stay in L2. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "backend/backend.h"
#include "backend/cpu/kernels.h"
#include "base/arena.h"
#include "base/system.h"

#define COLUMNS 2560
#define MATRIX_BYTES (256 * TR_MIB)
#define PASSES 7
#define PASS_MULTIPLIES 3e9

typedef struct setup {
    tr_kernels kernels;
    uint8_t *weights, *quantised;
    float *floats;
    _Alignas(64) uint8_t panels[TR_PANEL_BYTES];
    float out[TR_JOB_TOKENS][TR_JOB_ROWS];
} setup;

/* Returns billions of multiply-adds a second. */
static double time_type(setup *s, tr_type type, size_t tokens, bool cached) {
    tr_input_format format = s->kernels.input_format[type];
    const void *inputs[TR_JOB_TOKENS];
    for (size_t i = 0; i < tokens; i++) {
        void *quantised = s->quantised + i * tr_input_bytes(format, COLUMNS);
        if (format != TR_INPUT_FLOAT)
            s->kernels.quantise(format, s->floats + i * COLUMNS, COLUMNS, quantised);
        inputs[i] = format == TR_INPUT_FLOAT ? s->floats + i * COLUMNS : quantised;
    }
    size_t row_bytes = tr_type_bytes(type, COLUMNS), band_bytes = TR_JOB_ROWS * row_bytes;
    size_t bands = cached ? 1 : MATRIX_BYTES / band_bytes, band = 0;
    double job_multiplies = (double)(tokens * TR_JOB_ROWS * COLUMNS), best = 0;
    size_t jobs = (size_t)(PASS_MULTIPLIES / job_multiplies / (tokens < 8 ? 4 : 1));
    for (int pass = 0; pass < PASSES; pass++) {
        uint64_t start_ns = tr_clock_ns();
        for (size_t job = 0; job < jobs; job++) {
            const uint8_t *weights = s->weights + band * band_bytes;
            band = (band + 1) % bands;
            s->kernels.matmul[type](
                &(tr_matmul_job){type, weights, row_bytes, TR_JOB_ROWS, COLUMNS, inputs, tokens,
                                 s->out, s->weights + band * band_bytes, s->panels, false});
        }
        double rate = (double)jobs * job_multiplies / (double)(tr_clock_ns() - start_ns);
        best = TR_MAX(best, rate);
    }
    return best;
}

static bool is_wanted(const char *name, int argc, char **argv) {
    for (int i = 2; i < argc; i++)
        if (strcmp(argv[i], name) == 0)
            return true;
    return argc <= 2;
}

int main(int argc, char **argv) {
    static setup s;
    tare_error err;
    tr_account account;
    tr_account_init_root(&account, NULL);
    tr_arena arena = tr_arena_make(&account, TARE_FOR_SCRATCH);
    const char *name = tr_cpu_kernels_choose(argc > 1 ? argv[1] : NULL, &err);
    size_t values = (size_t)TR_JOB_TOKENS * COLUMNS;
    if (!name || !(s.weights = tr_alloc(&arena, MATRIX_BYTES, 1, &err)) ||
        !(s.floats = TR_NEW(&arena, float, values, &err)) ||
        !(s.quantised = tr_alloc(&arena, values, sizeof(float), &err))) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    tr_kernels_init(&s.kernels, name);
#ifdef MADV_HUGEPAGE /* as a model's file is, where the kernel can */
    madvise(s.weights - (uintptr_t)s.weights % 4096, MATRIX_BYTES, MADV_HUGEPAGE);
#endif
    for (size_t i = 0; i < MATRIX_BYTES; i++) /* any two of these make a normal 16-bit float */
        s.weights[i] = (uint8_t)(0x30 + (i * 2654435761u >> 16) % 16);
    for (size_t i = 0; i < values; i++)
        s.floats[i] = (float)(i * 7 % 31) - 15;

    printf("| %-7s | GMAC/s, 128 tokens | 32 | 8 | 1 | GB/s, 1 token | GB/s, cached |\n", name);
    printf("|---|---|---|---|---|---|---|\n");
    for (uint32_t type = 0; type < TR_TYPE_COUNT; type++) {
        const tr_type_info *info = tr_type_info_of(type);
        if (!info || !info->decode || !is_wanted(info->name, argc, argv))
            continue;
        double bytes = (double)info->block_bytes / info->block_weights;
        double one = time_type(&s, type, 1, false);
        printf("| %-7s | %5.1f | %5.1f | %5.1f | %5.1f | %5.1f | %5.1f |\n", info->name,
               time_type(&s, type, 128, false), time_type(&s, type, 32, false),
               time_type(&s, type, 8, false), one, one * bytes,
               time_type(&s, type, 1, true) * bytes);
    }
    tr_arena_release(&arena);
    return 0;
}
