/* Threads, locks and conditions. */
#ifndef TR_BASE_THREAD_H
#define TR_BASE_THREAD_H

#include "base/ledger.h"

#ifdef _WIN32
typedef struct tr_mutex {
    void *native; /* an SRWLOCK */
} tr_mutex;
typedef struct tr_condition {
    void *native; /* a CONDITION_VARIABLE */
} tr_condition;
typedef void *tr_native_thread;
#else
#include <pthread.h>
typedef struct tr_mutex {
    pthread_mutex_t native;
} tr_mutex;
typedef struct tr_condition {
    pthread_cond_t native;
} tr_condition;
typedef pthread_t tr_native_thread;
#endif

/* Neither holds anything outside its struct, so neither needs destroying. */
void tr_mutex_init(tr_mutex *mutex);
void tr_mutex_lock(tr_mutex *mutex);
void tr_mutex_unlock(tr_mutex *mutex);

void tr_condition_init(tr_condition *condition);
void tr_condition_wait(tr_condition *condition, tr_mutex *mutex);
void tr_condition_wait_for(tr_condition *condition, tr_mutex *mutex, int timeout_ms);
void tr_condition_wake_all(tr_condition *condition);

/* What the ledger charges for a thread. Far more is reserved, but never touched. */
#define TR_THREAD_STACK_BYTES (64 * TR_KIB)

typedef struct tr_thread {
    tr_native_thread native;
    void (*run)(void *argument);
    void *argument;
    tr_account *account;
    void *stack;
} tr_thread;

/* The struct must stay where it is until the join. The thread takes none of the host's signals.
 * It must never reach malloc, which would give it a heap that nothing frees. */
bool tr_thread_start(tr_thread *thread, tr_account *account, void (*run)(void *), void *argument,
                     tare_error *err);
void tr_thread_join(tr_thread *thread);

/* In the child of a fork, where the thread does not exist: frees its stack. */
void tr_thread_abandon(tr_thread *thread);

uintptr_t tr_thread_id(void);
void tr_thread_yield(void);

#endif
