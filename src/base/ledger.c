#include "base/ledger.h"

#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/pages.h"

const char *tare_purpose_name(tare_purpose purpose) {
    static const char names[TARE_PURPOSE_COUNT][12] = {
        "weights", "structure", "vocabulary", "text", "scratch", "cache", "stacks", "encoder"};
    return (unsigned)purpose < TARE_PURPOSE_COUNT ? names[purpose] : NULL;
}

void tr_account_init_root(tr_account *account, const tare_allocator *allocator) {
    memset(account, 0, sizeof *account);
    account->allocator = allocator ? *allocator : tr_system_allocator();
}

void tr_account_init(tr_account *account, tr_account *parent) {
    tr_account_init_root(account, &parent->allocator);
    account->parent = parent;
}

void tr_account_init_for(tr_account *account, tr_account *parent, tare_purpose purpose) {
    tr_account_init(account, parent);
    account->has_one_purpose = true;
    account->purpose = purpose;
}

static tare_purpose purpose_in(const tr_account *account, tare_purpose purpose) {
    return account->has_one_purpose ? account->purpose : purpose;
}

static void raise_peak(tr_account *account) {
    uint64_t now = atomic_load(&account->private_bytes);
    uint64_t peak = atomic_load(&account->peak_private_bytes);
    while (peak < now && !atomic_compare_exchange_weak(&account->peak_private_bytes, &peak, now)) {
    }
}

bool tr_account_charge(tr_account *account, tare_purpose purpose, tr_place place, uint64_t bytes,
                       tare_error *err) {
    uint64_t passed_limit = 0;
    purpose = purpose_in(account, purpose);
    for (tr_account *a = account; a; a = a->parent) {
        atomic_fetch_add(&a->bytes[purpose][place], bytes);
        if (place != TR_PRIVATE)
            continue;
        uint64_t total = atomic_fetch_add(&a->private_bytes, bytes) + bytes;
        if (a->limit_bytes && TR_MAX(total, bytes) > a->limit_bytes) /* the total may wrap */
            passed_limit = a->limit_bytes;
    }
    if (passed_limit) {
        tr_account_refund(account, purpose, place, bytes);
        return TR_FAIL(err, TARE_ERROR_MEMORY,
                       "%" PRIu64 " more bytes for %s would pass the memory limit of %" PRIu64,
                       bytes, tare_purpose_name(purpose), passed_limit);
    }
    for (tr_account *a = account; a; a = a->parent)
        raise_peak(a);
    return true;
}

void tr_account_refund(tr_account *account, tare_purpose purpose, tr_place place, uint64_t bytes) {
    purpose = purpose_in(account, purpose);
    for (tr_account *a = account; a; a = a->parent) {
        atomic_fetch_sub(&a->bytes[purpose][place], bytes);
        if (place == TR_PRIVATE)
            atomic_fetch_sub(&a->private_bytes, bytes);
    }
}

tare_memory tr_account_report(const tr_account *account) {
    tare_memory memory = {.peak_private_bytes = atomic_load(&account->peak_private_bytes)};
    for (int purpose = 0; purpose < TARE_PURPOSE_COUNT; purpose++) {
        tare_bytes *bytes = &memory.by_purpose[purpose];
        bytes->private_bytes = atomic_load(&account->bytes[purpose][TR_PRIVATE]);
        bytes->shared_bytes = atomic_load(&account->bytes[purpose][TR_SHARED]);
        bytes->device_bytes = atomic_load(&account->bytes[purpose][TR_DEVICE]);
        memory.total.private_bytes += bytes->private_bytes;
        memory.total.shared_bytes += bytes->shared_bytes;
        memory.total.device_bytes += bytes->device_bytes;
    }
    return memory;
}

size_t tr_region_cost(const tr_account *account, size_t size) {
    return tr_round_up(size, account->allocator.page_bytes);
}

static bool out_of_memory(size_t size, tare_purpose purpose, tare_error *err) {
    return TR_FAIL(err, TARE_ERROR_MEMORY, "out of memory: cannot get %zu bytes for %s", size,
                   tare_purpose_name(purpose));
}

bool tr_region_open(tr_region *region, tr_account *account, tare_purpose purpose, size_t capacity,
                    size_t size, tare_error *err) {
    purpose = purpose_in(account, purpose);
    *region = (tr_region){.account = account, .purpose = purpose};
    if (capacity > SIZE_MAX / 2)
        return out_of_memory(capacity, purpose, err);
    region->reserved = tr_region_cost(account, TR_MAX(capacity, 1));
    region->start = account->allocator.reserve(account->allocator.user, region->reserved);
    if (!region->start)
        return out_of_memory(capacity, purpose, err);
    if (tr_region_resize(region, size, err))
        return true;
    tr_region_close(region);
    return false;
}

bool tr_region_resize(tr_region *region, size_t size, tare_error *err) {
    tr_account *account = region->account;
    const tare_allocator *allocator = &account->allocator;
    if (size > region->reserved)
        return out_of_memory(size, region->purpose, err);
    size_t wanted = tr_region_cost(account, size);
    if (wanted < region->committed) {
        allocator->decommit(allocator->user, region->start + wanted, region->committed - wanted);
        tr_account_refund(account, region->purpose, TR_PRIVATE, region->committed - wanted);
    } else if (wanted > region->committed) {
        size_t more = wanted - region->committed;
        if (!tr_account_charge(account, region->purpose, TR_PRIVATE, more, err))
            return false;
        if (!allocator->commit(allocator->user, region->start + region->committed, more)) {
            tr_account_refund(account, region->purpose, TR_PRIVATE, more);
            return out_of_memory(more, region->purpose, err);
        }
    }
    region->committed = wanted;
    return true;
}

void tr_region_prefer_large_pages(const tr_region *region) {
    if (region->account->allocator.reserve == tr_system_allocator().reserve)
        tr_prefer_large_pages(region->start, region->committed);
}

void tr_region_close(tr_region *region) {
    tr_region closing = *region;
    if (!closing.start)
        return;
    *region = (tr_region){0};
    tare_allocator allocator = closing.account->allocator;
    tr_account_refund(closing.account, closing.purpose, TR_PRIVATE, closing.committed);
    allocator.release(allocator.user, closing.start, closing.reserved);
}
