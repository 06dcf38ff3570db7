/* Matmul with quantised weights: unpack a strip of rows into panels, run every token over them, and
 * overwrite them with the next. */

#define CHUNK_BLOCKS (25 * TR_KIB / sizeof(panel[GROUPS])) /* with some inputs, these fit in L1 */
#define SLAB_BYTES (192 * TR_KIB) /* of inputs, which should stay in L2 from strip to strip */
#define FEW_TOKENS 16             /* up to here, memory is the limit */
#define STREAM_AHEAD_BYTES 512
#define MAX_BLOCK_BYTES 272 /* Q8_0's */

INLINE vfloat input_total(form f, const tr_input_block *in, size_t span) {
    return vf_set(f.min_span == TR_PART ? in->totals[span] : in->half_totals[span]);
}

/* A min times the sum of its inputs is a small product of its own, outside the inner loop. */
INLINE void add_mins(form f, int tokens, const panel p[GROUPS], size_t parts,
                     const tr_input_block *const *in, float *out) {
    vfloat sums[TILE_TOKENS][GROUPS];
    UNROLLED_FOR (int i = 0; i < tokens * GROUPS; i++)
        sums[i / GROUPS][i % GROUPS] = vf_load(out + i / GROUPS * TR_JOB_ROWS + i % GROUPS * LANES);
    for (size_t k = 0; k < parts * TR_PART / (size_t)f.min_span; k++) {
        UNROLLED_FOR (int t = 0; t < tokens; t++) {
            vfloat total = input_total(f, in[t], k);
            UNROLLED_FOR (int g = 0; g < GROUPS; g++)
                sums[t][g] = vf_multiply_add(p[g].mins[k], total, sums[t][g]);
        }
    }
    UNROLLED_FOR (int i = 0; i < tokens * GROUPS; i++)
        vf_store(out + i / GROUPS * TR_JOB_ROWS + i % GROUPS * LANES, sums[i / GROUPS][i % GROUPS]);
}

INLINE void multiply_tile(form f, int tokens, const tile *t) {
    if (tokens > TILE_TOKENS)
        return;
    for (size_t block = 0; block * TR_PARTS < t->parts; block++) {
        size_t parts = f.by_part ? TR_MIN(t->parts - block * TR_PARTS, TR_PARTS) : TR_PARTS;
        const tr_input_block *in[TILE_TOKENS];
        UNROLLED_FOR (int token = 0; token < tokens; token++)
            in[token] = (const tr_input_block *)t->inputs[token] + t->first_block + block;

        multiply_block(f, tokens, t->panels[block], parts, in, t->out);
        if (needs_mins(f))
            add_mins(f, tokens, t->panels[block], parts, in, t->out);
    }
}

typedef void tile_fn(const tile *t, int tokens);

typedef struct tiler {
    form form;
    tile_fn *multiply;
} tiler;

#define DEFINE_TILER(name, ...)                                                                    \
    static void multiply_##name(const tile *t, int tokens) {                                       \
        const form f = {__VA_ARGS__};                                                              \
        switch (tokens) {                                                                          \
        case 1: multiply_tile(f, 1, t); break;                                                     \
        case 2: multiply_tile(f, 2, t); break;                                                     \
        case 3: multiply_tile(f, 3, t); break;                                                     \
        case 4: multiply_tile(f, 4, t); break;                                                     \
        case 5: multiply_tile(f, 5, t); break;                                                     \
        default: multiply_tile(f, 6, t); break;                                                    \
        }                                                                                          \
    }                                                                                              \
    static const tiler name = {{__VA_ARGS__}, multiply_##name};
EACH_FORM(DEFINE_TILER)

/* the type, its unpacker, its form, and the bytes of 256 weights */
#define EACH_TYPE(X)                                                                               \
    X(TR_Q4_0, unpack_q4_0, small4, 144)                                                           \
    X(TR_Q4_1, unpack_q4_1, small4, 160)                                                           \
    X(TR_Q5_0, unpack_q5_0, small5, 176)                                                           \
    X(TR_Q5_1, unpack_q5_1, small5, 192)                                                           \
    X(TR_MXFP4, unpack_mxfp4, small5, 136)                                                         \
    X(TR_Q8_0, unpack_q8_0, small8, 272)                                                           \
    X(TR_IQ4_NL, unpack_iq4_nl, small8, 144)                                                       \
    X(TR_Q2_K, unpack_q2_k, fine5, 84)                                                             \
    X(TR_Q3_K, unpack_q3_k, fine6, 110)                                                            \
    X(TR_Q4_K, unpack_q4_k, large4, 144)                                                           \
    X(TR_Q5_K, unpack_q5_k, large5, 176)                                                           \
    X(TR_Q6_K, unpack_q6_k, fine6, 210)                                                            \
    X(TR_IQ4_XS, unpack_iq4_xs, large8, 136)                                                       \
    X(TR_IQ1_S, unpack_iq1_s, large5, 50)                                                          \
    X(TR_IQ1_M, unpack_iq1_m, fine5, 56)                                                           \
    X(TR_IQ2_XXS, unpack_iq2_xxs, large8, 66)                                                      \
    X(TR_IQ2_XS, unpack_iq2_xs, fine8, 74)                                                         \
    X(TR_IQ2_S, unpack_iq2_s, fine8, 82)                                                           \
    X(TR_IQ3_XXS, unpack_iq3_xxs, large8, 98)                                                      \
    X(TR_IQ3_S, unpack_iq3_s, large5, 110)

typedef void unpacker(const uint8_t *from, size_t stride, target to);

/* A single token is bound by memory, which serves several distant streams faster than one. So each
 * lane takes consecutive rows, and prefetches a little ahead of itself, on into the next job. */
INLINE void stream_rows(unpacker *unpack, form f, size_t block_bytes, const tr_matmul_job *job) {
    const size_t lane_rows = job->rows / LANES, stride = lane_rows * job->row_bytes;
    const uint8_t *weights = job->weights, *next = job->next;
    panel sums;
    for (size_t row = 0, at = 0; row < lane_rows; row++) {
        const tr_input_block *in = job->inputs[0];
        vfloat total = vf_set(0);
        for (size_t left = job->columns / TR_PART; left;) {
            size_t parts = f.by_part ? TR_MIN(left, TR_PARTS) : TR_PARTS,
                   far = at + STREAM_AHEAD_BYTES;
            const void *ahead = far < stride ? weights + far : beyond(next, far - stride);
            unpack(weights + at, stride,
                   (target){&sums, parts, f, true, in, ahead, stride, block_bytes});
            total = finish_block(f, &sums, parts, in, total);
            UNROLLED_FOR (size_t k = 0; k < TR_BLOCK / 16; k++)
                if (needs_mins(f) && k * (size_t)f.min_span < parts * TR_PART)
                    total = vf_multiply_add(sums.mins[k], input_total(f, in, k), total);
            at += block_bytes * parts / TR_PARTS;
            in++;
            left -= parts;
        }
        float totals[LANES];
        vf_store(totals, total);
        for (size_t lane = 0; lane < LANES; lane++)
            job->out[0][lane * lane_rows + row] = totals[lane];
    }
}

#define DEFINE_METHOD(type, unpack, tiler, bytes)                                                  \
    static void store_##unpack(const uint8_t *from, size_t stride, size_t parts,                   \
                               panel *restrict p) {                                                \
        unpack(from, stride, (target){.panel = p, .parts = parts});                                \
    }                                                                                              \
    static void stream_##unpack(const tr_matmul_job *job) {                                        \
        stream_rows(unpack, (tiler).form, bytes, job);                                             \
    }
EACH_TYPE(DEFINE_METHOD)

#define LIST_METHOD(type, unpack, tiler, bytes)                                                    \
    [type] = {store_##unpack, stream_##unpack, &(tiler), bytes},
static const struct method {
    void (*unpack)(const uint8_t *from, size_t stride, size_t parts, panel *restrict p);
    void (*stream)(const tr_matmul_job *job);
    const tiler *tiler;
    size_t block_bytes;
} methods[TR_TYPE_COUNT] = {EACH_TYPE(LIST_METHOD)};

/* Walks the weights of the next strip, a few lines at a time, while this one is computed. */
typedef struct lookahead {
    const uint8_t *row;
    size_t at, width, stride;
} lookahead;

INLINE void look_ahead(lookahead *ahead, size_t bytes) {
    while (bytes) {
        size_t size = TR_MIN(bytes, ahead->width - ahead->at);
        for (size_t i = 0; i < size; i += CACHE_LINE)
            prefetch(beyond(ahead->row, ahead->at + i));
        bytes -= size;
        ahead->at += size;
        if (ahead->at == ahead->width) {
            ahead->row = beyond(ahead->row, ahead->stride);
            ahead->at = 0;
        }
    }
}

typedef struct product {
    const tr_matmul_job *job;
    const struct method *method;
    size_t block_bytes;
    size_t tiles; /* that the tokens make */
} product;

/* Unpacks one block of LANES rows from `row`. The last rows of a matrix may not fill the lanes. */
INLINE void unpack_rows(const product *x, size_t row, size_t block, panel *p) {
    const tr_matmul_job *job = x->job;
    size_t parts = TR_MIN(job->columns / TR_PART - block * TR_PARTS, TR_PARTS);
    const uint8_t *from = beyond(job->weights, row * job->row_bytes + block * x->block_bytes);
    if (row + LANES <= job->rows) {
        x->method->unpack(from, job->row_bytes, parts, p);
    } else {
        uint8_t padded[LANES][MAX_BLOCK_BYTES] = {{0}};
        for (size_t i = 0; row + i < job->rows; i++)
            memcpy(padded[i], from + i * job->row_bytes, x->block_bytes * parts / TR_PARTS);
        x->method->unpack(padded[0], MAX_BLOCK_BYTES, parts, p);
    }
    arrange_panel(p, parts, job->tokens);
}

/* One strip of rows, over the blocks from `first` to `end`. */
static void multiply_strip(const product *x, size_t row, size_t first, size_t end,
                           lookahead ahead) {
    const tr_matmul_job *job = x->job;
    panel(*panels)[GROUPS] = job->panels;
    size_t chunk = job->tokens <= FEW_TOKENS ? 1 : CHUNK_BLOCKS, all_parts = job->columns / TR_PART;
    size_t tick = tr_round_up(STRIP_ROWS * x->block_bytes / (GROUPS + x->tiles), CACHE_LINE);

    for (size_t block = first; block < end; block += chunk) {
        size_t blocks = TR_MIN(chunk, end - block);
        for (size_t i = 0; i < blocks * GROUPS; i++) {
            look_ahead(&ahead, tick);
            panel *p = &panels[i / GROUPS][i % GROUPS];
            unpack_rows(x, row + i % GROUPS * LANES, block + i / GROUPS, p);
        }
        tile t = {(const panel(*)[GROUPS])panels,
                  TR_MIN(all_parts - block * TR_PARTS, blocks * TR_PARTS), job->inputs, block,
                  job->out[0] + row};
        for (size_t left = job->tokens, tiles = x->tiles; tiles; tiles--) {
            size_t tokens = tiles == 1 ? left : tr_divide_up(left, tiles);
            look_ahead(&ahead, tick * blocks);
            x->method->tiler->multiply(&t, (int)tokens);
            left -= tokens;
            t.inputs += tokens;
            t.out += tokens * TR_JOB_ROWS;
        }
    }
}

static void matmul_quantised(const tr_matmul_job *job) {
    const struct method *method = &methods[job->type];
    if (job->tokens == 1 && job->rows % LANES == 0) {
        method->stream(job);
        return;
    }
    product x = {job, method, method->block_bytes, tr_divide_up(job->tokens, TILE_TOKENS)};
    size_t blocks = tr_divide_up(job->columns, TR_BLOCK);
    size_t slabs = tr_divide_up(job->tokens * blocks * sizeof(tr_input_block), SLAB_BYTES);
    size_t slab = tr_round_up(tr_divide_up(blocks, slabs), CHUNK_BLOCKS);
    memset(job->out, 0, job->tokens * sizeof *job->out);

    for (size_t first = 0; first < blocks; first += slab) {
        size_t end = TR_MIN(first + slab, blocks);
        for (size_t row = 0; row < job->rows; row += STRIP_ROWS) {
            bool more_rows = row + STRIP_ROWS < job->rows;
            size_t next_row = more_rows ? row + STRIP_ROWS : 0;
            size_t next_first = more_rows ? first : end % blocks;
            const uint8_t *next = more_rows || next_first ? job->weights : job->next;
            lookahead ahead = {next + next_row * job->row_bytes + next_first * x.block_bytes, 0,
                               TR_MIN(slab, blocks - next_first) * x.block_bytes, job->row_bytes};
            if (slab >= blocks)
                ahead.width = SIZE_MAX; /* whole rows are one run */
            multiply_strip(&x, row, first, end, ahead);
        }
    }
}
