/* A worker on Windows: its answers, its end, and its host's. */
#include <pthread.h>
#include <unistd.h>
#include <wchar.h>

#include "base/os/launch_windows.h"
#include "engine/fixture.h"
#include "engine/usage.h"
#include "support/allocator.h"
#include "support/temp_folder.h"

#define PATIENCE_MS 20000
#define STEP_ROWS 512

static recipe isolated(recipe from) {
    from.path = from.path ? from.path : SMALLEST_MODEL;
    from.isolate = TARE_ISOLATE_ON;
    return from;
}

static int64_t worker_id(rig *r) {
    tare_device cpu = TARE_DEVICE_INIT;
    assert_ok(r, tare_runtime_device(r->runtime, 0, &cpu, &r->err));
    return cpu.worker_process_id;
}

static HANDLE watch(int64_t id) {
    HANDLE process = OpenProcess(PROCESS_ALL_ACCESS, FALSE, (DWORD)id);
    assert_non_null(process);
    return process;
}

static void assert_ends_within(HANDLE process, DWORD timeout_ms) {
    assert_int_equal(WaitForSingleObject(process, timeout_ms), WAIT_OBJECT_0);
    CloseHandle(process);
}

static void every_job_gives_what_it_gives_in_the_host(void **state) {
    rig *r = *state, inside;
    open_rig(&inside, seeing(DENSE_GGUF));
    open_rig(r, isolated(seeing(DENSE_GGUF)));
    assert_true(worker_id(r) > 0);
    assert_jobs_agree(r, &inside);
    rig_close(&inside);
}

static void closing_or_sleeping_ends_the_worker_and_leaves_nothing(void **state) {
    rig *r = *state;
    tr_process_usage before = usage_with_threads(1);
    open_rig(r, isolated((recipe){.threads = 3}));
    uint64_t answer = digest_of(r, job_named("chat"));
    tr_process_usage theirs = tr_process_usage_of(worker_id(r));
    assert_true(theirs.threads >= 3 && theirs.private_bytes > 0);
    assert_int_equal(tr_process_usage_now().threads, before.threads);

    HANDLE worker = watch(worker_id(r));
    assert_ok(r, tare_model_sleep(r->model, &r->err));
    DWORD status;
    assert_true(GetExitCodeProcess(worker, &status));
    assert_int_equal(status, 0); /* so it was not killed */
    assert_ends_within(worker, 0);

    assert_int_equal(digest_of(r, job_named("chat")), answer);
    worker = watch(worker_id(r));
    rig_close(r);
    assert_ends_within(worker, 0);
    tr_process_usage after = tr_process_usage_now();
    assert_int_equal(after.descriptors, before.descriptors);
    assert_int_equal(after.mappings, before.mappings);
}

typedef struct long_step {
    rig rig;
    atomic_bool is_done;
    tare_status status;
} long_step;

/* Until one fails. */
static void *take_steps(void *argument) {
    long_step *step = argument;
    rig *r = &step->rig;
    tare_row rows[STEP_ROWS];
    write_rows(r, rows, STEP_ROWS);
    while ((step->status = tare_session_trim(r->session, 0, &r->err)) == TARE_OK &&
           (step->status = tare_step(r->model, rows, STEP_ROWS, &r->err)) == TARE_OK)
        continue;
    atomic_store(&step->is_done, true);
    return NULL;
}

static void end_step(rig *r, tare_status expected) {
    open_rig(r, isolated((recipe){.context_tokens = STEP_ROWS, .batch_rows = STEP_ROWS}));
    uint64_t answer = digest_of(r, job_named("chat"));
    int64_t id = worker_id(r);
    HANDLE worker = watch(id);
    long_step step = {.rig = *r};
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, take_steps, &step), 0);
    while (usleep(20000), !atomic_load(&step.is_done)) {
        if (expected == TARE_CANCELLED)
            tare_session_cancel(r->session);
        else
            TerminateProcess(worker, 1);
    }
    pthread_join(thread, NULL);
    CloseHandle(worker);
    assert_int_equal(step.status, expected);
    assert_int_equal(digest_of(r, job_named("chat")), answer);
    assert_int_equal(worker_id(r) == id, expected == TARE_CANCELLED);
}

static void a_cancel_reaches_a_step_in_the_worker(void **state) {
    end_step(*state, TARE_CANCELLED);
}

static void a_worker_killed_during_a_step_is_one_error(void **state) {
    end_step(*state, TARE_ERROR_DEVICE);
}

static bool open_and_step(const tare_allocator *allocator, void *context, tare_error *err) {
    rig *r = context;
    bool ok = rig_open(r, isolated((recipe){.allocator = allocator, .threads = 1})) == TARE_OK &&
              tare_step(r->model, &(tare_row){.session = r->session}, 1, &r->err) == TARE_OK;
    *err = r->err;
    rig_close(r);
    return ok;
}

static void any_allocation_may_fail(void **state) {
    uint64_t handles = tr_process_usage_now().descriptors;
    sweep_failed_allocations(open_and_step, *state);
    assert_int_equal(tr_process_usage_now().descriptors, handles);
}

static void assert_refused(rig *r, const char *path, const char *reason) {
    assert_fails(r, rig_open(r, isolated((recipe){.worker_path = path})), TARE_ERROR_SYSTEM);
    if (!strstr(r->err.message, path) || !strstr(r->err.message, reason))
        fail_msg("'%s' does not mention '%s'", r->err.message, reason);
    rig_close(r);
}

static void a_missing_or_wrong_worker_is_named(void **state) {
    temp_folder folder;
    temp_folder_open(&folder);
    assert_refused(*state, temp_folder_path(&folder, "missing.exe"), "no such file");
    temp_folder_close(&folder);
    char self[TEMP_PATH_BYTES];
    assert_true(GetModuleFileNameA(NULL, self, sizeof self));
    assert_refused(*state, self, "did not answer");
}

/* Writes its worker's id, and waits to be killed. */
static int play_host(void) {
    rig r = {0};
    open_rig(&r, isolated((recipe){0}));
    int64_t id = worker_id(&r);
    WriteFile(GetStdHandle(STD_OUTPUT_HANDLE), &id, sizeof id, &(DWORD){0}, NULL);
    Sleep(PATIENCE_MS);
    return 1;
}

static void a_worker_ends_with_a_host_that_is_killed(void **state) {
    (void)state;
    wchar_t self[TEMP_PATH_BYTES], command[] = L"host";
    HANDLE reader, writer;
    assert_true(GetModuleFileNameW(NULL, self, TEMP_PATH_BYTES));
    assert_true(CreatePipe(&reader, &writer, NULL, 0));
    HANDLE host = tr_launch(self, command, (HANDLE[]){reader, writer, NULL}, DETACHED_PROCESS);
    CloseHandle(writer);
    int64_t id = 0;
    assert_true(host && ReadFile(reader, &id, sizeof id, &(DWORD){0}, NULL));
    CloseHandle(reader);
    HANDLE worker = watch(id);
    TerminateProcess(host, 1);
    assert_ends_within(host, PATIENCE_MS);
    assert_ends_within(worker, PATIENCE_MS);
}

int main(int argc, char **argv) {
    if (argc && strcmp(argv[0], "host") == 0)
        return play_host();
    if (argc && strcmp(argv[0], "tare-worker") == 0)
        return 0; /* as the wrong worker */
    const struct CMUnitTest tests[] = {
        TEST(every_job_gives_what_it_gives_in_the_host),
        TEST(closing_or_sleeping_ends_the_worker_and_leaves_nothing),
        TEST(a_cancel_reaches_a_step_in_the_worker),
        TEST(a_worker_killed_during_a_step_is_one_error),
        TEST(any_allocation_may_fail),
        TEST(a_missing_or_wrong_worker_is_named),
        TEST(a_worker_ends_with_a_host_that_is_killed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
