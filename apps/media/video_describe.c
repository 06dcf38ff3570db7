/* A video's size, rotation and frame rate, from ffprobe. */
#include <math.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/json.h"
#include "base/number.h"
#include "media/ffmpeg.h"
#include "media/video_source.h"

#define MAX_REPORT_BYTES TR_MIB

static bool add_line(void *user, tr_text line, tare_error *err) {
    tr_buffer *report = user;
    if (report->size + line.size > MAX_REPORT_BYTES)
        return TR_FAIL(err, TARE_ERROR_LIMIT, "ffprobe's report on it is past the limit of %zu MiB",
                       MAX_REPORT_BYTES / TR_MIB);
    return tr_buffer_append(report, line, err);
}

/* Reads "30000/1001" or "4:3". Gives 0 for what is absent or unknown. */
static double read_ratio(const tr_json *stream, const char *key, char separator) {
    tr_text text = tr_json_text(tr_json_get(stream, key));
    const char *middle = text.size ? memchr(text.data, separator, text.size) : NULL;
    size_t before = middle ? (size_t)(middle - text.data) : 0;
    int64_t above, below;
    bool ok = middle && tr_parse_integer((tr_text){text.data, before}, &above) &&
              tr_parse_integer((tr_text){middle + 1, text.size - before - 1}, &below);
    return ok && above > 0 && below > 0 ? (double)above / (double)below : 0;
}

/* The matrix is three lines such as "00000000: a b u". It shows the stored point (x, y) at
 * (a x + c y, b x + d y), where c and d begin the second line. */
static orientation read_matrix(const char *text) {
    long long m[2][2] = {{1, 0}, {0, 1}};
    for (size_t row = 0; row < 2 && (text = strchr(text, ':')); row++) {
        char *end;
        m[row][0] = strtoll(text + 1, &end, 10);
        m[row][1] = strtoll(end, &end, 10);
        text = end;
    }
    if (llabs(m[0][1]) > llabs(m[0][0]))
        return (orientation){.transposes = true, .mirrors = m[1][0] < 0, .flips = m[0][1] < 0};
    return (orientation){.mirrors = m[0][0] < 0, .flips = m[1][1] < 0};
}

static bool read_turn(const tr_json *stream, tr_arena *scratch, orientation *turn,
                      tare_error *err) {
    const tr_json *list = tr_json_get(stream, "side_data_list");
    for (size_t i = 0; tr_json_is(list, TR_JSON_ARRAY) && i < list->count; i++) {
        tr_text matrix = tr_json_text(tr_json_get(&list->items[i], "displaymatrix"));
        if (!matrix.size)
            continue;
        const char *text = tr_text_copy(scratch, matrix, err);
        if (!text)
            return false;
        *turn = read_matrix(text);
    }
    return true;
}

/* Pixels that are not square are made so by changing the width, as players do. */
static bool read_size(const tr_json *stream, video_source *source, tare_error *err) {
    double width, height, aspect = read_ratio(stream, "sample_aspect_ratio", ':');
    if (!tr_json_number(tr_json_get(stream, "width"), &width) ||
        !tr_json_number(tr_json_get(stream, "height"), &height) || width < 1 || height < 1)
        return TR_FAIL(err, TARE_ERROR_FORMAT, "the video is damaged: its frames have no size");
    canvas shown;
    if (!canvas_measure(&shown, (uint64_t)width, (uint64_t)height, source->turn, err) ||
        (aspect > 0 && !canvas_measure(&shown, (uint64_t)fmax(1, round(width * aspect)),
                                       (uint64_t)height, source->turn, err)))
        return false;
    source->width = shown.width;
    source->height = shown.height;
    return true;
}

/* ffmpeg would draw a text file as a terminal, and follow a playlist to other files. */
static bool check_container(tr_text name, tare_error *err) {
    if (tr_text_is(name, "tty"))
        return TR_FAIL(err, TARE_ERROR_FORMAT, "it is text, not a video");
    if (tr_text_is(name, "hls") || tr_text_is(name, "dash") || tr_text_is(name, "concat"))
        return TR_FAIL(err, TARE_ERROR_UNSUPPORTED,
                       "it is a playlist, not a video; join its parts with ffmpeg first");
    return true;
}

bool video_describe(video_source *source, tr_arena *scratch, const atomic_bool *cancelled,
                    tare_error *err) {
    static const char entries[] =
        "format=format_name:stream=width,height,sample_aspect_ratio,avg_frame_rate,r_frame_rate,"
        "time_base:stream_side_data=displaymatrix";
    const char *arguments[] = {"ffprobe",
                               FFMPEG_INPUT(source->url),
                               "-select_streams",
                               VIDEO_STREAM,
                               "-show_entries",
                               entries,
                               "-of",
                               "json",
                               NULL};
    tr_buffer text = {.arena = scratch};
    if (!ffmpeg_read_lines(arguments, cancelled, add_line, &text, err))
        return false;
    const tr_json *report = tr_json_parse(scratch, tr_buffer_text(&text), err);
    if (!report)
        return TR_FAIL_IN(err, "ffprobe's report");
    const tr_json *format = tr_json_get(report, "format"),
                  *streams = tr_json_get(report, "streams");
    if (!check_container(tr_json_text(tr_json_get(format, "format_name")), err))
        return false;
    if (!tr_json_is(streams, TR_JSON_ARRAY) || !streams->count)
        return TR_FAIL(err, TARE_ERROR_FORMAT, "it has no video track");

    const tr_json *stream = &streams->items[0];
    double mean_rate = read_ratio(stream, "avg_frame_rate", '/');
    source->stated_rate = mean_rate > 0 ? mean_rate : read_ratio(stream, "r_frame_rate", '/');
    source->tick_seconds = read_ratio(stream, "time_base", '/');
    return read_turn(stream, scratch, &source->turn, err) && read_size(stream, source, err);
}
