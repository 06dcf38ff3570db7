/* Byte-pair encoding of one word: join the pair of lowest rank, leftmost first, until none is
 * left. */
#ifndef TR_TEXT_TOKENIZER_MERGE_H
#define TR_TEXT_TOKENIZER_MERGE_H

#include "text/tokenizer/vocabulary.h"

/* A token of the word. It lies at the index of its first byte. */
typedef struct tr_symbol {
    tare_token token; /* TARE_NO_TOKEN for a character that the vocabulary lacks */
    uint16_t size;
    uint16_t previous_size;
} tr_symbol;

/* Keeps its arrays from word to word. Set the first three fields and zero the rest. */
typedef struct tr_merger {
    const tr_vocabulary *vocabulary;
    tr_arena *arena;
    const atomic_bool *cancelled;
    tr_symbol *symbols;
    size_t end; /* the index after the last symbol */
    size_t symbol_capacity;
    uint32_t *ranks;
    size_t rank_capacity;
} tr_merger;

/* Leaves the result in `symbols`. Unless tokens are byte-level, `word` is valid UTF-8. Takes
 * n log n time, and 13 bytes for each of the word's. */
bool tr_merge(tr_merger *merger, tr_text word, tare_error *err);

#endif
