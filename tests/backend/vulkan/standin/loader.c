/* The way in: finding functions, and instances. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#include "standin.h"

#define AS_NAME(name) #name,
#define AS_OWN(name) (PFN_vkVoidFunction)(name),
#define FIND_REAL(name)                                                                            \
    if (!real.name)                                                                                \
        real.name = (PFN_##name)real_finder(instance, #name);

struct real_functions real;
const char *const function_names[] = {FUNCTIONS(AS_NAME)};

static const PFN_vkVoidFunction own_functions[] = {FUNCTIONS(AS_OWN)};
static PFN_vkGetInstanceProcAddr real_finder;
static pthread_mutex_t finding = PTHREAD_MUTEX_INITIALIZER;

void complain(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("stand-in: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\n", stderr);
    va_end(arguments);
    abort();
}

void *copy_of(const void *from, size_t size) {
    void *copy = calloc(1, size + 1);
    if (!copy)
        complain("out of memory");
    return from ? memcpy(copy, from, size) : copy;
}

void *find_in_chain(const void *chain, VkStructureType type) {
    VkBaseOutStructure *link = (VkBaseOutStructure *)chain;
    while (link && link->sType != type)
        link = link->pNext;
    return link;
}

/* The real loader's functions dispatch on their first argument, so one table serves everything. */
static void find_real_functions(VkInstance instance) {
    pthread_mutex_lock(&finding);
    if (!real_finder) {
        void *library = dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
        void *symbol = library ? dlsym(library, "vkGetInstanceProcAddr") : NULL;
        if (!symbol)
            complain("%s", dlerror());
        memcpy(&real_finder, &symbol, sizeof symbol);
    }
    FUNCTIONS(FIND_REAL)
    pthread_mutex_unlock(&finding);
}

static PFN_vkVoidFunction own_function(const char *name) {
    for (size_t i = 0; i < FUNCTION_COUNT; i++)
        if (strcmp(name, function_names[i]) == 0)
            return own_functions[i];
    complain("%s would go uncounted; add it to FUNCTIONS", name);
}

EXPORTED PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name) {
    find_real_functions(NULL);
    return real_finder(instance, name) ? own_function(name) : NULL;
}

PFN_vkVoidFunction vkGetDeviceProcAddr(VkDevice device, const char *name) {
    ENTER(vkGetDeviceProcAddr);
    return real.vkGetDeviceProcAddr(device, name) ? own_function(name) : NULL;
}

VkResult vkEnumerateInstanceVersion(uint32_t *version) {
    ENTER_OR_FAIL(vkEnumerateInstanceVersion);
    return real.vkEnumerateInstanceVersion(version);
}

VkResult vkEnumerateInstanceExtensionProperties(const char *layer, uint32_t *count,
                                                VkExtensionProperties *out) {
    ENTER_OR_FAIL(vkEnumerateInstanceExtensionProperties);
    return real.vkEnumerateInstanceExtensionProperties(layer, count, out);
}

VkResult vkCreateInstance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *host,
                          VkInstance *out) {
    ENTER_OR_FAIL(vkCreateInstance);
    VkResult result = real.vkCreateInstance(info, host, out);
    if (result == VK_SUCCESS) {
        find_real_functions(*out);
        find_gpus(*out, object_add(KIND_VkInstance, *out, NULL, sizeof(instance_state)));
    }
    return result;
}

void vkDestroyInstance(VkInstance instance, const VkAllocationCallbacks *host) {
    ENTER(vkDestroyInstance);
    object_remove(KIND_VkInstance, instance);
    real.vkDestroyInstance(instance, host);
    write_report();
}
