#include <dlfcn.h>
#include <string.h>

#include "base/error.h"
#include "base/library.h"

tr_library *tr_library_open(const char *name, tare_error *err) {
    tr_library *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (library)
        return library;
    const char *cause = dlerror(); /* NOLINT(concurrency-mt-unsafe): it is the thread's own */
    tr_error_set(err, TARE_ERROR_DEVICE, "cannot open %s", cause ? cause : name);
    dlerror(); /* NOLINT(concurrency-mt-unsafe): this frees the text */
    return NULL;
}

tr_function *tr_library_function(tr_library *library, const char *name) {
    void *address = dlsym(library, name);
    tr_function *function; /* ISO C has no cast for this */
    memcpy(&function, &address, sizeof function);
    return function;
}

void tr_library_close(tr_library *library) {
    dlclose(library);
}
