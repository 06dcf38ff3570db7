/* WebP, through libwebp. Of an animation, the first frame. */
#include <webp/decode.h>
#include <webp/demux.h>

#include "media/decoder.h"
#include "media/system.h"

#define SLICE_BYTES (64 * TR_KIB) /* decoded between looks at the cancel flag */

static bool fail_as_damaged(const char *part, tare_error *err) {
    return TR_FAIL(err, TARE_ERROR_FORMAT, "the WebP is damaged: its %s cannot be decoded", part);
}

static tr_text find_chunk(const WebPDemuxer *container, const char name[4]) {
    WebPChunkIterator chunk;
    if (!WebPDemuxGetChunk(container, name, 1, &chunk))
        return (tr_text){0};
    tr_text body = {(const char *)chunk.chunk.bytes, chunk.chunk.size};
    WebPDemuxReleaseChunkIterator(&chunk);
    return body;
}

static bool decode_frame(decoding *d, WebPData data, pixel_layout layout, uint8_t *rows,
                         size_t row_bytes, size_t height) {
    WebPIDecoder *decoder = WebPINewRGB(layout == PIXELS_RGB ? MODE_RGB : MODE_RGBA, rows,
                                        row_bytes * height, (int)row_bytes);
    VP8StatusCode status = decoder ? VP8_STATUS_SUSPENDED : VP8_STATUS_OUT_OF_MEMORY;
    bool ok = true;
    for (size_t given = 0; ok && status == VP8_STATUS_SUSPENDED && given < data.size;) {
        given = TR_MIN(given + SLICE_BYTES, data.size);
        status = WebPIUpdate(decoder, data.bytes, given);
        ok = tr_not_cancelled(d->cancelled, d->err);
    }
    WebPIDelete(decoder);
    if (ok && status == VP8_STATUS_OUT_OF_MEMORY)
        return TR_FAIL(d->err, TARE_ERROR_MEMORY, "out of memory");
    return ok && (status == VP8_STATUS_OK || fail_as_damaged("pixels", d->err));
}

/* libwebp has checked that the frame lies within the canvas. */
static bool paint_frame(decoding *d, const WebPIterator *frame) {
    pixel_layout layout = frame->has_alpha ? PIXELS_RGBA : PIXELS_RGB;
    size_t width = (size_t)frame->width, height = (size_t)frame->height;
    size_t row_bytes = width * pixel_bytes(layout);
    uint8_t *rows = tr_alloc(&d->scratch, height, row_bytes, d->err);
    if (!rows || !decode_frame(d, frame->fragment, layout, rows, row_bytes, height) ||
        !canvas_allocate(&d->canvas, d->arena, d->err))
        return false;
    if (width * height < (size_t)d->canvas.width * (size_t)d->canvas.height)
        canvas_fill_white(&d->canvas);
    for (size_t y = 0; y < height; y++) {
        if (!tr_not_cancelled(d->cancelled, d->err))
            return false;
        pixel_run run = {(size_t)frame->x_offset, (size_t)frame->y_offset + y, width, 1};
        canvas_put(&d->canvas, run, layout, rows + y * row_bytes);
    }
    return true;
}

static bool read_container(decoding *d, const WebPDemuxer *container) {
    metadata found = {find_chunk(container, "EXIF"), find_chunk(container, "XMP ")};
    if (!canvas_measure(&d->canvas, WebPDemuxGetI(container, WEBP_FF_CANVAS_WIDTH),
                        WebPDemuxGetI(container, WEBP_FF_CANVAS_HEIGHT),
                        metadata_orientation(found), d->err))
        return false;
    if (!d->arena)
        return true;
    WebPIterator frame;
    if (!WebPDemuxGetFrame(container, 1, &frame))
        return fail_as_damaged("first frame", d->err);
    bool ok = paint_frame(d, &frame);
    WebPDemuxReleaseIterator(&frame);
    return ok;
}

bool decode_webp(decoding *d) {
    /* The signature is there, and with it the size of all that follows the first eight bytes. */
    if (read_integer(d->file.data + 4, 4, false) > d->file.size - 8)
        return fail_as_truncated("WebP", d->err);
    WebPDemuxer *container = WebPDemux(&(WebPData){(const uint8_t *)d->file.data, d->file.size});
    bool ok = container ? read_container(d, container) : fail_as_damaged("headers", d->err);
    WebPDemuxDelete(container);
    system_return_heap(); /* libwebp takes no allocator, and mallocs by the picture's area */
    return ok;
}
