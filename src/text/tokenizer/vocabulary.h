/* The tokens of a model and the rules that join them, in flat tables. */
#ifndef TR_TEXT_TOKENIZER_VOCABULARY_H
#define TR_TEXT_TOKENIZER_VOCABULARY_H

#include "base/text.h"

#define TR_MAX_TOKENS (((size_t)1 << 21) - 1) /* leaves 11 bits of a word for the hash */
#define TR_MAX_MERGES ((size_t)1 << 22)
#define TR_MAX_TOKEN_BYTES 4096

#define TR_NO_RANK UINT32_MAX
#define TR_SPACE_MARK 0x2581 /* how SentencePiece spells a space */

/* The values are GGUF's. */
typedef enum tr_token_kind {
    TR_TOKEN_NORMAL = 1,
    TR_TOKEN_UNKNOWN,
    TR_TOKEN_CONTROL,
    TR_TOKEN_ADDED, /* matched whole in any text, as <think> is */
    TR_TOKEN_UNUSED,
    TR_TOKEN_BYTE
} tr_token_kind;

/* Merges are filed under the token that they make, so that loading need not look up their parts. */
typedef struct tr_merge_rule {
    tare_token token;
    uint32_t left_size;
    uint32_t next; /* rank + 1 of another merge that makes the token, or 0 */
} tr_merge_rule;

/* A reader fills in the first group of fields, calls tr_vocabulary_index, then gives either merges
 * or scores. */
typedef struct tr_vocabulary {
    bool byte_level; /* tokens are spelled with one printable character for each byte */
    size_t size;
    const char *spellings;
    uint32_t *starts; /* size + 1 offsets into `spellings` */
    uint32_t gap;     /* bytes between one spelling and the next */
    uint8_t *kinds;
    tare_token unknown; /* stands for what has no token, or TARE_NO_TOKEN */

    uint32_t *index; /* by spelling: bits of the hash, then the token + 1 */
    size_t index_mask;
    size_t longest_bytes;
    tare_token byte_tokens[256];
    uint8_t *neighbours; /* a bit for each hashed pair of characters that some token holds */

    tr_merge_rule *merges;  /* by rank */
    uint32_t *first_merges; /* by token: a rank + 1, or 0 */
    size_t merge_count;
    uint32_t *score_ranks; /* by token, in place of merges */
} tr_vocabulary;

static inline tr_text tr_spelling(const tr_vocabulary *v, tare_token token) {
    return (tr_text){v->spellings + v->starts[token],
                     v->starts[token + 1] - v->starts[token] - v->gap};
}

static inline bool tr_is_control(const tr_vocabulary *v, tare_token token) {
    return v->kinds[token] == TR_TOKEN_CONTROL || v->kinds[token] == TR_TOKEN_UNKNOWN;
}

/* Allocates `starts` and `kinds`. */
bool tr_vocabulary_reserve(tr_vocabulary *v, tr_arena *arena, uint64_t size, tare_error *err);
bool tr_vocabulary_index(tr_vocabulary *v, tr_arena *arena, tare_error *err);

/* Merges are added in order of rank, and no more than were reserved. */
bool tr_vocabulary_reserve_merges(tr_vocabulary *v, tr_arena *arena, size_t count, tare_error *err);
bool tr_vocabulary_add_merge(tr_vocabulary *v, tr_text left, tr_text right, tare_error *err);
bool tr_vocabulary_add_merge_line(tr_vocabulary *v, tr_text line, tare_error *err);

/* Each gives TARE_NO_TOKEN if there is none. The second finds only what plain text may become. */
tare_token tr_vocabulary_find(const tr_vocabulary *v, tr_text spelling);
tare_token tr_vocabulary_find_plain(const tr_vocabulary *v, tr_text spelling);

/* The lowest rank merges first. */
uint32_t tr_vocabulary_merge_rank(const tr_vocabulary *v, tare_token left, tare_token right);

/* False only if no token holds these two characters side by side. Not for byte-level tokens. */
bool tr_vocabulary_may_join(const tr_vocabulary *v, uint32_t left, uint32_t right);

/* Between a byte and the character that spells it in a byte-level token; -1 for none. */
uint32_t tr_byte_to_character(uint8_t byte);
int tr_character_to_byte(uint32_t character);

/* The byte that a spelling such as <0x0A> stands for, or -1. */
int tr_spelled_byte(tr_text spelling);

#endif
