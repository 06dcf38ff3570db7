/* Every live object, and who owns it. */
#include "standin.h"

#define AS_NAME(name) #name,
const char *const kind_names[KIND_COUNT] = {KINDS(AS_NAME)};

object *objects;

object *object_add(kind type) {
    static handle last = 0x1000; /* past HIP's contexts */
    object *added = resized(NULL, sizeof *added);
    *added = (object){objects, type, .handle = ++last};
    if (type != KIND_contexts && type != KIND_graphs && type != KIND_nvml) {
        added->context = current_context();
        added->device = current_device();
        /* cuda.h does not list graphs among what goes with a context. */
        added->owner = type == KIND_executables ? 0 : added->context;
    }
    return objects = added;
}

object *object_find(kind type, handle wanted) {
    object *each = objects;
    while (each && (each->kind != type || each->handle != wanted))
        each = each->next;
    return each;
}

object *object_use(kind type, const void *wanted) {
    object *found = object_find(type, (handle)wanted);
    if (!found)
        complain("%p is not one of the live %s", wanted, kind_names[type]);
    if (found->context && found->context != current_context())
        complain("it is given one of another context's %s", kind_names[type]);
    return found;
}

void object_remove(object *gone) {
    object **link = &objects;
    while (*link != gone) {
        if ((*link)->owner == gone->handle) { /* what it owns is newer, and so comes first */
            object_remove(*link);
            link = &objects;
        } else {
            link = &(*link)->next;
        }
    }
    *link = gone->next;
    if (gone->release)
        gone->release(gone);
    free(gone);
}
