/* Usage: text_tokenize MODEL [--sweep]
 *
 * Prints a JSON line that describes the model's tokenizer. Then, for each "FLAGS SIZE\n" and SIZE
 * bytes on standard input, prints a line with the tokens, their bytes and the working memory. With
 * TR_TOKENIZE_GUARDED, the text between each two \x01 is a user's, and is guarded first.
 * --sweep instead does the first such job with each allocation failing in turn. */
#include <stdio.h>
#include <stdlib.h>

#include "base/system.h"
#include "support/allocator.h"
#include "text/tokenizer.h"

#define CANCELLED_FLAG 0x1000
#define NO_IDS_FLAG 0x2000 /* millions take longer to print and parse than to find */

typedef struct job {
    const char *path;
    unsigned flags;
    tr_text text;
} job;

static bool read_job(job *j) {
    char line[64], *end;
    if (!fgets(line, sizeof line, stdin))
        return false;
    j->flags = (unsigned)strtoul(line, &end, 10);
    size_t size = strtoull(end, NULL, 10);
    char *data = calloc(TR_MAX(size, 1), 1); /* no terminator, so that sanitizers see an overrun */
    if (data)
        (void)!fread(data, 1, size, stdin); /* input that ends early stands for zeros */
    j->text = (tr_text){data, size};
    return data != NULL;
}

static bool guard_parts(const tr_tokenizer *tokenizer, tr_text text, tr_buffer *out,
                        tare_error *err) {
    bool is_users = false;
    for (size_t start = 0, at = 0; at <= text.size; at++) {
        if (at < text.size && text.data[at] != '\x01')
            continue;
        tr_text part = {text.data + start, at - start};
        if ((is_users && !tr_tokenizer_guard(tokenizer, out->arena, part, &part, err)) ||
            !tr_buffer_append(out, part, err))
            return false;
        is_users = !is_users;
        start = at + 1;
    }
    return true;
}

static void print_tokens(const tare_token *tokens, size_t count) {
    for (size_t i = 0; i < count; i++)
        printf(i ? ",%d" : "%d", tokens[i]);
}

static void print_hex(tr_text bytes) {
    for (size_t i = 0; i < bytes.size; i++) {
        putchar_unlocked("0123456789abcdef"[(uint8_t)bytes.data[i] / 16]);
        putchar_unlocked("0123456789abcdef"[(uint8_t)bytes.data[i] % 16]);
    }
}

static bool run_job(const tr_tokenizer *tokenizer, const job *j, tr_account *parent, bool print,
                    tare_error *err) {
    tr_account account;
    tr_account_init(&account, parent);
    tr_arena arena = tr_arena_make(parent, TARE_FOR_TEXT);
    tr_buffer guarded = {.arena = &arena}, bytes = {.arena = &arena};
    bool guards = j->flags & TR_TOKENIZE_GUARDED;
    bool ok = !guards || guard_parts(tokenizer, j->text, &guarded, err);

    /* The tokens have room from the start, so `account` sees only the working memory. */
    tr_arena token_arena = tr_arena_make(&account, TARE_FOR_TEXT);
    tr_tokens tokens = {.arena = &token_arena, .capacity = 3 * j->text.size + 256};
    tokens.items = ok ? TR_NEW(&arena, tare_token, tokens.capacity, err) : NULL;
    atomic_bool cancelled = (j->flags & CANCELLED_FLAG) != 0;
    uint64_t start = tr_clock_ns();
    ok = tokens.items && tr_tokenize(tokenizer, guards ? tr_buffer_text(&guarded) : j->text,
                                     j->flags, &cancelled, &tokens, err);
    double seconds = (double)(tr_clock_ns() - start) / 1e9;
    for (size_t i = 0; ok && i < tokens.count; i++)
        ok = tr_detokenize(tokenizer, tokens.items[i], true, i == 0, &bytes, err);
    if (ok && print) {
        printf("{\"seconds\":%f,\"peak\":%llu,\"ids\":[", seconds,
               (unsigned long long)account.peak_private_bytes);
        print_tokens(tokens.items, j->flags & NO_IDS_FLAG ? 0 : tokens.count);
        printf("],\"hex\":\"");
        print_hex(tr_buffer_text(&bytes));
        printf("\"}\n");
    }
    tr_arena_release(&token_arena);
    tr_arena_release(&arena);
    return ok;
}

static bool describe(const tr_tokenizer *tokenizer, tr_arena *arena, uint64_t open_ns,
                     tare_error *err) {
    const tr_tokenizer_info *info = tr_tokenizer_get_info(tokenizer);
    printf("{\"seconds\":%f,\"held\":%zu,\"peak\":%llu,", (double)open_ns / 1e9, arena->held_bytes,
           (unsigned long long)arena->account->peak_private_bytes);
    printf("\"size\":%d,\"start\":%d,\"end\":%d,\"turn_ends\":[", info->size, info->start_token,
           info->end_token);
    print_tokens(info->turn_ends, info->turn_end_count);
    tr_buffer names = {.arena = arena};
    return tr_json_write(&names, info->template_tokens, err) &&
           printf("],\"names\":%s}\n", names.data) > 0;
}

/* With an allocator, runs the job in `context`; without, all those on standard input. */
static bool run(const tare_allocator *allocator, void *context, tare_error *err) {
    job *j = context;
    tr_account account;
    tr_account_init_root(&account, allocator);
    tr_arena arena = tr_arena_make(&account, TARE_FOR_VOCABULARY);
    tr_weights weights;
    bool ok = tr_weights_open(&weights, &account, j->path,
                              &(tr_weights_options){.skip_tensors = true}, err);
    uint64_t start = tr_clock_ns();
    const tr_tokenizer *tokenizer = ok ? tr_tokenizer_open(&arena, &weights, err) : NULL;
    ok = tokenizer && (allocator ? run_job(tokenizer, j, &account, false, err)
                                 : describe(tokenizer, &arena, tr_clock_ns() - start, err));
    while (ok && !allocator && read_job(j)) {
        ok = run_job(tokenizer, j, &account, true, err);
        free((void *)j->text.data);
    }
    tr_arena_release(&arena);
    tr_weights_close(&weights);
    return ok;
}

int main(int argc, char **argv) {
    if (argc < 2)
        return 2;
    job j = {.path = argv[1]};
    if (argc > 2) {
        if (!read_job(&j))
            return 2;
        sweep_failed_allocations(run, &j);
        free((void *)j.text.data);
        return 0;
    }
    tare_error err = {0};
    if (run(NULL, &j, &err))
        return 0;
    fprintf(stderr, "refused: %s\n", err.message);
    return 1;
}
