#include "text/jinja/context.h"

#include "base/unicode.h"

void tr_jinja_fail(jinja *j, const char *format, ...) {
    if (j->failed)
        return;
    j->failed = true;
    va_list arguments;
    va_start(arguments, format);
    tr_error_set_list(j->err, TARE_ERROR_TEMPLATE, format, arguments);
    va_end(arguments);
    tr_error_prefix(j->err, "chat template, line %u", (unsigned)j->line);
}

static bool exceed(jinja *j, size_t limit, const char *what) {
    if (!j->failed) {
        tr_jinja_fail(j, "past the limit of %zu %s", limit, what);
        j->err->status = TARE_ERROR_LIMIT;
    }
    return false;
}

bool tr_jinja_spend(jinja *j, size_t steps) {
    uint64_t before = j->steps;
    j->steps += steps;
    if (j->failed)
        return false;
    if (j->steps > JINJA_MAX_STEPS)
        return exceed(j, JINJA_MAX_STEPS, "steps");
    if (before == 0 || before / 4096 != j->steps / 4096)
        j->failed = !tr_not_cancelled(j->cancelled, j->err);
    return !j->failed;
}

bool tr_jinja_enter(jinja *j) {
    if (j->depth == JINJA_MAX_DEPTH)
        return exceed(j, JINJA_MAX_DEPTH, "levels of nesting or recursion");
    if (!tr_jinja_spend(j, 1))
        return false;
    j->depth++;
    return true;
}

static bool can_afford(jinja *j, uint64_t bytes) {
    if (bytes > JINJA_MAX_MEMORY_BYTES || j->arena.held_bytes + bytes > JINJA_MAX_MEMORY_BYTES)
        return exceed(j, JINJA_MAX_MEMORY_BYTES / TR_MIB, "MiB of working memory");
    return spend_bytes(j, (size_t)bytes);
}

void *tr_jinja_alloc(jinja *j, size_t count, size_t size) {
    bool affordable = can_afford(j, tr_multiply(count, size));
    void *memory = affordable ? tr_alloc(&j->arena, count, size, j->err) : NULL;
    j->failed = !memory;
    return memory;
}

void *tr_jinja_grow(jinja *j, void *items, size_t *capacity, size_t needed, size_t size) {
    if (items && needed <= *capacity)
        return items;
    bool affordable = can_afford(j, tr_multiply(TR_MAX(needed, *capacity * 2), size));
    items = affordable ? tr_grow(&j->arena, items, capacity, needed, size, j->err) : NULL;
    j->failed = !items;
    return items;
}

static char *extend(jinja *j, uint64_t size) {
    tr_buffer *text = &j->text;
    if (size > JINJA_MAX_TEXT_BYTES - text->size)
        exceed(j, JINJA_MAX_TEXT_BYTES / TR_MIB, "MiB of text");
    if (!size || !spend_bytes(j, (size_t)size))
        return NULL;
    char *data = tr_jinja_grow(j, text->data, &text->capacity, text->size + (size_t)size, 1);
    if (!data)
        return NULL;
    text->data = data;
    text->size += (size_t)size;
    return data + text->size - size;
}

void tr_jinja_put(jinja *j, tr_text text) {
    char *end = extend(j, text.size);
    if (end)
        memcpy(end, text.data, text.size);
}

void tr_jinja_put_times(jinja *j, tr_text text, int64_t times) {
    uint64_t size = times > 0 ? tr_multiply(text.size, (uint64_t)times) : 0;
    char *end = extend(j, size);
    if (!end)
        return;
    memcpy(end, text.data, text.size);
    for (size_t done = text.size; done < size; done *= 2)
        memcpy(end + done, end, TR_MIN(done, (size_t)size - done));
}

void tr_jinja_put_character(jinja *j, uint32_t character) {
    char bytes[4];
    tr_jinja_put(j, (tr_text){bytes, tr_utf8_encode(character, bytes)});
}

tr_text tr_jinja_take(jinja *j, size_t mark) {
    size_t size = j->text.size - mark;
    j->text.size = mark;
    char *copy = size ? JINJA_NEW(j, char, size) : NULL;
    if (!copy)
        return tr_text_of("");
    memcpy(copy, j->text.data + mark, size);
    return (tr_text){copy, size};
}
