/* Streams the answer to one question. Build: cc chat.c $(pkg-config --cflags --libs tare) */
#include <stdio.h>
#include <tare.h>

static bool print(void *out, const char *text, size_t size) {
    return fwrite(text, 1, size, out) == size && fflush(out) == 0; /* false stops the answer */
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: chat MODEL QUESTION\n");
        return 2;
    }
    tare_message question = {.role = "user", .text = argv[2]};
    tare_chat_options options = TARE_CHAT_OPTIONS_INIT;
    options.max_tokens = 256;
    options.on_text = print;
    options.user = stdout;

    tare_error err = {0};
    tare_runtime *runtime = tare_runtime_open(NULL, &err);
    tare_model *model = runtime ? tare_model_load(runtime, argv[1], NULL, &err) : NULL;
    tare_session *session = model ? tare_session_open(model, NULL, &err) : NULL;
    bool ok = session && tare_chat(session, &question, 1, &options, NULL, &err) == TARE_OK;
    tare_runtime_close(runtime); /* closes the model and the session too */

    fprintf(ok ? stdout : stderr, "%s\n", ok ? "" : err.message);
    return ok ? 0 : 1;
}
