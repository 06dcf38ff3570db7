/* Reads the lines and numbers of /proc and /sys. */
#include "base/os/proc_linux.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/number.h"

void tr_proc_open(tr_proc_file *file, const char *folder, const char *name) {
    int size = snprintf(file->buffer, sizeof file->buffer, "%s/%s", folder, name);
    bool fits = size > 0 && (size_t)size < sizeof file->buffer;
    file->descriptor = fits ? open(file->buffer, O_RDONLY | O_CLOEXEC) : -1;
    file->in_long_line = false;
    file->start = file->end = 0;
}

void tr_proc_close(tr_proc_file *file) {
    if (file->descriptor >= 0)
        close(file->descriptor);
    file->descriptor = -1;
}

static bool read_more(tr_proc_file *file) {
    if (file->descriptor < 0)
        return false;
    memmove(file->buffer, file->buffer + file->start, file->end - file->start);
    file->end -= file->start;
    file->start = 0;
    ssize_t got;
    do {
        got = read(file->descriptor, file->buffer + file->end, sizeof file->buffer - file->end);
    } while (got < 0 && errno == EINTR);
    file->end += got > 0 ? (size_t)got : 0;
    return got > 0;
}

/* A piece ends with its line, with the file, or where the buffer is full. */
static bool next_piece(tr_proc_file *file, tr_text *piece) {
    for (;;) {
        size_t held = file->end - file->start;
        const char *end = held ? memchr(file->buffer + file->start, '\n', held) : NULL;
        if (!end && held < sizeof file->buffer && read_more(file))
            continue;
        piece->data = file->buffer + file->start;
        piece->size = end ? (size_t)(end - piece->data) : held;
        file->start += piece->size + (end != NULL);
        file->in_long_line = !end;
        return held > 0;
    }
}

bool tr_proc_line(tr_proc_file *file, tr_text *line) {
    while (file->in_long_line)
        if (!next_piece(file, line))
            return false;
    return next_piece(file, line);
}

tr_text tr_proc_first_line(tr_proc_file *file, const char *folder, const char *name) {
    tr_text line;
    tr_proc_open(file, folder, name);
    bool found = tr_proc_line(file, &line);
    tr_proc_close(file);
    return found ? line : tr_text_of("");
}

tr_text tr_proc_field(tr_text *rest, char separator) {
    const char *end = memchr(rest->data, separator, rest->size);
    tr_text field = {rest->data, end ? (size_t)(end - rest->data) : rest->size};
    size_t taken = field.size + (end != NULL);
    *rest = (tr_text){rest->data + taken, rest->size - taken};
    return field;
}

uint64_t tr_proc_parse(tr_text text, uint64_t otherwise) {
    int64_t value;
    return tr_parse_integer(text, &value) && value >= 0 ? (uint64_t)value : otherwise;
}

uint64_t tr_proc_number(const char *folder, const char *name, uint64_t otherwise) {
    tr_proc_file file;
    return tr_proc_parse(tr_proc_first_line(&file, folder, name), otherwise);
}

static bool read_entry(tr_text line, const tr_proc_entry *entry) {
    tr_text key = tr_text_of(entry->key);
    if (!tr_text_starts_with(line, key))
        return false;
    size_t at = key.size;
    while (at < line.size &&
           (line.data[at] == ':' || line.data[at] == ' ' || line.data[at] == '\t'))
        at++;
    tr_text rest = {line.data + at, line.size - at};
    uint64_t value = tr_proc_parse(tr_proc_field(&rest, ' '), UINT64_MAX);
    if (at == key.size || value == UINT64_MAX)
        return false;
    *entry->value = tr_multiply(value, tr_text_is(rest, "kB") ? TR_KIB : 1);
    return true;
}

size_t tr_proc_entries(const char *folder, const char *name, const tr_proc_entry *entries,
                       size_t count) {
    size_t found = 0;
    tr_proc_file file;
    tr_proc_open(&file, folder, name);
    for (tr_text line; found < count && tr_proc_line(&file, &line);)
        for (size_t i = 0; i < count; i++)
            found += read_entry(line, &entries[i]);
    tr_proc_close(&file);
    return found;
}
