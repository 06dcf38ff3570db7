/* A program that knows only llama.h, and does what its arguments say, in their order:
 *
 *     init  end           llama_backend_init, llama_backend_free
 *     load=FILE           ggml_backend_load
 *     unload=NAME         ggml_backend_unload
 *     list                prints each device's name, type and MiB
 *     layers=N  main=N  device=NAME  split=N  no-mmap  threads=N      parameters
 *     model=PATH  context  answer  free-context  free-model
 *
 * It ends with 1 at the first that fails. */
#include <string.h>

#include "llama.h"

typedef struct guest {
    struct llama_model_params model_params;
    struct llama_context_params context_params;
    ggml_backend_dev_t devices[2];
    float shares[16];
    struct llama_model *model;
    struct llama_context *context;
} guest;

static void list_devices(void) {
    for (size_t i = 0; i < ggml_backend_dev_count(); i++) {
        struct ggml_backend_dev_props props;
        ggml_backend_dev_t device = ggml_backend_dev_get(i);
        ggml_backend_dev_get_props(device, &props);
        printf("%s %s %d %zu\n", props.name,
               ggml_backend_reg_name(ggml_backend_dev_backend_reg(device)), (int)props.type,
               props.memory_total >> 20);
    }
}

static bool answer(struct llama_context *context) {
    const struct llama_vocab *vocab = llama_model_get_vocab(llama_get_model(context));
    const llama_chat_message message = {"user", "Hi"};
    char text[256];
    llama_token tokens[64];
    int32_t size = llama_chat_apply_template("{{ messages[0].content }}", &message, 1, true, text,
                                             sizeof text);
    int32_t count = llama_tokenize(vocab, text, size, tokens, 64, true, true);
    struct llama_sampler *chain = llama_sampler_chain_init(llama_sampler_chain_default_params());
    llama_sampler_chain_add(chain, llama_sampler_init_penalties(8, 1.1f, 0, 0));
    llama_sampler_chain_add(chain, llama_sampler_init_greedy());
    bool ok = true;
    printf("answer");
    for (int i = 0; ok && i < 3; i++, count = 1) {
        ok = llama_decode(context, llama_batch_get_one(tokens, count)) == 0 &&
             (tokens[0] = llama_sampler_sample(chain, context, -1)) != LLAMA_TOKEN_NULL;
        printf(" %d", (int)tokens[0]);
    }
    printf("\n");
    llama_sampler_free(chain);
    return ok;
}

static bool set_parameter(guest *g, const char *word, const char *value) {
    struct llama_model_params *params = &g->model_params;
    int32_t number = (int32_t)strtol(value, NULL, 10);
    if (strcmp(word, "layers") == 0) {
        params->n_gpu_layers = number;
    } else if (strcmp(word, "main") == 0) {
        params->split_mode = LLAMA_SPLIT_MODE_NONE;
        params->main_gpu = number;
    } else if (strcmp(word, "device") == 0) {
        params->devices = g->devices;
        g->devices[0] = ggml_backend_dev_by_name(value);
    } else if (strcmp(word, "split") == 0) {
        params->tensor_split = g->shares;
        g->shares[number] = 1;
    } else if (strcmp(word, "no-mmap") == 0) {
        params->use_mmap = false;
    } else if (strcmp(word, "threads") == 0) {
        g->context_params.n_threads = g->context_params.n_threads_batch = number;
    } else {
        return false;
    }
    return true;
}

static bool act(guest *g, const char *word, const char *value) {
    if (strcmp(word, "load") == 0)
        return ggml_backend_load(value) != NULL;
    if (strcmp(word, "model") == 0)
        return (g->model = llama_model_load_from_file(value, g->model_params)) != NULL;
    if (strcmp(word, "context") == 0)
        return (g->context = llama_init_from_model(g->model, g->context_params)) != NULL;
    if (strcmp(word, "answer") == 0)
        return answer(g->context);
    if (strcmp(word, "init") == 0)
        llama_backend_init();
    else if (strcmp(word, "end") == 0)
        llama_backend_free();
    else if (strcmp(word, "unload") == 0)
        ggml_backend_unload(ggml_backend_reg_by_name(value));
    else if (strcmp(word, "list") == 0)
        list_devices();
    else if (strcmp(word, "free-context") == 0)
        llama_free(g->context);
    else if (strcmp(word, "free-model") == 0)
        llama_model_free(g->model);
    else
        return set_parameter(g, word, value);
    return true;
}

int main(int argc, char **argv) {
    guest g = {.model_params = llama_model_default_params(),
               .context_params = llama_context_default_params()};
    for (int i = 1; i < argc; i++) {
        char *value = argv[i] + strcspn(argv[i], "=");
        if (*value)
            *value++ = '\0';
        if (!act(&g, argv[i], value))
            return 1;
    }
    return 0;
}
