/* What this library needs of the operating system. */
#ifndef TL_SYSTEM_H
#define TL_SYSTEM_H

#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
typedef void *tl_mutex; /* an SRWLOCK */
#define TL_MUTEX_INIT NULL
#else
#include <pthread.h>
typedef pthread_mutex_t tl_mutex;
#define TL_MUTEX_INIT PTHREAD_MUTEX_INITIALIZER
#endif

/* A mutex holds nothing outside itself, so it needs no destroying. */
void tl_mutex_init(tl_mutex *mutex);
void tl_mutex_lock(tl_mutex *mutex);
void tl_mutex_unlock(tl_mutex *mutex);

/* Zeroed pages, or NULL. */
void *tl_pages_take(size_t size);
void tl_pages_return(void *start, size_t size);

int64_t tl_now_ns(void);

/* Changes when the path comes to name another file, or the file is written. 0 if there is none. */
uint64_t tl_file_stamp(const char *path);

#endif
