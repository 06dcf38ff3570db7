/* Reads the header of one safetensors file: a length, then that much JSON. */
#include <inttypes.h>

#include "weights/bytes.h"
#include "weights/reader.h"

#define LENGTH_BYTES 8

static bool find_header(const tr_file *file, tr_text *header, tare_error *err) {
    tr_text all = tr_file_text(file);
    uint64_t size = all.size >= LENGTH_BYTES ? tr_u64_at(file->data) : 0;
    if (size && size <= all.size - LENGTH_BYTES) {
        *header = (tr_text){all.data + LENGTH_BYTES, (size_t)size};
        /* A length can spell a short signature by chance, so only a doubtful file is examined. */
        if (header->data[0] == '{')
            return true;
    }
    if (!tr_not_a_known_mistake(all, err))
        return false;
    if (tr_text_starts_with(all, tr_text_of("GGUF")))
        return TR_FAIL(err, TARE_ERROR_FORMAT,
                       "the file is GGUF, not safetensors; end its name in .gguf");
    if (all.size > LENGTH_BYTES && all.data[LENGTH_BYTES] == '{')
        return TR_FAIL(err, TARE_ERROR_FORMAT,
                       "its header takes %" PRIu64 " bytes, but the file has %zu: it is cut short "
                       "or damaged" TR_DOWNLOAD_AGAIN,
                       size, all.size);
    return TR_FAIL(err, TARE_ERROR_FORMAT,
                   "the file is not safetensors: it begins with \"%.*s\"" TR_DOWNLOAD_AGAIN,
                   (int)TR_MIN(all.size, 40), all.data);
}

static bool is_list_of_sizes(const tr_json *list) {
    bool ok = tr_json_is(list, TR_JSON_ARRAY);
    for (size_t i = 0; ok && i < list->count; i++)
        ok = list->items[i].kind == TR_JSON_INTEGER && list->items[i].integer >= 0;
    return ok;
}

static bool read_tensor(const tr_json *entry, tr_tensor *tensor, tare_error *err) {
    tr_text type = tr_json_text(tr_json_get(entry, "dtype"));
    const tr_json *shape = tr_json_get(entry, "shape"), *span = tr_json_get(entry, "data_offsets");
    if (!type.size || !is_list_of_sizes(shape) || !is_list_of_sizes(span) || span->count != 2)
        return TR_FAIL(err, TARE_ERROR_FORMAT,
                       "expected a dtype, a shape and two data_offsets" TR_DOWNLOAD_AGAIN);
    if (!tr_type_named(type, &tensor->type))
        return TR_FAIL(err, TARE_ERROR_UNSUPPORTED,
                       "its type is %.*s, which tare does not know; use a BF16 or GGUF copy",
                       TR_QUOTE(type));
    if (shape->count > TR_MAX_RANK)
        return TR_FAIL(err, TARE_ERROR_LIMIT, "it has %" PRIu32 " axes, past the limit of %d",
                       shape->count, TR_MAX_RANK);
    tensor->rank = shape->count;
    for (uint32_t axis = 0; axis < tensor->rank; axis++)
        tensor->shape[axis] = (uint64_t)shape->items[tensor->rank - 1 - axis].integer;
    tensor->offset = (uint64_t)span->items[0].integer;
    int64_t bytes = span->items[1].integer - span->items[0].integer;
    return tr_tensor_measure(tensor, err) &&
           ((uint64_t)bytes == tensor->bytes ||
            TR_FAIL(err, TARE_ERROR_FORMAT,
                    "its shape needs %" PRIu64
                    " bytes, but its offsets span %" PRId64 TR_DOWNLOAD_AGAIN,
                    tensor->bytes, bytes));
}

/* A name lies in the file, unless it had escapes: then it would die with the parsed header. */
static bool keep_name(tr_weights *weights, tr_text header, tr_text *name, tare_error *err) {
    if ((uintptr_t)name->data - (uintptr_t)header.data >= header.size)
        name->data = tr_text_copy(&weights->arena, *name, err);
    return name->data != NULL;
}

static bool is_tensor(const tr_json_member *member) {
    return !tr_text_is(tr_json_text(&member->key), "__metadata__");
}

static bool read_tensors(tr_weights *weights, tr_text header, const tr_json *root,
                         tare_error *err) {
    size_t count = 0;
    for (size_t i = 0; i < root->count; i++)
        count += is_tensor(&root->members[i]);
    tr_tensor *tensors = tr_weights_add_tensors(weights, count, err), *tensor = tensors;
    if (!tensors)
        return false;
    for (const tr_json_member *member = root->members; tensor < tensors + count; member++) {
        if (!is_tensor(member))
            continue;
        tensor->name = tr_json_text(&member->key);
        if (!keep_name(weights, header, &tensor->name, err))
            return false;
        if (!read_tensor(&member->value, tensor, err))
            return TR_FAIL_IN(err, "%.*s", TR_QUOTE(tensor->name));
        tensor++;
    }
    return tr_weights_place_tensors(weights, tensors, count, LENGTH_BYTES + header.size, err);
}

bool tr_safetensors_read(tr_weights *weights, tare_error *err) {
    tr_text header;
    if (!find_header(tr_weights_last_file(weights), &header, err))
        return false;
    tr_arena scratch = tr_arena_make(weights->arena.account, weights->arena.purpose);
    const tr_json *root = tr_json_parse(&scratch, header, err); /* an object: it begins with { */
    bool ok = root ? read_tensors(weights, header, root, err) : TR_FAIL_IN(err, "its header");
    tr_arena_release(&scratch);
    return ok;
}
