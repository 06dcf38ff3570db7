/* The flags of llama.cpp that tare has no use for, so that its users' commands either run as they
 * meant or say why not. */
#include "base/error.h"
#include "base/number.h"
#include "common/flags.h"

static bool ignore(const flag_use *use, tare_error *err) {
    (void)use, (void)err;
    return true;
}

/* The table's help text is the reason. */
static bool refuse(const flag_use *use, tare_error *err) {
    return TR_FAIL(err, TARE_ERROR_ARGUMENT, "not supported: %s", use->flag->help);
}

/* Lets the table's value through, which is the one that switches the feature off. */
static bool refuse_unless_off(const flag_use *use, tare_error *err) {
    tr_text given = tr_text_of(use->value), off = tr_text_of(use->flag->value);
    double a, b;
    if (tr_text_equal(given, off) ||
        (tr_parse_double(given, &a) && tr_parse_double(off, &b) && a == b))
        return true;
    return TR_FAIL(err, TARE_ERROR_ARGUMENT, "only %s is supported: %s", use->flag->value,
                   use->flag->help);
}

#define ANY "[]" /* for a flag that is refused, whether or not a value follows */
#define SAMPLERS "tare samples with biases, penalties, top-k, top-p, min-p and temperature"

const flag_spec llama_flags[] = {
    {"--jinja --mlock --warmup --no-warmup -cb --cont-batching -nocb --no-cont-batching "
     "-kvu --kv-unified -no-kvu --no-kv-unified --swa-full --no-context-shift --no-webui "
     "--repack -nr --no-repack --no-host -kvo --kv-offload -nkvo --no-kv-offload "
     "--op-offload --no-op-offload --simple-io "
     "-v --verbose --log-verbose --log-prefix --no-log-prefix --log-timestamps "
     "--no-log-timestamps --log-disable --progress",
     NULL, .parse = ignore},
    {"-fa --flash-attn -co --color --log-colors -fit --fit", "[on|off|auto|0|1]", .parse = ignore},
    {"-sm --split-mode -ts --tensor-split "
     "-mg --main-gpu -ot --override-tensor -tb --threads-batch --prio --poll --numa "
     "-fitt --fit-target -lm --load-mode --mtmd-batch-max-tokens "
     "--cache-reuse -cram --cache-ram --keep -lv --verbosity --log-verbosity",
     "VALUE", .parse = ignore},

    /* Only for commands that compute nothing, or see nothing. The others list these themselves. */
    {"-cmoe --cpu-moe --no-mmproj --mmproj-offload --no-mmproj-offload", NULL, .parse = ignore},
    {"-dev --device -ngl --gpu-layers --n-gpu-layers -ncmoe --n-cpu-moe -mmdev --mmproj-device",
     "VALUE", .parse = ignore},

    {"--mirostat --dry-multiplier --xtc-probability --dynatemp-range", "0", refuse_unless_off,
     .help = SAMPLERS},
    {"--typical --typical-p", "1", refuse_unless_off, .help = SAMPLERS},
    {"--top-nsigma --top-n-sigma --adaptive-target", "-1", refuse_unless_off, .help = SAMPLERS},
    {"--reasoning-format", "none", refuse_unless_off, .help = "thoughts are printed as written"},

    {"--samplers --sampler-seq --sampling-seq --mirostat-lr --mirostat-ent --dry-base "
     "--dry-allowed-length --dry-penalty-last-n --dry-sequence-breaker --xtc-threshold "
     "--dynatemp-exp --adaptive-decay",
     ANY, refuse, .help = SAMPLERS},
    {"--grammar --grammar-file -j --json-schema -jf --json-schema-file", ANY, refuse,
     .help = "tare does not constrain answers to a grammar"},
    {"--lora --lora-scaled --control-vector --control-vector-scaled --control-vector-layer-range",
     ANY, refuse, .help = "merge the adapter into the model first"},
    {"--rope-scaling --rope-scale --rope-freq-base --rope-freq-scale --yarn-orig-ctx "
     "--yarn-ext-factor --yarn-attn-factor --yarn-beta-slow --yarn-beta-fast "
     "-gan --grp-attn-n -gaw --grp-attn-w --override-kv",
     ANY, refuse, .help = "tare takes these settings from the model's files"},
    {"--audio", ANY, refuse, .help = "tare reads text, images and video"},
    {"--video-timestamp-interval", ANY, refuse, .help = "each pair of frames is given its time"},
    {"--video-ffmpeg-dir", ANY, refuse, .help = "put ffmpeg's folder in PATH"},
    {"-mmu --mmproj-url", ANY, refuse, .help = "use -hf, or download it and use --mmproj"},
    {"-sp --special", ANY, refuse, .help = "control tokens are never part of an answer"},
    {"--context-shift", ANY, refuse, .help = "tare never drops tokens; raise -c instead"},
    {"--no-jinja --in-prefix --in-suffix --in-prefix-bos", ANY, refuse,
     .help = "turns are laid out by a Jinja template; see --chat-template"},
    {"--reasoning-effort", ANY, refuse, .help = "pass it in --chat-template-kwargs"},
    {"--prompt-cache --prompt-cache-all --prompt-cache-ro", ANY, refuse,
     .help = "tare does not save its cache to a file"},
    {"-hft --hf-token", ANY, refuse, .help = "set HF_TOKEN, which other users cannot see"},
    {"-mu --model-url -dr --docker-repo", ANY, refuse,
     .help = "use -hf, or download it and use -m"},
    {"--hellaswag --winogrande --multiple-choice --ppl-stride", ANY, refuse,
     .help = "tare scores only the perplexity of whole chunks"},
    {0}};
