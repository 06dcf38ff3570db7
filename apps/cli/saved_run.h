/* A saved perplexity run, in llama-perplexity's layout, so that each program reads the other's.
 *
 *     "_logits_", then int32 chunk_tokens, vocabulary_size, chunks
 *     int32 tokens[chunks][chunk_tokens]
 *     for each scored token of each chunk:
 *         float scale, floor;  uint16 steps[vocabulary_size, rounded up to an even number]
 *
 * A token's log-probability is floor + scale * steps[token]. Numbers are little-endian. */
#ifndef TARE_APPS_CLI_SAVED_RUN_H
#define TARE_APPS_CLI_SAVED_RUN_H

#include <stdio.h>

#include "base/file.h"
#include "base/text.h"

/* A row keeps log-probabilities down to this far below its highest. */
#define SAVED_RUN_RANGE 16.0f

typedef struct chunked_text {
    int32_t chunk_tokens, vocabulary_size, chunks;
    const tare_token *tokens;
} chunked_text;

/* The rows of a chunk's second half are scored, but for the last, which has no next token. */
static inline int32_t first_scored_row(const chunked_text *text) {
    return text->chunk_tokens / 2;
}

static inline int32_t scored_rows(const chunked_text *text) {
    return text->chunk_tokens - 1 - first_scored_row(text);
}

typedef struct run_reader {
    tr_file file;
    chunked_text text;
    const uint8_t *next_row;
} run_reader;

/* Checks the whole layout. Close `file` whether or not this succeeds. */
bool run_reader_open(run_reader *reader, tr_account *account, const char *path, tare_error *err);

/* Gives the next row's vocabulary_size log-probabilities. */
bool run_reader_next(run_reader *reader, float *log_probabilities, tare_error *err);

/* Writes under a temporary name until it is kept. */
typedef struct run_writer {
    const char *path, *temporary_path;
    FILE *file;
    size_t vocabulary_size;
    uint16_t *steps;
} run_writer;

/* Replaces only an earlier saved run, never a file of another kind. */
bool run_writer_open(run_writer *writer, tr_arena *arena, const char *path,
                     const chunked_text *text, tare_error *err);
bool run_writer_add(run_writer *writer, const float *log_probabilities, tare_error *err);

/* Returns whether the file was kept. Accepts a zeroed writer, for which it returns `keep`. */
bool run_writer_close(run_writer *writer, bool keep, tare_error *err);

#endif
