/* Pre-tokenizers: the patterns that split text into words for byte-level BPE.
 *
 * Only the patterns listed in split.c ever run. Each matches at every position, and splits a text
 * in linear time; a pattern from a file would promise neither. */
#ifndef TR_TEXT_TOKENIZER_SPLIT_H
#define TR_TEXT_TOKENIZER_SPLIT_H

#include "base/text.h"

typedef struct tr_pre_tokenizer {
    const char *name; /* as tokenizer.ggml.pre has it */
    const char *pattern;

    /* What GGUF leaves to be known from the name. */
    bool nfc;
    bool whole_words; /* a word that is a token skips the merges */
    bool adds_start;
} tr_pre_tokenizer;

/* Each gives NULL for one that is unknown. */
const tr_pre_tokenizer *tr_pre_tokenizer_named(tr_text name);
const tr_pre_tokenizer *tr_pre_tokenizer_with_pattern(tr_text pattern);

/* The size of the white space character at `at`, or 0. */
size_t tr_space_at(tr_text text, size_t at);
tr_text tr_without_trailing_space(tr_text text);

typedef struct tr_pattern tr_pattern; /* never changes, so threads share it */
typedef struct tr_splitter tr_splitter;

const tr_pattern *tr_pattern_compile(tr_arena *arena, const tr_pre_tokenizer *pre, tare_error *err);

/* It goes on allocating from `arena`. */
tr_splitter *tr_splitter_open(tr_arena *arena, const tr_pattern *pattern, tare_error *err);

/* Measures the first word of `text`, which is valid UTF-8 and not empty. If `more` text follows and
 * could change the answer, the size is 0. */
bool tr_splitter_next(tr_splitter *splitter, tr_text text, bool more, size_t *size,
                      tare_error *err);

#endif
