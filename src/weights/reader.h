/* What the readers of the two containers share. */
#ifndef TR_WEIGHTS_READER_H
#define TR_WEIGHTS_READER_H

#include "base/error.h"
#include "weights/weights.h"

#define TR_DOWNLOAD_AGAIN "; download it again"

/* Each fills in a tr_weights that has only its arena and path. Their errors name the file. */
bool tr_gguf_open(tr_weights *weights, const tr_weights_options *options, tare_error *err);
bool tr_folder_open(tr_weights *weights, const tr_weights_options *options, tare_error *err);

/* Maps or reads one more file. `path` must live as long as the weights. */
bool tr_weights_add_file(tr_weights *weights, const char *path, const tr_weights_options *options,
                         tare_error *err);

/* Makes the tensors searchable, once all are added. */
bool tr_weights_index_tensors(tr_weights *weights, tare_error *err);

static inline const tr_file *tr_weights_last_file(const tr_weights *weights) {
    return &weights->files[weights->file_count - 1];
}

/* The rest concern the last file added, and leave it to the caller to name it in an error. */

typedef struct tr_gguf_header {
    tr_metadata *metadata;
    size_t metadata_count;
} tr_gguf_header;

/* These add the file's tensors. GGUF's metadata goes in `arena`. */
bool tr_gguf_read(tr_weights *weights, bool skip_tensors, tr_arena *arena, tr_gguf_header *header,
                  tare_error *err);
bool tr_safetensors_read(tr_weights *weights, tare_error *err);

/* Gives room for `count` more tensors, which are counted at once. */
tr_tensor *tr_weights_add_tensors(tr_weights *weights, uint64_t count, tare_error *err);

/* Works out `bytes` from the type and the first `rank` of the shape. */
bool tr_tensor_measure(tr_tensor *tensor, tare_error *err);

/* Takes offsets that count from `data_start`, makes them count from the start of the file, and
 * checks that the file holds the tensors. */
bool tr_weights_place_tensors(const tr_weights *weights, tr_tensor *tensors, size_t count,
                              uint64_t data_start, tare_error *err);

/* Fails if these first bytes are of a kind that people often have in place of a model's file. */
bool tr_not_a_known_mistake(tr_text start, tare_error *err);

static inline tr_text tr_file_text(const tr_file *file) {
    return (tr_text){(const char *)file->data, file->size};
}

#endif
