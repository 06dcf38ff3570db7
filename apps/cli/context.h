/* Fits a conversation's prompts into a session, which grows unless -c fixed its size. */
#ifndef TARE_APPS_CLI_CONTEXT_H
#define TARE_APPS_CLI_CONTEXT_H

#include "cli/conversation.h"

/* The most tokens that a session of this conversation may hold. */
int32_t context_largest(const conversation *c);

/* Whether a first turn with this text might need more than the default context. Needs no model. */
bool context_may_grow(const conversation *c, const char *text);

/* Refuses messages that are far too long, at a cost that does not grow with them. */
bool context_may_fit(const conversation *c, tare_error *err);

/* Gives the size of the context that a prompt and its answer should have, or refuses the prompt. */
bool context_choose(const conversation *c, size_t prompt_tokens, int32_t *context_tokens,
                    tare_error *err);

/* Leaves the conversation with a session that the prompt fits, or refuses it. */
bool context_make_room(conversation *c, size_t prompt_tokens, tare_error *err);

/* Closes the session, if there is one. */
void context_close(conversation *c);

#endif
