/* What the tests of isolation share. */
#ifndef TESTS_BACKEND_WORKER_FIXTURE_H
#define TESTS_BACKEND_WORKER_FIXTURE_H

#include <errno.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/fixture.h"
#include "engine/usage.h"
#ifdef __APPLE__
#include "support/regions_macos.h"
#endif

#define PATIENCE_MS 20000

static inline recipe isolated(recipe from) {
    from.path = from.path ? from.path : SMALLEST_MODEL;
    from.threads = from.threads ? from.threads : 2;
    from.context_tokens = from.context_tokens ? from.context_tokens : 128;
    from.isolate = TARE_ISOLATE_ON;
    return from;
}

static inline recipe in_process(recipe from) {
    from.isolate = TARE_ISOLATE_OFF;
    return from;
}

static inline tare_status chat(rig *r) {
    r->digest = 0;
    return job_named("chat")->run(r);
}

static inline uint64_t answer_to_chat(rig *r) {
    return digest_of(r, job_named("chat"));
}

/* The CPU's is number 0. Gives 0 if none runs. */
static inline pid_t worker_at(rig *r, size_t index) {
    tare_device device = TARE_DEVICE_INIT;
    assert_ok(r, tare_runtime_device(r->runtime, index, &device, &r->err));
    return (pid_t)device.worker_process_id;
}

/* Returns once it has died or stopped, and leaves it for the library to reap. */
static inline void signal_worker(pid_t worker, int number) {
    siginfo_t info;
    assert_true(worker > 0);
    assert_int_equal(kill(worker, number), 0);
    int state = number == SIGSTOP ? WSTOPPED : WEXITED;
    assert_int_equal(waitid(P_PID, (id_t)worker, &info, state | WNOWAIT), 0);
}

/* Living or not yet reaped. */
static inline bool has_children(void) {
    siginfo_t info;
    return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0 || errno != ECHILD;
}

#define MAP_LINE_BYTES 2048

/* Whether a line of the process's map has this text. That line is left in `line`. */
static inline bool find_mapping(pid_t process, const char *text, char line[MAP_LINE_BYTES]) {
#ifdef __APPLE__
    struct proc_regionwithpathinfo region = {.prp_prinfo = {0}};
    bool found = next_region(process, text, &region);
    snprintf(line, MAP_LINE_BYTES, "- %s %llu %s",
             region.prp_prinfo.pri_protection == VM_PROT_READ ? "r--" : "other",
             region.prp_vip.vip_vi.vi_stat.vst_ino, region.prp_vip.vip_path);
#else
    snprintf(line, MAP_LINE_BYTES, "/proc/%d/maps", (int)process);
    FILE *file = fopen(line, "r");
    assert_non_null(file);
    bool found = false;
    while (!found && fgets(line, MAP_LINE_BYTES, file))
        found = strstr(line, text) != NULL;
    fclose(file);
#endif
    return found;
}

static inline bool maps(pid_t process, const char *text) {
    char line[MAP_LINE_BYTES];
    return find_mapping(process, text, line);
}

#ifdef __APPLE__
#define SEES_PARCELS false /* memory from shm_open has no path in a map */
#else
#define SEES_PARCELS true
#endif

/* Whether this process maps memory that it shares with a worker. */
static inline bool maps_a_parcel(void) {
    return maps(getpid(), "memfd:tare");
}

static inline void assert_said(const rig *r, const char *part) {
    if (!strstr(r->err.message, part))
        fail_msg("'%s' does not mention '%s'", r->err.message, part);
}

static uint64_t starting_descriptors;

static inline int make_rig_and_count(void **state) {
    starting_descriptors = tr_process_usage_now().descriptors;
    return make_rig(state);
}

/* Every test ends by showing that nothing is left. */
static inline int free_rig_and_look(void **state) {
    free_rig(state);
    const char *left = has_children()                                               ? "a process"
                       : tr_process_usage_now().descriptors != starting_descriptors ? "a descriptor"
                       : SEES_PARCELS && maps_a_parcel()                            ? "a parcel"
                                                                                    : NULL;
    if (left)
        print_error("%s was left\n", left);
    return left != NULL;
}

#define WORKER_TEST(name)                                                                          \
    cmocka_unit_test_setup_teardown(name, make_rig_and_count, free_rig_and_look)

static inline void begin_tests(void) {
    alarm(600);                                   /* a deadlock must fail */
    setenv("TSAN_OPTIONS", "halt_on_error=1", 0); /* and so must a race in a worker */
}

#endif
