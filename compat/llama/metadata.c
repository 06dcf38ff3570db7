/* Reads what tare_model_inspect writes, which is valid JSON with no white space. */
#include "metadata.h"

static const char *past_string(const char *at) {
    for (at++; *at != '"'; at++)
        at += *at == '\\';
    return at + 1;
}

static const char *past_value(const char *at) {
    for (int depth = 0; depth || !strchr(",]}", *at);) {
        depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
        at = *at == '"' ? past_string(at) : at + 1;
    }
    return at;
}

/* From a key to the next one, or to the end of the object. */
static const char *next_member(const char *key) {
    const char *end = past_value(key);
    return end + (*end == ',');
}

/* Only control characters and U+FFFD are written in this way. */
static void add_character(tl_text *out, const char *hex) {
    char digits[5] = {hex[0], hex[1], hex[2], hex[3]};
    unsigned long code = strtoul(digits, NULL, 16);
    char byte = (char)code;
    if (code >= 0x80)
        tl_text_add(out, "\xef\xbf\xbd");
    else if (code) /* a zero would end the entry */
        tl_text_append(out, &byte, 1);
}

static void add_string(tl_text *out, const char *at) {
    for (at++; *at != '"';) {
        size_t plain = strcspn(at, "\"\\");
        tl_text_append(out, at, plain);
        at += plain;
        if (*at != '\\')
            continue;
        if (at[1] == 'u')
            add_character(out, at + 2);
        else
            tl_text_append(out, at[1] == 'n' ? "\n" : at[1] == 't' ? "\t" : at + 1, 1);
        at += at[1] == 'u' ? 6 : 2;
    }
}

/* llama.cpp prints these with six decimals. strtod is given no point, so any locale reads it. */
static void add_real(tl_text *out, const char *at) {
    char digits[48] = "", text[352];
    size_t count = 0;
    long exponent = 0;
    for (bool is_fraction = false; !strchr("e,}", *at) && count < sizeof digits - 1; at++) {
        exponent -= is_fraction;
        if (*at == '.')
            is_fraction = true;
        else
            digits[count++] = *at;
    }
    exponent += *at == 'e' ? strtol(at + 1, NULL, 10) : 0;
    snprintf(text, sizeof text, "%se%ld", digits, exponent);
    snprintf(text, sizeof text, "%f", strtod(text, NULL));
    tl_text_add(out, text);
}

static void add_value(tl_text *out, const char *at) {
    size_t size = (size_t)(past_value(at) - at), whole = strspn(at, "-0123456789");
    if (*at == '"')
        add_string(out, at);
    else if (whole && whole < size)
        add_real(out, at);
    else
        tl_text_append(out, at, size);
    tl_text_append(out, "", 1);
}

static int32_t add_entries(tl_text *out, const char *json) {
    static const char opening[] = "\"metadata\":{";
    const char *key = json + 1;
    while (*key == '"' && strncmp(key, opening, strlen(opening)) != 0)
        key = next_member(key);
    int32_t count = 0;
    for (key += *key == '"' ? strlen(opening) : 0; *key == '"'; key = next_member(key)) {
        const char *value = past_string(key) + 1;
        if (*value == '[' || *value == '{')
            continue;
        add_string(out, key);
        tl_text_append(out, "", 1);
        add_value(out, value);
        count++;
    }
    return count;
}

/* A folder is inspected only with its weights. Its vocabulary, unlike a GGUF file's, takes nothing
 * from the metadata. */
static bool is_folder_without_weights(const char *path, tare_status status) {
    const char *ending = strrchr(path, '.');
    return (status == TARE_ERROR_FORMAT || status == TARE_ERROR_FILE) &&
           !(ending && strcmp(ending, ".gguf") == 0);
}

bool tl_metadata_read(tl_metadata *metadata, const char *function, tare_runtime *runtime,
                      const char *path, bool vocab_only) {
    tl_text json = {.function = function}, strings = {.function = function};
    tare_error err;
    tare_status status = tare_model_inspect(runtime, path, tl_text_append, &json, &err);
    bool goes_without = vocab_only && is_folder_without_weights(path, status);
    if (status == TARE_OK)
        metadata->count = add_entries(&strings, json.data);
    else if (goes_without)
        TL_WARN(function, "the vocabulary has no metadata: %s", err.message);
    else if (!json.has_failed)
        TL_ERROR(function, "%s", err.message);
    metadata->strings = strings.data;
    tl_free(json.data);
    return (status == TARE_OK || goes_without) && !strings.has_failed;
}

static const char *after(const char *string) {
    return string + strlen(string) + 1;
}

const char *tl_metadata_key_at(const tl_metadata *metadata, int32_t index) {
    if (index < 0 || index >= metadata->count)
        return NULL;
    const char *key = metadata->strings;
    while (index--)
        key = after(after(key));
    return key;
}

const char *tl_metadata_value_at(const tl_metadata *metadata, int32_t index) {
    const char *key = tl_metadata_key_at(metadata, index);
    return key ? after(key) : NULL;
}

const char *tl_metadata_find(const tl_metadata *metadata, const char *start, const char *rest) {
    const char *key = metadata->strings;
    size_t size = strlen(start);
    for (int32_t i = 0; i < metadata->count; i++, key = after(after(key)))
        if (strncmp(key, start, size) == 0 && strcmp(key + size, rest) == 0)
            return after(key);
    return NULL;
}

int32_t tl_metadata_integer(const tl_metadata *metadata, const char *start, const char *rest,
                            int32_t otherwise) {
    const char *text = tl_metadata_find(metadata, start, rest);
    char *end = NULL;
    long long value = text ? strtoll(text, &end, 10) : -1;
    return end != text && value >= 0 && value <= INT32_MAX ? (int32_t)value : otherwise;
}
