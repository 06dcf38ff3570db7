/* Generates a picture with Z-Image Turbo, and writes it to standard output as binary PPM.
 * Build: cc picture.c $(pkg-config --cflags --libs tare) */
#include <stdio.h>
#include <tare.h>

#define SIDE 256 /* quick on a CPU; the model is at its best at 1024 */

static bool tell_step(void *log, const tare_preview *preview) {
    fprintf(log, "step %d of %d\n", (int)preview->step, (int)preview->steps);
    return true; /* false cancels the picture */
}

int main(int argc, char **argv) {
    if (argc != 5) {
        fprintf(stderr, "usage: picture TRANSFORMER TEXT_ENCODER VAE PROMPT > picture.ppm\n");
        return 2;
    }
    tare_diffuser_options parts = TARE_DIFFUSER_OPTIONS_INIT;
    parts.text_encoder_path = argv[2];
    parts.vae_path = argv[3];
    tare_picture_options options = TARE_PICTURE_OPTIONS_INIT;
    options.prompt = argv[4];
    options.width = options.height = SIDE;
    options.seed = 42;
    options.on_preview = tell_step;
    options.user = stderr;

    static uint8_t pixels[3 * SIDE * SIDE];
    tare_error err = {0};
    tare_runtime *runtime = tare_runtime_open(NULL, &err);
    tare_diffuser *diffuser = runtime ? tare_diffuser_load(runtime, argv[1], &parts, &err) : NULL;
    bool ok = diffuser && tare_diffuser_generate(diffuser, &options, pixels, NULL, &err) == TARE_OK;
    tare_runtime_close(runtime); /* closes the diffuser too */
    if (!ok) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }

    printf("P6\n%d %d\n255\n", SIDE, SIDE);
    if (fwrite(pixels, sizeof pixels, 1, stdout) != 1 || fflush(stdout) != 0) {
        perror("cannot write the picture");
        return 1;
    }
    return 0;
}
