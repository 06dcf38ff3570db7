/* Another process: starting it, talking to it, and sharing memory with it. Handles are not
 * inherited by programs that the host starts. */
#ifndef TR_BASE_PROCESS_H
#define TR_BASE_PROCESS_H

#include "base/common.h"

#define TR_NO_HANDLE ((intptr_t)-1)

/* Accepts TR_NO_HANDLE, and leaves it. */
void tr_close_handle(intptr_t *handle);

/* ---- Channels: bytes both ways, and handles with them ---- */

bool tr_channel_open(intptr_t ends[2], tare_error *err);

/* These are false once the other end has gone. `passed` may be TR_NO_HANDLE, or NULL. */
bool tr_channel_send(intptr_t channel, const void *data, size_t size, intptr_t passed);
bool tr_channel_receive(intptr_t channel, void *data, size_t size, intptr_t *passed);

/* Whether a receive would not have to wait. */
bool tr_channel_wait(intptr_t channel, int timeout_ms);

/* Ends it for both sides, even if a fork has copied the handle. */
void tr_channel_end(intptr_t channel);

/* ---- Shared memory, zeroed, and of a size that neither side can change ---- */

bool tr_shared_open(intptr_t *handle, size_t size, tare_error *err);
void *tr_shared_map(intptr_t handle, size_t size, tare_error *err);
void tr_shared_unmap(void *start, size_t size);

/* ---- The host's side ---- */

/* Starts a program, without forking, and gives it one end of a channel. With `path` NULL it looks
 * for `name` beside this library, in the bin folder beside that, and on the search path. */
bool tr_process_start(const char *path, const char *name, intptr_t channel, int64_t *id,
                      tare_error *err);

/* Waits for it to exit, and kills it if it takes more than two seconds. */
void tr_process_reap(int64_t id);

/* ---- The started program's side ---- */

/* Its channel, or TR_NO_HANDLE if it was started in another way. */
intptr_t tr_channel_to_host(void);

/* A handle to wait on, or TR_NO_HANDLE if the system has none. False if the host has gone. */
bool tr_host_watch(int64_t host_id, intptr_t *watch);

/* Waits until there is something to receive. False if the host has gone. */
bool tr_host_wait(intptr_t channel, intptr_t watch);

#endif
