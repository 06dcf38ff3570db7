/* Finds the folders of the control groups that limit this process. See cgroups(7). */
#include "base/os/proc_linux.h"

/* Too long a path sets `size` past the array, and stays that way. */
typedef struct path {
    size_t size;
    char data[TR_PROC_PATH_BYTES];
} path;

static bool fits(const path *p) {
    return p->size < sizeof p->data;
}

static void append(path *to, tr_text text) {
    to->size += text.size;
    if (!fits(to))
        return;
    memcpy(to->data + to->size - text.size, text.data, text.size);
    to->data[to->size] = '\0';
}

/* The table of mounts writes a space as \040. */
static void append_unescaped(path *to, tr_text text) {
    for (size_t at = 0; at < text.size; at++) {
        const char *from = text.data + at;
        char c = *from;
        if (c == '\\' && at + 3 < text.size) {
            c = (char)((from[1] & 3) << 6 | (from[2] & 7) << 3 | (from[3] & 7));
            at += 3;
        }
        append(to, (tr_text){&c, 1});
    }
}

static bool lists(tr_text names, const char *name) {
    while (names.size)
        if (tr_text_is(tr_proc_field(&names, ','), name))
            return true;
    return false;
}

/* Returns the version of the hierarchy that has the controller, or 0. Version 1 names its
 * controllers, and version 2 has all that are left. */
static int find_group(const char *root, const char *controller, path *group) {
    int version = 0;
    tr_proc_file file;
    tr_proc_open(&file, root, "proc/self/cgroup");
    for (tr_text line; version != 1 && tr_proc_line(&file, &line);) {
        bool unified = tr_text_is(tr_proc_field(&line, ':'), "0");
        if (!lists(tr_proc_field(&line, ':'), controller) && !unified)
            continue;
        version = unified ? 2 : 1;
        group->size = 0;
        append(group, line);
    }
    tr_proc_close(&file);
    return fits(group) ? version : 0;
}

/* `line` is the end of a mount's line: optional fields, "-", the type, the source, the options. */
static bool is_hierarchy(tr_text line, int version, const char *controller) {
    while (line.size && !tr_text_is(tr_proc_field(&line, ' '), "-")) {
    }
    tr_text type = tr_proc_field(&line, ' ');
    tr_proc_field(&line, ' ');
    return version == 2 ? tr_text_is(type, "cgroup2")
                        : tr_text_is(type, "cgroup") && lists(line, controller);
}

/* A container's mount shows only the part of the hierarchy below `shown`. */
static bool append_below(path *folder, const path *group, tr_text shown) {
    path top = {0};
    if (!tr_text_is(shown, "/"))
        append_unescaped(&top, shown);
    if (!fits(&top) || strncmp(group->data, top.data, top.size) != 0)
        return false;
    const char *below = group->data + top.size;
    if (*below && *below != '/')
        return false;
    append(folder, tr_text_of(strcmp(below, "/") == 0 ? "" : below));
    return fits(folder);
}

/* Returns the length of the mount point, with which `folder` then begins, or 0. */
static size_t find_folder(const char *root, int version, const char *controller, const path *group,
                          path *folder) {
    size_t found = 0;
    tr_proc_file file;
    tr_proc_open(&file, root, "proc/self/mountinfo");
    for (tr_text line; !found && tr_proc_line(&file, &line);) {
        for (int skipped = 0; skipped < 3; skipped++)
            tr_proc_field(&line, ' ');
        tr_text shown = tr_proc_field(&line, ' ');
        tr_text mount_point = tr_proc_field(&line, ' ');
        if (!is_hierarchy(line, version, controller))
            continue;
        folder->size = 0;
        append(folder, tr_text_of(root));
        append_unescaped(folder, mount_point);
        size_t mount_size = folder->size;
        found = append_below(folder, group, shown) ? mount_size : 0;
    }
    tr_proc_close(&file);
    return found;
}

uint64_t tr_cgroup_least(const char *root, const char *controller, tr_cgroup_fn *allowance) {
    path group = {0}, folder = {0};
    int version = find_group(root, controller, &group);
    size_t top = version ? find_folder(root, version, controller, &group, &folder) : 0;
    uint64_t least = UINT64_MAX;
    for (size_t size = folder.size; top && size >= top; size--) {
        if (size < folder.size && folder.data[size] != '/')
            continue;
        folder.data[size] = '\0';
        uint64_t allowed = allowance(folder.data, version);
        least = TR_MIN(least, allowed);
    }
    return least;
}
