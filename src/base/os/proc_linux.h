/* The text files of /proc and /sys, read without allocating, and what is worked out from them.
 * Every path is taken below a `root`, which is "" except in tests. */
#ifndef TR_BASE_OS_PROC_LINUX_H
#define TR_BASE_OS_PROC_LINUX_H

#include "base/text.h"

#define TR_PROC_PATH_BYTES 1024

typedef struct tr_proc_file {
    int descriptor;
    bool in_long_line;
    size_t start, end; /* of what is read but not yet given out */
    char buffer[4096];
} tr_proc_file;

/* A file that does not open reads as an empty one. */
void tr_proc_open(tr_proc_file *file, const char *folder, const char *name);
void tr_proc_close(tr_proc_file *file);

/* Gives the next line, cut to the buffer's size. It lasts until the next call. */
bool tr_proc_line(tr_proc_file *file, tr_text *line);

/* Opens, reads and closes. The line lies in `file`, and is empty if there is none. */
tr_text tr_proc_first_line(tr_proc_file *file, const char *folder, const char *name);

/* Takes the text up to the next separator off the front of `rest`. */
tr_text tr_proc_field(tr_text *rest, char separator);

/* Gives `otherwise` unless the text is a number that is not negative. */
uint64_t tr_proc_parse(tr_text text, uint64_t otherwise);

/* The same, for a file that holds one number. */
uint64_t tr_proc_number(const char *folder, const char *name, uint64_t otherwise);

typedef struct tr_proc_entry {
    const char *key;
    uint64_t *value;
} tr_proc_entry;

/* Reads lines such as "Key:  12 kB" and "key 12", and turns kB into bytes. An absent key leaves its
 * value alone. Returns how many it found. */
size_t tr_proc_entries(const char *folder, const char *name, const tr_proc_entry *entries,
                       size_t count);

/* The least that `allowance` gives for this process's control group and each one above it, or
 * UINT64_MAX. `version` is 1 or 2. */
typedef uint64_t tr_cgroup_fn(const char *folder, int version);
uint64_t tr_cgroup_least(const char *root, const char *controller, tr_cgroup_fn *allowance);

#define TR_MAX_CPUS 8192

typedef struct tr_cpu_set {
    uint64_t words[TR_MAX_CPUS / 64];
} tr_cpu_set;

int tr_usable_cores_under(const char *root, const tr_cpu_set *allowed);
uint64_t tr_available_memory_under(const char *root);

#endif
