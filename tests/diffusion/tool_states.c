/* Paints the smallest picture, and writes the floats that the text encoder gave for its prompt.
 *
 *     diffusion_states TRANSFORMER TEXT_ENCODER VAE DEVICE PROMPT */
#include <stdio.h>

/* The states are gone once a public call returns. */
#include "engine/picture.c" // NOLINT(bugprone-suspicious-include)

static bool write_states(tare_diffuser *diffuser, const char *prompt, tare_error *err) {
    tare_picture_options options = TARE_PICTURE_OPTIONS_INIT;
    options.prompt = prompt;
    options.width = options.height = SIDE_GRAIN;
    options.steps = 1;
    uint8_t pixels[3 * SIDE_GRAIN * SIDE_GRAIN];
    tr_picture p;
    bool ok =
        begin(&p, diffuser, &options, false) && take_memory(&p) && tr_picture_paint(&p, pixels);
    if (ok)
        fwrite(p.cues[0].states, p.transformer.state_width * sizeof(float), p.cues[0].tokens.count,
               stdout);
    return end(&p, ok, err) == TARE_OK;
}

int main(int count, char **arguments) {
    if (count != 6)
        return 2;
    tare_diffuser_options options = TARE_DIFFUSER_OPTIONS_INIT;
    options.text_encoder_path = arguments[2];
    options.vae_path = arguments[3];
    options.device = arguments[4];
    tare_error err = {0};
    tare_runtime *runtime = tare_runtime_open(NULL, &err);
    tare_diffuser *diffuser =
        runtime ? tare_diffuser_load(runtime, arguments[1], &options, &err) : NULL;
    bool ok = diffuser && write_states(diffuser, arguments[5], &err);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    tare_runtime_close(runtime);
    return !ok;
}
