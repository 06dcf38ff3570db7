/* A llama_model, and the vocabulary in it. */
#ifndef TL_MODEL_H
#define TL_MODEL_H

#include "engine.h"
#include "metadata.h"

struct llama_vocab {
    tare_model *model;
    int32_t size;
    enum llama_vocab_type type;
    llama_token start, end, turn_end, newline, padding, unknown;
    bool adds_start, adds_end;
    bool adds_space; /* before a text, as SentencePiece does */
};

struct llama_model {
    struct llama_model *next; /* the global lock guards this and `holders` */
    int holders;              /* its contexts, and the program until it frees the model */
    tl_engines engines;
    tl_metadata metadata;
    const tare_model_info *info;
    struct llama_vocab vocab;
    double load_ms;
};

void tl_model_hold(struct llama_model *model);

/* Spells the end token of a loaded model that has this template. False if there is none. */
bool tl_model_end_text(const char *chat_template, char *text, size_t capacity);

bool tl_vocab_read(struct llama_vocab *vocab, const char *function, tare_model *model,
                   const tl_metadata *metadata);

#endif
