/* What is known of a video's file, and the steps that find it out. */
#ifndef TARE_APPS_MEDIA_VIDEO_SOURCE_H
#define TARE_APPS_MEDIA_VIDEO_SOURCE_H

#include "media/canvas.h"
#include "media/media.h"

#define VIDEO_STREAM "V:0" /* to ffmpeg, the first that is not cover art */

typedef struct video_source {
    const char *path, *url;
    video_sampling sampling; /* with its defaults filled in */
    int32_t width, height;   /* as shown */
    orientation turn;
    double tick_seconds; /* the unit of its timestamps; 0 if unknown */
    double stated_rate;  /* frames a second; 0 if unknown */
    size_t frames;
    bool is_count_decoded; /* the frames were counted by decoding, and not by their packets */
    bool starts_midway;    /* before a key frame, as a recorded broadcast does */
} video_source;

/* Fills in the size, the turn and the timing from the headers. */
bool video_describe(video_source *source, tr_arena *scratch, const atomic_bool *cancelled,
                    tare_error *err);

/* Counts the source's frames and chooses among them. Sets image->frames, and image->seconds in
 * `arena`. Frame i of the image is the source's nearest to i * (its last) / (the image's last). */
bool video_choose(video_source *source, tr_arena *arena, const atomic_bool *cancelled,
                  tare_image *image, tare_error *err);

#endif
