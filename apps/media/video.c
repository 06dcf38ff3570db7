/* Opens a video, and has ffmpeg decode the chosen frames. */
#include <math.h>
#include <stdio.h>

#include "base/error.h"
#include "base/file.h"
#include "media/ffmpeg.h"
#include "media/video_source.h"

#define DEFAULT_FRAMES_PER_SECOND 2
#define DEFAULT_MAX_FRAMES 768
#define MOST_FRAMES (1 << 16) /* the library's limit */

/* ffmpeg drops and repeats frames to keep a steady rate, and the option that stops it differs by
 * version. So the chosen frames are stamped at a steady rate, slower than any of them lasts. */
#define STAMP_SECONDS "86400"

static bool settle_sampling(video_sampling *s, tare_error *err) {
    if (!(s->frames_per_second >= 0 && isfinite(s->frames_per_second)))
        return TR_FAIL(err, TARE_ERROR_ARGUMENT, "frames a second must be a positive number");
    if (s->max_frames < 0 || s->max_frames > MOST_FRAMES)
        return TR_FAIL(err, TARE_ERROR_ARGUMENT, "the most frames must be from 1 to %d, not %d",
                       MOST_FRAMES, (int)s->max_frames);
    if (s->frames_per_second == 0)
        s->frames_per_second = DEFAULT_FRAMES_PER_SECOND;
    if (s->max_frames == 0)
        s->max_frames = DEFAULT_MAX_FRAMES;
    return true;
}

/* It is read more than once, so a pipe will not do. */
static bool check_file(const char *path, tare_error *err) {
    size_t size;
    return tr_file_size(path, &size, err) &&
           (size || TR_FAIL(err, TARE_ERROR_FORMAT, "the file is empty"));
}

bool video_probe(tr_arena *arena, const char *path, video_sampling sampling,
                 const atomic_bool *cancelled, video *out, tare_error *err) {
    if (!settle_sampling(&sampling, err))
        return false;
    tr_arena scratch = tr_arena_make(arena->account, TARE_FOR_SCRATCH);
    video_source *source = TR_NEW(arena, video_source, 1, err);
    *out = (video){.source = source};
    if (source)
        source->sampling = sampling;
    bool ok = source && check_file(path, err) &&
              (source->path = tr_text_copy(arena, tr_text_of(path), err)) &&
              (source->url = ffmpeg_url(arena, path, err)) &&
              video_describe(source, &scratch, cancelled, err) &&
              video_choose(source, arena, cancelled, &out->image, err);
    tr_arena_release(&scratch);
    if (!ok)
        return TR_FAIL_IN(err, "%s", path);
    out->image.width = source->width;
    out->image.height = source->height;
    return true;
}

/* `select` works out the indices as video_choose does, since a list of them could pass the limit on
 * an argument's length. `scale` also evens out a size that changes midway. */
static void write_filters(const video_source *s, size_t count, char *out, size_t capacity) {
    bool transposes = s->turn.transposes;
    snprintf(out, capacity,
             "select='st(0,selected_n*(%zu/%zu));"
             "eq(n,if(eq(ld(0)-floor(ld(0)),0.5),2*round(ld(0)/2),round(ld(0))))',"
             "settb=" STAMP_SECONDS ",setpts=N,scale=%d:%d,format=rgb24%s%s%s",
             s->frames - 1, TR_MAX(count - 1, 1), (int)(transposes ? s->height : s->width),
             (int)(transposes ? s->width : s->height), transposes ? ",transpose=cclock_flip" : "",
             s->turn.mirrors ? ",hflip" : "", s->turn.flips ? ",vflip" : "");
}

static bool start_decoder(child *program, const video *v, const atomic_bool *cancelled,
                          tare_error *err) {
    static const char stream[] = "0:" VIDEO_STREAM, rate[] = "1/" STAMP_SECONDS;
    char filters[512], count[24];
    write_filters(v->source, v->image.frames, filters, sizeof filters);
    snprintf(count, sizeof count, "%zu", v->image.frames);
    /* Damage is an error, except where the stream's own start is bound to look like damage. */
    const char *strictness = v->source->starts_midway ? "-noxerror" : "-xerror";
    /* clang-format off */
    const char *arguments[] = {
        "ffmpeg", "-nostdin", strictness, "-noautorotate",
        "-reinit_filter", "0", /* which would restart select's counts */
        FFMPEG_INPUT(v->source->url),
        "-map", stream, "-vf", filters, "-r", rate, "-frames:v", count,
        "-f", "rawvideo", "pipe:1", NULL};
    /* clang-format on */
    return child_start(program, arguments, cancelled, err);
}

typedef struct reading {
    video *video;
    tare_model *model;
    tare_image_grid grid;
    uint8_t *pixels; /* resized, of every frame */
    size_t capacity_bytes;
    size_t done; /* frames */
} reading;

static bool receive_frames(reading *r, child *program, tr_arena *scratch, tare_error *err) {
    const video *v = r->video;
    tare_image frame = {.width = v->source->width, .height = v->source->height};
    size_t frame_bytes = 3 * (size_t)frame.width * (size_t)frame.height;
    size_t resized_bytes = 3 * (size_t)r->grid.width * (size_t)r->grid.height;
    uint8_t *full_size = tr_alloc(scratch, frame_bytes, 1, err);
    if (!full_size)
        return false;
    frame.pixels = full_size;
    while (r->done < v->image.frames) {
        size_t size;
        if (!child_read(program, full_size, frame_bytes, &size, err))
            return false;
        if (size < frame_bytes)
            break;
        if (tare_image_resize(r->model, &frame, r->grid.width, r->grid.height,
                              r->pixels + r->done * resized_bytes, err) != TARE_OK)
            return false;
        r->done++;
        if (v->on_progress && !v->on_progress(v->user, r->done, v->image.frames))
            return TR_FAIL(err, TARE_CANCELLED, "cancelled");
    }
    return true;
}

/* Succeeds with fewer frames done if ffmpeg finds no more. */
static bool decode(reading *r, tr_arena *arena, const atomic_bool *cancelled, tare_error *err) {
    const tare_image *image = &r->video->image;
    r->done = 0;
    if (tare_image_measure(r->model, image, &r->grid, err) != TARE_OK)
        return false;
    size_t bytes = 3 * (size_t)r->grid.width * (size_t)r->grid.height * image->frames;
    if (bytes > r->capacity_bytes) {
        r->pixels = tr_alloc(arena, bytes, 1, err);
        if (!r->pixels)
            return false;
        r->capacity_bytes = bytes;
    }
    tr_arena scratch = tr_arena_make(arena->account, TARE_FOR_SCRATCH);
    child program;
    bool ok = start_decoder(&program, r->video, cancelled, err) &&
              receive_frames(r, &program, &scratch, err) && ffmpeg_finish(&program, err);
    child_stop(&program);
    tr_arena_release(&scratch);
    return ok;
}

bool video_read(tr_arena *arena, tare_model *model, video *v, const atomic_bool *cancelled,
                tare_error *err) {
    video_source *source = v->source;
    reading r = {.video = v, .model = model};
    bool ok = decode(&r, arena, cancelled, err);
    if (ok && r.done < v->image.frames && !source->is_count_decoded) {
        /* Some packets hold no frame to show: a hidden one, a field, or one that a cut orphaned. */
        source->is_count_decoded = true;
        ok = video_choose(source, arena, cancelled, &v->image, err) &&
             decode(&r, arena, cancelled, err);
    }
    if (ok && r.done < v->image.frames)
        ok = TR_FAIL(err, TARE_ERROR_FORMAT, "the video is damaged: only %zu of %zu frames decode",
                     r.done, v->image.frames);
    if (!ok)
        return TR_FAIL_IN(err, "%s", source->path);
    v->image.pixels = r.pixels;
    v->image.width = r.grid.width;
    v->image.height = r.grid.height;
    v->image.resized = true;
    return true;
}
