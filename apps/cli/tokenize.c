/* tare tokenize: the tokens of a text, byte for byte as it was given. */
#include "base/json.h"
#include "cli/commands.h"
#include "common/input.h"
#include "common/model_settings.h"

typedef struct tokenize_settings {
    model_settings model;
    const char *text, *path;
    bool ids_only, no_start_token, no_special, no_escapes, shows_count, json;
} tokenize_settings;

#define AT(field) offsetof(tokenize_settings, field)

static bool use_standard_input(const flag_use *use, tare_error *err) {
    (void)err;
    *(const char **)use->field = "-";
    return true;
}

static const flag_spec flags[] = {
    {"-p --prompt", "TEXT", flag_text, AT(text), .help = "the text [standard input]"},
    {"-f --file", "FILE", flag_text, AT(path), .help = "a file, whose exact bytes are the text"},
    {"--stdin", NULL, use_standard_input, .offset = AT(path)},
    {"--no-escape", NULL, flag_set, AT(no_escapes), .help = "leave \\n and its kin in -p as typed"},
    {"--no-bos", NULL, flag_set, AT(no_start_token), .help = "add no start or end token"},
    {"--no-parse-special", NULL, flag_set, AT(no_special),
     .help = "keep spellings of control tokens as text"},
    {"--ids", NULL, flag_set, AT(ids_only), .help = "print only a JSON array of numbers"},
    {"--show-count", NULL, flag_set, AT(shows_count), .help = "print the count too"},
    {"--json", NULL, flag_set, AT(json), .help = "print one JSON object"},
    {0}};

static bool read_text(app_context *app, const tokenize_settings *s, tr_text *text,
                      tare_error *err) {
    if (s->text && s->path)
        return TR_FAIL(err, TARE_ERROR_ARGUMENT, "-p and -f each give a text; use only one");
    if (!s->text && !s->path && os_is_terminal(stdin))
        return TR_FAIL(err, TARE_ERROR_ARGUMENT, "no text: give -p TEXT or -f FILE, or pipe it in");
    if (!s->text)
        return input_read_bytes(&app->arena, s->path ? s->path : "-", text, err);
    *text = tr_text_of(s->text);
    return s->no_escapes || input_unescape(&app->arena, s->text, text, err);
}

static void print_ids(output *out, token_list tokens) {
    output_print(out, "[");
    for (size_t i = 0; i < tokens.count; i++)
        output_print(out, "%s%d", i ? ", " : "", tokens.items[i]);
    output_print(out, "]");
}

static bool print_pieces(app_context *app, tare_model *model, token_list tokens, tare_error *err) {
    tr_buffer piece = {.arena = &app->arena}, quoted = {.arena = &app->arena};
    for (const tare_token *token = tokens.items; token < tokens.items + tokens.count; token++) {
        if (!not_interrupted(err) ||
            tare_detokenize(model, token, 1, true, NULL, 0, &piece.size, err) != TARE_OK)
            return false;
        piece.data = tr_grow(&app->arena, piece.data, &piece.capacity, piece.size, 1, err);
        quoted.size = 0;
        if (!piece.data ||
            tare_detokenize(model, token, 1, true, piece.data, piece.capacity, &piece.size, err) !=
                TARE_OK ||
            !tr_json_write_string(&quoted, tr_buffer_text(&piece), err))
            return false;
        output_print(&app->out, "%6d -> %s\n", *token, quoted.data);
    }
    return true;
}

static bool print_tokens(app_context *app, const tokenize_settings *s, tare_model *model,
                         token_list tokens, tare_error *err) {
    if (s->json) {
        output_print(&app->out, "{\"count\": %zu, \"tokens\": ", tokens.count);
        print_ids(&app->out, tokens);
        output_print(&app->out, "}\n");
        return true;
    }
    if (s->ids_only) {
        print_ids(&app->out, tokens);
        output_print(&app->out, "\n");
    } else if (!print_pieces(app, model, tokens, err)) {
        return false;
    }
    if (s->shows_count)
        output_print(&app->out, "Total number of tokens: %zu\n", tokens.count);
    return true;
}

static bool run(app_context *app, void *settings, tare_error *err) {
    tokenize_settings *s = settings;
    tr_text text;
    if (!model_locate(app, &s->model, err) || !read_text(app, s, &text, err))
        return false;
    unsigned how = (s->no_start_token ? 0 : TARE_TOKENIZE_ADD_SPECIAL) |
                   (s->no_special ? 0 : TARE_TOKENIZE_PARSE_SPECIAL);
    s->model.vocabulary_only = true;
    loaded_model loaded;
    token_list tokens;
    bool ok = model_open(&loaded, app, &s->model, err) &&
              model_tokenize(loaded.model, &app->arena, text, how, &tokens, err) &&
              print_tokens(app, s, loaded.model, tokens, err);
    model_close(&loaded);
    return ok;
}

static const flag_group groups[] = {
    {"Model", model_source_flags, AT(model)}, {"Tokens", flags, 0}, {NULL, llama_flags, 0}, {0}};

const command_spec tokenize_command = {.name = "tokenize",
                                       .summary = "Print the tokens of a text",
                                       .usage = "-m MODEL [-p TEXT | -f FILE] [FLAGS]",
                                       .groups = groups,
                                       .settings_size = sizeof(tokenize_settings),
                                       .run = run};
