/* What Windows says of this process and its memory. */
#define _CRT_RAND_S
#include "base/system.h"

#include <stdlib.h>

#include "base/os/api_windows.h"

/* These need windows.h first. */
#include <psapi.h>
#include <tlhelp32.h>

uint64_t tr_total_memory(void) {
    MEMORYSTATUSEX status = {.dwLength = sizeof status};
    return GlobalMemoryStatusEx(&status) ? status.ullTotalPhys : 0;
}

bool tr_system_has_gpu(tr_gpu_maker maker) {
    (void)maker;
    return true; /* each library comes only with a GPU's driver */
}

uint64_t tr_process_id(void) {
    return GetCurrentProcessId();
}

uint64_t tr_random_seed(void) {
    unsigned high, low;
    if (rand_s(&high) == 0 && rand_s(&low) == 0)
        return (uint64_t)high << 32 | low;
    return tr_clock_ns() ^ tr_process_id() << 40;
}

static PROCESS_MEMORY_COUNTERS_EX memory_counters(void) {
    PROCESS_MEMORY_COUNTERS_EX counters = {0};
    GetProcessMemoryInfo(GetCurrentProcess(), (PROCESS_MEMORY_COUNTERS *)&counters,
                         sizeof counters);
    return counters;
}

static uint64_t left_of(uint64_t limit, uint64_t used) {
    return limit > used ? limit - used : 0;
}

static uint64_t left_in_job(void) {
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION job;
    if (!QueryInformationJobObject(NULL, JobObjectExtendedLimitInformation, &job, sizeof job, NULL))
        return UINT64_MAX;
    uint64_t limit = UINT64_MAX;
    if (job.BasicLimitInformation.LimitFlags & JOB_OBJECT_LIMIT_PROCESS_MEMORY)
        limit = job.ProcessMemoryLimit;
    if (job.BasicLimitInformation.LimitFlags & JOB_OBJECT_LIMIT_JOB_MEMORY)
        limit = TR_MIN(limit, job.JobMemoryLimit);
    return limit == UINT64_MAX ? limit : left_of(limit, memory_counters().PrivateUsage);
}

/* Windows does not overcommit, so what is left to commit is a limit too. */
uint64_t tr_available_memory(void) {
    uint64_t least = left_in_job();
    MEMORYSTATUSEX status = {.dwLength = sizeof status};
    if (GlobalMemoryStatusEx(&status))
        least = TR_MIN(least, TR_MIN(status.ullAvailPhys, status.ullAvailPageFile));
    return least;
}

static uint64_t count_threads(void) {
    HANDLE snapshot = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
    if (snapshot == INVALID_HANDLE_VALUE)
        return 0;
    uint64_t count = 0;
    THREADENTRY32 entry = {.dwSize = sizeof entry};
    for (BOOL more = Thread32First(snapshot, &entry); more; more = Thread32Next(snapshot, &entry))
        count += entry.th32OwnerProcessID == GetCurrentProcessId();
    CloseHandle(snapshot);
    return count;
}

static uint64_t count_mappings(void) {
    uint64_t count = 0;
    MEMORY_BASIC_INFORMATION region;
    for (uintptr_t at = 0; VirtualQuery((void *)at, &region, sizeof region);
         at += region.RegionSize)
        count += region.State != MEM_FREE && region.BaseAddress == region.AllocationBase;
    return count;
}

/* Windows counts private memory once it is committed, resident or not, so the shared figure is a
 * lower bound. */
tr_process_usage tr_process_usage_now(void) {
    PROCESS_MEMORY_COUNTERS_EX memory = memory_counters();
    DWORD handles = 0;
    GetProcessHandleCount(GetCurrentProcess(), &handles);
    return (tr_process_usage){.private_bytes = memory.PrivateUsage,
                              .shared_bytes = left_of(memory.WorkingSetSize, memory.PrivateUsage),
                              .threads = count_threads(),
                              .descriptors = handles,
                              .mappings = count_mappings()};
}
