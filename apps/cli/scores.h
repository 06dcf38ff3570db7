/* How well a model predicts a text, alone and against a base model. */
#ifndef TARE_APPS_CLI_SCORES_H
#define TARE_APPS_CLI_SCORES_H

#include "common/placement.h"
#include "common/statistics.h"

/* Starts zeroed. A loss is the negative log-probability of the token that came. */
typedef struct scores {
    series loss;
    series base_loss, loss_difference, divergence, same_top; /* empty without a base */
    float *divergences; /* set by the caller, with room for each comparison */
} scores;

/* Turns logits into log-probabilities. Returns false if they are not finite. */
bool log_softmax(float *values, size_t count);

/* Each takes rows of `count` log-probabilities, and the token that came next. */
void scores_add(scores *s, const float *row, tare_token next);
void scores_compare(scores *s, const float *row, const float *base, size_t count, tare_token next);

/* Sorts `divergences`. */
bool scores_print(scores *s, app_context *app, int32_t chunks, const placement *where, bool as_json,
                  tare_error *err);

#endif
