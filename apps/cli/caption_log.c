#include "cli/caption_log.h"

#include <errno.h>

#include "base/unicode.h"
#include "common/input.h"
#include "common/json_writer.h"
#include "common/new_file.h"

#define LINE_START "{\"file_name\":"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static const char hex_digits[] = "0123456789abcdef";

static bool fail_on_file(const caption_log *log, const char *verb, int number, tare_error *err) {
    return TR_FAIL(err, TARE_ERROR_FILE, "cannot %s %s: %s", verb, log->path, strerror(number));
}

/* ---- Reading ---- */

typedef struct log_line {
    tr_text text; /* with its end, if it has one */
    uint64_t start;
    size_t number;
    bool is_json;
    bool is_valid;          /* a caption, or blank */
    album_picture *picture; /* NULL if it is not of this folder */
} log_line;

typedef bool line_fn(caption_log *log, const log_line *line, void *user, tare_error *err);

static bool read_line(const caption_log *log, FILE *file, tr_buffer *line, tare_error *err) {
    line->size = 0;
    for (int c = 0; c != '\n' && (c = getc(file)) != EOF;) {
        if (line->size == INPUT_MAX_BYTES)
            return TR_FAIL(err, TARE_ERROR_LIMIT, "%s has a line of over %zu MiB", log->path,
                           INPUT_MAX_BYTES / TR_MIB);
        if (!tr_buffer_append(line, (tr_text){&(char){(char)c}, 1}, err))
            return false;
    }
    return !ferror(file) || fail_on_file(log, "read", errno, err);
}

static void decode_hex(char *text) {
    char *byte = text;
    for (; strspn(text, hex_digits) >= 2; text += 2)
        *byte++ = (char)((strchr(hex_digits, text[0]) - hex_digits) * 16 +
                         (strchr(hex_digits, text[1]) - hex_digits));
    *byte = '\0';
}

/* Fails only for want of memory. */
static bool parse_line(const caption_log *log, tr_arena *scratch, log_line *line, tare_error *err) {
    tr_text text = line->text;
    if (tr_text_starts_with(text, tr_text_of(BYTE_ORDER_MARK)))
        text = (tr_text){text.data + strlen(BYTE_ORDER_MARK), text.size - strlen(BYTE_ORDER_MARK)};
    line->picture = NULL;
    line->is_valid = strspn(text.data, " \t\r\n") == text.size;
    const tr_json *entry = tr_json_parse(scratch, text, err);
    line->is_json = entry != NULL;
    if (!entry)
        return err->status != TARE_ERROR_MEMORY;
    const tr_json *shown = tr_json_get(entry, "file_name"),
                  *hex = tr_json_get(entry, "file_name_hex");
    line->is_valid =
        tr_json_is(shown, TR_JSON_STRING) && tr_json_is(tr_json_get(entry, "text"), TR_JSON_STRING);
    char *name = tr_text_copy(scratch, tr_json_text(hex ? hex : shown), err);
    if (!name)
        return false;
    if (hex)
        decode_hex(name);
    line->picture = line->is_valid ? album_find(log->album, name) : NULL;
    return true;
}

static bool visit_lines(caption_log *log, line_fn *visit, void *user, tare_error *err) {
    FILE *file = os_open(log->path, "rb");
    if (!file)
        return fail_on_file(log, "read", errno, err);
    tr_arena arena = tr_arena_make(&log->album->app->account, TARE_FOR_TEXT), scratch = arena;
    tr_buffer bytes = {.arena = &arena};
    log_line line = {0};
    bool ok;
    while ((ok = read_line(log, file, &bytes, err)) && bytes.size) {
        line.text = tr_buffer_text(&bytes);
        line.number++;
        if (!(ok = parse_line(log, &scratch, &line, err) && visit(log, &line, user, err)))
            break;
        line.start += bytes.size;
        if (scratch.held_bytes > TR_MIB)
            tr_arena_release(&scratch);
    }
    tr_arena_release(&scratch);
    tr_arena_release(&arena);
    fclose(file);
    return ok;
}

/* ---- Opening ---- */

typedef struct resuming {
    bool overwrites;
    bool is_cut;    /* the last line stops part way */
    bool lacks_end; /* it is whole but for its line end */
} resuming;

static bool take_old_line(caption_log *log, const log_line *line, void *user, tare_error *err) {
    resuming *r = user;
    bool has_end = tr_text_ends_with(line->text, tr_text_of("\n"));
    if (!line->is_valid) {
        size_t start_size = TR_MIN(line->text.size, strlen(LINE_START));
        r->is_cut =
            !has_end && !line->is_json && memcmp(line->text.data, LINE_START, start_size) == 0;
        return r->is_cut || TR_FAIL(err, TARE_ERROR_FORMAT,
                                    "%s: line %zu is not a JSON object with file_name and text; "
                                    "mend it, or name another file",
                                    log->path, line->number);
    }
    r->lacks_end = !has_end;
    log->size = line->start + line->text.size;
    if (line->picture && r->overwrites)
        log->replaces = true;
    else if (line->picture)
        album_mark(log->album, line->picture, PICTURE_HAD_CAPTION);
    return not_interrupted(err);
}

static bool append(caption_log *log, tr_text text, tare_error *err) {
    output_write(log->out, text);
    if (!output_flush(log->out, err))
        return log->out == &log->file && fail_on_file(log, "write", log->file.error, err);
    log->size += text.size;
    return true;
}

bool caption_log_open(caption_log *log, album *pictures, const char *path, bool overwrites,
                      tare_error *err) {
    *log = (caption_log){pictures, path, .out = &pictures->app->out};
    if (strcmp(path, "-") == 0)
        return true;
    resuming r = {.overwrites = overwrites};
    if (os_is_regular_file(path) && !visit_lines(log, take_old_line, &r, err))
        return false;
    tr_arena *arena = &pictures->app->arena;
    if (log->replaces && (!(log->real_path = os_follow_links(arena, path, err)) ||
                          !new_file_check(arena, log->real_path, err)))
        return false;
    if (r.is_cut && !os_truncate(path, log->size))
        return fail_on_file(log, "write", errno, err);
    if (r.is_cut)
        app_note(pictures->app, "%s: dropped its last line, which was cut short", path);
    FILE *file = os_open(path, "ab");
    if (!file)
        return fail_on_file(log, "write", errno, err);
    log->file = output_to(file);
    log->out = &log->file;
    log->is_regular = os_is_regular_file(path);
    log->old_size = log->size;
    return !r.lacks_end || append(log, tr_text_of("\n"), err);
}

/* ---- Writing ---- */

static const char *encode_hex(tr_arena *arena, tr_text bytes, tare_error *err) {
    char *hex = TR_NEW(arena, char, 2 * bytes.size + 1, err);
    for (size_t i = 0; hex && i < bytes.size; i++) {
        hex[2 * i] = hex_digits[(uint8_t)bytes.data[i] / 16];
        hex[2 * i + 1] = hex_digits[(uint8_t)bytes.data[i] % 16];
    }
    return hex;
}

bool caption_log_add(caption_log *log, tr_arena *scratch, const album_picture *picture,
                     tr_text caption, tare_error *err) {
    tr_text name = tr_text_of(picture->name);
    json_writer json = json_start(scratch, err);
    json_open(&json, NULL, '{');
    json_put(&json, "file_name", tr_json_string(name));
    if (tr_utf8_valid_size(name) < name.size) {
        const char *hex = encode_hex(scratch, name, err);
        if (!hex)
            return false;
        json_put(&json, "file_name_hex", json_string(hex));
    }
    json_put(&json, "text", tr_json_string(caption));
    json_close(&json, '}');
    return !json.failed && tr_buffer_append(&json.buffer, tr_text_of("\n"), err) &&
           append(log, tr_buffer_text(&json.buffer), err);
}

/* ---- Closing ---- */

static bool copy_current_line(caption_log *log, const log_line *line, void *out, tare_error *err) {
    (void)err;
    if (line->start >= log->old_size || !line->picture || line->picture->state != PICTURE_CAPTIONED)
        output_write(out, line->text);
    return true;
}

static bool drop_replaced_lines(caption_log *log, tare_error *err) {
    new_file copy;
    if (!new_file_open(&copy, &log->album->app->arena, log->real_path, err))
        return false;
    if (visit_lines(log, copy_current_line, &copy.out, err))
        return new_file_keep(&copy, true, err);
    new_file_discard(&copy);
    return false;
}

bool caption_log_close(caption_log *log, tare_error *err) {
    if (!log->file.file)
        return true;
    bool ok = log->file.error || os_sync(log->file.file) || fail_on_file(log, "write", errno, err);
    fclose(log->file.file);
    if (log->file.error && log->is_regular)
        os_truncate(log->path, log->size); /* if this fails too, the next run drops the cut line */
    return ok && (!log->replaces || !log->album->counts[PICTURE_CAPTIONED] ||
                  drop_replaced_lines(log, err));
}
