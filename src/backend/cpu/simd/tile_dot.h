/* The tile for instruction sets with a byte dot product, which takes panels as they are. */
#include "backend/cpu/simd/dots.h"

INLINE void arrange_panel(panel *p, size_t parts, size_t tokens) {
    (void)p, (void)parts, (void)tokens;
}

INLINE void multiply_block(form f, int tokens, const panel p[GROUPS], size_t parts,
                           const tr_input_block *const *in, float *out) {
    multiply_by_dots(f, tokens, p, parts, in, out);
}
