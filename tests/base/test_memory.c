/* The ledger, regions and arenas. */
#include "base/fixture.h"
#include "base/system.h"
#include "support/allocator.h"

static bool all_bytes_are(const void *data, size_t size, uint8_t value) {
    for (size_t i = 0; i < size; i++)
        if (((const uint8_t *)data)[i] != value)
            return false;
    return true;
}

static void charges_count_by_purpose_and_place_in_every_owner(void **state) {
    fixture *f = *state;
    tr_account child, sibling;
    tr_account_init(&child, &f->account);
    tr_account_init(&sibling, &f->account);
    assert_true(tr_account_charge(&child, TARE_FOR_CACHE, TR_PRIVATE, 100, &f->err));
    assert_true(tr_account_charge(&child, TARE_FOR_WEIGHTS, TR_SHARED, 20, &f->err));
    assert_true(tr_account_charge(&sibling, TARE_FOR_CACHE, TR_DEVICE, 3, &f->err));

    tare_memory all = tr_account_report(&f->account);
    assert_memory_equal(&all.total, (&(tare_bytes){100, 20, 3}), sizeof all.total);
    assert_memory_equal(&all.by_purpose[TARE_FOR_CACHE], (&(tare_bytes){100, 0, 3}),
                        sizeof all.total);
    assert_int_equal(held(&sibling).private_bytes, 0);

    tr_account_refund(&child, TARE_FOR_CACHE, TR_PRIVATE, 100);
    tr_account_refund(&child, TARE_FOR_WEIGHTS, TR_SHARED, 20);
    tr_account_refund(&sibling, TARE_FOR_CACHE, TR_DEVICE, 3);
    assert_int_equal(tr_account_report(&f->account).peak_private_bytes, 100);
}

static void a_charge_past_an_owners_limit_charges_nothing(void **state) {
    fixture *f = *state;
    tr_account child;
    tr_account_init(&child, &f->account);
    f->account.limit_bytes = 1000;
    assert_true(tr_account_charge(&child, TARE_FOR_CACHE, TR_PRIVATE, 1000, &f->err));
    const uint64_t too_much[] = {1, UINT64_MAX - 5};
    for (size_t i = 0; i < TR_COUNT(too_much); i++) {
        assert_false(tr_account_charge(&child, TARE_FOR_CACHE, TR_PRIVATE, too_much[i], &f->err));
        assert_error(f->err, TARE_ERROR_MEMORY, "for cache would pass the memory limit of 1000");
        assert_int_equal(held(&child).private_bytes, 1000);
        assert_int_equal(tr_account_report(&child).peak_private_bytes, 1000);
    }
    assert_true(tr_account_charge(&child, TARE_FOR_WEIGHTS, TR_SHARED, 5000, &f->err));
    tr_account_refund(&child, TARE_FOR_WEIGHTS, TR_SHARED, 5000);
    tr_account_refund(&child, TARE_FOR_CACHE, TR_PRIVATE, 1000);
}

static void every_purpose_has_a_name(void **state) {
    (void)state;
    for (int purpose = 0; purpose < TARE_PURPOSE_COUNT; purpose++)
        assert_true(strlen(tare_purpose_name((tare_purpose)purpose)) > 0);
    assert_null(tare_purpose_name(TARE_PURPOSE_COUNT));
    assert_null(tare_purpose_name((tare_purpose)-1));
}

static void a_region_grows_in_place_with_zeros(void **state) {
    fixture *f = *state;
    const size_t part = 64 * TR_KIB;
    tr_region region;
    assert_true(tr_region_open(&region, &f->account, TARE_FOR_CACHE, 4 * part, 0, &f->err));
    assert_int_equal(held(&f->account).private_bytes, 0);
    assert_true(tr_region_resize(&region, 3 * part, &f->err));
    memset(region.start, 7, 3 * part);
    assert_true(tr_region_resize(&region, part, &f->err));
    assert_int_equal(held(&f->account).private_bytes, part);
    assert_true(tr_region_resize(&region, 4 * part - 1, &f->err));
    assert_int_equal(held(&f->account).private_bytes, tr_region_cost(&f->account, 4 * part - 1));
    assert_true(all_bytes_are(region.start, part, 7));
    assert_true(all_bytes_are(region.start + part, 3 * part - 1, 0));
    tr_region_close(&region);
    tr_region_close(&region);
}

static void a_region_refuses_sizes_past_its_capacity(void **state) {
    fixture *f = *state;
    tr_region region;
    assert_false(tr_region_open(&region, &f->account, TARE_FOR_CACHE, SIZE_MAX, 0, &f->err));
    assert_error(f->err, TARE_ERROR_MEMORY, "bytes for cache");
    assert_true(tr_region_open(&region, &f->account, TARE_FOR_CACHE, TR_MIB, TR_MIB, &f->err));
    assert_false(tr_region_resize(&region, TR_MIB + 1, &f->err));
    assert_false(tr_region_resize(&region, SIZE_MAX, &f->err));
    assert_int_equal(region.committed, TR_MIB);
    tr_region_close(&region);
}

/* Wine has no figure for private memory, and counts all that is resident as shared. */
static uint64_t resident_bytes(void) {
    tr_process_usage usage = tr_process_usage_now();
    return usage.private_bytes ? usage.private_bytes : usage.shared_bytes;
}

static void shrinking_and_closing_give_pages_to_the_system(void **state) {
#ifdef TARE_EMULATED
    skip(); /* the system counts qemu's own memory too */
#endif
    fixture *f = *state;
    const size_t size = 32 * TR_MIB, slack = TR_MIB;
    if (f->account.allocator.page_bytes == 1)
        skip(); /* a sanitizer's heap stands in for pages */
    tr_process_usage before = tr_process_usage_now();
    uint64_t base = resident_bytes();
    tr_region region;
    assert_true(tr_region_open(&region, &f->account, TARE_FOR_CACHE, 8 * size, size, &f->err));
    memset(region.start, 1, size);
    assert_in_range(resident_bytes(), base + size - slack, base + size + slack);
    assert_true(tr_region_resize(&region, size / 2, &f->err));
    assert_in_range(resident_bytes(), base + size / 2 - slack, base + size / 2 + slack);
    assert_true(tr_process_usage_now().mappings > before.mappings);
    tr_region_close(&region);
    assert_in_range(resident_bytes(), 0, base + slack);
    assert_int_equal(tr_process_usage_now().mappings, before.mappings);
}

static void allocations_are_zeroed_aligned_and_apart(void **state) {
    fixture *f = *state;
    uint8_t *blocks[200];
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < TR_COUNT(blocks); i++) {
            blocks[i] = tr_alloc(&f->arena, i, i, &f->err);
            assert_non_null(blocks[i]);
            assert_int_equal((uintptr_t)blocks[i] % 16, 0);
            assert_true(all_bytes_are(blocks[i], i * i, 0));
            memset(blocks[i], (int)i, i * i);
        }
        for (size_t i = 0; i < TR_COUNT(blocks); i++)
            assert_true(all_bytes_are(blocks[i], i * i, (uint8_t)i));
        assert_int_equal(f->arena.held_bytes, held(&f->account).private_bytes);
        tr_arena_release(&f->arena);
    }
}

static void a_size_that_overflows_is_out_of_memory(void **state) {
    fixture *f = *state;
    size_t capacity = 0;
    assert_null(tr_alloc(&f->arena, SIZE_MAX / 2 + 2, 2, &f->err));
    assert_null(tr_alloc(&f->arena, SIZE_MAX - 8, 1, &f->err));
    assert_null(tr_grow(&f->arena, NULL, &capacity, SIZE_MAX / 4 + 2, 4, &f->err));
    assert_error(f->err, TARE_ERROR_MEMORY, "out of memory");
    assert_int_equal(capacity, 0);
}

static void a_growing_array_keeps_its_items_and_frees_its_large_copies(void **state) {
    fixture *f = *state;
    const size_t count = 1 << 18;
    uint32_t *items = NULL;
    size_t capacity = 0;
    for (size_t i = 0; i < count; i++) {
        items = tr_grow(&f->arena, items, &capacity, i + 1, sizeof *items, &f->err);
        assert_non_null(items);
        items[i] = (uint32_t)i;
    }
    for (size_t i = 0; i < count; i++)
        assert_int_equal(items[i], i);
    assert_in_range(f->arena.held_bytes, count * 4, count * 4 + 256 * TR_KIB);
}

static void an_arena_may_live_in_its_own_memory(void **state) {
    fixture *f = *state;
    tr_arena first = tr_arena_make(&f->account, TARE_FOR_STRUCTURE);
    tr_arena *inside = TR_NEW(&first, tr_arena, 1, &f->err);
    *inside = first;
    assert_non_null(tr_alloc(inside, TR_MIB, 1, &f->err));
    tr_arena_release(inside);
    assert_int_equal(held(&f->account).private_bytes, 0);
}

static bool fill_an_arena(const tare_allocator *allocator, void *context, tare_error *err) {
    (void)context;
    tr_account account;
    tr_account_init_root(&account, allocator);
    tr_arena arena = tr_arena_make(&account, TARE_FOR_TEXT);
    tr_buffer buffer = {.arena = &arena};
    bool ok = true;
    for (int i = 0; ok && i < 20; i++)
        ok = tr_buffer_format(&buffer, err, "%*d", i * 100, i) &&
             tr_text_copy(&arena, tr_buffer_text(&buffer), err);
    tr_arena_release(&arena);
    assert_int_equal(held(&account).private_bytes, 0);
    return ok;
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    sweep_failed_allocations(fill_an_arena, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(charges_count_by_purpose_and_place_in_every_owner),
        TEST(a_charge_past_an_owners_limit_charges_nothing),
        TEST(every_purpose_has_a_name),
        TEST(a_region_grows_in_place_with_zeros),
        TEST(a_region_refuses_sizes_past_its_capacity),
        TEST(shrinking_and_closing_give_pages_to_the_system),
        TEST(allocations_are_zeroed_aligned_and_apart),
        TEST(a_size_that_overflows_is_out_of_memory),
        TEST(a_growing_array_keeps_its_items_and_frees_its_large_copies),
        TEST(an_arena_may_live_in_its_own_memory),
        TEST(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
