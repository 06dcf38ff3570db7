/* Lays out conversations.
 *
 * llama.cpp does not run a template here. It recognises the family, and writes that family's plain
 * form, with no default system prompt or thinking block. Programs rely on that: they take each new
 * turn as what follows the text of the last. So the common families are laid out in the same way,
 * and any other template is rendered. */
#include "model.h"

/* A turn, where \1 stands for the role and \2 for the content. */
#define ROLE "\1"
#define CONTENT "\2"

typedef struct family {
    const char *name;
    const char *marks[2]; /* a template that has both is of this family; the first match counts */
    const char *turn;     /* of any role, unless one of the next two is given */
    const char *system_turn, *user_turn;
    const char *answer_opening;
    bool trims;
} family;

/* DeepSeek writes its marks with U+FF5C and U+2581. */
#define WIDE(word) "<\xef\xbd\x9c" word "\xef\xbd\x9c>"
#define LOW "\xe2\x96\x81"

static const family families[] = {
    {"phi4",
     {"<|im_start|>", "<|im_sep|>"},
     "<|im_start|>" ROLE "<|im_sep|>" CONTENT "<|im_end|>",
     .answer_opening = "<|im_start|>assistant<|im_sep|>"},
    {"chatml",
     {"<|im_start|>", "<|im_end|>"},
     "<|im_start|>" ROLE "\n" CONTENT "<|im_end|>\n",
     .answer_opening = "<|im_start|>assistant\n"},
    {"mistral-v7",
     {"[INST]", "[SYSTEM_PROMPT]"},
     " " CONTENT "</s>",
     "[SYSTEM_PROMPT] " CONTENT "[/SYSTEM_PROMPT]",
     "[INST] " CONTENT "[/INST]",
     .answer_opening = ""},
    {"mistral-v7-tekken",
     {NULL},
     CONTENT "</s>",
     "[SYSTEM_PROMPT]" CONTENT "[/SYSTEM_PROMPT]",
     "[INST]" CONTENT "[/INST]",
     .answer_opening = ""},
    {"phi3",
     {"<|assistant|>", "<|end|>"},
     "<|" ROLE "|>\n" CONTENT "<|end|>\n",
     .answer_opening = "<|assistant|>\n"},
    {"falcon3", {NULL}, "<|" ROLE "|>\n" CONTENT "\n", .answer_opening = "<|assistant|>\n"},
    {"zephyr",
     {NULL},
     "<|" ROLE "|>\n" CONTENT "<|endoftext|>\n",
     .answer_opening = "<|assistant|>\n"},
    {"llama3",
     {"<|start_header_id|>", "<|end_header_id|>"},
     "<|start_header_id|>" ROLE "<|end_header_id|>\n\n" CONTENT "<|eot_id|>",
     .answer_opening = "<|start_header_id|>assistant<|end_header_id|>\n\n",
     .trims = true},
    {"deepseek3",
     {WIDE("Assistant"), WIDE("end" LOW "of" LOW "sentence")},
     WIDE("Assistant") CONTENT WIDE("end" LOW "of" LOW "sentence"),
     CONTENT "\n\n",
     WIDE("User") CONTENT,
     .answer_opening = WIDE("Assistant")},
};

int32_t llama_chat_builtin_templates(const char **names, size_t capacity) {
    for (size_t i = 0; names && i < TL_MIN(capacity, TL_COUNT(families)); i++)
        names[i] = families[i].name;
    return (int32_t)TL_COUNT(families);
}

static const family *family_of(const char *source) {
    for (const family *f = families; f < families + TL_COUNT(families); f++)
        if (strcmp(source, f->name) == 0 ||
            (f->marks[0] && strstr(source, f->marks[0]) && strstr(source, f->marks[1])))
            return f;
    return NULL;
}

static void add_trimmed(tl_text *out, const char *text) {
    static const char spaces[] = " \t\n\v\f\r";
    text += strspn(text, spaces);
    size_t size = strlen(text);
    while (size && strchr(spaces, text[size - 1]))
        size--;
    tl_text_append(out, text, size);
}

static void add_turn(tl_text *out, const family *f, llama_chat_message message) {
    const char *turn = f->system_turn && strcmp(message.role, "system") == 0 ? f->system_turn
                       : f->user_turn && strcmp(message.role, "user") == 0   ? f->user_turn
                                                                             : f->turn;
    for (; *turn; turn++) {
        if (*turn == *ROLE)
            tl_text_add(out, message.role);
        else if (*turn == *CONTENT)
            (f->trims ? add_trimmed : tl_text_add)(out, message.content);
        else
            tl_text_append(out, turn, 1);
    }
}

/* ---- Any other template ---- */

static void add_member(tl_text *json, const char *opening, const char *string) {
    tl_text_add(json, opening);
    tl_text_add(json, "\"");
    for (; *string; string++) {
        char escape[8];
        unsigned char byte = (unsigned char)*string;
        if (byte < ' ' || byte == '"' || byte == '\\')
            tl_text_append(json, escape, (size_t)snprintf(escape, sizeof escape, "\\u%04x", byte));
        else
            tl_text_append(json, string, 1);
    }
    tl_text_add(json, "\"");
}

static bool render(tl_text *out, const char *source, const llama_chat_message *messages,
                   size_t count, bool open_answer) {
    char end[256];
    if (!TL_REQUIRE(out->function, strstr(source, "{{"),
                    "'%.64s' is neither a built-in template nor Jinja; pass the model's own",
                    source) ||
        !TL_REQUIRE(out->function,
                    tl_model_end_text(source, end, sizeof end) || !strstr(source, "eos_token"),
                    "the template needs eos_token, and belongs to no model that is loaded"))
        return false;

    tl_text json = {.function = out->function};
    add_member(&json, "{\"bos_token\":\"\",\"eos_token\":", end);
    tl_text_add(&json, ",\"messages\":[");
    for (size_t i = 0; i < count; i++) {
        add_member(&json, i ? ",{\"role\":" : "{\"role\":", messages[i].role);
        add_member(&json, ",\"content\":", messages[i].content);
        tl_text_add(&json, "}");
    }
    tl_text_add(&json, "],\"add_generation_prompt\":");
    tl_text_add(&json, open_answer ? "true}" : "false}");

    tare_error err;
    tare_runtime *runtime = json.has_failed ? NULL : tare_runtime_open(NULL, &err);
    bool ok = runtime && tare_template_render(runtime, source, json.data, tl_text_append, out,
                                              &err) == TARE_OK;
    if (!ok && !json.has_failed && !out->has_failed)
        TL_ERROR(out->function, "%s", err.message);
    tare_runtime_close(runtime);
    tl_free(json.data);
    return ok;
}

int32_t llama_chat_apply_template(const char *source, const llama_chat_message *messages,
                                  size_t count, bool open_answer, char *text, int32_t capacity) {
    for (size_t i = 0; i < count; i++)
        if (!TL_REQUIRE(__func__, messages && messages[i].role && messages[i].content,
                        "message %d has no role or no content", (int)i))
            return -1;
    source = source ? source : "chatml";
    tl_text out = {.function = __func__};
    const family *f = family_of(source);
    for (size_t i = 0; f && i < count; i++)
        add_turn(&out, f, messages[i]);
    tl_text_add(&out, f && open_answer ? f->answer_opening : "");

    bool ok = (f || render(&out, source, messages, count, open_answer)) && !out.has_failed &&
              TL_REQUIRE(__func__, out.size < INT32_MAX, "the text is too long to count");
    if (ok && text && capacity > 0)
        memcpy(text, out.data, TL_MIN(out.size + 1, (size_t)capacity));
    tl_free(out.data);
    return ok ? (int32_t)out.size : -1;
}
