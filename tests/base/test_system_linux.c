/* Cores and memory on made-up machines, each a tree of the files in /proc and /sys. */
#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/fixture.h"
#include "base/os/proc_linux.h"
#include "base/system.h"

#define GIB ((uint64_t)1 << 30)

static void put(fixture *f, const char *name, const char *text) {
    temp_folder_write_text(&f->folder, name, text);
}

static void put_cpu(fixture *f, int cpu, const char *name, const char *text) {
    char path[128];
    snprintf(path, sizeof path, "sys/devices/system/cpu/cpu%d/%s", cpu, name);
    put(f, path, text);
}

static void put_siblings(fixture *f, int first, int second, const char *list) {
    put_cpu(f, first, "topology/thread_siblings_list", list);
    put_cpu(f, second, "topology/thread_siblings_list", list);
}

static void put_version_2(fixture *f, const char *membership) {
    put(f, "proc/self/cgroup", membership);
    put(f, "proc/self/mountinfo",
        "24 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"
        "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
}

/* A container that shares the host's names for groups, and has its own group mounted as the top. */
static void put_version_1(fixture *f) {
    put(f, "proc/self/cgroup",
        "0::/other\n5:cpuset:/other\n4:cpu,cpuacct:/docker/a b\n3:memory:/docker/a b/job\n");
    put(f, "proc/self/mountinfo",
        "31 30 0:27 / /cg/unified rw - cgroup2 cgroup2 rw\n"
        "32 30 0:28 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
        "33 30 0:29 /docker/a /cg/not-ours rw - cgroup cgroup rw,cpu,cpuacct\n"
        "34 30 0:29 /docker/a\\040b /cg/c\\040pu rw master:9 - cgroup cgroup rw,cpu,cpuacct\n"
        "35 30 0:30 /docker/a\\040b /cg/memory rw - cgroup cgroup rw,memory\n");
}

static int cores(const fixture *f, uint64_t mask) {
    return tr_usable_cores_under(f->folder.root, &(tr_cpu_set){{mask}});
}

static uint64_t memory(const fixture *f) {
    return tr_available_memory_under(f->folder.root);
}

static void a_machine_that_says_nothing_has_the_cores_of_its_mask(void **state) {
    fixture *f = *state;
    assert_int_equal(cores(f, 0xf0f), 8);
    assert_int_equal(cores(f, 0), 1);
    assert_int_equal(memory(f), UINT64_MAX);
}

static void processors_past_8192_are_passed_over(void **state) {
    fixture *f = *state;
    tr_cpu_set all;
    memset(&all, 0xff, sizeof all);
    assert_int_equal(tr_usable_cores_under(f->folder.root, &all), 8192);
    put(f, "sys/devices/cpu_atom/cpus", "8191-8192,8193\n");
    assert_int_equal(tr_usable_cores_under(f->folder.root, &all), 8191);
    put_cpu(f, 8190, "topology/thread_siblings_list", "8190,8192-8255\n");
    assert_int_equal(tr_usable_cores_under(f->folder.root, &all), 8191);
}

static void siblings_count_once(void **state) {
    fixture *f = *state;
    put_siblings(f, 0, 1, "0-1\n");
    put_siblings(f, 2, 4, "2,4\n");
    put_siblings(f, 3, 5, "3,5\n");
    assert_int_equal(cores(f, 0x3f), 3);
    assert_int_equal(cores(f, 0x14), 1);
    assert_int_equal(cores(f, 0x32), 3);
}

static void intels_efficiency_cores_count_only_alone(void **state) {
    fixture *f = *state;
    put_siblings(f, 0, 1, "0-1\n");
    put_siblings(f, 2, 3, "2-3\n");
    put(f, "sys/devices/cpu_atom/cpus", "4-7\n");
    assert_int_equal(cores(f, 0xff), 2);
    assert_int_equal(cores(f, 0xf0), 4);
}

static void arms_little_cores_count_only_alone(void **state) {
    fixture *f = *state;
    const char *capacities[] = {"280\n", "280\n", "280\n", "855\n", "855\n", "855\n", "1024\n"};
    for (int cpu = 0; cpu < 7; cpu++)
        put_cpu(f, cpu, "cpu_capacity", capacities[cpu]);
    assert_int_equal(cores(f, 0x7f), 4);
    assert_int_equal(cores(f, 0x07), 3);
}

static void the_tightest_quota_above_the_process_binds(void **state) {
    fixture *f = *state;
    put_version_2(f, "0::/pods/pod/app\n");
    put(f, "sys/fs/cgroup/pods/pod/app/cpu.max", "max 100000\n");
    assert_int_equal(cores(f, 0xffff), 16);
    put(f, "sys/fs/cgroup/pods/pod/cpu.max", "600000 100000\n");
    assert_int_equal(cores(f, 0xffff), 6);
    put(f, "sys/fs/cgroup/pods/cpu.max", "125000 50000\n");
    assert_int_equal(cores(f, 0xffff), 2);
    put(f, "sys/fs/cgroup/cpu.max", "10000 100000\n");
    assert_int_equal(cores(f, 0xffff), 1);
}

static void a_version_1_quota_is_found_through_the_mounts(void **state) {
    fixture *f = *state;
    put_version_1(f);
    put(f, "cg/unified/other/cpu.max", "100000 100000\n");
    put(f, "cg/c pu/cpu.cfs_period_us", "100000\n");
    put(f, "cg/c pu/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(cores(f, 0xff), 8);
    put(f, "cg/c pu/cpu.cfs_quota_us", "300000\n");
    assert_int_equal(cores(f, 0xff), 3);
    assert_int_equal(cores(f, 0x3), 2);
}

static void page_cache_in_a_group_is_still_available(void **state) {
    fixture *f = *state;
    put(f, "proc/meminfo", "MemTotal: 9 kB\nMemFree: 1 kB\nMemAvailable:    8388608 kB\n");
    put_version_2(f, "0::/app\n");
    put(f, "sys/fs/cgroup/app/memory.max", "max\n");
    assert_int_equal(memory(f), 8 * GIB);
    put(f, "sys/fs/cgroup/app/memory.max", "10000\n");
    put(f, "sys/fs/cgroup/app/memory.current", "9000\n");
    put(f, "sys/fs/cgroup/app/memory.stat",
        "anon 1500\nfile 7500\nshmem 500\ninactive_file 4000\nactive_file 3000\n");
    assert_int_equal(memory(f), 8000);
    put(f, "sys/fs/cgroup/app/memory.high", "9000\n");
    assert_int_equal(memory(f), 7000);
    put(f, "sys/fs/cgroup/memory.max", "20000\n");
    put(f, "sys/fs/cgroup/memory.current", "20500\n");
    assert_int_equal(memory(f), 0);
}

static void a_version_1_memory_limit_counts_the_groups_below(void **state) {
    fixture *f = *state;
    put_version_1(f);
    put(f, "cg/memory/job/memory.limit_in_bytes", "9223372036854771712\n");
    assert_int_equal(memory(f), UINT64_MAX);
    put(f, "cg/memory/memory.limit_in_bytes", "10000\n");
    put(f, "cg/memory/memory.usage_in_bytes", "9000\n");
    put(f, "cg/memory/memory.stat",
        "inactive_file 1\nactive_file 2\ntotal_inactive_file 400\ntotal_active_file 300\n");
    assert_int_equal(memory(f), 1700);
}

/* The limits are real, and so high that a sanitizer's reservations still fit. */
static void the_processs_own_limits_bind(void **state) {
#ifdef TARE_EMULATED
    skip(); /* qemu ignores these two, which would bind it too */
#endif
    fixture *f = *state;
    const uint64_t limit = (uint64_t)1 << 50;
    const int resources[] = {RLIMIT_AS, RLIMIT_DATA};
    put(f, "proc/self/status", "VmSize:\t 1048576 kB\nVmData:\t 2097152 kB\n");
    for (size_t i = 0; i < TR_COUNT(resources); i++) {
        struct rlimit previous;
        assert_int_equal(getrlimit(resources[i], &previous), 0);
        assert_int_equal(setrlimit(resources[i], &(struct rlimit){limit, previous.rlim_max}), 0);
        uint64_t available = memory(f);
        assert_int_equal(setrlimit(resources[i], &previous), 0);
        assert_int_equal(available, limit - (i + 1) * GIB);
    }
}

static void long_lines_and_nonsense_are_passed_over(void **state) {
    fixture *f = *state;
    for (int width = 4050; width < 13000; width += width < 4100 ? 1 : 4000) {
        tr_buffer mounts = {.arena = &f->arena};
        assert_true(tr_buffer_format(&mounts, &f->err,
                                     "1 0 0:1 / / rw - overlay overlay lower=%0*d\n\n-\n"
                                     "2 1 0:2 / /cg rw - cgroup2 none rw",
                                     width, 0));
        put(f, "proc/self/mountinfo", mounts.data);
        put(f, "proc/self/cgroup", "0::/\n");
        put(f, "cg/cpu.max", "200000 100000");
        assert_int_equal(cores(f, 0xff), 2);
        put(f, "proc/self/cgroup", mounts.data);
        assert_int_equal(cores(f, 0xff), 8);
    }
    put(f, "sys/devices/cpu_atom/cpus", "x,9-2,,4-99999999999\n");
    assert_int_equal(cores(f, 0xff), 4);
}

static void the_real_mask_binds(void **state) {
    (void)state;
    cpu_set_t all, one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
    assert_in_range(tr_usable_cores(), 1, CPU_COUNT(&all));
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_int_equal(tr_usable_cores(), 1);
    assert_int_equal(sched_setaffinity(0, sizeof all, &all), 0);
}

static void usage_counts_each_descriptor(void **state) {
    (void)state;
    int opened[300]; /* more than one listing holds */
    tr_process_usage before = tr_process_usage_now();
    assert_true(before.private_bytes && before.shared_bytes && before.threads && before.mappings);
    for (size_t i = 0; i < TR_COUNT(opened); i++)
        opened[i] = open("/dev/null", O_RDONLY);
    assert_int_equal(tr_process_usage_now().descriptors, before.descriptors + TR_COUNT(opened));
    for (size_t i = 0; i < TR_COUNT(opened); i++)
        close(opened[i]);
    assert_int_equal(tr_process_usage_now().descriptors, before.descriptors);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_machine_that_says_nothing_has_the_cores_of_its_mask),
        TEST(processors_past_8192_are_passed_over),
        TEST(siblings_count_once),
        TEST(intels_efficiency_cores_count_only_alone),
        TEST(arms_little_cores_count_only_alone),
        TEST(the_tightest_quota_above_the_process_binds),
        TEST(a_version_1_quota_is_found_through_the_mounts),
        TEST(page_cache_in_a_group_is_still_available),
        TEST(a_version_1_memory_limit_counts_the_groups_below),
        TEST(the_processs_own_limits_bind),
        TEST(long_lines_and_nonsense_are_passed_over),
        TEST(the_real_mask_binds),
        TEST(usage_counts_each_descriptor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
