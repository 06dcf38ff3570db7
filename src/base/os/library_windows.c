#include <string.h>

#include "base/error.h"
#include "base/library.h"
#include "base/os/api_windows.h"

#define PATH_UNITS 4096

/* The current folder is never searched: it may be anyone's. */
tr_library *tr_library_open(const char *name, tare_error *err) {
    wchar_t given[PATH_UNITS], full[PATH_UNITS];
    bool is_path = strpbrk(name, "/\\") != NULL;
    HMODULE module = NULL;
    if (MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, name, -1, given, PATH_UNITS) &&
        (!is_path || GetFullPathNameW(given, PATH_UNITS, full, NULL) - 1 < PATH_UNITS - 1))
        module = LoadLibraryExW(is_path ? full : given, NULL,
                                LOAD_LIBRARY_SEARCH_DEFAULT_DIRS |
                                    (is_path ? LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR : 0));
    if (!module)
        tr_error_set(err, TARE_ERROR_DEVICE, "cannot open %s: Windows error %lu", name,
                     GetLastError());
    return (tr_library *)module;
}

tr_function *tr_library_function(tr_library *library, const char *name) {
    return (tr_function *)GetProcAddress((HMODULE)library, name);
}

void tr_library_close(tr_library *library) {
    FreeLibrary((HMODULE)library);
}
