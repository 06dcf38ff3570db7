/* Where the captions of a folder go: a .txt beside each picture, or JSON Lines. */
#ifndef TARE_APPS_CLI_CAPTION_STORE_H
#define TARE_APPS_CLI_CAPTION_STORE_H

#include "cli/caption_log.h"
#include "cli/run_settings.h"

typedef struct caption_store {
    album *album;
    const each_settings *settings;
    caption_log log;
} caption_store;

/* Marks the pictures that have a caption or cannot be given one, and fails if the others' could not
 * be written. Close it whether or not this succeeds. */
bool caption_store_open(caption_store *store, album *pictures, const each_settings *settings,
                        tare_error *err);

/* Writes the prefix and the caption, whole or not at all, and marks the picture. It is skipped if
 * its .txt alone cannot be made; any other failure would befall the rest too. */
bool caption_store_add(caption_store *store, tr_arena *scratch, album_picture *picture,
                       tr_text caption, tare_error *err);

/* Accepts a zeroed store. */
bool caption_store_close(caption_store *store, tare_error *err);

#endif
