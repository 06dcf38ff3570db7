/* The ledger: every byte that a runtime holds, counted by owner, purpose and place.
 *
 * Each owner has an account, which also counts the accounts below it. Counts are atomic, so the
 * ledger needs no lock and still works after a fork. */
#ifndef TR_BASE_LEDGER_H
#define TR_BASE_LEDGER_H

#include "base/common.h"

typedef enum tr_place { TR_PRIVATE, TR_SHARED, TR_DEVICE, TR_PLACE_COUNT } tr_place;

typedef struct tr_account {
    struct tr_account *parent;
    tare_allocator allocator;
    uint64_t limit_bytes; /* on private memory; 0 for none */
    bool has_one_purpose;
    tare_purpose purpose;
    _Atomic uint64_t bytes[TARE_PURPOSE_COUNT][TR_PLACE_COUNT];
    _Atomic uint64_t private_bytes;
    _Atomic uint64_t peak_private_bytes;
} tr_account;

/* A NULL allocator means the system's pages. */
void tr_account_init_root(tr_account *account, const tare_allocator *allocator);
void tr_account_init(tr_account *account, tr_account *parent);

/* Books all that is charged to it under one purpose. */
void tr_account_init_for(tr_account *account, tr_account *parent, tare_purpose purpose);

/* Fails, charging nothing, if private bytes would pass a limit. */
bool tr_account_charge(tr_account *account, tare_purpose purpose, tr_place place, uint64_t bytes,
                       tare_error *err);
void tr_account_refund(tr_account *account, tare_purpose purpose, tr_place place, uint64_t bytes);
tare_memory tr_account_report(const tr_account *account);

/* Reserved address space whose first `committed` bytes are usable and charged. */
typedef struct tr_region {
    tr_account *account;
    tare_purpose purpose;
    uint8_t *start;
    size_t reserved;
    size_t committed;
} tr_region;

/* What committing `size` bytes charges. */
size_t tr_region_cost(const tr_account *account, size_t size);

/* Reserves `capacity` bytes and commits the first `size`. */
bool tr_region_open(tr_region *region, tr_account *account, tare_purpose purpose, size_t capacity,
                    size_t size, tare_error *err);

/* Commits zeroed pages, or gives pages back, so that `size` bytes are usable. Shrinking cannot
 * fail. */
bool tr_region_resize(tr_region *region, size_t size, tare_error *err);

/* Faster, but one touch may cost megabytes: for a region that will be used whole. */
void tr_region_prefer_large_pages(const tr_region *region);

/* Accepts a zeroed region. The struct may lie in the memory that it describes. */
void tr_region_close(tr_region *region);

#endif
