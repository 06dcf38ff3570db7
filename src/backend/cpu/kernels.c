/* Asks the processor what it can run, and chooses kernels to match. */
#include "backend/cpu/kernels.h"

#include <stdio.h>
#include <string.h>

#include "backend/backend.h"
#include "base/error.h"
#include "base/processor.h"

#if defined(__x86_64__) || defined(_M_X64)

enum { AVX2 = 1, AVX_VNNI = 2, AVX512 = 4, AVX512_VNNI = 8, AVX512_BF16 = 16 };

typedef struct registers {
    unsigned a, b, c, d;
} registers;

#ifdef _MSC_VER
#include <intrin.h>
#define NEEDS_XSAVE
static registers cpuid(unsigned leaf, unsigned subleaf) {
    int r[4];
    __cpuidex(r, (int)leaf, (int)subleaf);
    return (registers){r[0], r[1], r[2], r[3]};
}
#else
#include <cpuid.h>
#include <immintrin.h>
#define NEEDS_XSAVE __attribute__((target("xsave")))
static registers cpuid(unsigned leaf, unsigned subleaf) {
    registers r;
    __cpuid_count(leaf, subleaf, r.a, r.b, r.c, r.d);
    return r;
}
#endif

static bool has_all(uint64_t bits, uint64_t wanted) {
    return (bits & wanted) == wanted;
}

NEEDS_XSAVE static unsigned detect_features(void) {
    const unsigned fma = 1u << 12, os_saves = 1u << 27, avx = 1u << 28, f16c = 1u << 29;
    const unsigned avx2 = 1u << 5, avx512_f = 1u << 16, avx512_bw = 1u << 30;
    const unsigned avx512_vnni = 1u << 11, avx_vnni = 1u << 4, avx512_bf16 = 1u << 5;
    const uint64_t saves_ymm = 0x06, saves_zmm = 0xe6;

    if (cpuid(0, 0).a < 7 || !has_all(cpuid(1, 0).c, fma | os_saves | avx | f16c))
        return 0;
    registers extended = cpuid(7, 0);
    uint64_t saved = (uint64_t)_xgetbv(0);
    if (!has_all(saved, saves_ymm) || !has_all(extended.b, avx2))
        return 0;
    unsigned features = AVX2;
    unsigned newer = extended.a >= 1 ? cpuid(7, 1).a : 0;
    if (has_all(newer, avx_vnni))
        features |= AVX_VNNI;
    if (has_all(newer, avx512_bf16))
        features |= AVX512_BF16;
    if (has_all(saved, saves_zmm) && has_all(extended.b, avx512_f | avx512_bw))
        features |= AVX512 | (has_all(extended.c, avx512_vnni) ? AVX512_VNNI : 0);
    return features;
}

#elif defined(__aarch64__) || defined(_M_ARM64)

static unsigned detect_features(void) {
    return tr_arm_features();
}

#else

static unsigned detect_features(void) {
    return 0;
}

#endif

static const struct instruction_set {
    const char *name;
    void (*add)(tr_kernels *kernels);
    unsigned needs;
    bool by_name_only; /* it trades accuracy for speed */
} sets[] = {
    {"portable", tr_kernels_add_portable, 0, false},
#if defined(__x86_64__) || defined(_M_X64)
    {"avx2", tr_kernels_add_avx2, AVX2, false},
    {"avx512bw", tr_kernels_add_avx512bw, AVX512, false},
    {"avxvnni", tr_kernels_add_avxvnni, AVX_VNNI, false},
    {"avx512", tr_kernels_add_avx512, AVX512_VNNI, false},
    {"avx512bf16", tr_kernels_add_avx512bf16, AVX512_VNNI | AVX512_BF16, true},
#elif defined(__aarch64__) || defined(_M_ARM64)
    {"neon", tr_kernels_add_neon, TR_ARM_DOT_PRODUCT, false},
    {"i8mm", tr_kernels_add_i8mm, TR_ARM_DOT_PRODUCT | TR_ARM_I8MM, false},
#endif
};

static bool can_run(const struct instruction_set *set, unsigned features) {
    return (features & set->needs) == set->needs;
}

const char *tr_kernels_name(size_t index) {
    unsigned features = detect_features();
    for (size_t i = 0; i < TR_COUNT(sets); i++)
        if (can_run(&sets[i], features) && index-- == 0)
            return sets[i].name;
    return NULL;
}

const char *tr_cpu_kernels_choose(const char *wanted, tare_error *err) {
    unsigned features = detect_features();
    const char *chosen = NULL;
    char choices[128] = "";
    for (size_t i = 0; i < TR_COUNT(sets); i++) {
        if (!can_run(&sets[i], features))
            continue;
        if (wanted ? strcmp(wanted, sets[i].name) == 0 : !sets[i].by_name_only)
            chosen = sets[i].name;
        size_t used = strlen(choices);
        snprintf(choices + used, sizeof choices - used, "%s%s", used ? ", " : "", sets[i].name);
    }
    if (!chosen)
        tr_error_set(err, TARE_ERROR_UNSUPPORTED,
                     "no CPU kernels named '%.40s' run on this processor; it has %s", wanted,
                     choices);
    return chosen;
}

void tr_kernels_init(tr_kernels *kernels, const char *name) {
    tr_kernels_add_portable(kernels);
    for (size_t i = 1; i < TR_COUNT(sets); i++)
        if (strcmp(name, sets[i].name) == 0)
            sets[i].add(kernels);
}
