/* From messages to a prompt of tokens. */
#ifndef TR_ENGINE_PROMPT_H
#define TR_ENGINE_PROMPT_H

#include "engine/model.h"

bool tr_prompt_build(tr_call *call, const tare_model *model, const tare_message *messages,
                     size_t count, const tare_chat_options *options, tr_tokens *prompt);

#endif
