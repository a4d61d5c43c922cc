/* JPEG, through libjpeg-turbo's libjpeg interface, which alone tells one warning from another.
 * The library reports a failure by calling us, and must not be returned to: hence the longjmp. */
#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

#include "base/alloc.h"
#include "image/format.h"

/* Encoders write about ten. Each is a pass over the whole picture, and may take only a few bytes. */
enum { MOST_SCANS = 100 };

struct jpeg {
    struct jpeg_decompress_struct info; /* first, so that the library's callbacks can find the rest */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf failure;
    struct error *err;
    int orientation;
    bool may_lack_end; /* the rows come in one scan, which will complain if it runs out of bits */
    bool past_end;
};

static void on_error(j_common_ptr info)
{
    struct jpeg *j = (struct jpeg *)info;
    char detail[JMSG_LENGTH_MAX];
    j->errors.format_message(info, detail);
    if (j->past_end)
        format_truncated(j->err);
    else if (j->errors.msg_code == JERR_OUT_OF_MEMORY)
        image_out_of_memory(j->err);
    else if (j->errors.msg_code == JERR_BAD_PRECISION || j->errors.msg_code == JERR_SOF_UNSUPPORTED)
        error_set(j->err, ERR_INVALID, "12-bit, lossless and hierarchical JPEG are not supported (%s)",
                  detail);
    else
        format_damaged(j->err, detail);
    longjmp(j->failure, 1);
}

/* Cameras and editors write many files that draw warnings. Only missing pixels are a failure. */
static void on_message(j_common_ptr info, int level)
{
    struct jpeg *j = (struct jpeg *)info;
    if (level >= 0) /* a trace */
        return;
    const bool at_end = j->errors.msg_code == JWRN_JPEG_EOF;
    j->past_end |= at_end;
    if (j->past_end && !(at_end && j->may_lack_end))
        on_error(info);
}

static void on_progress(j_common_ptr info)
{
    struct jpeg *j = (struct jpeg *)info;
    if (j->info.input_scan_number > MOST_SCANS) {
        error_set(j->err, ERR_INVALID, "the file has more than %d scans; save it again", MOST_SCANS);
        longjmp(j->failure, 1);
    }
}

/* Reads an APP1 segment where it lies: the library would keep a copy of every one. */
static boolean on_app1(j_decompress_ptr info)
{
    struct jpeg *j = (struct jpeg *)info;
    const struct bytes rest = {info->src->next_input_byte, info->src->bytes_in_buffer};
    const size_t length = rest.length < 2 ? 2 : MAX(2, big_endian(rest.data, 2));
    const bool is_exif = length <= rest.length && bytes_match(rest, 2, "Exif", 4);
    if (is_exif && !j->orientation)
        j->orientation = exif_orientation((struct bytes){rest.data + 2, length - 2});
    info->src->skip_input_data(info, (long)length);
    return TRUE;
}

/* A file of several scans is held whole, as 16-bit coefficients, before the first row comes out. */
static uint64_t scratch_bytes(struct jpeg_decompress_struct *info)
{
    enum { BUFFERED_ROWS = 128 }; /* a few rows of blocks, before and after upsampling */
    uint64_t total = (uint64_t)BUFFERED_ROWS * info->image_width * info->num_components;
    for (int c = 0; c < info->num_components && jpeg_has_multiple_scans(info); c++) {
        const jpeg_component_info *part = &info->comp_info[c];
        const uint64_t columns = ROUND_UP(part->width_in_blocks, (uint64_t)part->h_samp_factor);
        const uint64_t rows = ROUND_UP(part->height_in_blocks, (uint64_t)part->v_samp_factor);
        total += rows * (columns * sizeof(JBLOCK) + sizeof(JBLOCKROW));
    }
    return total;
}

static bool describe_header(struct jpeg *j, struct stored_picture *out)
{
    const int n = j->info.num_components;
    if (n != 1 && n != 3 && n != 4)
        return format_damaged(j->err, "it is not grey, colour or CMYK");
    out->size = (struct size){(int)j->info.image_width, (int)j->info.image_height};
    out->mode = n == 1 ? PIXELS_GREY : n == 3 ? PIXELS_RGB : PIXELS_CMYK;
    out->orientation = j->orientation;
    out->scratch_bytes = scratch_bytes(&j->info);
    return true;
}

/* The library's defaults give grey, RGB or CMYK, the last from YCCK too. */
static bool read_rows(struct jpeg *j, struct image *image)
{
    j->may_lack_end = !jpeg_has_multiple_scans(&j->info) && !j->info.arith_code;
    jpeg_start_decompress(&j->info);
    for (int y = 0; y < image->height; y++) {
        uint8_t *row = image_at(image, 0, y);
        jpeg_read_scanlines(&j->info, &row, 1);
        if (image->mode == PIXELS_CMYK) /* stored inverted, as Photoshop began */
            for (int i = 0; i < 4 * image->width; i++)
                row[i] = 255 - row[i];
    }
    return true;
}

/* Describes the file, or decodes it if there is an image to fill. */
static bool run(struct jpeg *j, struct bytes file, struct stored_picture *stored, struct image *image)
{
    j->info.err = jpeg_std_error(&j->errors);
    j->errors.error_exit = on_error;
    j->errors.emit_message = on_message;
    j->progress.progress_monitor = on_progress;
    if (setjmp(j->failure))
        return false;
    jpeg_create_decompress(&j->info);
    j->info.progress = &j->progress;
    jpeg_mem_src(&j->info, file.data, file.length);
    jpeg_set_marker_processor(&j->info, JPEG_APP0 + 1, on_app1);
    jpeg_read_header(&j->info, TRUE);
    return image ? read_rows(j, image) : describe_header(j, stored);
}

static bool describe(struct bytes file, struct stored_picture *out, struct error *err)
{
    struct jpeg j = {.err = err};
    const bool ok = run(&j, file, out, NULL);
    jpeg_destroy_decompress(&j.info);
    return ok;
}

static bool decode(struct bytes file, struct image *image, struct error *err)
{
    struct jpeg j = {.err = err};
    struct stored_picture unused;
    const bool ok = run(&j, file, &unused, image);
    jpeg_destroy_decompress(&j.info);
    return ok;
}

const struct image_format jpeg_format = {"JPEG", describe, decode};
