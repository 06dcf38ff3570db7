/* The Mersenne Twister, with the constants that the C++ standard gives for mt19937. */
#include "sampler.h"

#define MIDDLE_WORD 397
#define WORD_VALUES 4294967296.0

/* The clock and an address tell samplers and processes apart. Nothing secret rests on it. */
static uint32_t new_seed(const void *address) {
    uint64_t mixed = ((uint64_t)tl_now_ns() ^ (uint64_t)(uintptr_t)address << 16);
    return (uint32_t)((mixed * 0x9e3779b97f4a7c15 >> 32) % LLAMA_DEFAULT_SEED);
}

void tl_random_restart(tl_random *random) {
    uint32_t *words = random->words;
    random->seed = random->given_seed == LLAMA_DEFAULT_SEED ? new_seed(random) : random->given_seed;
    random->next = 0;
    words[0] = random->seed;
    for (uint32_t i = 1; i < TL_RANDOM_WORDS; i++)
        words[i] = 1812433253U * (words[i - 1] ^ words[i - 1] >> 30) + i;
}

static uint32_t next_word(tl_random *random) {
    uint32_t *words = random->words;
    size_t at = random->next;
    random->next = (at + 1) % TL_RANDOM_WORDS;
    uint32_t joined = (words[at] & 0x80000000U) | (words[random->next] & 0x7fffffffU);
    uint32_t word = words[at] =
        words[(at + MIDDLE_WORD) % TL_RANDOM_WORDS] ^ joined >> 1 ^ (joined & 1 ? 0x9908b0dfU : 0);
    word ^= word >> 11;
    word ^= word << 7 & 0x9d2c5680U;
    word ^= word << 15 & 0xefc60000U;
    return word ^ word >> 18;
}

float tl_random_float(tl_random *random) {
    return (float)(next_word(random) / WORD_VALUES);
}

double tl_random_double(tl_random *random) {
    double low = next_word(random) / WORD_VALUES;
    return (low + next_word(random)) / WORD_VALUES;
}
