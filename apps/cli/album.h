/* The pictures of a folder, and how far each has come. */
#ifndef TARE_APPS_CLI_ALBUM_H
#define TARE_APPS_CLI_ALBUM_H

#include "common/app.h"

#define ALBUM_MAX_PICTURES 10000000

typedef enum picture_state {
    PICTURE_WAITING,
    PICTURE_HAD_CAPTION,
    PICTURE_CAPTIONED,
    PICTURE_SKIPPED,
    PICTURE_STATE_COUNT
} picture_state;

typedef struct album_picture {
    const char *path;
    const char *name; /* the end of the path */
    picture_state state;
} album_picture;

typedef struct album {
    app_context *app;
    const char *prefix;      /* the folder, ending in a slash */
    album_picture *pictures; /* sorted by name */
    size_t count, capacity;
    size_t counts[PICTURE_STATE_COUNT];
} album;

/* Lists the files that are named like pictures, but not hidden ones or those in subfolders. Fails
 * if there are none. */
bool album_open(album *a, app_context *app, const char *folder, tare_error *err);

/* NULL if there is none. */
album_picture *album_find(const album *a, const char *name);

void album_mark(album *a, album_picture *picture, picture_state state);

/* Marks the picture and tells the user. `reason` names it. */
void album_skip(album *a, album_picture *picture, const tare_error *reason);

/* The length of the name without its extension. */
size_t album_stem_size(const album_picture *picture);

/* Skips the pictures whose names differ only by extension or by case, unless just one of them can
 * be read. */
void album_skip_namesakes(album *a);

#endif
