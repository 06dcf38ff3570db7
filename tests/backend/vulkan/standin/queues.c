/* Devices, their queues, and waiting. A wait that is to fail first lets the work finish, since its
 * caller has no other way to learn when memory may be freed. */
#include <pthread.h>

#include "standin.h"

#define MAX_ITEMS 32

/* One VkSubmitInfo, held back. */
typedef struct submission {
    struct submission *next;
    const queue *on;
    VkFence fence;
    bool is_wanted;
    VkSubmitInfo info;
    VkSemaphore waits[MAX_ITEMS], signals[MAX_ITEMS];
    VkPipelineStageFlags stages[MAX_ITEMS];
    VkCommandBuffer commands[MAX_ITEMS];
} submission;

/* Guards `held` and `is_lost`, and the real queue that two families may share. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

uint32_t real_family(const gpu *g, uint32_t family) {
    return settings.transfer_queue && family == g->transfer_family ? 0 : family;
}

/* ---- Devices ---- */

VkResult vkCreateDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo *info,
                        const VkAllocationCallbacks *host, VkDevice *out) {
    ENTER_OR_FAIL(vkCreateDevice);
    gpu *g = (gpu *)physical;
    refuse_hidden_features(info);
    if (info->queueCreateInfoCount > MAX_ITEMS || info->enabledExtensionCount > MAX_ITEMS)
        complain("too many queues or extensions");
    VkDeviceQueueCreateInfo queues[MAX_ITEMS];
    const char *extensions[MAX_ITEMS];
    VkDeviceCreateInfo plain = *info;
    plain.pQueueCreateInfos = queues;
    plain.ppEnabledExtensionNames = extensions;
    plain.queueCreateInfoCount = plain.enabledExtensionCount = 0;
    for (uint32_t i = 0; i < info->queueCreateInfoCount; i++) {
        uint32_t family = info->pQueueCreateInfos[i].queueFamilyIndex;
        if (real_family(g, family) == family)
            queues[plain.queueCreateInfoCount++] = info->pQueueCreateInfos[i];
    }
    for (uint32_t i = 0; i < info->enabledExtensionCount; i++) {
        const char *name = info->ppEnabledExtensionNames[i];
        if (strcmp(name, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME) != 0 || really_offers(g, name))
            extensions[plain.enabledExtensionCount++] = name;
    }
    VkResult result = real.vkCreateDevice(g->real, &plain, host, out);
    if (result != VK_SUCCESS)
        return result;
    device_state *state = object_add(KIND_VkDevice, *out, g->instance, sizeof *state);
    state->handle = *out;
    state->gpu = g;
    for (uint32_t i = 0; i < info->queueCreateInfoCount; i++) {
        uint32_t family = info->pQueueCreateInfos[i].queueFamilyIndex;
        state->queues[family] = (queue){state, NULL, family};
        real.vkGetDeviceQueue(*out, real_family(g, family), 0, &state->queues[family].real);
    }
    return result;
}

void vkDestroyDevice(VkDevice device, const VkAllocationCallbacks *host) {
    ENTER(vkDestroyDevice);
    if (device && ((device_state *)object_find(KIND_VkDevice, device))->held)
        complain("a device was destroyed with work that nobody had waited for");
    object_remove(KIND_VkDevice, device);
    real.vkDestroyDevice(device, host);
}

void vkGetDeviceQueue(VkDevice device, uint32_t family, uint32_t index, VkQueue *out) {
    ENTER(vkGetDeviceQueue);
    device_state *state = object_find(KIND_VkDevice, device);
    if (index > 0 || family >= MAX_FAMILIES || !state->queues[family].real)
        complain("there is no queue %u of family %u", index, family);
    *out = (VkQueue)&state->queues[family];
}

/* ---- Running late ---- */

static const void *keep(void *to, const void *from, uint32_t count, size_t size) {
    if (count > MAX_ITEMS)
        complain("a submission is too long to hold back");
    return count ? memcpy(to, from, count * size) : NULL;
}

static void hold(const queue *on, const VkSubmitInfo *info, VkFence fence) {
    submission *s = copy_of(NULL, sizeof *s), **end = &on->device->held;
    *s = (submission){NULL, on, fence, .info = *info};
    s->info.pWaitSemaphores =
        keep(s->waits, info->pWaitSemaphores, info->waitSemaphoreCount, sizeof(VkSemaphore));
    s->info.pWaitDstStageMask =
        keep(s->stages, info->pWaitDstStageMask, info->waitSemaphoreCount, sizeof *s->stages);
    s->info.pCommandBuffers =
        keep(s->commands, info->pCommandBuffers, info->commandBufferCount, sizeof(VkCommandBuffer));
    s->info.pSignalSemaphores =
        keep(s->signals, info->pSignalSemaphores, info->signalSemaphoreCount, sizeof(VkSemaphore));
    while (*end)
        end = &(*end)->next;
    *end = s;
}

static bool must_precede(const submission *earlier, const submission *later) {
    for (uint32_t i = 0; i < earlier->info.signalSemaphoreCount; i++)
        for (uint32_t j = 0; j < later->info.waitSemaphoreCount; j++)
            if (earlier->signals[i] == later->waits[j])
                return true;
    return earlier->on == later->on;
}

/* Marks a held submission, and those that it depends on. */
static void want(const device_state *state, submission *s) {
    s->is_wanted = true;
    for (submission *earlier = state->held; earlier && earlier != s; earlier = earlier->next)
        if (!earlier->is_wanted && must_precede(earlier, s))
            want(state, earlier);
}

/* Runs what is on a queue or has a fence, or with neither everything, and what must precede it. */
static void release_for(device_state *state, const queue *on, VkFence fence) {
    for (submission *s = state->held; s; s = s->next)
        if (fence ? s->fence == fence : !on || s->on == on)
            want(state, s);
    for (submission **link = &state->held, *s; (s = *link);) {
        if (!s->is_wanted) {
            link = &s->next;
            continue;
        }
        if (real.vkQueueSubmit(s->on->real, 1, &s->info, s->fence) != VK_SUCCESS)
            complain("the driver refused a submission");
        *link = s->next;
        free(s);
    }
}

/* ---- Submitting and waiting ---- */

VkResult vkQueueSubmit(VkQueue handle, uint32_t count, const VkSubmitInfo *infos, VkFence fence) {
    ENTER_OR_FAIL(vkQueueSubmit);
    const queue *on = (queue *)handle;
    for (uint32_t i = 0; i < count; i++)
        for (uint32_t j = 0; j < infos[i].commandBufferCount; j++)
            if (family_of(infos[i].pCommandBuffers[j]) != on->family)
                complain("commands were submitted to another family's queue");
    counts.transfer_submissions += real_family(on->device->gpu, on->family) != on->family;

    pthread_mutex_lock(&lock);
    if (settings.lose && counts.calls[CALL_vkQueueSubmit] >= settings.lose) {
        settings.lose = 0;
        on->device->is_lost = true;
        counts.failures++;
    }
    VkResult result = on->device->is_lost ? VK_ERROR_DEVICE_LOST : VK_SUCCESS;
    if (result == VK_SUCCESS && settings.late && count > 0) {
        for (uint32_t i = 0; i < count; i++)
            hold(on, &infos[i], i + 1 == count ? fence : VK_NULL_HANDLE);
    } else if (result == VK_SUCCESS) {
        release_for(on->device, on, VK_NULL_HANDLE);
        result = real.vkQueueSubmit(on->real, count, infos, fence);
    }
    pthread_mutex_unlock(&lock);
    return result;
}

/* Waits for one queue, or with NULL for all. */
static VkResult drain(device_state *state, const queue *on) {
    pthread_mutex_lock(&lock);
    release_for(state, on, VK_NULL_HANDLE);
    VkResult result = on ? real.vkQueueWaitIdle(on->real) : real.vkDeviceWaitIdle(state->handle);
    result = state->is_lost ? VK_ERROR_DEVICE_LOST : result;
    pthread_mutex_unlock(&lock);
    return result;
}

static VkResult unless(VkResult fault, VkResult result) {
    return fault != VK_SUCCESS ? fault : result;
}

VkResult vkQueueWaitIdle(VkQueue handle) {
    const queue *on = (queue *)handle;
    return unless(fault_in(CALL_vkQueueWaitIdle), drain(on->device, on));
}

VkResult vkDeviceWaitIdle(VkDevice device) {
    return unless(fault_in(CALL_vkDeviceWaitIdle), drain(object_find(KIND_VkDevice, device), NULL));
}

/* Gives the result of a wait that fails, or VK_SUCCESS if the real one is to go ahead. */
static VkResult begin_wait(function called, VkDevice device, uint32_t count,
                           const VkFence *fences) {
    VkResult fault = fault_in(called);
    device_state *state = object_find(KIND_VkDevice, device);
    pthread_mutex_lock(&lock);
    for (uint32_t i = 0; i < count; i++)
        release_for(state, NULL, fences[i]);
    bool fails = state->is_lost || fault != VK_SUCCESS;
    pthread_mutex_unlock(&lock);
    return fails ? unless(fault, drain(state, NULL)) : VK_SUCCESS;
}

VkResult vkWaitForFences(VkDevice device, uint32_t count, const VkFence *fences, VkBool32 all,
                         uint64_t timeout_ns) {
    VkResult fault = begin_wait(CALL_vkWaitForFences, device, count, fences);
    return fault != VK_SUCCESS ? fault
                               : real.vkWaitForFences(device, count, fences, all, timeout_ns);
}

VkResult vkGetFenceStatus(VkDevice device, VkFence fence) {
    VkResult fault = begin_wait(CALL_vkGetFenceStatus, device, 1, &fence);
    return fault != VK_SUCCESS ? fault : real.vkGetFenceStatus(device, fence);
}
