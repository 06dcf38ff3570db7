/* Owning pointers for C++, under the names that llama.cpp gives them. */
#ifndef TARE_LLAMA_LLAMA_CPP_H
#define TARE_LLAMA_LLAMA_CPP_H

#include <memory>

#include "llama.h"

#define TARE_LLAMA_OWNER(type, release)                                                            \
    struct type##_deleter {                                                                        \
        void operator()(type *object) const {                                                      \
            release(object);                                                                       \
        }                                                                                          \
    };                                                                                             \
    using type##_ptr = std::unique_ptr<type, type##_deleter>

TARE_LLAMA_OWNER(llama_model, llama_model_free);         /* llama_model_ptr */
TARE_LLAMA_OWNER(llama_context, llama_free);             /* llama_context_ptr */
TARE_LLAMA_OWNER(llama_sampler, llama_sampler_free);     /* llama_sampler_ptr */
TARE_LLAMA_OWNER(llama_batch_ext, llama_batch_ext_free); /* llama_batch_ext_ptr */

#undef TARE_LLAMA_OWNER
#endif
