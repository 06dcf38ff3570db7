#include "common/input.h"

#include <errno.h>

#include "base/unicode.h"
#include "common/app.h"

static bool is_standard_input(const char *path) {
    return strcmp(path, "-") == 0;
}

const char *input_name(const char *path) {
    return is_standard_input(path) ? "standard input" : path;
}

static bool read_all(FILE *file, tr_buffer *buffer, tare_error *err) {
    char block[16 * TR_KIB];
    do {
        if (!not_interrupted(err))
            return false;
        size_t size = fread(block, 1, sizeof block, file);
        if (ferror(file))
            return TR_FAIL(err, TARE_ERROR_FILE, "cannot read it: %s", strerror(errno));
        if (buffer->size + size > INPUT_MAX_BYTES)
            return TR_FAIL(err, TARE_ERROR_LIMIT, "it is larger than the limit of %zu MiB",
                           INPUT_MAX_BYTES / TR_MIB);
        if (!tr_buffer_append(buffer, (tr_text){block, size}, err))
            return false;
    } while (!feof(file));
    return true;
}

bool input_read_bytes(tr_arena *arena, const char *path, tr_text *bytes, tare_error *err) {
    FILE *file = is_standard_input(path) ? stdin : os_open(path, "rb");
    if (!file)
        return TR_FAIL(err, TARE_ERROR_FILE, "%s: cannot open it: %s", path, strerror(errno));
    tr_buffer buffer = {.arena = arena};
    bool ok = read_all(file, &buffer, err);
    if (file != stdin)
        fclose(file);
    *bytes = tr_buffer_text(&buffer);
    return ok || TR_FAIL_IN(err, "%s", input_name(path));
}

static bool decode(tr_arena *arena, tr_text bytes, tr_text *text, tare_error *err) {
    if (!tr_text_decode(arena, bytes, text, err))
        return false;
    const char *zero = memchr(text->data, 0, text->size);
    return !zero ||
           TR_FAIL(err, TARE_ERROR_FORMAT, "it is not text: byte %td is zero", zero - text->data);
}

char *input_read_text(tr_arena *arena, const char *path, tare_error *err) {
    tr_arena scratch = tr_arena_make(arena->account, arena->purpose);
    tr_text bytes, text;
    bool ok = input_read_bytes(&scratch, path, &bytes, err) &&
              (decode(&scratch, bytes, &text, err) || TR_FAIL_IN(err, "%s", input_name(path)));
    char *copy = ok ? tr_text_copy(arena, text, err) : NULL;
    tr_arena_release(&scratch);
    return copy;
}

char *input_read_prompt(tr_arena *arena, const char *path, tare_error *err) {
    char *text = input_read_text(arena, path, err);
    size_t size = text ? strlen(text) : 0;
    if (size && text[size - 1] == '\n')
        text[size - 1] = '\0';
    return text;
}

static int hex_digit(char c) {
    if (c >= '0' && c <= '9')
        return c - '0';
    c |= 'a' - 'A';
    return c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

/* Returns how many characters of `typed` stand for the byte. */
static size_t read_byte(const char *typed, char *byte) {
    static const char letters[] = "nrt'\"\\", meanings[] = "\n\r\t'\"\\";
    *byte = typed[0];
    if (typed[0] != '\\' || !typed[1])
        return 1;
    const char *letter = strchr(letters, typed[1]);
    if (letter) {
        *byte = meanings[letter - letters];
        return 2;
    }
    if (typed[1] != 'x' || hex_digit(typed[2]) < 0 || hex_digit(typed[3]) < 0)
        return 1;
    *byte = (char)(hex_digit(typed[2]) * 16 + hex_digit(typed[3]));
    return 4;
}

bool input_unescape(tr_arena *arena, const char *typed, tr_text *text, tare_error *err) {
    char *bytes = TR_NEW(arena, char, strlen(typed) + 1, err);
    if (!bytes)
        return false;
    *text = (tr_text){bytes, 0};
    while (*typed)
        typed += read_byte(typed, &bytes[text->size++]);
    return true;
}
