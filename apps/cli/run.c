/* tare run: answers a prompt, or chats. */
#include "base/system.h"
#include "base/unicode.h"
#include "cli/commands.h"
#include "cli/conversation.h"
#include "cli/usage.h"
#include "common/input.h"
#include "common/sampling_settings.h"
#include "common/template_settings.h"

#define UNTIL_CONTEXT_FULL (-2) /* as a value of -n */

typedef struct run_settings {
    model_settings model;
    sampling_settings sampling;
    template_settings template;
    const char *prompt, *prompt_path;
    const char *system, *system_path;
    text_list stops;
    int32_t max_tokens;
    bool ignore_end, escapes, raw, single_turn, interactive, multiline;
    bool displays_prompt, shows_timings, shows_memory, json;
} run_settings;

#define AT(field) offsetof(run_settings, field)

static const flag_spec prompt_flags[] = {
    {"-p --prompt", "TEXT", flag_text, AT(prompt), .help = "the prompt [piped input, or a chat]"},
    {"-f --file", "FILE", flag_text, AT(prompt_path),
     .help = "the prompt, or what follows -p; - is standard input"},
    {"-sys --system-prompt", "TEXT", flag_text, AT(system), .help = "the system message"},
    {"-sysf --system-prompt-file", "FILE", flag_text, AT(system_path),
     .help = "the same, from a file"},
    {"-e --escape", NULL, flag_set, AT(escapes),
     .help = "expand \\n and its kin in -p, -sys and -r [on]"},
    {"--no-escape", NULL, flag_clear, AT(escapes), .help = "leave them as typed"},
    {"-no-cnv --no-conversation", NULL, flag_set, AT(raw),
     .help = "complete the text, with no chat template"},
    {"-cnv --conversation", NULL, flag_clear, .offset = AT(raw)},
    {"-st --single-turn", NULL, flag_set, AT(single_turn),
     .help = "answer once, even on a terminal"},
    {"-i --interactive", NULL, flag_set, AT(interactive),
     .help = "chat even from a pipe, a turn for each line"},
    {"-if --interactive-first", NULL, flag_set, .offset = AT(interactive)},
    {"-mli --multiline-input", NULL, flag_set, AT(multiline),
     .help = "Enter adds a line, and a final \\ sends"},
    {0}};

static const flag_spec answer_flags[] = {
    {"-n --predict --n-predict", "N", flag_integer, AT(max_tokens), .least = UNTIL_CONTEXT_FULL,
     .most = INT32_MAX, .help = "the most tokens in an answer [-1: no limit]"},
    {"-r --stop --reverse-prompt", "TEXT", flag_texts, AT(stops),
     .help = "end the answer before this; may repeat"},
    {"--ignore-eos", NULL, flag_set, AT(ignore_end), .help = "never let the model end its turn"},
    {"--display-prompt", NULL, flag_set, AT(displays_prompt),
     .help = "print the prompt before the answer"},
    {"--no-display-prompt", NULL, flag_clear, .offset = AT(displays_prompt)},
    {"--no-show-timings", NULL, flag_clear, AT(shows_timings), .help = "leave out the timings"},
    {"--no-perf --log-disable", NULL, flag_clear, .offset = AT(shows_timings)},
    {"--show-timings --perf", NULL, flag_set, .offset = AT(shows_timings)},
    {"--show-memory", NULL, flag_set, AT(shows_memory),
     .help = "the system's figures before, during and after"},
    {"--json", NULL, flag_set, AT(json), .help = "answer once, as one JSON object"},
    {0}};

/* ---- Input ---- */

/* Expands and checks the text of a flag in place. */
static bool prepare_typed(app_context *app, const run_settings *s, const char *name,
                          const char **typed, tare_error *err) {
    if (!*typed)
        return true;
    tr_text text = tr_text_of(*typed);
    if (s->escapes && !input_unescape(&app->arena, *typed, &text, err))
        return false;
    *typed = text.data;
    if (strlen(text.data) == text.size && tr_utf8_valid_size(text) == text.size)
        return true;
    return TR_FAIL(err, TARE_ERROR_ARGUMENT, "%s: expected UTF-8 text with no zero bytes%s", name,
                   s->escapes ? "; --no-escape keeps \\x as typed" : "");
}

/* Puts a file's text after what was typed, if anything was. */
static bool append_file(app_context *app, const char *path, const char **text, tare_error *err) {
    if (!path)
        return true;
    const char *contents = input_read_prompt(&app->arena, path, err);
    if (!contents || !*text) {
        *text = contents;
        return contents != NULL;
    }
    tr_buffer joined = {.arena = &app->arena};
    bool ok = tr_buffer_format(&joined, err, "%s\n\n%s", *text, contents);
    *text = joined.data;
    return ok;
}

/* Settles whether this is a chat, and leaves the whole prompt and system message in the settings.
 */
static bool read_input(app_context *app, run_settings *s, tare_error *err) {
    bool has_prompt = s->prompt || s->prompt_path, on_terminal = os_is_terminal(stdin);
    bool answers_once = s->single_turn || s->json;
    s->interactive = !answers_once && (s->interactive || (on_terminal && !(s->raw && has_prompt)));
    if (!has_prompt && !s->interactive) {
        s->prompt_path = "-";
        if (on_terminal)
            app_note(app, "type the prompt, then Ctrl-D");
    }

    bool ok = prepare_typed(app, s, "-p", &s->prompt, err) &&
              prepare_typed(app, s, "-sys", &s->system, err);
    for (size_t i = 0; ok && i < s->stops.count; i++)
        ok = prepare_typed(app, s, "-r", &s->stops.items[i], err);
    if (!ok || !append_file(app, s->system_path, &s->system, err) ||
        !append_file(app, s->prompt_path, &s->prompt, err))
        return false;

    if (s->prompt && !s->prompt[0] && !s->raw) {
        s->prompt = NULL;
        if (!s->interactive)
            return TR_FAIL(err,
                           s->prompt_path && has_prompt ? TARE_ERROR_FORMAT : TARE_ERROR_ARGUMENT,
                           "%s is empty; give a prompt with -p, with -f or through a pipe",
                           s->prompt_path ? input_name(s->prompt_path) : "-p");
    }
    if (!s->prompt_path && !s->interactive && !on_terminal && os_has_input(stdin))
        app_note(app, "standard input is left unread; add `-f -` to put it after the prompt");
    return true;
}

/* Falls back to completion for a model with no template, unless that would lose something. */
static bool choose_template(conversation *c, const tare_model_info *info, tare_error *err) {
    const tare_chat_options *options = &c->options;
    if (!c->raw && (options->chat_template || info->chat_template))
        return true;
    if (c->system || options->tools_json || options->variables_json || options->chat_template)
        return c->raw ? TR_FAIL(err, TARE_ERROR_ARGUMENT,
                                "-no-cnv uses no template, so it takes no system message, tools or "
                                "template flags")
                      : TR_FAIL(err, TARE_ERROR_TEMPLATE,
                                "the model has no chat template to place a system message, tools "
                                "or variables; try --chat-template chatml");
    if (!c->raw)
        app_note(c->app, "the model has no chat template, so the text is completed as it stands");
    c->raw = true;
    return true;
}

/* ---- Results ---- */

typedef enum moment { BEFORE_LOADING, WHILE_LOADED, AFTER_CLOSE, MOMENT_COUNT } moment;

static void print_memory(output *out, const tr_process_usage usage[MOMENT_COUNT]) {
    static const char *const names[] = {"before loading", "while loaded", "after close"};
    output_print(out, "\n%-16s", "");
    usage_print_heading(out);
    for (int i = 0; i < MOMENT_COUNT; i++) {
        output_print(out, "%-16s", names[i]);
        usage_print(out, &usage[i]);
    }
}

static void put_answer(json_writer *json, const conversation *c, uint64_t seed) {
    static const char *const finishes[] = {"none", "end", "stop", "max_tokens", "context_full"};
    const tare_result *result = &c->result;
    json_put(json, "text", tr_json_string(tr_buffer_text(&c->answer)));
    json_put(json, "finish", json_string(finishes[result->finish]));
    json_put(json, "prompt_tokens", json_integer(result->prompt_tokens));
    json_put(json, "generated_tokens", json_integer(result->generated_tokens));
    json_put(json, "context_tokens", json_integer(tare_session_capacity(c->session)));
    json_put(json, "prompt_seconds", json_real(result->prompt_seconds));
    json_put(json, "generate_seconds", json_real(result->generate_seconds));
    if (seed <= INT64_MAX) /* as any that was drawn here is */
        json_put(json, "seed", json_size(seed));
}

static void put_memory(json_writer *json, const tr_process_usage usage[MOMENT_COUNT]) {
    static const char *const keys[] = {"before_loading", "while_loaded", "after_close"};
    json_open(json, "memory", '{');
    for (int i = 0; i < MOMENT_COUNT; i++)
        usage_put(json, keys[i], &usage[i]);
    json_close(json, '}');
}

/* ---- The command ---- */

static bool converse(conversation *c, const run_settings *s, tare_error *err) {
    if (s->displays_prompt && s->prompt && !s->json) {
        output_write(&c->app->out, tr_text_of(s->prompt));
        output_print(&c->app->out, "%s", c->raw ? "" : "\n");
    }
    if (s->interactive)
        return os_is_terminal(stdin) ? chat_on_terminal(c, s->prompt, s->multiline, err)
                                     : chat_on_lines(c, s->prompt, err);
    return conversation_ask(c, s->prompt, err) ||
           (s->max_tokens == UNTIL_CONTEXT_FULL && c->result.finish == TARE_FINISH_CONTEXT_FULL);
}

static bool load_and_converse(conversation *c, const run_settings *s, tare_error *err) {
    app_context *app = c->app;
    tr_process_usage usage[MOMENT_COUNT] = {[BEFORE_LOADING] = tr_process_usage_now()};
    loaded_model loaded;
    if (!model_open(&loaded, app, &s->model, err) || !choose_template(c, loaded.info, err)) {
        model_close(&loaded);
        return false;
    }
    c->model = loaded.model;
    c->sampling = sampling_for(loaded.model, &s->sampling);
    uint64_t seed = c->sampling.seed;
    bool ok = converse(c, s, err);

    /* An answer that a full context cut short is a failure, yet still a result. */
    bool has_object = s->json && c->result.finish != TARE_FINISH_NONE;
    json_writer json = json_start(&app->arena, err);
    if (has_object) {
        json_open(&json, NULL, '{');
        put_answer(&json, c, seed);
    }
    usage[WHILE_LOADED] = tr_process_usage_now();
    conversation_clear(c);
    model_close(&loaded);
    usage[AFTER_CLOSE] = tr_process_usage_now();

    if (!has_object) {
        if (s->shows_memory)
            print_memory(&app->log, usage);
        return ok;
    }
    if (s->shows_memory)
        put_memory(&json, usage);
    json_close(&json, '}');
    return json_print(&json, &app->out) && ok;
}

static bool run(app_context *app, void *settings, tare_error *err) {
    run_settings *s = settings;
    conversation c = {.app = app, .options = TARE_CHAT_OPTIONS_INIT};
    if (!model_check(&s->model, err) ||
        !template_apply(&s->template, &app->arena, &c.options, err) || !read_input(app, s, err) ||
        !model_locate(app, &s->model, err))
        return false;
    c.options.max_tokens = TR_MAX(s->max_tokens, -1);
    c.options.ignore_end = s->ignore_end;
    c.options.stops = s->stops.items;
    c.options.stop_count = s->stops.count;
    c.system = s->system;
    c.raw = s->raw;
    c.grows = !s->model.context_tokens;
    c.outlives_interrupt = s->interactive && os_is_terminal(stdin);
    c.streams = !s->json;
    c.shows_timings = s->shows_timings && !s->json;
    return load_and_converse(&c, s, err);
}

static const flag_group groups[] = {
    {"Model", model_source_flags, AT(model)},
    {"Prompt", prompt_flags, 0},
    {"Answer", answer_flags, 0},
    {"Sampling (a model's own defaults come first)", sampling_flags, AT(sampling)},
    {"Chat template", template_source_flags, AT(template)},
    {"Its variables", template_variable_flags, AT(template)},
    {"Loading (without -c, the context grows to fit the input)", model_loading_flags, AT(model)},
    {NULL, llama_flags, 0},
    {0}};

static const run_settings defaults = {.max_tokens = -1, .escapes = true, .shows_timings = true};

const command_spec run_command = {.name = "run",
                                  .summary = "Answer a prompt, or chat",
                                  .usage = "-m MODEL [-p TEXT | -f FILE] [FLAGS]",
                                  .groups = groups,
                                  .settings_size = sizeof defaults,
                                  .defaults = &defaults,
                                  .run = run};
