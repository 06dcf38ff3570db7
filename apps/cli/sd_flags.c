/* The flags of sd-cli that tare has no use for, so that its users' commands either run as they
 * meant or say why not. */
#include "cli/image_settings.h"

#define ONLY_Z_IMAGE "tare runs Z-Image, whose files go after --diffusion-model, --llm and --vae"
#define ONLY_PICTURES "tare only generates pictures"
#define PLAIN_STEPS "tare takes every step in full, with plain guidance"

const flag_spec sd_flags[] = {
    /* Attention is always fused, files are always mapped, and the VAE needs no tiles. */
    {"--fa --diffusion-fa --mmap --diffusion-conv-direct --vae-conv-direct --vae-tiling "
     "--temporal-tiling --stream-layers --eager-load --auto-fit --control-net-cpu "
     "--force-sdxl-vae-conv-scale --taesd-preview-only -v --verbose --color",
     NULL, .parse = flag_ignore},
    {"--vae-tile-size --vae-relative-tile-size --vae-tile-overlap --extra-tiling-args "
     "--lora-apply-mode --split-mode",
     "VALUE", .parse = flag_ignore},

    /* These act only on other models or samplers, or beside a flag that is refused. */
    {"--increase-ref-index --disable-auto-resize-ref-image", NULL, .parse = flag_ignore},
    {"--guidance --clip-skip --eta --sampler-rng --embd-dir --fps --moe-boundary --vace-strength "
     "--qwen-image-layers --skip-layers --skip-layer-start --skip-layer-end --control-strength "
     "--ip-adapter-strength --pm-style-strength --pulid-id-weight --upscale-repeats "
     "--upscale-tile-size --hires-upscalers-dir --hires-upscaler --hires-width --hires-height "
     "--hires-steps --hires-scale --hires-sigmas --hires-denoising-strength "
     "--hires-upscale-tile-size --cache-option --scm-mask --scm-policy --ref-image-args",
     "VALUE", .parse = flag_ignore},

    {"-M --mode", "img_gen", flag_refuse_unless_off, .help = ONLY_PICTURES},
    {"--video-frames", "1", flag_refuse_unless_off, .help = ONLY_PICTURES},
    {"--slg-scale --timestep-shift", "0", flag_refuse_unless_off, .help = PLAIN_STEPS},
    {"--vae-format", "auto", flag_refuse_unless_off, .help = ONLY_Z_IMAGE},

    {"--clip_l --clip_g --clip_vision --t5xxl --llm_vision --qwen2vl_vision --prediction "
     "--high-noise-diffusion-model --uncond-diffusion-model --embeddings-connectors --audio-vae "
     "--motion-module --model-args",
     FLAG_ANY, flag_refuse, .help = ONLY_Z_IMAGE},
    {"--end-img --control-video --ref-video --ref-video-audio --ref-audio --high-noise-steps "
     "--high-noise-cfg-scale --high-noise-img-cfg-scale --high-noise-guidance --high-noise-eta "
     "--high-noise-slg-scale --high-noise-skip-layers --high-noise-skip-layer-start "
     "--high-noise-skip-layer-end --high-noise-sampling-method --convert-name --imat-in "
     "--imat-out --image --metadata-format --metadata-raw --metadata-brief --metadata-all",
     FLAG_ANY, flag_refuse, .help = ONLY_PICTURES},
    {"--control-net --control-image --canny --mask -r --ref-image --img-cfg-scale --ip-adapter "
     "--ip-adapter-image --photo-maker --pm-id-images-dir --pm-id-embed-path --pulid-weights "
     "--pulid-id-embedding",
     FLAG_ANY, flag_refuse, .help = "the only picture that tare takes is that of -i"},
    {"--upscale-model --hires --ad-model --ad-prompt --ad-negative-prompt --extra-ad-args",
     FLAG_ANY, flag_refuse, .help = "for a second pass, run again with -i"},
    {"--cache-mode --extra-sample-args", FLAG_ANY, flag_refuse, .help = PLAIN_STEPS},
    {"--sigmas", FLAG_ANY, flag_refuse, .help = "see --scheduler and --flow-shift"},
    {"--type --tensor-type-rules --no-mmap", FLAG_ANY, flag_refuse,
     .help = "the weights are used as they lie in the file"},
    {"--taesd --tae", FLAG_ANY, flag_refuse, .help = "the VAE decodes pictures and previews"},
    {"--preview-noisy", FLAG_ANY, flag_refuse, .help = "a preview is always free of noise"},
    {"--circular --circularx --circulary", FLAG_ANY, flag_refuse,
     .help = "a picture's edges do not wrap around"},
    {"--rpc-servers", FLAG_ANY, flag_refuse, .help = "tare runs on this machine's devices"},
    {0}};
