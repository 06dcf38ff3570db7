/* Makes a caption from a model's tokens as they come: without its thinking, and ending before the
 * first stop string outside a thought. */
#ifndef TARE_APPS_CLI_CAPTION_TEXT_H
#define TARE_APPS_CLI_CAPTION_TEXT_H

#include "common/model_settings.h"

typedef struct caption_text {
    tare_model *model;
    const tare_chat_options *options; /* for the stop strings */
    tr_buffer bytes, piece;
    bool is_thinking, is_stopped;
    size_t thought_start; /* in `bytes` */
} caption_text;

/* The prompt tells whether the template has opened a thought. */
bool caption_text_start(caption_text *text, tr_arena *arena, tare_model *model,
                        const tare_chat_options *options, token_list prompt, tare_error *err);
bool caption_text_add(caption_text *text, tare_token token, tare_error *err);

/* Gives trimmed UTF-8, which may be empty. */
bool caption_text_finish(caption_text *text, tr_text *caption, tare_error *err);

#endif
