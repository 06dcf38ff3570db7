/* Attention's product, whose second matrix is a page of the cache. */

#define HALF_ROWS 6
#define MOST_HALF_VECTORS 4
#define KEPT_DEPTH 80 /* with a tile's columns, this much stays in L1 */

/* Widening takes the ports that multiply, so the first of several tiles keeps what it widened. */
typedef enum widening { WIDEN, WIDEN_AND_KEEP, USE_KEPT } widening;

typedef struct half_strip {
    const tr_half_product *product;
    size_t column, first, depth; /* of b */
    vfloat *kept;
} half_strip;

INLINE void half_tile(int rows, int vectors, widening how, const half_strip *s, size_t row) {
    const tr_half_product *p = s->product;
    const float *a = p->a + row * p->a_stride + s->first;
    const uint16_t *b = p->b + s->first * p->b_stride + s->column;
    float *c = p->c + row * p->c_stride + s->column;
    vfloat *kept = s->kept;
    const size_t a_stride = p->a_stride, b_stride = p->b_stride, depth = s->depth;
    const size_t step_bytes = (size_t)vectors * LANES * sizeof *b;
    /* The first tiles, between them, touch as much of the next b as they read of this one. */
    const void *next =
        row ? (const void *)b
            : beyond(p->next, s->column * p->depth * sizeof *b + s->first * step_bytes);

    vfloat sums[HALF_ROWS][MOST_HALF_VECTORS];
    UNROLLED_FOR (int r = 0; r < rows; r++) {
        UNROLLED_FOR (int v = 0; v < vectors; v++)
            sums[r][v] =
                p->overwrite && !s->first ? vf_set(0) : vf_load(c + r * p->c_stride + v * LANES);
    }
    ROLLED_FOR (size_t k = 0; k < depth; k++, b += b_stride) {
        vfloat columns[MOST_HALF_VECTORS];
        for (size_t line = 0; how != USE_KEPT && line < step_bytes; line += CACHE_LINE)
            prefetch(beyond(next, k * step_bytes + line));
        UNROLLED_FOR (int v = 0; v < vectors; v++) {
            columns[v] = how == USE_KEPT ? *kept++ : vf_load_half(b + v * LANES);
            if (how == WIDEN_AND_KEEP)
                *kept++ = columns[v];
        }
        UNROLLED_FOR (int r = 0; r < rows; r++) {
            vfloat x = vf_set(a[r * a_stride + k]);
            UNROLLED_FOR (int v = 0; v < vectors; v++)
                sums[r][v] = vf_multiply_add(columns[v], x, sums[r][v]);
        }
    }
    UNROLLED_FOR (int r = 0; r < rows; r++) {
        UNROLLED_FOR (int v = 0; v < vectors; v++)
            vf_store(c + r * p->c_stride + v * LANES, sums[r][v]);
    }
}

/* How many columns a tile takes, of those that are left. */
INLINE int half_vectors(int rows, size_t left) {
    const int widest = rows <= 2 || REGISTERS > 16 ? MOST_HALF_VECTORS : 2;
    return left >= (size_t)widest * LANES ? widest : 16 / LANES;
}

INLINE void few_rows(int rows, const tr_half_product *p, size_t row) {
    const int widest = half_vectors(rows, SIZE_MAX), narrow = half_vectors(rows, 0);
    half_strip s = {.product = p, .depth = p->depth};
    for (; half_vectors(rows, p->columns - s.column) == widest && s.column < p->columns;
         s.column += (size_t)widest * LANES)
        half_tile(rows, widest, WIDEN, &s, row);
    for (; s.column < p->columns; s.column += 16)
        half_tile(rows, narrow, WIDEN, &s, row);
}

INLINE void many_rows(int vectors, half_strip *s, size_t rows) {
    half_tile(HALF_ROWS, vectors, WIDEN_AND_KEEP, s, 0);
    ROLLED_FOR (size_t row = HALF_ROWS; row < rows; row += HALF_ROWS)
        half_tile(HALF_ROWS, vectors, USE_KEPT, s, row);
    s->column += (size_t)vectors * LANES;
}

/* `rows` is a multiple of HALF_ROWS. */
static void multiply_many(const tr_half_product *p, size_t rows) {
    const int widest = half_vectors(HALF_ROWS, SIZE_MAX), narrow = half_vectors(HALF_ROWS, 0);
    vfloat kept[KEPT_DEPTH * MOST_HALF_VECTORS];
    size_t depth = tr_divide_up(p->depth, tr_divide_up(p->depth, KEPT_DEPTH));
    for (size_t first = 0; first < p->depth; first += depth) {
        half_strip s = {p, 0, first, TR_MIN(depth, p->depth - first), kept};
        while (s.column < p->columns) {
            if (half_vectors(HALF_ROWS, p->columns - s.column) == widest)
                many_rows(widest, &s, rows);
            else
                many_rows(narrow, &s, rows);
        }
    }
}

static void multiply_half(const tr_half_product *given) {
    const tr_half_product p = *given; /* a copy, which no store can alias */
    size_t row = p.rows >= (size_t)2 * HALF_ROWS ? p.rows / HALF_ROWS * HALF_ROWS : 0;
    if (row)
        multiply_many(&p, row);
    while (row < p.rows) {
        size_t left = p.rows - row;
        size_t rows = left > HALF_ROWS && left <= 8 ? 4 : TR_MIN(left, HALF_ROWS);
        switch (rows) {
        case 1: few_rows(1, &p, row); break;
        case 2: few_rows(2, &p, row); break;
        case 3: few_rows(3, &p, row); break;
        case 4: few_rows(4, &p, row); break;
        case 5: few_rows(5, &p, row); break;
        default: few_rows(HALF_ROWS, &p, row); break;
        }
        row += rows;
    }
}

static void expand(const tr_byte_matrix *given, uint16_t *halves) {
    const tr_byte_matrix m = *given;
    for (size_t row = 0, at = 0; row < m.rows; row++) {
        const uint16_t *down_scales = m.scales + row / TR_PART * m.columns;
        for (size_t column = 0; column < m.columns; column += TR_PART, at += TR_PART) {
            prefetch(beyond(m.next, at));
            vfloat across = m.down ? vf_set(0) : vf_from_half(vi_set(m.scales[at / TR_PART]), 0);
            UNROLLED_FOR (size_t i = 0; i < TR_PART; i += LANES) {
                vfloat scale = m.down ? vf_load_half(down_scales + column + i) : across;
                vf_store_half(halves + at + i,
                              vf_multiply(vf_from_int(vi_load_bytes(m.codes + at + i)), scale));
            }
        }
    }
}
