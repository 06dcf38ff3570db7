#include "text/tokenizer/split.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/error.h"
#include "base/unicode.h"

/* These spell the patterns exactly as the models' tokenizer.json files do. */
#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define SYMBOLS " ?[^\\s\\p{L}\\p{N}]+"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"

static const char gpt2[] =
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+|" SYMBOLS "|\\s+(?!\\S)|\\s+";
static const char llama3[] =
    CONTRACTION "|" LEAD "\\p{L}+|\\p{N}{1,3}|" SYMBOLS "[\\r\\n]*|" SPACES;
static const char qwen2[] = CONTRACTION "|" LEAD "\\p{L}+|\\p{N}|" SYMBOLS "[\\r\\n]*|" SPACES;
static const char qwen35[] =
    CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES;
static const char tekken[] =
    LEAD UPPER "*" LOWER "+|" LEAD UPPER "+" LOWER "*|\\p{N}|" SYMBOLS "[\\r\\n/]*|" SPACES;

/* SmolLM cuts out each digit, then applies GPT-2's pattern to the rest. This does both. */
static const char smollm[] =
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+|\\p{N}|" SYMBOLS "|\\s+(?![^\\s\\p{N}])|\\s+";

static const tr_pre_tokenizer known[] = {
    {"qwen2", qwen2, .nfc = true},
    {"deepseek-r1-qwen", qwen2, .nfc = true},
    {"kormo", qwen2, .nfc = false},
    {"f2llmv2", qwen2, .nfc = false},
    {"domyn-edge", qwen2, .nfc = false},
    {"megrez", qwen2, .nfc = false},
    {"stablelm2", qwen2, .nfc = false},
    {"hunyuan", qwen2, .nfc = false},
    {"solar-open", qwen2, .nfc = false},
    {"qwen35", qwen35, .nfc = true},
    {"gpt-2", gpt2, .nfc = false},
    {"phi-2", gpt2, .nfc = false},
    {"gigachat", gpt2, .nfc = false},
    {"a.x-4.0", gpt2, .nfc = false},
    {"mellum", gpt2, .nfc = false},
    {"exaone4", gpt2, .nfc = false},
    {"trillion", gpt2, .nfc = false},
    {"granite-docling", gpt2, .nfc = false},
    {"llama-bpe", llama3, .whole_words = true, .adds_start = true},
    {"llama3", llama3, .whole_words = true, .adds_start = true},
    {"llama-v3", llama3, .whole_words = true, .adds_start = true},
    {"falcon3", llama3, .whole_words = true, .adds_start = true},
    {"falcon-h1", llama3, .whole_words = true, .adds_start = true},
    {"midm-2.0", llama3, .whole_words = true, .adds_start = true},
    {"lfm2", llama3, .whole_words = true, .adds_start = true},
    {"smaug-bpe", llama3, .nfc = false},
    {"dbrx", llama3, .nfc = false},
    {"smollm", smollm, .nfc = false},
    {"starcoder", smollm, .nfc = false},
    {"refact", smollm, .nfc = false},
    {"codeshell", smollm, .nfc = false},
    {"minerva-7b", smollm, .nfc = false},
    {"tekken", tekken, .whole_words = true, .adds_start = true},
    {"pixtral", tekken, .whole_words = true, .adds_start = true},
};

const tr_pre_tokenizer *tr_pre_tokenizer_named(tr_text name) {
    for (size_t i = 0; i < TR_COUNT(known); i++)
        if (tr_text_is(name, known[i].name))
            return &known[i];
    return NULL;
}

const tr_pre_tokenizer *tr_pre_tokenizer_with_pattern(tr_text pattern) {
    for (size_t i = 0; i < TR_COUNT(known); i++)
        if (tr_text_is(pattern, known[i].pattern))
            return &known[i];
    return NULL;
}

/* Unicode's White_Space, which is what the patterns mean by \s. PCRE2's \s also takes U+180E. */
#define WHITE_SPACE                                                                                \
    "\\t-\\r \\x{85}\\x{a0}\\x{1680}\\x{2000}-\\x{200a}\\x{2028}\\x{2029}\\x{202f}\\x{205f}"       \
    "\\x{3000}"

static bool is_white_space(uint32_t c) {
    return (c >= '\t' && c <= '\r') || c == ' ' || c == 0x85 || c == 0xa0 || c == 0x1680 ||
           (c >= 0x2000 && c <= 0x200a) || c == 0x2028 || c == 0x2029 || c == 0x202f ||
           c == 0x205f || c == 0x3000;
}

size_t tr_space_at(tr_text text, size_t at) {
    uint32_t character;
    size_t length = tr_utf8_decode(text.data + at, text.size - at, &character);
    return length && is_white_space(character) ? length : 0;
}

static size_t last_space_size(tr_text text) {
    for (size_t length = 1; length <= TR_MIN(text.size, 3); length++)
        if (tr_space_at(text, text.size - length) == length)
            return length;
    return 0;
}

tr_text tr_without_trailing_space(tr_text text) {
    while (last_space_size(text))
        text.size -= last_space_size(text);
    return text;
}

static bool spell_out_spaces(const char *pattern, tr_buffer *out, tare_error *err) {
    bool in_class = false;
    for (const char *at = pattern; *at; at++) {
        tr_text part = {at, 1};
        in_class = *at == '[' || (in_class && *at != ']');
        if (at[0] == '\\' && (at[1] == 's' || at[1] == 'S')) {
            const char *space = in_class ? WHITE_SPACE : "[" WHITE_SPACE "]";
            part = tr_text_of(*++at == 's' ? space : "[^" WHITE_SPACE "]");
        }
        if (!tr_buffer_append(out, part, err))
            return false;
    }
    return true;
}

/* PCRE2's allocator. It asks for little, and all of it goes with the arena. */
typedef struct memory {
    tr_arena *arena;
    tare_error *err;
} memory;

static void *allocate(size_t size, void *user) {
    memory *m = user;
    return tr_alloc(m->arena, size, 1, m->err);
}

static void leave_to_arena(void *block, void *user) {
    (void)block;
    (void)user;
}

struct tr_pattern {
    memory memory; /* unused once compiled */
    pcre2_code *code;
};

const tr_pattern *tr_pattern_compile(tr_arena *arena, const tr_pre_tokenizer *pre,
                                     tare_error *err) {
    tr_buffer source = {.arena = arena};
    tr_pattern *pattern = TR_NEW(arena, tr_pattern, 1, err);
    if (!pattern || !spell_out_spaces(pre->pattern, &source, err))
        return NULL;
    pattern->memory = (memory){arena, err};
    pcre2_general_context *general =
        pcre2_general_context_create(allocate, leave_to_arena, &pattern->memory);
    pcre2_compile_context *context = general ? pcre2_compile_context_create(general) : NULL;
    if (!context)
        return NULL;
    int code;
    PCRE2_SIZE offset;
    pattern->code = pcre2_compile((PCRE2_SPTR)source.data, source.size, PCRE2_UTF | PCRE2_ANCHORED,
                                  &code, &offset, context);
    if (!pattern->code && code != PCRE2_ERROR_HEAP_FAILED)
        tr_error_set(err, TARE_ERROR_UNSUPPORTED,
                     "PCRE2 gives error %d for the %s pattern; use a build of it with Unicode",
                     code, pre->name);
    return pattern->code ? pattern : NULL;
}

struct tr_splitter {
    memory memory;
    const pcre2_code *code;
    pcre2_match_context *context;
    pcre2_match_data *match;
};

tr_splitter *tr_splitter_open(tr_arena *arena, const tr_pattern *pattern, tare_error *err) {
    tr_splitter *s = TR_NEW(arena, tr_splitter, 1, err);
    if (!s)
        return NULL;
    *s = (tr_splitter){.memory = {arena, err}, .code = pattern->code};
    pcre2_general_context *general =
        pcre2_general_context_create(allocate, leave_to_arena, &s->memory);
    s->context = general ? pcre2_match_context_create(general) : NULL;
    s->match = s->context ? pcre2_match_data_create(1, general) : NULL;
    if (!s->match)
        return NULL;
    pcre2_set_match_limit(s->context, UINT32_MAX); /* a long run of spaces takes a step for each */
    return s;
}

bool tr_splitter_next(tr_splitter *s, tr_text text, bool more, size_t *size, tare_error *err) {
    s->memory.err = err;
    uint32_t options = PCRE2_NO_UTF_CHECK | (more ? PCRE2_PARTIAL_HARD : 0);
    int code =
        pcre2_match(s->code, (PCRE2_SPTR)text.data, text.size, 0, options, s->match, s->context);
    *size = code > 0 ? pcre2_get_ovector_pointer(s->match)[1] : 0;
    if (code == PCRE2_ERROR_NOMEMORY)
        return false;
    return code > 0 || code == PCRE2_ERROR_PARTIAL ||
           TR_FAIL(err, TARE_ERROR_LIMIT, "PCRE2 gives error %d on splitting the text", code);
}
