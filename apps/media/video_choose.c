/* Which frames of a video the model sees, and their times: those that transformers'
 * Qwen3VLVideoProcessor would choose. Many containers state no count, and others state one that
 * includes trimmed frames, so the frames are always listed. */
#include <math.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/number.h"
#include "media/ffmpeg.h"
#include "media/video_source.h"

#define LEAST_FRAMES 4
#define ASSUMED_RATE 24             /* transformers', for a video that gives no hint */
#define MAX_SOURCE_FRAMES (1 << 24) /* 77 hours at 60 a second */
#define STEADY_SECONDS 0.05         /* the model is told times to a tenth of a second */
#define RATE_TOLERANCE 0.1          /* past this share, a stated rate is not the video's mean */

typedef struct timeline {
    video_source *source;
    tr_arena arena;
    double *seconds; /* of each frame */
    size_t count, capacity;
    bool has_packets, lacks_times;
} timeline;

static bool add_frame(timeline *t, tr_text timestamp, tare_error *err) {
    if (t->count == MAX_SOURCE_FRAMES)
        return TR_FAIL(err, TARE_ERROR_LIMIT, "it has more than the limit of %d frames",
                       MAX_SOURCE_FRAMES);
    double *grown = tr_grow(&t->arena, t->seconds, &t->capacity, t->count + 1, sizeof *grown, err);
    if (!grown)
        return false;
    int64_t ticks = 0;
    t->lacks_times |= !tr_parse_integer(timestamp, &ticks);
    t->seconds = grown;
    t->seconds[t->count++] = (double)ticks * t->source->tick_seconds;
    return true;
}

static bool has_key(tr_text line, const char *key, tr_text *value) {
    size_t size = strlen(key);
    if (!tr_text_starts_with(line, (tr_text){key, size}))
        return false;
    *value = (tr_text){line.data + size, line.size - size};
    return true;
}

/* A packet's flags follow its time: K for a key frame, and D for one that an edit has cut. */
static bool take_line(void *user, tr_text line, tare_error *err) {
    timeline *t = user;
    tr_text value;
    if (has_key(line, "pts=", &value) || has_key(line, "best_effort_timestamp=", &value))
        return add_frame(t, value, err);
    if (has_key(line, "flags=", &value) && t->count) {
        if (!t->has_packets)
            t->source->starts_midway = !memchr(value.data, 'K', value.size);
        t->has_packets = true;
        t->count -= memchr(value.data, 'D', value.size) != NULL;
    }
    return true;
}

static bool list_frames(timeline *t, const atomic_bool *cancelled, tare_error *err) {
    const char *entries =
        t->source->is_count_decoded ? "frame=best_effort_timestamp" : "packet=pts,flags";
    const char *arguments[] = {"ffprobe",
                               FFMPEG_INPUT(t->source->url),
                               "-select_streams",
                               VIDEO_STREAM,
                               "-show_entries",
                               entries,
                               "-of",
                               "default=noprint_wrappers=1",
                               NULL};
    t->count = 0;
    t->lacks_times = false;
    return ffmpeg_read_lines(arguments, cancelled, take_line, t, err) &&
           (t->count || TR_FAIL(err, TARE_ERROR_FORMAT, "the video has no frames"));
}

static int compare_times(const void *a, const void *b) {
    double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

/* Puts the times in the order shown, from 0, and returns the mean rate. Where the rate is steady
 * they are index / rate, as in transformers, and otherwise the file's own. */
static double settle_times(timeline *t) {
    double *seconds = t->seconds, rate = t->source->stated_rate;
    qsort(seconds, t->count, sizeof *seconds, compare_times);
    double start = seconds[0], span = seconds[t->count - 1] - start;
    bool is_steady = true;
    if (!t->lacks_times && span > 0) {
        for (size_t i = 0; i < t->count; i++) {
            seconds[i] -= start;
            is_steady = is_steady && rate > 0 && fabs(seconds[i] - i / rate) < STEADY_SECONDS;
        }
    }
    if (!is_steady) {
        double measured = (double)(t->count - 1) / span;
        return fabs(rate / measured - 1) < RATE_TOLERANCE ? rate : measured;
    }
    rate = rate > 0 ? rate : ASSUMED_RATE;
    for (size_t i = 0; i < t->count; i++)
        seconds[i] = (double)i / rate;
    return rate;
}

static bool choose(timeline *t, tr_arena *arena, tare_image *image, tare_error *err) {
    video_sampling sampling = t->source->sampling;
    double total = (double)t->count, rate = settle_times(t);
    double wanted = fmax(floor(total / rate * sampling.frames_per_second), LEAST_FRAMES);
    size_t count = (size_t)fmin(wanted, fmin(sampling.max_frames, total));
    double *seconds = TR_NEW(arena, double, count, err);
    if (!seconds)
        return false;
    double step = count > 1 ? (total - 1) / (double)(count - 1) : 0;
    for (size_t i = 0; i < count; i++)
        seconds[i] = t->seconds[(size_t)rint((double)i * step)]; /* halves go to even */
    t->source->frames = t->count;
    image->frames = count;
    image->seconds = seconds;
    return true;
}

bool video_choose(video_source *source, tr_arena *arena, const atomic_bool *cancelled,
                  tare_image *image, tare_error *err) {
    timeline t = {source, .arena = tr_arena_make(arena->account, TARE_FOR_SCRATCH)};
    bool ok = list_frames(&t, cancelled, err);
    if (ok && source->starts_midway && !source->is_count_decoded) {
        source->is_count_decoded = true; /* only a decoder knows which packets it can use */
        ok = list_frames(&t, cancelled, err);
    }
    ok = ok && choose(&t, arena, image, err);
    tr_arena_release(&t.arena);
    return ok;
}
