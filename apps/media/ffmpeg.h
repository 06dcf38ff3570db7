/* What the runs of ffmpeg and ffprobe on one video have in common. */
#ifndef TARE_APPS_MEDIA_FFMPEG_H
#define TARE_APPS_MEDIA_FFMPEG_H

#include "base/text.h"
#include "media/system.h"

/* The arguments that name the input, and keep the program to local files. */
#define FFMPEG_INPUT(url) "-v", "error", "-protocol_whitelist", "file", "-i", url

/* Spells a path so that no part of it is taken for an option or a protocol. */
const char *ffmpeg_url(tr_arena *arena, const char *path, tare_error *err);

/* Waits for the program. If it failed, or found the file truncated, the error says why. */
bool ffmpeg_finish(child *program, tare_error *err);

/* Hands each line that the program writes to `take`, which may fail, and then finishes it. */
typedef bool ffmpeg_line_fn(void *user, tr_text line, tare_error *err);
bool ffmpeg_read_lines(const char *const *arguments, const atomic_bool *cancelled,
                       ffmpeg_line_fn *take, void *user, tare_error *err);

#endif
