/* Counts the cores that are worth a thread, on Linux. */
#include <sched.h>
#include <stdio.h>

#include "base/os/proc_linux.h"
#include "base/system.h"

#define FULL_CAPACITY 1024 /* the kernel's figure for the machine's fastest core */

/* Arm's little cores reach a quarter to a half of that, and its middle ones three quarters. */
#define FAST_CAPACITY (FULL_CAPACITY * 5 / 8)

static bool has(const tr_cpu_set *set, unsigned cpu) {
    return set->words[cpu / 64] >> cpu % 64 & 1;
}

/* Adds a list such as "0-3,8". */
static void add_listed(tr_cpu_set *set, const char *folder, const char *name) {
    tr_proc_file file;
    for (tr_text list = tr_proc_first_line(&file, folder, name); list.size;) {
        tr_text range = tr_proc_field(&list, ',');
        uint64_t cpu = tr_proc_parse(tr_proc_field(&range, '-'), TR_MAX_CPUS);
        for (uint64_t last = tr_proc_parse(range, cpu); cpu <= last && cpu < TR_MAX_CPUS; cpu++)
            set->words[cpu / 64] |= (uint64_t)1 << cpu % 64;
    }
}

/* A quota is time for each period. Part of a core counts as none, since a throttled thread holds up
 * all the others. */
static uint64_t cores_in_quota(const char *folder, int version) {
    uint64_t quota, period;
    if (version == 2) {
        tr_proc_file file;
        tr_text line = tr_proc_first_line(&file, folder, "cpu.max");
        quota = tr_proc_parse(tr_proc_field(&line, ' '), 0);
        period = tr_proc_parse(line, 0);
    } else {
        quota = tr_proc_number(folder, "cpu.cfs_quota_us", 0);
        period = quota ? tr_proc_number(folder, "cpu.cfs_period_us", 0) : 0;
    }
    return quota && period ? TR_MAX(quota / period, 1) : UINT64_MAX;
}

int tr_usable_cores_under(const char *root, const tr_cpu_set *allowed) {
    uint64_t quota = tr_cgroup_least(root, "cpu", cores_in_quota), cores = 0, fast_cores = 0;
    tr_cpu_set counted = {0}, efficient = {0};
    add_listed(&efficient, root, "sys/devices/cpu_atom/cpus");
    for (unsigned cpu = 0; cpu < TR_MAX_CPUS && fast_cores < quota; cpu++) {
        if (!has(allowed, cpu) || has(&counted, cpu))
            continue;
        char folder[TR_PROC_PATH_BYTES];
        snprintf(folder, sizeof folder, "%s/sys/devices/system/cpu/cpu%u", root, cpu);
        add_listed(&counted, folder, "topology/thread_siblings_list");
        cores++;
        fast_cores += !has(&efficient, cpu) &&
                      tr_proc_number(folder, "cpu_capacity", FULL_CAPACITY) >= FAST_CAPACITY;
    }
    uint64_t usable = fast_cores ? fast_cores : TR_MAX(cores, 1);
    return (int)TR_MIN(usable, quota);
}

int tr_usable_cores(void) {
    union {
        cpu_set_t native;
        tr_cpu_set set;
    } allowed = {.set = {{0}}};
    if (sched_getaffinity(0, sizeof allowed, &allowed.native) != 0)
        add_listed(&allowed.set, "", "sys/devices/system/cpu/online");
    return tr_usable_cores_under("", &allowed.set);
}
