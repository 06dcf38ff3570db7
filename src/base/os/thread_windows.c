/* Threads on Windows. The system supplies each stack, and frees it as the thread ends. */
#include "base/thread.h"

#include "base/error.h"
#include "base/os/api_windows.h"

#define STACK_RESERVED_BYTES (8 * TR_MIB)

_Static_assert(sizeof(tr_mutex) == sizeof(SRWLOCK), "a mutex is an SRWLOCK");
_Static_assert(sizeof(tr_condition) == sizeof(CONDITION_VARIABLE), "and a condition likewise");

void tr_mutex_init(tr_mutex *mutex) {
    InitializeSRWLock((SRWLOCK *)mutex);
}

void tr_mutex_lock(tr_mutex *mutex) {
    AcquireSRWLockExclusive((SRWLOCK *)mutex);
}

void tr_mutex_unlock(tr_mutex *mutex) {
    ReleaseSRWLockExclusive((SRWLOCK *)mutex);
}

void tr_condition_init(tr_condition *condition) {
    InitializeConditionVariable((CONDITION_VARIABLE *)condition);
}

void tr_condition_wait(tr_condition *condition, tr_mutex *mutex) {
    SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, (SRWLOCK *)mutex, INFINITE, 0);
}

void tr_condition_wait_for(tr_condition *condition, tr_mutex *mutex, int timeout_ms) {
    SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, (SRWLOCK *)mutex, (DWORD)timeout_ms,
                              0);
}

void tr_condition_wake_all(tr_condition *condition) {
    WakeAllConditionVariable((CONDITION_VARIABLE *)condition);
}

static DWORD WINAPI enter(void *argument) {
    tr_thread *thread = argument;
    thread->run(thread->argument);
    return 0;
}

bool tr_thread_start(tr_thread *thread, tr_account *account, void (*run)(void *), void *argument,
                     tare_error *err) {
    if (!tr_account_charge(account, TARE_FOR_STACKS, TR_PRIVATE, TR_THREAD_STACK_BYTES, err))
        return false;
    *thread = (tr_thread){.run = run, .argument = argument, .account = account};
    thread->native = CreateThread(NULL, STACK_RESERVED_BYTES, enter, thread,
                                  STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    if (thread->native)
        return true;
    unsigned long code = GetLastError();
    tr_thread_abandon(thread);
    return TR_FAIL(err, TARE_ERROR_SYSTEM,
                   "cannot start a thread (Windows error %lu); ask for fewer", code);
}

void tr_thread_join(tr_thread *thread) {
    WaitForSingleObject(thread->native, INFINITE);
    CloseHandle(thread->native);
    tr_thread_abandon(thread);
}

void tr_thread_abandon(tr_thread *thread) {
    tr_account_refund(thread->account, TARE_FOR_STACKS, TR_PRIVATE, TR_THREAD_STACK_BYTES);
}

uintptr_t tr_thread_id(void) {
    return GetCurrentThreadId();
}

void tr_thread_yield(void) {
    SwitchToThread();
}
