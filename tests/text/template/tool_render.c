/* Renders templates for the Python tests, one for each line of JSON on standard input:
 * {"source": ..., "variables": ...}. U+E0FF in a line stands for the guard byte.
 * Each answer is a line with the status, the size and the peak memory, then that many bytes. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "text/template.h"
#include "text/tokenizer.h"

static void place_guards(tr_json *value) {
    if (value->kind == TR_JSON_STRING) {
        char *text = (char *)value->string;
        uint32_t size = 0;
        for (uint32_t at = 0; at < value->count; at++) {
            bool guard = value->count - at >= 3 && memcmp(text + at, "\xee\x83\xbf", 3) == 0;
            text[size++] = guard ? TR_GUARD_BYTE : text[at];
            at += guard ? 2 : 0;
        }
        value->count = size;
    }
    for (uint32_t i = 0; value->kind == TR_JSON_ARRAY && i < value->count; i++)
        place_guards(&value->items[i]);
    for (uint32_t i = 0; value->kind == TR_JSON_OBJECT && i < value->count; i++) {
        place_guards(&value->members[i].key);
        place_guards(&value->members[i].value);
    }
}

static bool read_line(tr_buffer *line, tare_error *err) {
    char piece[4096];
    while (fgets(piece, sizeof piece, stdin) && tr_buffer_append(line, tr_text_of(piece), err))
        if (line->data[line->size - 1] == '\n')
            return true;
    return false;
}

static void answer(tr_json *request) {
    tr_account account;
    tr_account_init_root(&account, NULL);
    tr_arena arena = tr_arena_make(&account, TARE_FOR_TEXT);
    tr_buffer out = {.arena = &arena};
    tare_error err = {0};
    place_guards(request);
    bool ok = tr_template_render(tr_json_text(tr_json_get(request, "source")),
                                 tr_json_get(request, "variables"), NULL, &out, &err);
    tr_text text = ok ? tr_buffer_text(&out) : tr_text_of(err.message);
    printf("%d %zu %" PRIu64 "\n", (int)err.status, text.size,
           (uint64_t)account.peak_private_bytes);
    fwrite(text.data, 1, text.size, stdout);
    fflush(stdout);
    tr_arena_release(&arena);
}

int main(void) {
    tr_account account;
    tr_account_init_root(&account, NULL);
    tr_arena arena = tr_arena_make(&account, TARE_FOR_TEXT);
    tare_error err = {0};
    for (bool more = true; more; tr_arena_release(&arena)) {
        tr_buffer line = {.arena = &arena};
        tr_json *request =
            read_line(&line, &err) ? tr_json_parse(&arena, tr_buffer_text(&line), &err) : NULL;
        more = request != NULL;
        if (more)
            answer(request);
    }
    fputs(err.message, stderr);
    return err.status == TARE_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
