/* Matmul with unquantised weights through a panel of 32-bit floats, with a row to each lane. Each
 * weight is widened once for all the tokens, and no horizontal sums remain. */

#define PANEL_COLUMNS 64
#define PANEL_TOKENS 6
#define PANEL_VECTORS (REGISTERS > 16 ? 4 : 2)

typedef float float_panel[PANEL_COLUMNS][TR_JOB_ROWS];
_Static_assert(sizeof(float_panel) <= TR_PANEL_BYTES, "a job's memory must hold a panel");

typedef struct float_chunk {
    const tr_matmul_job *job;
    size_t first, columns;
} float_chunk;

INLINE void panel_tile(int tokens, float_chunk c, size_t row, size_t token) {
    const float *weights = (const float *)c.job->panels + row, *in[PANEL_TOKENS];
    float *out = c.job->out[token] + row;
    vfloat sums[PANEL_TOKENS][PANEL_VECTORS];
    UNROLLED_FOR (int t = 0; t < tokens; t++) {
        in[t] = (const float *)c.job->inputs[token + (size_t)t] + c.first;
        UNROLLED_FOR (int v = 0; v < PANEL_VECTORS; v++)
            sums[t][v] = vf_load(out + t * TR_JOB_ROWS + v * LANES);
    }
    ROLLED_FOR (size_t k = 0; k < c.columns; k++, weights += TR_JOB_ROWS) {
        vfloat column[PANEL_VECTORS];
        UNROLLED_FOR (int v = 0; v < PANEL_VECTORS; v++)
            column[v] = vf_load(weights + v * LANES);
        UNROLLED_FOR (int t = 0; t < tokens; t++) {
            vfloat x = vf_set(in[t][k]);
            UNROLLED_FOR (int v = 0; v < PANEL_VECTORS; v++)
                sums[t][v] = vf_multiply_add(column[v], x, sums[t][v]);
        }
    }
    UNROLLED_FOR (int t = 0; t < tokens; t++) {
        UNROLLED_FOR (int v = 0; v < PANEL_VECTORS; v++)
            vf_store(out + t * TR_JOB_ROWS + v * LANES, sums[t][v]);
    }
}

static void multiply_panel(float_chunk c) {
    size_t tiles = tr_divide_up(c.job->tokens, PANEL_TOKENS);
    for (size_t token = 0, tokens; tiles; tiles--, token += tokens) {
        tokens = tr_divide_up(c.job->tokens - token, tiles);
        for (size_t row = 0; row < c.job->rows; row += (size_t)PANEL_VECTORS * LANES) {
            switch (tokens) {
            case 1: panel_tile(1, c, row, token); break;
            case 2: panel_tile(2, c, row, token); break;
            case 3: panel_tile(3, c, row, token); break;
            case 4: panel_tile(4, c, row, token); break;
            case 5: panel_tile(5, c, row, token); break;
            default: panel_tile(PANEL_TOKENS, c, row, token); break;
            }
        }
    }
}

INLINE void widen_columns(tr_type type, float_chunk c) {
    const size_t rows = c.job->rows, stride = c.job->row_bytes;
    const uint8_t *from = c.job->weights + c.first * stride;
    const void *next =
        c.first + c.columns < c.job->columns ? from + c.columns * stride : c.job->next;
    float *to = c.job->panels;
    for (size_t k = 0; k < c.columns; k++, from += stride, to += TR_JOB_ROWS) {
        for (size_t at = 0; at <= rows * item_bytes(type); at += CACHE_LINE)
            prefetch(beyond(next, k * stride + at));
        UNROLLED_FOR (size_t row = 0; row < TR_JOB_ROWS; row += LANES)
            vf_store(to + row,
                     row + LANES <= rows ? load_weights(type, from + row * item_bytes(type))
                     : row < rows ? load_tail(type, from + row * item_bytes(type), rows - row)
                                  : vf_set(0));
    }
}

static void matmul_transposed(const tr_matmul_job *job) {
    memset(job->out, 0, job->tokens * sizeof *job->out);
    for (size_t first = 0; first < job->columns; first += PANEL_COLUMNS) {
        float_chunk c = {job, first, TR_MIN(job->columns - first, PANEL_COLUMNS)};
        switch (job->type) {
        case TR_F32: widen_columns(TR_F32, c); break;
        case TR_F16: widen_columns(TR_F16, c); break;
        default: widen_columns(TR_BF16, c); break;
        }
        multiply_panel(c);
    }
}
