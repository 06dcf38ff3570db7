/* The values that the codes of the IQ types and MXFP4 stand for.
 *
 * They are part of the GGUF format. scripts/write_iq_grids.py writes this file from the tables of
 * the `gguf` Python package: copyright (c) 2023 Georgi Gerganov, under the MIT licence. */
#ifndef TR_WEIGHTS_IQ_GRIDS_H
#define TR_WEIGHTS_IQ_GRIDS_H

#include <stdint.h>

/* clang-format off */
extern const int8_t tr_iq4_values[16]; /* IQ4_NL and IQ4_XS */
extern const int8_t tr_mxfp4_values[16]; /* doubled, to make them whole */
extern const int8_t tr_iq1_grid[2048][8]; /* IQ1_S and IQ1_M */
extern const int8_t tr_iq2_xxs_grid[256][8];
extern const int8_t tr_iq2_xs_grid[512][8];
extern const int8_t tr_iq2_s_grid[1024][8];
extern const int8_t tr_iq3_xxs_grid[256][4];
extern const int8_t tr_iq3_s_grid[512][4];
/* clang-format on */

#endif
