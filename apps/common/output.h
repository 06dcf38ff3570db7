/* Standard output and standard error. A write error is kept until the next flush.
 *
 * A terminal is shown control characters in a visible form, so that no model and no file can send
 * it commands. A pipe or a file gets the exact bytes. */
#ifndef TARE_APPS_COMMON_OUTPUT_H
#define TARE_APPS_COMMON_OUTPUT_H

#include <stdio.h>

#include "base/text.h"

typedef struct output {
    FILE *file;
    bool is_terminal;
    int error; /* the errno of the first write that failed */
} output;

output output_to(FILE *file);
void output_write(output *out, tr_text text);

/* For a line or so: more than 4 KiB is cut. */
void output_print(output *out, const char *format, ...) TR_PRINTF(2, 3);

/* Fails if any write so far has: with TARE_CANCELLED if Ctrl-C broke off one that was blocked. */
bool output_flush(output *out, tare_error *err);

/* Lets writing go on after such a Ctrl-C. */
void output_resume(output *out);

/* Such as "1.50 GiB". Returned by value, so that `size_text(n).text` can be an argument. */
typedef struct short_text {
    char text[24];
} short_text;

short_text size_text(uint64_t bytes);

/* Gathers what a call streams. Start one as `{.buffer = {.arena = a}}`. */
typedef struct collector {
    tr_buffer buffer;
    tare_error err; /* why it cancelled the call, if it did */
} collector;

/* A tare_text_fn, whose `user` is a collector. */
bool collect_text(void *collector, const char *data, size_t size);

/* Gives the text, if the call that returned `status` succeeded. */
bool collector_finish(const collector *c, tare_status status, tr_text *text, tare_error *err);

/* A line on a terminal that tells how far a long job is. Quick jobs show none. */
typedef struct progress_line {
    output *out;
    const char *job;
    uint64_t start_ns, next_ns;
    bool shown;
} progress_line;

progress_line progress_start(output *out, const char *job);
void progress_end(progress_line *line);

/* A tare_progress_fn, whose `user` is a progress_line. Returns false after Ctrl-C. */
bool progress_update(void *line, uint64_t done, uint64_t total);

/* Shows a bar with a detail and the time left, for a job that may take hours. Off a terminal it
 * writes a line now and then. */
void progress_bar(progress_line *line, double share, const char *detail);
void progress_count(progress_line *line, size_t done, size_t total);

#endif
