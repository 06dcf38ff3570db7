/* Puts the base's conversions at Python's disposal: base_convert NAME < requests > answers.
 * A request or an answer is a line of hexadecimal bytes, and a refusal is "-". Runs in the locale
 * that the environment names. */
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/half.h"
#include "base/json.h"
#include "base/number.h"
#include "base/os/zone_posix.h"
#include "base/unicode.h"

typedef bool conversion_fn(tr_text in, tr_buffer *out, tare_error *err);

static bool put_bytes(tr_buffer *out, const void *data, size_t size, tare_error *err) {
    return tr_buffer_append(out, (tr_text){data, size}, err);
}

static bool decimal_point(tr_text in, tr_buffer *out, tare_error *err) {
    (void)in;
    return tr_buffer_append(out, tr_text_of(localeconv()->decimal_point), err);
}

static bool parse_double(tr_text in, tr_buffer *out, tare_error *err) {
    double value;
    return tr_parse_double(in, &value) && put_bytes(out, &value, sizeof value, err);
}

static bool format_double(tr_text in, tr_buffer *out, tare_error *err) {
    double value;
    char text[TR_DOUBLE_TEXT_BYTES];
    memcpy(&value, in.data, sizeof value);
    return tr_buffer_append(out, tr_format_double(value, text), err);
}

static bool rewrite_json(tr_text in, tr_buffer *out, tare_error *err) {
    tr_json *value = tr_json_parse(out->arena, in, err);
    return value && tr_json_write(out, value, err);
}

static bool valid_utf8(tr_text in, tr_buffer *out, tare_error *err) {
    return put_bytes(out, in.data, tr_utf8_valid_size(in), err);
}

static bool decode_text(tr_text in, tr_buffer *out, tare_error *err) {
    tr_text text;
    return tr_text_decode(out->arena, in, &text, err) && tr_buffer_append(out, text, err);
}

static bool widen_halves(tr_text in, tr_buffer *out, tare_error *err) {
    bool ok = true;
    for (size_t i = 0; ok && i < in.size / sizeof(uint16_t); i++)
        ok = put_bytes(out, &(float){tr_half_to_float(((const uint16_t *)in.data)[i])}, 4, err);
    return ok;
}

static bool narrow_floats(tr_text in, tr_buffer *out, tare_error *err) {
    bool ok = true;
    for (size_t i = 0; ok && i < in.size / sizeof(float); i++)
        ok = put_bytes(out, &(uint16_t){tr_half_from_float(((const float *)in.data)[i])}, 2, err);
    return ok;
}

/* Takes 64-bit words, a count and that many times, and then a zone's file. */
static bool zone_times(tr_text in, tr_buffer *out, tare_error *err) {
    const int64_t *words = (const int64_t *)in.data;
    size_t count = (size_t)words[0], skipped = (count + 1) * sizeof *words;
    bool ok = true;
    for (size_t i = 1; ok && i <= count; i++) {
        struct tm t = tr_zone_time((tr_text){in.data + skipped, in.size - skipped}, words[i]);
        char line[64];
        ok =
            put_bytes(out, line, strftime(line, sizeof line, "%Y-%m-%d %H:%M:%S %w %j\n", &t), err);
    }
    return ok;
}

static const struct {
    const char *name;
    conversion_fn *run;
} conversions[] = {{"decimal-point", decimal_point}, {"parse-double", parse_double},
                   {"format-double", format_double}, {"rewrite-json", rewrite_json},
                   {"valid-utf8", valid_utf8},       {"decode-text", decode_text},
                   {"widen-halves", widen_halves},   {"narrow-floats", narrow_floats},
                   {"zone-times", zone_times}};

static void answer(conversion_fn *run, const char *hex, size_t size, tr_arena *arena) {
    tare_error err;
    tr_buffer out = {.arena = arena};
    char *in = TR_NEW(arena, char, size, &err); /* exact, so that a sanitizer sees an overrun */
    for (size_t i = 0; in && i < size; i++)
        in[i] = (char)strtol((char[]){hex[2 * i], hex[2 * i + 1], '\0'}, NULL, 16);
    bool ok = in && run((tr_text){in, size}, &out, &err);
    for (size_t i = 0; ok && i < out.size; i++)
        printf("%02x", (uint8_t)out.data[i]);
    puts(ok ? "" : "-");
    tr_arena_release(arena);
}

int main(int argc, char **argv) {
    conversion_fn *run = NULL;
    for (size_t i = 0; argc == 2 && i < TR_COUNT(conversions); i++)
        if (strcmp(argv[1], conversions[i].name) == 0)
            run = conversions[i].run;
    if (!run || !setlocale(LC_ALL, ""))
        return 2;
    tr_account account;
    tr_account_init_root(&account, NULL);
    tr_arena arena = tr_arena_make(&account, TARE_FOR_TEXT);
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, stdin)) > 0;)
        answer(run, line, (size_t)length / 2, &arena);
    free(line);
    return 0;
}
