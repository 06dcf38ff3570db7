#include "cli/caption_store.h"

#include "common/new_file.h"

static bool set_text_path(tr_buffer *path, const album_picture *picture, tare_error *err) {
    size_t size = (size_t)(picture->name - picture->path) + album_stem_size(picture);
    path->size = 0;
    return tr_buffer_format(path, err, "%.*s.txt", (int)size, picture->path);
}

static bool open_text_files(caption_store *store, tare_error *err) {
    album *a = store->album;
    tr_buffer path = {.arena = &a->app->arena};
    bool is_checked = false;
    album_skip_namesakes(a);
    for (album_picture *picture = a->pictures; picture < a->pictures + a->count; picture++) {
        if (picture->state != PICTURE_WAITING)
            continue;
        if (!set_text_path(&path, picture, err))
            return false;
        if (!store->settings->overwrites && os_exists(path.data))
            album_mark(a, picture, PICTURE_HAD_CAPTION);
        else if (!is_checked && !(is_checked = new_file_check(path.arena, path.data, err)))
            return false;
    }
    return true;
}

bool caption_store_open(caption_store *store, album *pictures, const each_settings *settings,
                        tare_error *err) {
    *store = (caption_store){pictures, .settings = settings};
    return settings->jsonl_path ? caption_log_open(&store->log, pictures, settings->jsonl_path,
                                                   settings->overwrites, err)
                                : open_text_files(store, err);
}

static bool write_text_file(const caption_store *store, tr_arena *scratch,
                            const album_picture *picture, tr_text caption, tare_error *err) {
    tr_buffer path = {.arena = scratch};
    new_file file;
    if (!set_text_path(&path, picture, err) || !new_file_open(&file, scratch, path.data, err))
        return false;
    output_write(&file.out, caption);
    output_write(&file.out, tr_text_of("\n"));
    return new_file_keep(&file, store->settings->overwrites, err);
}

bool caption_store_add(caption_store *store, tr_arena *scratch, album_picture *picture,
                       tr_text caption, tare_error *err) {
    const char *prefix = store->settings->prefix ? store->settings->prefix : "";
    bool needs_space = *prefix && !strchr(" \t\n", prefix[strlen(prefix) - 1]);
    tr_buffer whole = {.arena = scratch};
    if (!tr_buffer_format(&whole, err, "%s%s", prefix, needs_space ? " " : "") ||
        !tr_buffer_append(&whole, caption, err))
        return false;
    caption = tr_buffer_text(&whole);
    if (store->settings->jsonl_path ? caption_log_add(&store->log, scratch, picture, caption, err)
                                    : write_text_file(store, scratch, picture, caption, err)) {
        album_mark(store->album, picture, PICTURE_CAPTIONED);
        return true;
    }
    if (err->status != TARE_ERROR_CHANGED)
        return false;
    tr_error_prefix(err, "%s", picture->path);
    album_skip(store->album, picture, err);
    return true;
}

bool caption_store_close(caption_store *store, tare_error *err) {
    return caption_log_close(&store->log, err);
}
