/* Jinja chat templates, rendered as transformers renders them. */
#ifndef TR_TEXT_TEMPLATE_H
#define TR_TEXT_TEMPLATE_H

#include "base/json.h"

/* Appends the rendering of `source` to `out`. `variables` is an object, in which a later member
 * replaces an earlier one of the same name. Its strings may hold TR_GUARD_BYTE (text/tokenizer.h),
 * which passes through unescaped. Working memory is charged to the account of `out`, and is freed
 * before the return. Steps, depth, memory and output are bounded. */
bool tr_template_render(tr_text source, const tr_json *variables, const atomic_bool *cancelled,
                        tr_buffer *out, tare_error *err);

#endif
