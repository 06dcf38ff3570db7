/* The loops that measure a machine: one only reads, and the other only multiplies. */

/* Of the patterns tried, several streams with a short prefetch read the fastest. */
static uint32_t read_lines(const uint8_t *data, size_t size) {
    enum { STREAMS = 8, AHEAD_BYTES = 1024 };
    size_t stride = size / STREAMS / CACHE_LINE * CACHE_LINE;
    vint sum = vi_set(0);
    for (size_t at = 0; at < stride; at += CACHE_LINE) {
        UNROLLED_FOR (size_t stream = 0; stream < STREAMS; stream++) {
            const uint8_t *line = data + stream * stride + at;
            prefetch(beyond(line, AHEAD_BYTES));
            UNROLLED_FOR (size_t i = 0; i < CACHE_LINE; i += sizeof(vint))
                sum = vi_xor(sum, vi_load(line + i));
        }
    }
    return vi_largest(sum);
}

static uint64_t spin(uint32_t *sink) {
    enum {
        CHAINS = REGISTERS / 2 + 2,
        ROUNDS = 1 << 16
    }; /* enough to hide latency, and no spills */
    vint sums[CHAINS], a = vi_set(*sink), b = vi_set(*sink + 1);
    UNROLLED_FOR (int i = 0; i < CHAINS; i++)
        sums[i] = vi_set(*sink + (uint32_t)i);
    ROLLED_FOR (int round = 0; round < ROUNDS; round++) {
        UNROLLED_FOR (int i = 0; i < CHAINS; i++) {
            sums[i] = bare_product(sums[i], a, b);
            IN_ORDER(sums[i]);
        }
    }
    UNROLLED_FOR (int i = 0; i < CHAINS; i++)
        a = vi_xor(a, sums[i]);
    *sink = vi_largest(a);
    return (uint64_t)ROUNDS * CHAINS * sizeof(vint);
}
