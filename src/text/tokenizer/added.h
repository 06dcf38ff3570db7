/* Tokens that are matched whole, before the text is split: control tokens, and the likes of
 * <think>. */
#ifndef TR_TEXT_TOKENIZER_ADDED_H
#define TR_TEXT_TOKENIZER_ADDED_H

#include "base/text.h"

/* These bound the work for each byte of text, and the size of the trie. */
#define TR_MAX_ADDED_TOKEN_BYTES 512
#define TR_MAX_ADDED_BYTES (4 * TR_MIB)

typedef struct tr_added_token {
    tare_token token;
    bool control;
    bool strip_left; /* takes the white space on that side with it */
    bool strip_right;
} tr_added_token;

/* A trie of spellings. Starts zeroed. */
typedef struct tr_added {
    uint32_t roots[256]; /* by first byte; node 0 stands for none */
    struct tr_added_node *nodes;
    size_t count;
    size_t capacity;
} tr_added;

bool tr_added_insert(tr_added *added, tr_arena *arena, tr_text spelling, tr_added_token token,
                     tare_error *err);

/* Finds the longest token that `text` starts with, and returns its size there, or 0. `flags` are
 * tr_tokenize's. */
size_t tr_added_match(const tr_added *added, tr_text text, unsigned flags, tr_added_token *found);

/* Whether `text` starts with a control token, or its first `open_size` bytes, if any, begin one. */
bool tr_added_may_start_control(const tr_added *added, tr_text text, size_t open_size);

#endif
