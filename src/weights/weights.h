/* A model's files: GGUF, whole or split, or a Hugging Face folder.
 *
 * Opening checks the containers and knows nothing of architectures. Names, metadata and tensor data
 * point into the files, so call tr_weights_check before touching them in a later call. */
#ifndef TR_WEIGHTS_WEIGHTS_H
#define TR_WEIGHTS_WEIGHTS_H

#include "base/file.h"
#include "base/json.h"
#include "weights/name_index.h"
#include "weights/types.h"

#define TR_MAX_RANK 5
#define TR_MAX_TENSORS ((size_t)1 << 20)
#define TR_MAX_FILES 1024
#define TR_MAX_METADATA_KEYS 65536
#define TR_MAX_ARRAY_DEPTH 8
#define TR_MAX_HEADER_BYTES TR_JSON_MAX_BYTES /* also of a folder's text files */

/* Its data lies wholly inside its file, at any alignment, and rows are whole blocks. */
typedef struct tr_tensor {
    tr_text name; /* as the file spells it */
    tr_type type;
    uint32_t rank;
    uint64_t shape[TR_MAX_RANK]; /* the row length first, as in GGUF; 1 past the rank */
    uint32_t file;
    uint64_t offset; /* from the start of the file */
    uint64_t bytes;
} tr_tensor;

/* The values are GGUF's. */
typedef enum tr_gguf_type {
    TR_GGUF_U8,
    TR_GGUF_I8,
    TR_GGUF_U16,
    TR_GGUF_I16,
    TR_GGUF_U32,
    TR_GGUF_I32,
    TR_GGUF_F32,
    TR_GGUF_BOOL,
    TR_GGUF_STRING,
    TR_GGUF_ARRAY,
    TR_GGUF_U64,
    TR_GGUF_I64,
    TR_GGUF_F64
} tr_gguf_type;

/* A GGUF array, left where it lies: a vocabulary has 150,000 items. Its bounds have been checked.
 * A copy serves as a cursor. */
typedef struct tr_gguf_array {
    tr_gguf_type item_type;
    size_t count;
    const uint8_t *data;
} tr_gguf_array;

/* Takes the first item off a non-empty array. A string is its raw bytes, which may not be UTF-8,
 * and a nested array is null. */
tr_json tr_gguf_array_next(tr_gguf_array *array);

typedef struct tr_metadata {
    tr_text key;
    tr_json value; /* of kind TR_JSON_ARRAY, with no items, where `array` holds them */
    tr_gguf_array array;
} tr_metadata;

typedef enum tr_container { TR_CONTAINER_GGUF, TR_CONTAINER_FOLDER } tr_container;

typedef struct tr_weights {
    tr_arena arena;
    const char *path; /* the file or folder, for messages */
    tr_container container;
    tr_file *files;
    size_t file_count, file_capacity;
    tr_tensor *tensors;
    size_t tensor_count, tensor_capacity;
    tr_metadata *metadata; /* GGUF only */
    size_t metadata_count;
    const tr_json *config; /* a folder's config.json, an object; otherwise NULL */
    tr_name_index tensor_index;
} tr_weights;

typedef struct tr_weights_options {
    bool copy;         /* read the files instead of mapping them */
    bool skip_tensors; /* a folder then needs no safetensors or config, nor a split its rest */
    tare_progress_fn *on_progress; /* bytes copied of each file; may be NULL */
    void *user;
    bool is_part; /* of a pipeline: it needs no config, and may be named as diffusers names it */
} tr_weights_options;

/* `path` may also name a .safetensors file, which stands for its folder. Errors name the file.
 * Close it whether or not this succeeds. */
bool tr_weights_open(tr_weights *weights, tr_account *account, const char *path,
                     const tr_weights_options *options, tare_error *err);

/* Accepts a zeroed struct. */
void tr_weights_close(tr_weights *weights);

/* Fails if any mapped file has changed. */
bool tr_weights_check(const tr_weights *weights, tare_error *err);

/* Each gives NULL for a name that is absent. */
const tr_tensor *tr_weights_tensor(const tr_weights *weights, tr_text name);
const tr_json *tr_weights_value(const tr_weights *weights, const char *key);
const tr_gguf_array *tr_weights_array(const tr_weights *weights, const char *key);

/* The first of the prefixes, which end with NULL, under which there is such a tensor; or NULL. */
const char *tr_weights_root(const tr_weights *weights, const char *const *roots, const char *name);

/* Reads a tensor that is one finite number. The error does not name the file. */
bool tr_weights_scalar(const tr_weights *weights, const tr_tensor *tensor, float *value,
                       tare_error *err);

/* Read a file of a folder, such as tokenizer.json, into `arena`, in any encoding that
 * tr_text_decode takes. An absent file, as in any GGUF, is no error: the text's data or the tree is
 * then NULL. */
bool tr_weights_read_text(const tr_weights *weights, const char *name, tr_arena *arena,
                          tr_text *text, tare_error *err);
bool tr_weights_read_json(const tr_weights *weights, const char *name, tr_arena *arena,
                          const tr_json **json, tare_error *err);

/* Appends the JSON object of tare_model_inspect: path, container, parameters, files, metadata (a
 * folder's config.json) and tensors. A long GGUF array is {"length": N, "first": [...]}. */
bool tr_weights_describe(const tr_weights *weights, tr_buffer *out, tare_error *err);

#endif
