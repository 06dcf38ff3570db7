/* Captions as JSON Lines: {"file_name": ..., "text": ...}, appended as they are finished. A name
 * that is not UTF-8 has its bytes in "file_name_hex" too. */
#ifndef TARE_APPS_CLI_CAPTION_LOG_H
#define TARE_APPS_CLI_CAPTION_LOG_H

#include "cli/album.h"

typedef struct caption_log {
    album *album;
    const char *path;
    const char *real_path; /* if it `replaces`: the file to write anew, and not a link to it */
    output *out;           /* the program's, or `file` */
    output file;
    bool is_regular;
    bool replaces;     /* some old lines may give way to new ones */
    uint64_t old_size; /* of the whole lines that were there */
    uint64_t size;     /* of all whole lines */
} caption_log;

/* Marks the pictures that have a line, unless `overwrites`, and drops a last line that was cut.
 * Refuses a file that holds anything else. Close it whether or not this succeeds. */
bool caption_log_open(caption_log *log, album *pictures, const char *path, bool overwrites,
                      tare_error *err);
bool caption_log_add(caption_log *log, tr_arena *scratch, const album_picture *picture,
                     tr_text caption, tare_error *err);

/* Removes the old lines of the pictures that have new ones. Accepts a zeroed log. */
bool caption_log_close(caption_log *log, tare_error *err);

#endif
