/* The list of live objects, and those of which it needs to know nothing else. */
#include <pthread.h>
#include <stddef.h>

#include "standin.h"

#define AS_NAME(name) #name,

typedef struct object {
    struct object *next;
    kind type;
    const void *handle, *owner;
    max_align_t extra[];
} object;

const char *const kind_names[] = {KINDS(AS_NAME)};
_Atomic uint64_t live_objects[KIND_COUNT];

static object *newest;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void *object_add(kind type, const void *handle, const void *owner, size_t extra_bytes) {
    object *added = copy_of(NULL, sizeof *added + extra_bytes);
    pthread_mutex_lock(&lock);
    *added = (object){newest, type, handle, owner};
    newest = added;
    live_objects[type]++;
    pthread_mutex_unlock(&lock);
    return added->extra;
}

static object **link_to(kind type, const void *handle) {
    for (object **link = &newest; *link; link = &(*link)->next)
        if ((*link)->type == type && (*link)->handle == handle)
            return link;
    complain("%p is not a live %s", handle, kind_names[type]);
}

void *object_find(kind type, const void *handle) {
    pthread_mutex_lock(&lock);
    object *found = *link_to(type, handle);
    pthread_mutex_unlock(&lock);
    return found->extra;
}

static void unlink_object(object **link) {
    object *removed = *link;
    *link = removed->next;
    live_objects[removed->type]--;
    free(removed);
}

void object_remove(kind type, const void *handle) {
    if (!handle)
        return;
    pthread_mutex_lock(&lock);
    for (const object *other = newest; other; other = other->next)
        if (other->owner == handle)
            complain("a %s was destroyed before its %s", kind_names[type], kind_names[other->type]);
    unlink_object(link_to(type, handle));
    pthread_mutex_unlock(&lock);
}

void objects_remove_owned(const void *owner) {
    pthread_mutex_lock(&lock);
    for (object **link = &newest; owner && *link;) {
        if ((*link)->owner == owner)
            unlink_object(link);
        else
            link = &(*link)->next;
    }
    pthread_mutex_unlock(&lock);
}

VkResult vkCreateFence(VkDevice device, const VkFenceCreateInfo *info,
                       const VkAllocationCallbacks *host, VkFence *out) {
    ENTER_OR_FAIL(vkCreateFence);
    VkResult result = real.vkCreateFence(device, info, host, out);
    if (result == VK_SUCCESS)
        object_add(KIND_VkFence, *out, device, 0);
    return result;
}

void vkDestroyFence(VkDevice device, VkFence fence, const VkAllocationCallbacks *host) {
    ENTER(vkDestroyFence);
    object_remove(KIND_VkFence, fence);
    real.vkDestroyFence(device, fence, host);
}

VkResult vkResetFences(VkDevice device, uint32_t count, const VkFence *fences) {
    ENTER_OR_FAIL(vkResetFences);
    return real.vkResetFences(device, count, fences);
}

VkResult vkCreateSemaphore(VkDevice device, const VkSemaphoreCreateInfo *info,
                           const VkAllocationCallbacks *host, VkSemaphore *out) {
    ENTER_OR_FAIL(vkCreateSemaphore);
    VkResult result = real.vkCreateSemaphore(device, info, host, out);
    if (result == VK_SUCCESS)
        object_add(KIND_VkSemaphore, *out, device, 0);
    return result;
}

void vkDestroySemaphore(VkDevice device, VkSemaphore semaphore, const VkAllocationCallbacks *host) {
    ENTER(vkDestroySemaphore);
    object_remove(KIND_VkSemaphore, semaphore);
    real.vkDestroySemaphore(device, semaphore, host);
}
