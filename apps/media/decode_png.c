/* PNG, through libpng, whose callbacks can fail only by longjmp. */
#include <png.h>

#include "media/decoder.h"

enum { SIGNATURE_BYTES = 8, CHUNK_HEADER_BYTES = 8, CHECKSUM_BYTES = 4 };

#define XMP_KEYWORD ((tr_text){"XML:com.adobe.xmp", 18})

typedef struct png_reader {
    decoding *d;
    size_t at;
    bool ran_out_of_memory; /* the error then says so already */
} png_reader;

/* Metadata may follow the pixels, where libpng would reach it only by decoding them. */
static metadata find_metadata(tr_text file) {
    metadata found = {0};
    for (size_t at = SIGNATURE_BYTES; at + CHUNK_HEADER_BYTES <= file.size;) {
        tr_text type = {file.data + at + 4, 4};
        tr_text body = {file.data + at + CHUNK_HEADER_BYTES, read_integer(file.data + at, 4, true)};
        at += CHUNK_HEADER_BYTES;
        if (body.size > file.size - at || tr_text_is(type, "IEND"))
            break;
        if (tr_text_is(type, "eXIf"))
            found.exif = body;
        else if (tr_text_is(type, "iTXt") && tr_text_starts_with(body, XMP_KEYWORD))
            found.xmp = body;
        at += body.size + CHECKSUM_BYTES;
    }
    return found;
}

static void on_error(png_structp png, png_const_charp cause) {
    png_reader *r = png_get_error_ptr(png);
    if (!r->ran_out_of_memory)
        tr_error_set(r->d->err, TARE_ERROR_FORMAT, "the PNG is damaged: %s", cause);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, png_const_charp cause) {
    (void)png, (void)cause;
}

static png_voidp on_allocate(png_structp png, png_alloc_size_t size) {
    png_reader *r = png_get_mem_ptr(png);
    void *memory = tr_alloc(&r->d->scratch, size, 1, r->d->err);
    r->ran_out_of_memory |= !memory;
    return memory;
}

static void on_free(png_structp png, png_voidp memory) {
    (void)png, (void)memory;
}

static void on_read(png_structp png, png_bytep out, size_t size) {
    png_reader *r = png_get_io_ptr(png);
    decoding *d = r->d;
    bool ok = size <= d->file.size - r->at || fail_as_truncated("PNG", d->err);
    if (!ok || r->ran_out_of_memory || !tr_not_cancelled(d->cancelled, d->err))
        png_longjmp(png, 1);
    memcpy(out, d->file.data + r->at, size);
    r->at += size;
}

/* An interlaced picture is seven smaller ones, whose pixels go straight to their places. */
static bool read_rows(decoding *d, png_structp png, png_infop info) {
    size_t width = png_get_image_width(png, info), height = png_get_image_height(png, info);
    bool is_interlaced = png_get_interlace_type(png, info) == PNG_INTERLACE_ADAM7;
    pixel_layout layout = png_get_channels(png, info) == 4 ? PIXELS_RGBA : PIXELS_RGB;
    uint8_t *row = tr_alloc(&d->scratch, png_get_rowbytes(png, info), 1, d->err);
    if (!row)
        return false;
    for (int pass = 0; pass < (is_interlaced ? PNG_INTERLACE_ADAM7_PASSES : 1); pass++) {
        pixel_run run = {.count = width, .step = 1};
        size_t row_step = 1;
        if (is_interlaced) {
            run = (pixel_run){PNG_PASS_START_COL(pass), PNG_PASS_START_ROW(pass),
                              PNG_PASS_COLS(width, pass), PNG_PASS_COL_OFFSET(pass)};
            row_step = PNG_PASS_ROW_OFFSET(pass);
        }
        for (; run.count && run.y < height; run.y += row_step) {
            if (!tr_not_cancelled(d->cancelled, d->err))
                return false;
            png_read_row(png, row, NULL);
            canvas_put(&d->canvas, run, layout, row);
        }
    }
    png_read_end(png, NULL);
    return true;
}

static bool read_png(png_reader *r, png_structp png, png_infop info) {
    if (setjmp(png_jmpbuf(png)))
        return false;
    decoding *d = r->d;
    png_set_read_fn(png, r, on_read);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX); /* the canvas has its own */
    /* Skips every chunk that the pixels do not need, so no text or profile is ever inflated. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_read_info(png, info);
    if (!canvas_measure(&d->canvas, png_get_image_width(png, info), png_get_image_height(png, info),
                        metadata_orientation(find_metadata(d->file)), d->err))
        return false;
    if (!d->arena)
        return true;
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_gray_to_rgb(png);
    png_read_update_info(png, info);
    return canvas_allocate(&d->canvas, d->arena, d->err) && read_rows(d, png, info);
}

bool decode_png(decoding *d) {
    png_reader r = {.d = d};
    png_structp png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, &r, on_error, on_warning, &r,
                                               on_allocate, on_free);
    png_infop info = png_create_info_struct(png);
    if (!info && !r.ran_out_of_memory)
        tr_error_set(d->err, TARE_ERROR_SYSTEM, "libpng is not the version tare was built for");
    bool ok = info && read_png(&r, png, info);
    png_destroy_read_struct(&png, &info, NULL);
    return ok;
}
