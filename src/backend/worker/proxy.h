/* The host's stand-ins for what lies in a worker. */
#ifndef TR_BACKEND_WORKER_PROXY_H
#define TR_BACKEND_WORKER_PROXY_H

#include "backend/worker/link.h"

#define TR_PROXY_DRIVER_BYTES 128

/* Each kind of stand-in has one of these. */
typedef struct tr_proxy {
    tr_region memory; /* of the struct that it is in */
    tr_mirror mirror;
    tr_handle remote; /* 0 until the worker has made it */
} tr_proxy;

typedef struct tr_device_proxy {
    tr_device device;
    tr_proxy proxy;
    struct tr_worker_driver *driver;
    tr_link *link;
} tr_device_proxy;

/* Returns `size` zeroed bytes, with a proxy `offset` bytes in. */
void *tr_proxy_open(size_t size, size_t offset, tr_account *account, tare_purpose purpose,
                    tare_error *err);

/* What such a stand-in and the worker's record of it will charge. */
uint64_t tr_proxy_cost(const tr_account *account, size_t size);

/* Asks about an object on a device, and updates the ledger. With no `object`, only asks. */
bool tr_proxy_ask(tr_device *device, tr_proxy *object, tr_exchange *exchange, tare_error *err);

/* Has the worker close it with a request of this kind, if it can. */
void tr_proxy_close(tr_device *device, tr_proxy *object, tr_request_kind kind);

/* proxy_program.c and proxy_cache.c fill in their entries of the table. */
void tr_proxy_add_programs(tr_backend *table);
void tr_proxy_add_caches(tr_backend *table);

/* What the worker knows a cache by. */
tr_handle tr_proxy_remote_cache(tr_handle handle);

#endif
