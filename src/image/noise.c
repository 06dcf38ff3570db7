#include "image/noise.h"

#include <math.h>

#define TURN 6.2831853071795864769f

/* ---- Philox4x32-10, from Salmon and others, "Parallel Random Numbers: As Easy as 1, 2, 3" ---- */

typedef struct words {
    uint32_t at[4];
} words;

static words philox(words c, uint64_t key) {
    uint32_t low = (uint32_t)key, high = (uint32_t)(key >> 32);
    for (int round = 0; round < 10; round++, low += 0x9e3779b9, high += 0xbb67ae85) {
        uint64_t a = (uint64_t)0xd2511f53 * c.at[0], b = (uint64_t)0xcd9e8d57 * c.at[2];
        c = (words){{(uint32_t)(b >> 32) ^ c.at[1] ^ low, (uint32_t)b,
                     (uint32_t)(a >> 32) ^ c.at[3] ^ high, (uint32_t)a}};
    }
    return c;
}

/* Each value has a counter to itself, and keeps the sine of Box and Muller's pair. */
static void write_philox(uint64_t seed, float *out, size_t count) {
    for (size_t i = 0; i < count; i++) {
        words bits = philox((words){{0, 0, (uint32_t)i, 0}}, seed);
        float size = (float)bits.at[0] * 0x1p-32f + 0x1p-33f;
        float turns = (float)bits.at[1] * 0x1p-32f + 0x1p-33f;
        out[i] = sqrtf(-2 * logf(size)) * sinf(TURN * turns);
    }
}

/* ---- MT19937, from Matsumoto and Nishimura, a word at a time ---- */

#define TWISTER_WORDS 624
#define TWISTER_REACH 397

typedef struct twister {
    uint32_t state[TWISTER_WORDS];
    size_t next;
} twister;

static float next_fraction(twister *t) {
    size_t at = t->next;
    t->next = (at + 1) % TWISTER_WORDS;
    uint32_t x = (t->state[at] & 0x80000000) | (t->state[t->next] & 0x7fffffff);
    x = t->state[at] =
        t->state[(at + TWISTER_REACH) % TWISTER_WORDS] ^ x >> 1 ^ (x & 1) * 0x9908b0df;
    x ^= x >> 11;
    x ^= x << 7 & 0x9d2c5680;
    x ^= x << 15 & 0xefc60000;
    return (float)((x ^ x >> 18) & 0xffffff) * 0x1p-24f;
}

/* PyTorch takes the low half of a seed, and pairs each value of 16 with the one 8 further on. */
static void write_twister(uint64_t seed, float *out, size_t count) {
    twister t = {{(uint32_t)seed}, 0};
    for (uint32_t i = 1; i < TWISTER_WORDS; i++)
        t.state[i] = 1812433253 * (t.state[i - 1] ^ t.state[i - 1] >> 30) + i;
    for (float *run = out; run < out + count; run += 16) {
        for (size_t i = 0; i < 8; i++)
            run[i] = sqrtf(-2 * logf(1 - next_fraction(&t)));
        for (size_t i = 0; i < 8; i++) {
            float angle = TURN * next_fraction(&t);
            run[8 + i] = run[i] * sinf(angle);
            run[i] *= cosf(angle);
        }
    }
}

void tr_noise_write(tare_noise kind, uint64_t seed, float *out, size_t count) {
    (kind == TARE_NOISE_PHILOX ? write_philox : write_twister)(seed, out, count);
}
