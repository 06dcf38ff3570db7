/* Captions a picture in binary PPM, such as `ffmpeg -i photo.jpg photo.ppm` writes.
 * Build: cc caption.c $(pkg-config --cflags --libs tare) */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <tare.h>

#define MAX_SIDE 16384

/* Reads a number of the header, and the space after it. Gives 0 if there is none. */
static int32_t read_number(FILE *file) {
    int c = getc(file);
    for (bool in_comment = false; c != EOF && (in_comment || c == '#' || isspace(c));
         c = getc(file))
        in_comment = c == '#' || (in_comment && c != '\n');
    int32_t number = 0;
    for (; isdigit(c) && number <= MAX_SIDE; c = getc(file))
        number = 10 * number + (c - '0');
    return isspace(c) && number <= MAX_SIDE ? number : 0;
}

/* Returns the pixels, for the caller to free, or NULL. */
static uint8_t *read_ppm(FILE *file, tare_image *image) {
    char magic[2];
    if (fread(magic, 1, 2, file) != 2 || magic[0] != 'P' || magic[1] != '6')
        return NULL;
    image->width = read_number(file);
    image->height = read_number(file);
    size_t size = (size_t)3 * image->width * image->height;
    uint8_t *pixels = size && read_number(file) == 255 ? malloc(size) : NULL;
    if (pixels && fread(pixels, 1, size, file) == size)
        return pixels;
    free(pixels);
    return NULL;
}

static bool print(void *out, const char *text, size_t size) {
    return fwrite(text, 1, size, out) == size && fflush(out) == 0; /* false stops the answer */
}

static bool caption(const char *path, const char *projector, const tare_image *image,
                    tare_error *err) {
    tare_model_options loading = TARE_MODEL_OPTIONS_INIT;
    loading.projector_path = projector; /* NULL for a Hugging Face folder, which has its own */
    loading.image_max_tokens = 1024;
    loading.planned_image = image;

    tare_message question = {
        .role = "user", .text = "Describe this image.", .images = image, .image_count = 1};
    tare_sampling likeliest = TARE_SAMPLING_INIT;
    likeliest.temperature = 0;
    tare_chat_options options = TARE_CHAT_OPTIONS_INIT;
    options.max_tokens = 256;
    options.sampling = &likeliest;
    options.on_text = print;
    options.user = stdout;

    tare_runtime *runtime = tare_runtime_open(NULL, err);
    tare_model *model = runtime ? tare_model_load(runtime, path, &loading, err) : NULL;
    tare_session *session = model ? tare_session_open(model, NULL, err) : NULL;
    bool ok = session && tare_chat(session, &question, 1, &options, NULL, err) == TARE_OK;
    tare_runtime_close(runtime); /* closes the model, its encoder and the session too */
    return ok;
}

int main(int argc, char **argv) {
    if (argc != 3 && argc != 4) {
        fprintf(stderr, "usage: caption MODEL [PROJECTOR] PICTURE.ppm\n");
        return 2;
    }
    const char *picture = argv[argc - 1];
    FILE *file = fopen(picture, "rb");
    if (!file) {
        perror(picture);
        return 1;
    }
    tare_image image = {0};
    uint8_t *pixels = read_ppm(file, &image);
    fclose(file);
    if (!pixels) {
        fprintf(stderr, "%s: expected a whole 8-bit binary PPM, up to %d pixels a side\n", picture,
                MAX_SIDE);
        return 1;
    }
    image.pixels = pixels;

    tare_error err = {0};
    bool ok = caption(argv[1], argc == 4 ? argv[2] : NULL, &image, &err);
    free(pixels);
    fprintf(ok ? stdout : stderr, "%s\n", ok ? "" : err.message);
    return ok ? 0 : 1;
}
