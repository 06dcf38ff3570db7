#include "text/template.h"

#include "text/jinja/interpreter.h"

bool tr_template_render(tr_text source, const tr_json *given, const atomic_bool *cancelled,
                        tr_buffer *out, tare_error *err) {
    if (source.size > JINJA_MAX_SOURCE_BYTES)
        return TR_FAIL(err, TARE_ERROR_LIMIT,
                       "the chat template has %zu bytes, but the limit is %zu MiB", source.size,
                       JINJA_MAX_SOURCE_BYTES / TR_MIB);
    if (!tr_json_is(given, TR_JSON_OBJECT))
        return TR_FAIL(err, TARE_ERROR_ARGUMENT, "a template's variables must be a JSON object");

    variables names = {0};
    jinja j = {.arena = tr_arena_make(out->arena->account, out->arena->purpose),
               .err = err,
               .cancelled = cancelled,
               .line = 1,
               .variables = &names};
    names.given = tr_jinja_from_json(&j, given).dict;
    node *statements = tr_jinja_parse(&j, source);
    tr_jinja_shadow_names(&j, &statements);
    if (tr_jinja_open_scope(&j, (scope_id){0}))
        tr_jinja_execute(&j, statements);
    bool ok = !j.failed && tr_buffer_append(out, tr_buffer_text(&j.text), err);
    tr_arena_release(&j.arena);
    return ok;
}
