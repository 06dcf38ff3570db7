/* Input from files, pipes and arguments. A path of "-" is standard input. */
#ifndef TARE_APPS_COMMON_INPUT_H
#define TARE_APPS_COMMON_INPUT_H

#include "base/text.h"

#define INPUT_MAX_BYTES (64 * TR_MIB)

/* The name of an input, for messages. */
const char *input_name(const char *path);

bool input_read_bytes(tr_arena *arena, const char *path, tr_text *bytes, tare_error *err);

/* Gives clean UTF-8, however the file was saved. Refuses zero bytes, which would cut it short. */
char *input_read_text(tr_arena *arena, const char *path, tare_error *err);

/* The same, without the line end that editors put last. */
char *input_read_prompt(tr_arena *arena, const char *path, tare_error *err);

/* Returns a terminated copy with \n \r \t \' \" \\ and \xHH expanded. Others stay as typed. */
bool input_unescape(tr_arena *arena, const char *typed, tr_text *text, tare_error *err);

#endif
