#include "cli/saved_run.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>

#include "base/system.h"
#include "common/app.h"

#define MAGIC "_logits_"

typedef struct file_header {
    char magic[8];
    int32_t chunk_tokens, vocabulary_size, chunks;
} file_header;

typedef struct row_header {
    float scale, floor;
} row_header;

static size_t steps_bytes(size_t vocabulary_size) {
    return tr_round_up(vocabulary_size, 2) * sizeof(uint16_t);
}

static bool has_magic(const tr_file *file) {
    return tr_text_starts_with((tr_text){(const char *)file->data, file->size}, tr_text_of(MAGIC));
}

/* ---- Reading ---- */

static bool read_layout(run_reader *reader, tare_error *err) {
    const tr_file *file = &reader->file;
    file_header header;
    if (!has_magic(file) || file->size < sizeof header)
        return TR_FAIL(err, TARE_ERROR_FORMAT,
                       "it is not a saved run; write one with --kl-divergence-base and without "
                       "--kl-divergence");
    memcpy(&header, file->data, sizeof header);
    if (header.chunk_tokens < 3 || header.vocabulary_size < 1 || header.chunks < 1)
        return TR_FAIL(err, TARE_ERROR_FORMAT,
                       "its header is damaged: %d chunks of %d tokens, from a vocabulary of %d",
                       header.chunks, header.chunk_tokens, header.vocabulary_size);
    chunked_text *text = &reader->text;
    *text = (chunked_text){header.chunk_tokens, header.vocabulary_size, header.chunks,
                           (const tare_token *)(file->data + sizeof header)};

    /* With 31-bit factors, one chunk's size fits 64 bits. */
    uint64_t row_bytes = sizeof(row_header) + steps_bytes((size_t)text->vocabulary_size);
    uint64_t chunk_bytes =
        (uint64_t)text->chunk_tokens * sizeof(tare_token) + (uint64_t)scored_rows(text) * row_bytes;
    uint64_t body_bytes = tr_multiply((uint64_t)text->chunks, chunk_bytes);
    if (body_bytes != file->size - sizeof header)
        return TR_FAIL(err, TARE_ERROR_FORMAT,
                       "its header promises %" PRIu64
                       " more bytes, but %zu follow; save the run again",
                       body_bytes, file->size - sizeof header);
    size_t count = (size_t)text->chunks * (size_t)text->chunk_tokens;
    for (size_t i = 0; i < count; i++)
        if (text->tokens[i] < 0 || text->tokens[i] >= text->vocabulary_size)
            return TR_FAIL(err, TARE_ERROR_FORMAT, "token %zu is %d, outside its vocabulary of %d",
                           i, text->tokens[i], text->vocabulary_size);
    reader->next_row = (const uint8_t *)(text->tokens + count);
    return true;
}

bool run_reader_open(run_reader *reader, tr_account *account, const char *path, tare_error *err) {
    return tr_file_map(&reader->file, account, path, err) &&
           (read_layout(reader, err) || TR_FAIL_IN(err, "%s", path));
}

bool run_reader_next(run_reader *reader, float *log_probabilities, tare_error *err) {
    size_t count = (size_t)reader->text.vocabulary_size;
    row_header row;
    memcpy(&row, reader->next_row, sizeof row);
    if (!(row.scale >= 0 && row.scale <= 1 && row.floor <= 0 && isfinite(row.floor)))
        return TR_FAIL(err, TARE_ERROR_FORMAT,
                       "%s: the row at byte %td is damaged; save the run again", reader->file.path,
                       reader->next_row - reader->file.data);
    const uint16_t *steps = (const uint16_t *)(reader->next_row + sizeof row);
    for (size_t i = 0; i < count; i++)
        log_probabilities[i] = row.floor + row.scale * (float)steps[i];
    reader->next_row += sizeof row + steps_bytes(count);
    return true;
}

/* ---- Writing ---- */

static bool fail_to_write(const run_writer *writer, tare_error *err) {
    return TR_FAIL(err, TARE_ERROR_FILE, "%s: cannot write it: %s", writer->path, strerror(errno));
}

static bool put(run_writer *writer, const void *data, size_t size, tare_error *err) {
    return fwrite(data, 1, size, writer->file) == size || fail_to_write(writer, err);
}

static bool may_replace(tr_account *account, const char *path, tare_error *err) {
    if (tr_path_kind_of(path) == TR_PATH_MISSING)
        return true;
    tr_file file;
    bool ok = tr_file_map(&file, account, path, err) &&
              (!file.size || has_magic(&file) ||
               TR_FAIL(err, TARE_ERROR_FILE,
                       "%s exists and is not a saved run; choose another name", path));
    tr_file_close(&file);
    return ok;
}

bool run_writer_open(run_writer *writer, tr_arena *arena, const char *path,
                     const chunked_text *text, tare_error *err) {
    tr_buffer temporary = {.arena = arena};
    *writer = (run_writer){.path = path, .vocabulary_size = (size_t)text->vocabulary_size};
    writer->steps = tr_alloc(arena, 1, steps_bytes(writer->vocabulary_size), err);
    if (!writer->steps || !may_replace(arena->account, path, err) ||
        !tr_buffer_format(&temporary, err, "%s.%" PRIu64 ".partial", path, tr_process_id()))
        return false;
    writer->temporary_path = temporary.data;
    writer->file = os_open(writer->temporary_path, "wbx");
    if (!writer->file)
        return fail_to_write(writer, err);
    file_header header = {{0}, text->chunk_tokens, text->vocabulary_size, text->chunks};
    memcpy(header.magic, MAGIC, sizeof header.magic);
    size_t count = (size_t)text->chunks * (size_t)text->chunk_tokens;
    return put(writer, &header, sizeof header, err) &&
           put(writer, text->tokens, count * sizeof(tare_token), err);
}

bool run_writer_add(run_writer *writer, const float *log_probabilities, tare_error *err) {
    float highest = -INFINITY, lowest = INFINITY;
    for (size_t i = 0; i < writer->vocabulary_size; i++) {
        highest = TR_MAX(highest, log_probabilities[i]);
        lowest = TR_MIN(lowest, log_probabilities[i]);
    }
    row_header row = {.floor = TR_MAX(lowest, highest - SAVED_RUN_RANGE)};
    row.scale = (highest - row.floor) / UINT16_MAX;
    for (size_t i = 0; i < writer->vocabulary_size; i++) {
        float above = log_probabilities[i] - row.floor;
        writer->steps[i] = above > 0 ? (uint16_t)TR_MIN(above / row.scale + 0.5f, UINT16_MAX) : 0;
    }
    return put(writer, &row, sizeof row, err) &&
           put(writer, writer->steps, steps_bytes(writer->vocabulary_size), err);
}

bool run_writer_close(run_writer *writer, bool keep, tare_error *err) {
    if (!writer->file)
        return keep;
    bool closed = fclose(writer->file) == 0;
    writer->file = NULL;
    keep = keep && ((closed && os_rename(writer->temporary_path, writer->path)) ||
                    fail_to_write(writer, err));
    if (!keep)
        os_remove(writer->temporary_path);
    return keep;
}
