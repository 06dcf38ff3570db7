/* A panel: one block of LANES rows, unpacked so that each lane is a row.
 *
 * With a row to a lane, unpacking is the same few shifts and masks on any instruction set, a dot
 * product needs no horizontal sum, and one token takes the same path as a hundred. A panel lives in
 * L1 and is overwritten by the next.
 *
 * A weight is scale * code + min, with codes unsigned. Forms say how far each factor reaches. */
#ifndef TR_BACKEND_CPU_SIMD_PANEL_H
#define TR_BACKEND_CPU_SIMD_PANEL_H

typedef struct panel {
    vint codes[TR_BLOCK / 4]; /* four consecutive weights to a lane */
    vint scales[2 * TR_PARTS];
    vfloat mins[2 * TR_PARTS];
    vfloat factor;
} panel;

#define GROUPS 2 /* a tile works on this many panels, side by side */
#define STRIP_ROWS ((size_t)GROUPS * LANES)

typedef struct form {
    bool by_part;   /* the scales are floats, and the input has one for each part */
    int bits;       /* codes are below 2^bits; with 8 and not by part, from 1 to 241 */
    int scale_span; /* weights that share a scale */
    int min_span;   /* that share a min; 0 means that there are none, and that 32 is zero */
} form;

/* name, then the fields above */
#define EACH_FORM(X)                                                                               \
    X(small4, true, 4, 32, 32)                                                                     \
    X(small5, true, 5, 32, 32)                                                                     \
    X(small8, true, 8, 32, 32)                                                                     \
    X(large4, false, 4, 32, 32)                                                                    \
    X(large5, false, 5, 32, 32)                                                                    \
    X(large8, false, 8, 32, 32)                                                                    \
    X(fine5, false, 5, 16, 16)                                                                     \
    X(fine6, false, 6, 16, 0)                                                                      \
    X(fine8, false, 8, 16, 16)

/* The zero of all 8-bit codes is BYTE_ZERO, so like 6-bit ones they can start from an offset. */
INLINE bool needs_mins(form f) { return f.min_span && f.bits < 8; }

/* Some tokens times a run of panels. The products are added to the outputs. */
typedef struct tile {
    const panel (*panels)[GROUPS];
    size_t parts;
    const void *const *inputs;
    size_t first_block; /* of each input */
    float *out;         /* the first token's; the next is TR_JOB_ROWS further */
} tile;

#endif
