/* The stand-in's functions, for a test that plays another user of the driver. */
#ifndef TESTS_BACKEND_CUDA_HOST_H
#define TESTS_BACKEND_CUDA_HOST_H

#include "backend/cuda/api.h"
#include "backend/cuda/standin/controls.h"
#include "backend/cuda/standin/forms.h"
#include "backend/vulkan/fixture.h"

#define GET_FROM_CUDA(name, hip_name, version, ...)                                                \
    get("cu" #name, (void **)&api.name, version, 0, NULL);
#define GET_FROM_HIP(name, hip_name, ...) find_in_standin("hip" #hip_name, &api.name);

static inline tr_cu_api cuda_api(void) {
    int (*get)(const char *, void **, int, uint64_t, int *);
    tr_cu_api api = {0};
    find_in_standin("cuGetProcAddress_v2", &get);
    SHARED_FORMS(GET_FROM_CUDA)
    CUDA_FORMS(GET_FROM_CUDA)
    if (!api.CtxCreate || !api.CtxDestroy)
        abort();
    return api;
}

static inline tr_cu_api hip_api(void) {
    tr_cu_api api = {0};
    SHARED_FORMS(GET_FROM_HIP)
    HIP_FORMS(GET_FROM_HIP)
    return api;
}

#endif
