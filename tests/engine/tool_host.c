/* A host for valgrind to watch: engine_host MEMORY PLUGIN [--mmproj|--lora FILE] MODEL...
 *
 * Runs every job on each model, which after --lora is a diffusers folder. PLUGIN is jobs.c linked
 * to libtare.so, or "-" for the static copy in this program. MEMORY is "pages", "heap" (whose every
 * block valgrind sees), or "leaky", a heap that loses one block. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "support/allocator.h"
#include "support/jobs.h"

static void (*honest_release)(void *user, void *start, size_t size);

static void release_all_but_one(void *user, void *start, size_t size) {
    static atomic_int calls;
    if (atomic_fetch_add(&calls, 1) != 100)
        honest_release(user, start, size);
}

static int fail(const char *message) {
    fprintf(stderr, "%s\n", message);
    return 1;
}

int main(int argc, char **argv) {
    if (argc < 4)
        return fail("usage: engine_host pages|heap|leaky PLUGIN [--mmproj|--lora FILE] MODEL...");
    test_allocator heap;
    test_allocator_init(&heap);
    honest_release = heap.table.release;
    if (strcmp(argv[1], "leaky") == 0)
        heap.table.release = release_all_but_one;
    recipe from = {.threads = 2, .context_tokens = 128, .batch_rows = 32, .image_min_tokens = 1};
    from.allocator = strcmp(argv[1], "pages") == 0 ? NULL : &heap.table;

    bool (*run)(recipe, tare_error *) = run_every_job;
    void *plugin = NULL;
    if (strcmp(argv[2], "-") != 0) {
        plugin = dlopen(argv[2], RTLD_NOW);
        void *symbol = plugin ? dlsym(plugin, "run_every_job") : NULL;
        if (!symbol)
            return fail(dlerror());
        memcpy(&run, &symbol, sizeof run);
    }
    for (int i = 3; i < argc; i++) {
        tare_error err;
        bool has_projector = strcmp(argv[i], "--mmproj") == 0 && i + 2 < argc;
        bool has_lora = strcmp(argv[i], "--lora") == 0 && i + 2 < argc;
        from.projector_path = has_projector ? argv[i + 1] : NULL;
        from.lora_path = has_lora ? argv[i + 1] : NULL;
        i += has_projector || has_lora ? 2 : 0;
        from.path = argv[i];
        from.diffuser_path = has_lora ? argv[i] : NULL;
        if (!run(from, &err))
            return fail(err.message);
    }
    if (plugin && (dlclose(plugin) != 0 || dlopen("libtare.so.0", RTLD_NOW | RTLD_NOLOAD)))
        return fail("libtare.so is still loaded after dlclose");
    return 0;
}
