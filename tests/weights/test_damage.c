/* Cuts and corrupts real headers. Each file is a heap block of its exact size, so that a sanitizer
 * sees any read past its end. */
#include <stdlib.h>

#include "support/allocator.h"
#include "support/cmocka_all.h"
#include "weights/reader.h"

#define GGUF TEST_MODELS "/tiny-mixed.gguf"
#define FOLDER TEST_MODELS "/tiny-qwen3"
#define CORRUPTIONS 3000

typedef struct sample {
    tr_container container;
    uint8_t *bytes;
    size_t size;
    size_t header_size;
} sample;

static uint8_t *copy_of(const uint8_t *bytes, size_t size) {
    uint8_t *copy = malloc(TR_MAX(size, 1));
    assert_non_null(copy);
    return memcpy(copy, bytes, size);
}

static sample load_sample(const char *path) {
    tr_account account;
    tr_weights weights;
    tare_error err;
    tr_account_init_root(&account, NULL);
    if (!tr_weights_open(&weights, &account, path, &(tr_weights_options){0}, &err))
        fail_msg("%s", err.message);
    const tr_file *file = &weights.files[0];
    sample result = {weights.container, copy_of(file->data, file->size), 0, file->size};
    for (size_t i = 0; i < weights.tensor_count; i++) { /* leaves out any padding at the end */
        result.header_size = TR_MIN(result.header_size, weights.tensors[i].offset);
        result.size = TR_MAX(result.size, weights.tensors[i].offset + weights.tensors[i].bytes);
    }
    tr_weights_close(&weights);
    return result;
}

static void assert_inside(const tr_file *file, const void *data, size_t size) {
    size_t offset = (size_t)((const uint8_t *)data - file->data);
    assert_true(offset <= file->size && size <= file->size - offset);
}

static void assert_consistent(const tr_weights *weights, tr_gguf_header header) {
    const tr_file *file = &weights->files[0];
    for (size_t i = 0; i < header.metadata_count; i++) {
        assert_inside(file, header.metadata[i].key.data, header.metadata[i].key.size);
        for (tr_gguf_array items = header.metadata[i].array; items.count;) {
            (void)tr_gguf_array_next(&items);
            assert_inside(file, items.data, 0);
        }
    }
    for (size_t i = 0; i < weights->tensor_count; i++) {
        const tr_tensor *tensor = &weights->tensors[i];
        uint64_t bytes = tr_type_bytes(tensor->type, tensor->shape[0]);
        for (int axis = 1; axis < TR_MAX_RANK; axis++)
            bytes = tr_multiply(bytes, tensor->shape[axis]);
        assert_int_equal(tensor->bytes, bytes);
        assert_true(tensor->offset <= file->size && bytes <= file->size - tensor->offset);
        assert_ptr_equal(tr_weights_tensor(weights, tensor->name), tensor);
    }
}

static tare_status read_bytes(tr_container container, const uint8_t *bytes, size_t size) {
    tr_account account;
    tr_account_init_root(&account, NULL);
    account.limit_bytes = TR_MIB + 8 * size; /* memory must follow the size, not a count */
    tr_file file = {.path = "sample", .data = bytes, .size = size};
    tr_weights weights = {
        .arena = tr_arena_make(&account, TARE_FOR_STRUCTURE), .files = &file, .file_count = 1};
    tr_gguf_header header = {0};
    tare_error err = {0};
    bool ok = container == TR_CONTAINER_GGUF
                  ? tr_gguf_read(&weights, false, &weights.arena, &header, &err)
                  : tr_safetensors_read(&weights, &err);
    if (ok && tr_weights_index_tensors(&weights, &err))
        assert_consistent(&weights, header);
    else
        assert_true(err.status != TARE_OK && err.status != TARE_ERROR_MEMORY && err.message[0]);
    tr_arena_release(&weights.arena);
    return err.status;
}

static void assert_cut_is_refused(const sample *s, size_t size) {
    uint8_t *cut = copy_of(s->bytes, size);
    assert_int_equal(read_bytes(s->container, cut, size), TARE_ERROR_FORMAT);
    free(cut);
}

static void every_truncation_is_refused(void **state) {
    sample s = load_sample(*state);
    assert_int_equal(read_bytes(s.container, s.bytes, s.size), TARE_OK);
    for (size_t size = 0; size < s.size; size += size < s.header_size ? 1 : 64 * TR_KIB)
        assert_cut_is_refused(&s, size);
    assert_cut_is_refused(&s, s.size - 1);
    free(s.bytes);
}

static uint32_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*state >> 32);
}

static void corrupt(sample *s, uint64_t *random) {
    size_t reach = next_random(random) % 16 ? s->header_size : 24; /* the counts come first */
    uint8_t *byte = s->bytes + next_random(random) % reach;
    switch (next_random(random) % 5) {
    case 0: *byte ^= (uint8_t)(1 << next_random(random) % 8); break;
    case 1: *byte = (uint8_t)(next_random(random) % 13); break;       /* a type or a rank */
    case 2: *byte = (uint8_t)('0' + next_random(random) % 10); break; /* a size in JSON */
    case 3: memset(byte, 0xff, 8); break;
    default: memset(byte, 0, 8); break;
    }
}

static void corruption_gives_an_error_or_a_consistent_model(void **state) {
    sample s = load_sample(*state);
    uint8_t *clean = copy_of(s.bytes, s.header_size + 8);
    uint64_t random = 1;
    int accepted = 0;
    for (int round = 0; round < CORRUPTIONS; round++) {
        for (int hits = 0; hits <= round % 2; hits++)
            corrupt(&s, &random);
        accepted += read_bytes(s.container, s.bytes, s.size) == TARE_OK;
        memcpy(s.bytes, clean, s.header_size + 8);
    }
    assert_in_range(accepted, CORRUPTIONS / 100, CORRUPTIONS * 99 / 100); /* it met both ends */
    free(clean);
    free(s.bytes);
}

static bool copy_and_describe(const tare_allocator *allocator, void *path, tare_error *err) {
    tr_account account;
    tr_weights weights;
    tr_buffer out = {.arena = &weights.arena};
    tr_account_init_root(&account, allocator);
    bool ok = tr_weights_open(&weights, &account, path, &(tr_weights_options){.copy = true}, err) &&
              tr_weights_describe(&weights, &out, err);
    tr_weights_close(&weights);
    return ok;
}

static void failed_allocations_leave_nothing(void **state) {
    sweep_failed_allocations(copy_and_describe, *state);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(every_truncation_is_refused, GGUF),
        cmocka_unit_test_prestate(every_truncation_is_refused, FOLDER),
        cmocka_unit_test_prestate(corruption_gives_an_error_or_a_consistent_model, GGUF),
        cmocka_unit_test_prestate(corruption_gives_an_error_or_a_consistent_model, FOLDER),
        cmocka_unit_test_prestate(failed_allocations_leave_nothing, GGUF),
        cmocka_unit_test_prestate(failed_allocations_leave_nothing, FOLDER),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
