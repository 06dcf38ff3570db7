/* Stands in for the Vulkan back end in a build that lacks what it needs. */
#include "backend/backend.h"
#include "base/error.h"

static tr_driver *refuse(tr_account *account, const char *library, tare_error *err) {
    (void)account, (void)library;
    tr_error_set(err, TARE_ERROR_DEVICE,
                 "this build of tare lacks it; building it takes glslc and the Vulkan headers");
    return NULL;
}

const tr_backend *tr_vulkan_backend(void) {
    static const tr_backend table = {.name = "vulkan", .open_driver = refuse};
    return &table;
}
