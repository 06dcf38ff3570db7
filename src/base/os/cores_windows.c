/* Counts the cores that are worth a thread, on Windows. Only the calling thread's processor group
 * counts, because before Windows 11 new threads stay in it. */
#include <limits.h>

#include "base/os/api_windows.h"
#include "base/system.h"

typedef SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX core_record;

/* A higher EfficiencyClass is a faster core. Older mingw headers have no name for the field. */
static int class_of(const PROCESSOR_RELATIONSHIP *core) {
    return ((const BYTE *)core)[1];
}

static int count_fastest(const char *records, DWORD size, GROUP_AFFINITY allowed) {
    int count = 0, fastest = 0;
    for (DWORD at = 0; at < size; at += ((const core_record *)(records + at))->Size) {
        const PROCESSOR_RELATIONSHIP *core = &((const core_record *)(records + at))->Processor;
        if (core->GroupMask[0].Group != allowed.Group || !(core->GroupMask[0].Mask & allowed.Mask))
            continue;
        if (class_of(core) > fastest) {
            fastest = class_of(core);
            count = 0;
        }
        count += class_of(core) == fastest;
    }
    return count;
}

static int cores_in_mask(void) {
    GROUP_AFFINITY allowed;
    DWORD_PTR process_mask, system_mask;
    if (!GetThreadGroupAffinity(GetCurrentThread(), &allowed))
        return 0;
    if (GetProcessAffinityMask(GetCurrentProcess(), &process_mask, &system_mask) && process_mask)
        allowed.Mask = process_mask; /* which is what new threads get */

    DWORD size = 0;
    GetLogicalProcessorInformationEx(RelationProcessorCore, NULL, &size);
    void *records = VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
    if (!records)
        return 0;
    bool found = GetLogicalProcessorInformationEx(RelationProcessorCore, records, &size);
    int count = found ? count_fastest(records, size, allowed) : 0;
    VirtualFree(records, 0, MEM_RELEASE);
    return count;
}

/* A job's cap is in ten-thousandths of the whole machine. */
static int cores_in_quota(void) {
    const DWORD capped = JOB_OBJECT_CPU_RATE_CONTROL_ENABLE | JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP;
    JOBOBJECT_CPU_RATE_CONTROL_INFORMATION job;
    if (!QueryInformationJobObject(NULL, JobObjectCpuRateControlInformation, &job, sizeof job,
                                   NULL) ||
        (job.ControlFlags & capped) != capped)
        return INT_MAX;
    return (int)(job.CpuRate * GetActiveProcessorCount(ALL_PROCESSOR_GROUPS) / 10000);
}

int tr_usable_cores(void) {
    int cores = cores_in_mask(), quota = cores_in_quota();
    return TR_MAX(TR_MIN(cores, quota), 1);
}
