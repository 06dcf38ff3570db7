#include "cli/image_backend.h"

#include <ctype.h>

#include "cli/image_settings.h"

static const char *const part_names[PART_COUNT] = {
    [PART_TRANSFORMER] = "diffusion model unet dit",
    [PART_TEXT_ENCODER] = "te clip text textencoder textencoders conditioner cond llm t5 t5xxl",
    [PART_VAE] = "vae firststage autoencoder tae",
    [PART_DEFAULT] = "all default *",
    [PART_ABSENT] = ("clipvision vision controlnet control photomaker photomakerid pmid photo "
                     "upscaler esrgan hires detector adetailer yolo")};

static bool is_among(const char *word, const char *words) {
    for (tr_text rest = tr_text_of(words); rest.data;)
        if (tr_text_is(flag_take_item(&rest, ' '), word))
            return true;
    return false;
}

/* A copy in lower case, with no space, dash or underscore. */
static char *simplified(tr_arena *arena, const char *typed, tare_error *err) {
    char *copy = TR_NEW(arena, char, strlen(typed) + 1, err);
    for (char *end = copy; copy && *typed; typed++)
        if (!strchr(" -_", *typed))
            *end++ = (char)tolower((unsigned char)*typed);
    return copy;
}

/* Ends the text at its first separator, and returns what follows, or NULL. */
static char *cut(char *text, char separator) {
    char *end = strchr(text, separator);
    if (end)
        *end++ = '\0';
    return end;
}

static bool assign(const flag_use *use, const char *part_name, const char *device,
                   tare_error *err) {
    image_part part = 0;
    while (part < PART_COUNT && !is_among(part_name, part_names[part]))
        part++;
    if (part == PART_COUNT)
        return TR_FAIL(err, TARE_ERROR_ARGUMENT,
                       "expected diffusion, te or vae before '=', but found '%.200s'", part_name);
    if (!device[0] || strchr(device, '&'))
        return TR_FAIL(err, TARE_ERROR_ARGUMENT,
                       "expected one device, but found '%.200s'; `tare devices` lists them",
                       use->value);
    const char **name = &((part_devices *)use->field)->names[part];
    *name = is_among(device, "auto default gpu") ? "auto" : device_respell(use->arena, device, err);
    return *name != NULL;
}

bool image_parse_backend(const flag_use *use, tare_error *err) {
    char *rest = simplified(use->arena, use->value, err);
    bool ok = rest != NULL;
    while (ok && rest) {
        char *item = rest;
        rest = cut(item, ',');
        const char *device = cut(item, '=');
        ok = device ? assign(use, item, device, err) : assign(use, "all", item, err);
    }
    return ok;
}

static const char *device_of(const part_devices *devices, image_part part) {
    return devices->names[devices->names[part] ? part : PART_DEFAULT];
}

static bool is_open_choice(const char *name) {
    return !name || is_among(name, "auto");
}

/* A part that leaves the choice open goes where the transformer does. */
static bool settle_part(const char *name, const char **device, bool *on_cpu, tare_error *err) {
    if (is_open_choice(name) || *on_cpu)
        return true;
    *on_cpu = is_among(name, DEVICE_CPU);
    if (!*on_cpu && is_open_choice(*device))
        *device = name;
    return *on_cpu || strcmp(name, *device) == 0 ||
           TR_FAIL(err, TARE_ERROR_ARGUMENT,
                   "--backend: it names both %.64s and %.64s, but the text encoder and the VAE run "
                   "where the transformer does, or on the CPU",
                   *device, name);
}

bool image_settle_backend(image_settings *s, tare_error *err) {
    device_settings *settings = &s->model.device;
    const char *device = device_of(&s->backend, PART_TRANSFORMER);
    const char *weights = device_of(&s->weights_backend, PART_TRANSFORMER);
    if (!settle_part(device_of(&s->backend, PART_TEXT_ENCODER), &device, &settings->encoder_on_cpu,
                     err) ||
        !settle_part(device_of(&s->backend, PART_VAE), &device, &s->vae_on_cpu, err))
        return false;
    if (device && settings->name)
        return TR_FAIL(err, TARE_ERROR_ARGUMENT, "--backend and -dev each name a device; give one");
    if (device)
        settings->name = device;
    settings->streams_weights |= weights && is_among(weights, "cpu disk");
    return true;
}
