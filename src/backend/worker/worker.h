/* Runs another back end in a process of its own, behind the same table.
 *
 * A worker starts when it is first needed, and ends with its last device, so its driver keeps
 * nothing in the host. If it dies its devices are lost, and the next device gets a new one. What it
 * allocates is charged to the host's ledger. */
#ifndef TR_BACKEND_WORKER_WORKER_H
#define TR_BACKEND_WORKER_WORKER_H

#include "backend/backend.h"

/* The table for `inner` in a worker. Its driver comes from the function below, and calls on one
 * driver, and those that open or close its devices, take turns. */
tr_backend tr_worker_backend(const tr_backend *inner);

/* The table and both paths, which may be NULL, outlive the driver. */
tr_driver *tr_worker_open_driver(const tr_backend *table, tr_account *account, const char *library,
                                 const char *worker_path, tare_error *err);

/* Ends a worker that has no device, such as one that was started only to describe them. */
void tr_worker_rest(tr_driver *handle);

/* Of the newest worker, if it has a device; or 0. */
int64_t tr_worker_process_id(const tr_driver *handle);

#endif
