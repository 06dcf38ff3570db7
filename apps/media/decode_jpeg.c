/* JPEG, through libjpeg-turbo, whose callbacks can fail only by longjmp. */
#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

#include "media/decoder.h"

/* Each scan is a pass over the whole picture, however few bytes it has. Encoders write about 10. */
#define MAX_SCANS 100

#define XMP_LABEL ((tr_text){"http://ns.adobe.com/xap/1.0/", 29})

typedef struct jpeg_reader {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape; /* taken once the error is filled in */
    decoding *d;
    metadata metadata;
} jpeg_reader;

static _Noreturn void on_error(j_common_ptr jpeg) {
    jpeg_reader *r = jpeg->client_data;
    tare_error *err = r->d->err;
    char cause[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, cause);
    switch (jpeg->err->msg_code) {
    case JWRN_JPEG_EOF: fail_as_truncated("JPEG", err); break;
    case JERR_OUT_OF_MEMORY: tr_error_set(err, TARE_ERROR_MEMORY, "out of memory"); break;
    case JERR_IMAGE_TOO_BIG: tr_error_set(err, TARE_ERROR_LIMIT, "%s; scale it down", cause); break;
    case JERR_BAD_PRECISION:
    case JERR_SOF_UNSUPPORTED:
    case JERR_CONVERSION_NOTIMPL:
        tr_error_set(err, TARE_ERROR_UNSUPPORTED, "%s; convert it to an 8-bit JPEG or a PNG",
                     cause);
        break;
    default: tr_error_set(err, TARE_ERROR_FORMAT, "the JPEG is damaged: %s", cause);
    }
    longjmp(r->escape, 1);
}

/* Where data is missing, libjpeg warns and makes pixels up. Only the quirks of cameras and editors
 * that lose nothing may pass. */
static void on_message(j_common_ptr jpeg, int level) {
    int code = jpeg->err->msg_code;
    bool is_quirk = code == JWRN_EXTRANEOUS_DATA || code == JWRN_NOT_SEQUENTIAL ||
                    code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM;
    if (level < 0 && !is_quirk)
        on_error(jpeg);
}

static void on_progress(j_common_ptr jpeg) {
    jpeg_reader *r = jpeg->client_data;
    bool ok = r->jpeg.input_scan_number <= MAX_SCANS ||
              TR_FAIL(r->d->err, TARE_ERROR_LIMIT, "the JPEG has more than the limit of %d scans",
                      MAX_SCANS);
    if (!ok || !tr_not_cancelled(r->d->cancelled, r->d->err))
        longjmp(r->escape, 1);
}

/* The source holds the whole file, so metadata can stay where it lies. */
static boolean on_app1_segment(j_decompress_ptr jpeg) {
    jpeg_reader *r = jpeg->client_data;
    struct jpeg_source_mgr *source = jpeg->src;
    const char *start = (const char *)source->next_input_byte;
    size_t size = source->bytes_in_buffer < 2 ? 2 : read_integer(start, 2, true);
    size = TR_MAX(size, 2); /* it counts its own two bytes */
    if (size > source->bytes_in_buffer) {
        fail_as_truncated("JPEG", r->d->err);
        longjmp(r->escape, 1);
    }
    tr_text body = {start + 2, size - 2};
    if (!r->metadata.exif.size && tr_text_starts_with(body, EXIF_LABEL))
        r->metadata.exif = body;
    else if (tr_text_starts_with(body, XMP_LABEL))
        r->metadata.xmp = body;
    source->next_input_byte += size;
    source->bytes_in_buffer -= size;
    return TRUE;
}

static void *allocate(jpeg_reader *r, size_t count, size_t size) {
    void *memory = tr_alloc(&r->d->scratch, count, size, r->d->err);
    if (!memory)
        longjmp(r->escape, 1);
    return memory;
}

/* A progressive picture is first held whole, as coefficients. These two keep it in the arena,
 * which unlike malloc counts it and gives it back. */
static jvirt_barray_ptr make_coefficients(j_common_ptr jpeg, int pool, boolean is_zeroed,
                                          JDIMENSION columns, JDIMENSION rows, JDIMENSION window) {
    (void)pool, (void)is_zeroed, (void)window;
    jpeg_reader *r = jpeg->client_data;
    JBLOCKARRAY table = allocate(r, rows, sizeof(JBLOCKROW));
    uint8_t *memory = allocate(r, (size_t)rows * columns + 1, sizeof(JBLOCK));
    JBLOCKROW blocks = (JBLOCKROW)(memory + -(uintptr_t)memory % 32); /* aligned for AVX2 */
    for (size_t row = 0; row < rows; row++)
        table[row] = blocks + row * columns;
    return (jvirt_barray_ptr)table;
}

static JBLOCKARRAY find_coefficients(j_common_ptr jpeg, jvirt_barray_ptr table, JDIMENSION row,
                                     JDIMENSION count, boolean is_written) {
    (void)jpeg, (void)count, (void)is_written;
    return (JBLOCKARRAY)table + row;
}

static void read_pixels(jpeg_reader *r) {
    j_decompress_ptr jpeg = &r->jpeg;
    /* Photoshop inverts its inks, and so Pillow takes all four-channel files to be inverted. */
    pixel_layout layout = jpeg->num_components == 4 ? PIXELS_INVERTED_CMYK : PIXELS_RGB;
    jpeg->out_color_space = layout == PIXELS_RGB ? JCS_RGB : JCS_CMYK;
    jpeg_start_decompress(jpeg);
    JSAMPROW row = allocate(r, jpeg->output_width, pixel_bytes(layout));
    for (size_t y = 0; y < jpeg->output_height; y++) {
        jpeg_read_scanlines(jpeg, &row, 1);
        canvas_put(&r->d->canvas, (pixel_run){0, y, jpeg->output_width, 1}, layout, row);
    }
    jpeg_finish_decompress(jpeg);
}

static bool read_jpeg(jpeg_reader *r) {
    if (setjmp(r->escape))
        return false;
    decoding *d = r->d;
    j_decompress_ptr jpeg = &r->jpeg;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &r->progress;
    jpeg->mem->request_virt_barray = make_coefficients;
    jpeg->mem->access_virt_barray = find_coefficients;
    jpeg_mem_src(jpeg, (const unsigned char *)d->file.data, (unsigned long)d->file.size);
    jpeg_set_marker_processor(jpeg, JPEG_APP0 + 1, on_app1_segment);
    jpeg_read_header(jpeg, TRUE);
    if (!canvas_measure(&d->canvas, jpeg->image_width, jpeg->image_height,
                        metadata_orientation(r->metadata), d->err))
        return false;
    if (!d->arena)
        return true;
    if (!canvas_allocate(&d->canvas, d->arena, d->err))
        return false;
    read_pixels(r);
    return true;
}

bool decode_jpeg(decoding *d) {
    jpeg_reader r = {.progress.progress_monitor = on_progress, .d = d};
    r.jpeg.client_data = &r;
    r.jpeg.err = jpeg_std_error(&r.errors);
    r.errors.error_exit = on_error;
    r.errors.emit_message = on_message;
    bool ok = read_jpeg(&r);
    jpeg_destroy_decompress(&r.jpeg);
    return ok;
}
