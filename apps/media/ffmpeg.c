#include "media/ffmpeg.h"

#include "base/error.h"

#define URL_SCHEME "file:"

const char *ffmpeg_url(tr_arena *arena, const char *path, tare_error *err) {
    tr_buffer url = {.arena = arena};
    return tr_buffer_format(&url, err, URL_SCHEME "%s", path) ? url.data : NULL;
}

/* The first complaint is the cause, and the rest follow from it. Drops the "[part @ address] "
 * before it, and the URL. */
static tr_text first_complaint(const char *log) {
    for (const char *end; log[0] == '[' && (end = strstr(log, "] "));)
        log = end + 2;
    if (tr_text_starts_with(tr_text_of(log), tr_text_of(URL_SCHEME))) {
        for (const char *end; (end = strstr(log, ": "));)
            log = end + 2;
    }
    return (tr_text){log, strcspn(log, "\r\n")};
}

/* In these words the MP4 and Matroska readers say so, and then end as if all were well. */
static bool reports_truncation(const char *log) {
    return strstr(log, ": partial file\n") || strstr(log, "] File ended prematurely");
}

bool ffmpeg_finish(child *program, tare_error *err) {
    int status;
    if (!child_wait(program, &status, err))
        return false;
    if (reports_truncation(program->log))
        return TR_FAIL(err, TARE_ERROR_FORMAT, "the video is truncated; copy or download it again");
    if (!status)
        return true;
    tr_text cause = first_complaint(program->log);
    if (!cause.size)
        return TR_FAIL(err, TARE_ERROR_SYSTEM, "ffmpeg ended with status %d", status);
    return TR_FAIL(err, TARE_ERROR_FORMAT, "it is damaged, or not a video that ffmpeg reads: %.*s",
                   TR_QUOTE(cause));
}

static bool read_lines(child *program, ffmpeg_line_fn *take, void *user, tare_error *err) {
    char block[4 * TR_KIB], line[256]; /* the rest of a longer line is dropped */
    size_t length = 0;
    for (size_t size = sizeof block; size == sizeof block;) {
        if (!child_read(program, block, sizeof block, &size, err))
            return false;
        for (size_t i = 0; i < size; i++) {
            if (block[i] == '\n' || block[i] == '\r') {
                if (length && !take(user, (tr_text){line, length}, err))
                    return false;
                length = 0;
            } else if (length < sizeof line) {
                line[length++] = block[i];
            }
        }
    }
    return true;
}

bool ffmpeg_read_lines(const char *const *arguments, const atomic_bool *cancelled,
                       ffmpeg_line_fn *take, void *user, tare_error *err) {
    child program;
    bool ok = child_start(&program, arguments, cancelled, err) &&
              read_lines(&program, take, user, err) && ffmpeg_finish(&program, err);
    child_stop(&program);
    return ok;
}
