/* Prepares inputs for tile_madd.h, whose sums must end within 16 bits. A part is 32 bytes, so this
 * is AVX2 at any vector width. */

INLINE __m256 sizes_of(__m256 v) {
    return _mm256_and_ps(v, _mm256_castsi256_ps(_mm256_set1_epi32(0x7fffffff)));
}

/* Compares sizes by their bits, which keeps a NaN. */
INLINE __m256 larger(__m256 a, __m256 b) {
    return _mm256_castsi256_ps(_mm256_max_epi32(_mm256_castps_si256(a), _mm256_castps_si256(b)));
}

INLINE __m256 swap_neighbours(__m256 v) { return _mm256_permute_ps(v, 0xb1); }
INLINE __m256 swap_halves(__m256 v) { return _mm256_permute2f128_ps(v, v, 1); }

/* For sixteen values: in each lane, the size that code 127 must stand for in that lane's eight. */
INLINE __m256 bounding_sizes(const float *values, tr_bounds bounds) {
    __m256 pairs = _mm256_setzero_ps(), singles = pairs, eights = pairs;
    UNROLLED_FOR (int half = 0; half < 2; half++) {
        __m256 v = _mm256_loadu_ps(values + 8 * half);
        singles = larger(singles, sizes_of(v));
        pairs = larger(pairs, sizes_of(_mm256_add_ps(v, swap_neighbours(v))));
        eights = _mm256_add_ps(eights, sizes_of(v));
    }
    eights = _mm256_add_ps(eights, swap_halves(eights));
    eights = _mm256_add_ps(eights, swap_neighbours(eights));
    __m256 sizes = larger(_mm256_mul_ps(pairs, _mm256_set1_ps(127 / bounds.pair)),
                          larger(singles, swap_neighbours(singles)));
    return larger(larger(sizes, swap_halves(sizes)),
                  _mm256_mul_ps(eights, _mm256_set1_ps(127 / bounds.eight)));
}

INLINE float largest_of_eights(__m256 sizes) {
    return _mm_cvtss_f32(_mm256_castps256_ps128(larger(sizes, _mm256_permute_ps(sizes, 0x4e))));
}

/* The size that code 127 must stand for in a bounded block. */
INLINE float bounding_size(const float *values) {
    __m256 sizes = _mm256_setzero_ps();
    for (size_t at = 0; at < TR_BLOCK; at += 16)
        sizes = larger(sizes, bounding_sizes(values + at, TR_BLOCK_BOUNDS));
    return largest_of_eights(sizes);
}

INLINE void grade_part(const float *values, tr_input_block *block, size_t part) {
    __m256 sizes[2] = {bounding_sizes(values, TR_GRADED_BOUNDS),
                       bounding_sizes(values + 16, TR_GRADED_BOUNDS)};
    float largest = largest_of_eights(larger(sizes[0], sizes[1]));
    float inverse = largest > 0x1p-100f ? TR_GRADES / largest : 0;
    block->scales[part] = largest / (127 * TR_GRADES);

    __m256i codes[2];
    UNROLLED_FOR (size_t half = 0; half < 2; half++) {
        __m256i grades = _mm256_cvtps_epi32(_mm256_mul_ps(sizes[half], _mm256_set1_ps(inverse)));
        grades = _mm256_add_epi32(grades, _mm256_set1_epi32(1));
        block->grades[2 * part + half][0] = (int16_t)_mm256_extract_epi32(grades, 0);
        block->grades[2 * part + half][1] = (int16_t)_mm256_extract_epi32(grades, 2);
        __m256 factor = _mm256_div_ps(_mm256_set1_ps(127 * inverse), _mm256_cvtepi32_ps(grades));
        const float *from = values + 16 * half;
        codes[half] = _mm256_packs_epi32(
            _mm256_cvtps_epi32(_mm256_mul_ps(_mm256_loadu_ps(from), factor)),
            _mm256_cvtps_epi32(_mm256_mul_ps(_mm256_loadu_ps(from + 8), factor)));
    }
    _mm256_storeu_si256((__m256i *)(block->codes + part * TR_PART),
                        _mm256_permutevar8x32_epi32(_mm256_packs_epi16(codes[0], codes[1]),
                                                    _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

/* Fills in the sums of one part, from its codes. */
INLINE void sum_part(tr_input_format format, tr_input_block *block, size_t part, float scale) {
    bool for_bytes = format & TR_INPUT_BOUNDED;
    __m256i codes = _mm256_loadu_si256((const __m256i *)(block->codes + part * TR_PART));
    __m256i eights = _mm256_maddubs_epi16(_mm256_set1_epi8(1), codes);
    eights = _mm256_add_epi16(eights, _mm256_shuffle_epi32(eights, 0x4e));
    eights = _mm256_add_epi16(eights, _mm256_shuffle_epi32(eights, 0xb1));
    __m256i offsets = _mm256_mullo_epi16(eights, _mm256_set1_epi16(for_bytes ? -BYTE_ZERO : -32));
    block->offsets[2 * part] = _mm256_extract_epi32(offsets, 0);
    block->offsets[2 * part + 1] = _mm256_extract_epi32(offsets, 4);
    if (for_bytes)
        return;
    __m256i sums = _mm256_madd_epi16(eights, _mm256_set1_epi16(1));
    int32_t first = _mm256_extract_epi32(sums, 0), second = _mm256_extract_epi32(sums, 4);
    block->half_totals[2 * part] = scale * (float)first;
    block->half_totals[2 * part + 1] = scale * (float)second;
    block->totals[part] = scale * (float)(first + second);
}
