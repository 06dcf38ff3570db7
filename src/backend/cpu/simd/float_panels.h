/* Matmul with unquantised weights through a panel of 32-bit floats, with a row to each lane. Each
 * weight is widened once for all the tokens, and no horizontal sums remain. */

#define PANEL_COLUMNS 64
#define PANEL_TOKENS 6
#define PANEL_VECTORS (REGISTERS > 16 ? 4 : 2)
#define LINE_FLOATS (CACHE_LINE / sizeof(float))

_Static_assert(sizeof(float[PANEL_COLUMNS][TR_JOB_ROWS]) <= TR_PANEL_BYTES,
               "a job's memory must hold a panel");

typedef struct float_chunk {
    const tr_matmul_job *job;
    size_t first, columns;
} float_chunk;

INLINE void panel_step(int tokens, const float *weights, const float *const *in, size_t k,
                       vfloat (*sums)[PANEL_VECTORS]) {
    vfloat column[PANEL_VECTORS];
    UNROLLED_FOR (int v = 0; v < PANEL_VECTORS; v++)
        column[v] = vf_load(weights + k * TR_JOB_ROWS + v * LANES);
    UNROLLED_FOR (int t = 0; t < tokens; t++) {
        vfloat x = vf_set(in[t][k]);
        UNROLLED_FOR (int v = 0; v < PANEL_VECTORS; v++)
            sums[t][v] = vf_multiply_add(column[v], x, sums[t][v]);
    }
}

/* `ahead` leads from these inputs to those of the next tile. */
INLINE void panel_tile(int tokens, float_chunk c, size_t row, size_t token, size_t ahead) {
    const float *weights = (const float *)c.job->panels + row, *in[PANEL_TOKENS];
    float *out = c.job->out[token] + row;
    vfloat sums[PANEL_TOKENS][PANEL_VECTORS];
    UNROLLED_FOR (int t = 0; t < tokens; t++) {
        in[t] = (const float *)c.job->inputs[token + (size_t)t] + c.first;
        UNROLLED_FOR (int v = 0; v < PANEL_VECTORS; v++)
            sums[t][v] = vf_load(out + t * TR_JOB_ROWS + v * LANES);
    }
    size_t k = 0;
    ROLLED_FOR (; k + LINE_FLOATS <= c.columns; k += LINE_FLOATS) {
        UNROLLED_FOR (int t = 0; t < tokens; t++)
            prefetch(beyond(in[t] + k, ahead));
        ROLLED_FOR (size_t at = k; at < k + LINE_FLOATS; at += 4) {
            UNROLLED_FOR (size_t i = 0; i < 4; i++)
                panel_step(tokens, weights, in, at + i, sums);
        }
    }
    ROLLED_FOR (; k < c.columns; k++)
        panel_step(tokens, weights, in, k, sums);
    UNROLLED_FOR (int t = 0; t < tokens; t++) {
        UNROLLED_FOR (int v = 0; v < PANEL_VECTORS; v++)
            vf_store(out + t * TR_JOB_ROWS + v * LANES, sums[t][v]);
    }
}

/* Asks for a share of the next chunk's weights: some of the rows, or columns, that lie apart. */
INLINE void prefetch_chunk(float_chunk c, size_t share, size_t shares) {
    const tr_matmul_job *job = c.job;
    size_t item = item_bytes(job->type), next = c.first + c.columns;
    size_t runs = job->transposed ? PANEL_COLUMNS : job->rows;
    size_t run_bytes = item * (job->transposed ? job->rows : PANEL_COLUMNS);
    const void *start = next == job->columns
                            ? job->next
                            : job->weights + next * (job->transposed ? job->row_bytes : item);
    for (size_t run = share; run < runs; run += shares)
        for (size_t at = 0; at <= run_bytes; at += CACHE_LINE)
            prefetch_far(beyond(start, run * job->row_bytes + at));
}

static void multiply_panel(float_chunk c) {
    const tr_matmul_job *job = c.job;
    size_t tiles = tr_divide_up(job->tokens, PANEL_TOKENS);
    for (size_t token = 0, index = 0, tokens; index < tiles; index++, token += tokens) {
        size_t left = job->tokens - token;
        tokens = left > PANEL_TOKENS && left <= 8 ? 4 : TR_MIN(left, PANEL_TOKENS);
        uintptr_t next = left > tokens ? (uintptr_t)job->inputs[token + tokens]
                                       : (uintptr_t)job->inputs[0] + c.columns * sizeof(float);
        size_t ahead = next - (uintptr_t)job->inputs[token];
        prefetch_chunk(c, index, tiles);
        for (size_t row = 0; row < job->rows; row += (size_t)PANEL_VECTORS * LANES) {
            switch (tokens) {
            case 1: panel_tile(1, c, row, token, ahead); break;
            case 2: panel_tile(2, c, row, token, ahead); break;
            case 3: panel_tile(3, c, row, token, ahead); break;
            case 4: panel_tile(4, c, row, token, ahead); break;
            case 5: panel_tile(5, c, row, token, ahead); break;
            default: panel_tile(PANEL_TOKENS, c, row, token, ahead); break;
            }
        }
    }
}

/* ---- Filling a panel ---- */

INLINE void widen_columns(tr_type type, float_chunk c) {
    const size_t rows = c.job->rows, stride = c.job->row_bytes;
    const uint8_t *column = c.job->weights + c.first * stride;
    float *to = c.job->panels;
    for (size_t k = 0; k < c.columns; k++, column += stride, to += TR_JOB_ROWS) {
        UNROLLED_FOR (size_t row = 0; row < TR_JOB_ROWS; row += LANES) {
            const uint8_t *from = beyond(column, row * item_bytes(type));
            vf_store(to + row, row + LANES <= rows ? load_weights(type, from)
                               : row < rows        ? load_tail(type, from, rows - row)
                                                   : vf_set(0));
        }
    }
}

/* By way of 16-bit floats. E4M3's NaN comes out as 480. */
INLINE vfloat widen_byte(tr_type type, vint words, int index) {
    vint high = vi_and(index % 2 ? words : vi_left(words, 8), vi_set(0xff00ff00));
    if (type == TR_F8_E5M2)
        return vf_from_half(high, index / 2);
    vint signs = vi_and(high, vi_set(0x80008000));
    vint halves = vi_or(signs, vi_right(vi_xor(high, signs), 1));
    return vf_multiply(vf_from_half(halves, index / 2), vf_set(256));
}

/* Item `index` of each lane's word. */
INLINE vfloat widen_item(tr_type type, vint words, int index) {
    if (tr_type_is_fp8(type))
        return widen_byte(type, words, index);
    return type == TR_F32   ? vf_from_bits(words)
           : type == TR_F16 ? vf_from_half(words, index)
           : index          ? vf_from_bits(vi_and(words, vi_set(0xffff0000)))
                            : vf_from_bits(vi_left(words, 16));
}

/* A whole chunk of LANES rows. */
INLINE void widen_lanes(tr_type type, const uint8_t *from, size_t stride, float *restrict to) {
    const int items = (int)(4 / item_bytes(type));
    ROLLED_FOR (size_t at = 0; at < PANEL_COLUMNS * item_bytes(type); at += 32) {
        vint words[8];
        vi_load_side(from + at, stride, 0, words);
        vi_load_side(from + at, stride, 1, words + 4);
        UNROLLED_FOR (int i = 0; i < 8 * items; i++, to += TR_JOB_ROWS)
            vf_store(to, widen_item(type, words[i / items], i % items));
    }
}

INLINE void widen_rows(tr_type type, float_chunk c) {
    const tr_matmul_job *job = c.job;
    uint8_t padded[LANES][PANEL_COLUMNS * sizeof(float)];
    ROLLED_FOR (size_t row = 0; row < TR_JOB_ROWS; row += LANES) {
        size_t stride = job->row_bytes;
        const uint8_t *from = beyond(job->weights, row * stride + c.first * item_bytes(type));
        if (row + LANES > job->rows || c.columns < PANEL_COLUMNS) {
            memset(padded, 0, sizeof padded);
            for (size_t i = 0; i < LANES && row + i < job->rows; i++)
                memcpy(padded[i], from + i * stride, c.columns * item_bytes(type));
            from = (const uint8_t *)padded;
            stride = sizeof padded[0];
        }
        widen_lanes(type, from, stride, (float *)job->panels + row);
    }
}

INLINE void widen_chunk(tr_type type, float_chunk c) {
    if (c.job->transposed)
        widen_columns(type, c);
    else
        widen_rows(type, c);
}

static void matmul_by_panels(const tr_matmul_job *job) {
    memset(job->out, 0, job->tokens * sizeof *job->out);
    for (size_t first = 0; first < job->columns; first += PANEL_COLUMNS) {
        float_chunk c = {job, first, TR_MIN(job->columns - first, PANEL_COLUMNS)};
        switch (job->type) {
        case TR_F32: widen_chunk(TR_F32, c); break;
        case TR_F16: widen_chunk(TR_F16, c); break;
        case TR_F8_E4M3: widen_rows(TR_F8_E4M3, c); break;
        case TR_F8_E5M2: widen_rows(TR_F8_E5M2, c); break;
        default: widen_chunk(TR_BF16, c); break;
        }
        multiply_panel(c);
    }
}
