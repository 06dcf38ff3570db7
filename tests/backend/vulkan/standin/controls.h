/* A stand-in for the Vulkan loader, which tests give tare as its `library_path`. It forwards to
 * libvulkan.so.1, and on the way counts, fails, and dresses lavapipe up as other devices. A call
 * that breaks what it has reported prints "stand-in: ..." and aborts.
 *
 * Settings are words such as "kind=discrete heap=64M reverse", from standin_set or at first from
 * the variable TARE_STANDIN. A word alone means 1, 0 turns a number off, and + joins a list.
 *
 * What the device seems to be. Change these only while no instance is open, but for `budget`.
 *   kind=K+...       a device for each of software, integrated, discrete. Each has memory that
 *                    cannot be mapped, and all but an integrated one a second heap for the host
 *   heap=B+...       each one's memory; B may end in K, M or G
 *   budget=B         what VK_EXT_memory_budget allows, if not the whole heap
 *   hide=NAME+...    extensions, features by their member's name, and subgroupArithmetic
 *   api_minor=N      Vulkan 1.N
 *   driver_id=N      a VkDriverId
 *   workgroups=N     limits: on each axis of a dispatch,
 *   allocation=B     on one allocation,
 *   allocations=N    and on their number
 *   transfer_queue   one more queue family, which can only copy
 *
 * Faults. N counts from when it is set.
 *   fail=N           the Nth call that gives a VkResult runs out of memory,
 *   keep_failing     and so do all after it
 *   lose=N           the Nth submission loses its device
 *   cap=B            a device's own memory runs out above this
 *   residue=B        the first heap's usage keeps this for every device ever destroyed
 *   refuse_imports   of host memory
 *   broken=WHAT      dispatches do nothing if their shader uses: subgroups, integer_dot, matrices,
 *                    or anything, which also spares the driver all compiling
 *   refuse_broken    such shaders fail to compile instead
 *
 * What a GPU may do and lavapipe does not. Validation cannot see through device addresses, so these
 * turn a missing barrier, wait or initial value into a wrong answer.
 *   reverse          the dispatches and copies between two barriers run last to first
 *   drop_barriers    as if there were none, to show that `reverse` can fail; copies keep their
 *                    places among the dispatches, which would otherwise read wild addresses
 *   late             a submission runs only when something waits for it
 *   poison           new memory is full of NaN
 *
 * Files.
 *   report=PATH      every count, as JSON, written as each instance is destroyed
 *   dump=PATH        each pipeline, appended as a standin_pipeline */
#ifndef TESTS_STANDIN_CONTROLS_H
#define TESTS_STANDIN_CONTROLS_H

#include <stdint.h>

/* Changes the settings named. The word "reset" clears all, and the counts of calls. */
typedef void standin_set_fn(const char *words);

/* Calls: "vkQueueSubmit" and the like, "calls", "results" (those that give one), "failures" (that
 * were made up), "transfer_submissions". Live objects: "VkBuffer" and the like, "objects".
 * Live memory: "device_bytes", "host_bytes", "imported_bytes", "peak_device_bytes". */
typedef uint64_t standin_count_fn(const char *name);

/* The function that was first made to fail since `fail` was set, or "". */
typedef const char *standin_failed_fn(void);

/* Followed by the map entries, the constants and the code. */
typedef struct standin_pipeline {
    uint32_t flags, subgroup_size; /* of its stage; 0: any size */
    uint32_t push_bytes, entry_count, constant_bytes, code_bytes;
} standin_pipeline;

#endif
