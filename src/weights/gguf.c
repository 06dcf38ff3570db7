/* Reads the header of one GGUF file: metadata, then the list of tensors. */
#include <inttypes.h>

#include "weights/bytes.h"
#include "weights/reader.h"

#define DEFAULT_ALIGNMENT 32

/* Counts are checked against these, so that a damaged one takes no memory. */
#define SMALLEST_KEY_BYTES 13
#define SMALLEST_TENSOR_BYTES 24

typedef struct reader {
    const uint8_t *data;
    size_t at;
    size_t end; /* of the file, or of what a header may take */
    size_t file_bytes;
    tare_error *err;
} reader;

static bool overrun(reader *r, uint64_t bytes) {
    if (bytes <= r->file_bytes - r->at)
        return TR_FAIL(r->err, TARE_ERROR_LIMIT, "the header is past the limit of %zu bytes",
                       TR_MAX_HEADER_BYTES);
    return TR_FAIL(r->err, TARE_ERROR_FORMAT,
                   "the header needs %" PRIu64 " more bytes at byte %zu, but the file has %zu: it "
                   "is cut short or damaged" TR_DOWNLOAD_AGAIN,
                   bytes, r->at, r->file_bytes);
}

static inline bool has_left(reader *r, uint64_t bytes) {
    return bytes <= r->end - r->at || overrun(r, bytes);
}

static inline bool skip(reader *r, uint64_t bytes) {
    if (!has_left(r, bytes))
        return false;
    r->at += (size_t)bytes;
    return true;
}

static inline bool read_u32(reader *r, uint32_t *value) {
    if (!skip(r, 4))
        return false;
    *value = tr_u32_at(r->data + r->at - 4);
    return true;
}

static inline bool read_u64(reader *r, uint64_t *value) {
    if (!skip(r, 8))
        return false;
    *value = tr_u64_at(r->data + r->at - 8);
    return true;
}

static inline bool read_string(reader *r, tr_text *text) {
    uint64_t size;
    if (!read_u64(r, &size) || !skip(r, size))
        return false;
    *text = (tr_text){(const char *)r->data + r->at - size, (size_t)size};
    return true;
}

static bool read_value_type(reader *r, tr_gguf_type *type) {
    uint32_t number;
    if (!read_u32(r, &number))
        return false;
    if (number > TR_GGUF_F64)
        return TR_FAIL(r->err, TARE_ERROR_FORMAT,
                       "its type is %" PRIu32 ", but GGUF's run from 0 to %d" TR_DOWNLOAD_AGAIN,
                       number, TR_GGUF_F64);
    *type = (tr_gguf_type)number;
    return true;
}

/* 0 for a string or an array. */
static size_t scalar_bytes(tr_gguf_type type) {
    static const uint8_t bytes[] = {
        [TR_GGUF_U8] = 1,  [TR_GGUF_I8] = 1,  [TR_GGUF_BOOL] = 1, [TR_GGUF_U16] = 2,
        [TR_GGUF_I16] = 2, [TR_GGUF_U32] = 4, [TR_GGUF_I32] = 4,  [TR_GGUF_F32] = 4,
        [TR_GGUF_U64] = 8, [TR_GGUF_I64] = 8, [TR_GGUF_F64] = 8};
    return bytes[type];
}

static tr_json integer(int64_t value) {
    return (tr_json){.kind = TR_JSON_INTEGER, .integer = value};
}

static tr_json real(double value) {
    return (tr_json){.kind = TR_JSON_REAL, .real = value};
}

static tr_json scalar_at(const uint8_t *data, tr_gguf_type type) {
    switch (type) {
    case TR_GGUF_BOOL: return (tr_json){.kind = TR_JSON_BOOL, .boolean = *data != 0};
    case TR_GGUF_U8: return integer(*data);
    case TR_GGUF_I8: return integer((int8_t)*data);
    case TR_GGUF_U16: return integer(tr_u16_at(data));
    case TR_GGUF_I16: return integer((int16_t)tr_u16_at(data));
    case TR_GGUF_U32: return integer(tr_u32_at(data));
    case TR_GGUF_I32: return integer((int32_t)tr_u32_at(data));
    case TR_GGUF_F32: return real(tr_float_from_bits(tr_u32_at(data)));
    default: break;
    }
    uint64_t bits = tr_u64_at(data);
    if (type != TR_GGUF_F64)
        return type == TR_GGUF_U64 && bits > INT64_MAX ? real((double)bits)
                                                       : integer((int64_t)bits);
    double value;
    memcpy(&value, &bits, sizeof value);
    return real(value);
}

static bool read_array(reader *r, int depth, tr_gguf_array *array) {
    uint64_t count;
    if (depth > TR_MAX_ARRAY_DEPTH)
        return TR_FAIL(r->err, TARE_ERROR_LIMIT, "its arrays are nested more than %d deep",
                       TR_MAX_ARRAY_DEPTH);
    if (!read_value_type(r, &array->item_type) || !read_u64(r, &count))
        return false;
    array->count = (size_t)count;
    array->data = r->data + r->at;
    if (scalar_bytes(array->item_type))
        return skip(r, tr_multiply(count, scalar_bytes(array->item_type)));
    bool ok = true;
    for (uint64_t i = 0; ok && i < count; i++) {
        tr_text string;
        tr_gguf_array nested;
        ok = array->item_type == TR_GGUF_STRING ? read_string(r, &string)
                                                : read_array(r, depth + 1, &nested);
    }
    return ok;
}

static bool read_value(reader *r, tr_gguf_type type, tr_json *value, tr_gguf_array *array) {
    tr_text string;
    if (type == TR_GGUF_ARRAY) {
        *value = (tr_json){.kind = TR_JSON_ARRAY};
        return read_array(r, 1, array);
    }
    if (type == TR_GGUF_STRING) {
        if (!read_string(r, &string))
            return false;
        *value = tr_json_string(string);
        return true;
    }
    if (!skip(r, scalar_bytes(type)))
        return false;
    *value = scalar_at(r->data + r->at - scalar_bytes(type), type);
    return true;
}

tr_json tr_gguf_array_next(tr_gguf_array *array) {
    tare_error unused; /* the bounds were checked on opening */
    reader r = {.data = array->data, .end = SIZE_MAX, .file_bytes = SIZE_MAX, .err = &unused};
    tr_json item;
    tr_gguf_array nested;
    bool ok = read_value(&r, array->item_type, &item, &nested);
    array->data += r.at;
    array->count--;
    return ok && item.kind != TR_JSON_ARRAY ? item : (tr_json){.kind = TR_JSON_NULL};
}

static bool read_magic(reader *r) {
    tr_text start = {(const char *)r->data, r->file_bytes};
    if (tr_text_starts_with(start, tr_text_of("GGUF")))
        return skip(r, 4);
    if (!tr_not_a_known_mistake(start, r->err))
        return false;
    if (start.size > 8 && start.data[7] == '\0' && start.data[8] == '{')
        return TR_FAIL(r->err, TARE_ERROR_FORMAT,
                       "the file is safetensors, not GGUF; end its name in .safetensors");
    int shown = (int)TR_MIN(start.size, 40);
    return TR_FAIL(r->err, TARE_ERROR_FORMAT,
                   "the file is not GGUF: it begins with \"%.*s\"; give a .gguf file, or the "
                   "folder of a Hugging Face model",
                   shown, start.data);
}

static bool read_version(reader *r) {
    uint32_t version;
    if (!read_u32(r, &version))
        return false;
    if (version && !(version & 0xffffff))
        return TR_FAIL(r->err, TARE_ERROR_UNSUPPORTED,
                       "the file is big-endian GGUF; use the usual little-endian one");
    return version == 2 || version == 3 ||
           TR_FAIL(r->err, TARE_ERROR_UNSUPPORTED,
                   "the file is GGUF version %" PRIu32 ", and tare reads versions 2 and 3",
                   version);
}

static bool read_metadata(reader *r, uint64_t count, tr_arena *arena, tr_gguf_header *header,
                          tr_name_index *keys) {
    if (count > TR_MAX_METADATA_KEYS)
        return TR_FAIL(r->err, TARE_ERROR_LIMIT,
                       "it lists %" PRIu64 " metadata keys, past the limit of %d", count,
                       TR_MAX_METADATA_KEYS);
    if (!has_left(r, count * SMALLEST_KEY_BYTES))
        return false;
    tr_metadata *entries = TR_NEW(arena, tr_metadata, (size_t)count, r->err);
    if (!entries ||
        !tr_name_index_open(keys, arena, entries, (size_t)count, sizeof *entries, r->err))
        return false;
    for (size_t i = 0; i < count; i++) {
        tr_metadata *entry = &entries[i];
        tr_gguf_type type;
        if (!read_string(r, &entry->key) || !tr_name_index_add(keys, i, "key", r->err))
            return false;
        if (!read_value_type(r, &type) || !read_value(r, type, &entry->value, &entry->array))
            return TR_FAIL_IN(r->err, "%.*s", TR_QUOTE(entry->key));
    }
    *header = (tr_gguf_header){entries, (size_t)count};
    return true;
}

static bool find_alignment(const tr_name_index *keys, size_t *alignment, tare_error *err) {
    const tr_metadata *entry = tr_name_index_find(keys, tr_text_of("general.alignment"));
    tr_json value = entry ? entry->value : integer(DEFAULT_ALIGNMENT);
    if (value.kind != TR_JSON_INTEGER || value.integer <= 0 || value.integer > INT32_MAX ||
        value.integer & (value.integer - 1))
        return TR_FAIL(err, TARE_ERROR_FORMAT,
                       "general.alignment is not a power of two below 2^31" TR_DOWNLOAD_AGAIN);
    *alignment = (size_t)value.integer;
    return true;
}

static bool read_tensor(reader *r, size_t alignment, tr_tensor *tensor) {
    uint32_t type;
    if (!read_u32(r, &tensor->rank))
        return false;
    if (tensor->rank > TR_MAX_RANK)
        return TR_FAIL(r->err, TARE_ERROR_LIMIT, "it has %" PRIu32 " axes, past the limit of %d",
                       tensor->rank, TR_MAX_RANK);
    for (uint32_t axis = 0; axis < tensor->rank; axis++) {
        if (!read_u64(r, &tensor->shape[axis]))
            return false;
    }
    if (!read_u32(r, &type) || !read_u64(r, &tensor->offset))
        return false;
    if (type >= TR_FIRST_SAFETENSORS_TYPE || !tr_type_info_of(type))
        return TR_FAIL(r->err, TARE_ERROR_UNSUPPORTED,
                       "its type is number %" PRIu32 ", which tare does not know; use another "
                       "quantisation, such as Q4_K_M",
                       type);
    if (tensor->offset % alignment)
        return TR_FAIL(r->err, TARE_ERROR_FORMAT,
                       "its offset of %" PRIu64 " is not a multiple of %zu" TR_DOWNLOAD_AGAIN,
                       tensor->offset, alignment);
    tensor->type = (tr_type)type;
    return tr_tensor_measure(tensor, r->err);
}

static bool read_tensors(reader *r, uint64_t count, size_t alignment, tr_weights *weights) {
    if (count <= TR_MAX_TENSORS && !has_left(r, count * SMALLEST_TENSOR_BYTES))
        return false;
    tr_tensor *tensors = tr_weights_add_tensors(weights, count, r->err);
    if (!tensors)
        return false;
    for (size_t i = 0; i < count; i++) {
        if (!read_string(r, &tensors[i].name))
            return false;
        if (!read_tensor(r, alignment, &tensors[i]))
            return TR_FAIL_IN(r->err, "%.*s", TR_QUOTE(tensors[i].name));
    }
    return tr_weights_place_tensors(weights, tensors, (size_t)count, tr_round_up(r->at, alignment),
                                    r->err);
}

bool tr_gguf_read(tr_weights *weights, bool skip_tensors, tr_arena *arena, tr_gguf_header *header,
                  tare_error *err) {
    const tr_file *file = tr_weights_last_file(weights);
    reader r = {.data = file->data,
                .end = TR_MIN(file->size, TR_MAX_HEADER_BYTES),
                .file_bytes = file->size,
                .err = err};
    uint64_t tensor_count, key_count;
    tr_name_index keys;
    size_t alignment;
    return read_magic(&r) && read_version(&r) && read_u64(&r, &tensor_count) &&
           read_u64(&r, &key_count) && read_metadata(&r, key_count, arena, header, &keys) &&
           find_alignment(&keys, &alignment, err) &&
           (skip_tensors || read_tensors(&r, tensor_count, alignment, weights));
}
