/* What is learnt before a model is loaded for work: whether it sees, and what its input will take.
 * A first, light load answers these, so that the real one plans for no more than will come. */
#ifndef TARE_APPS_CLI_SURVEY_H
#define TARE_APPS_CLI_SURVEY_H

#include "cli/conversation.h"

/* Starts zeroed. */
typedef struct forecast {
    int32_t context_tokens;
    size_t prompt_tokens, image_tokens;
    uint64_t resized_bytes;  /* held by this program while the model reads them */
    uint64_t decoding_bytes; /* for the largest, while nothing is being encoded */
    int32_t slice_tokens;    /* of the image that is hardest to encode */
} forecast;

/* Loads enough to count tokens, and sets `model->sees`. Close it whether or not this succeeds. */
bool survey_open(loaded_model *loaded, app_context *app, model_settings *model, tare_error *err);

/* Sets `model->sees`. A projector that -hf brought, and that cannot be used, is left out. */
bool survey_sight(app_context *app, model_settings *model, tare_error *err);

/* Refuses a first turn that cannot fit the context, or plans the model's encoder for it. */
bool survey_turn(conversation *c, model_settings *model, const attachment_settings *attachments,
                 const char *prompt, forecast *ahead, tare_error *err);

/* Takes account of a measured attachment, in all but the sums of tokens and of resized bytes. */
void forecast_add(forecast *ahead, const attachment *a, model_settings *model);

/* What the resized pixels of a measured attachment take. */
uint64_t forecast_resized_bytes(const attachment *a);

/* What pictures add to the peak of the library's plan. */
uint64_t forecast_picture_bytes(const forecast *ahead, const tare_memory *plan);

#endif
