#include "gateway/verify/material.h"

#include <spng.h>

#include "base/alloc.h"
#include "base/base64.h"
#include "base/random.h"

const char material_prose[] =
    "Where a path crosses bare rock, walkers pile up stones so that those who follow can find the way in "
    "fog. "
    "Nobody plans these heaps. Each passer-by adds a stone or puts back one that the frost has thrown down, "
    "and after a century the pile stands taller than a horse. In 1887 a surveyor counted 214 of them between "
    "the two valleys, about one every ninety metres. \"They are the only map,\" she wrote, \"that is "
    "corrected "
    "by everyone who reads it.\" The trouble begins when";

const char material_scripts[] = "山路在雾里消失了，我们只好跟着石堆一步一步往前走。\n"
                                "霧が晴れると、谷の向こうに小さな村が見えました。\n"
                                "우리는 해가 지기 전에 산장에 도착했다.\n"
                                "Утром выпал снег, и тропу пришлось искать заново.\n"
                                "وصلنا إلى القرية قبل غروب الشمس.\n"
                                "पहाड़ पर मौसम बहुत जल्दी बदलता है।\n"
                                "Το μονοπάτι ήταν στενό. ⛰️ 🥾\n"
                                "Über den Paß führt kein Weg, mais l'été prochain nous";

const char material_code[] =
    "def merge(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:\n"
    "    merged = []\n"
    "    for start, end in sorted(spans):\n"
    "        if merged and start <= merged[-1][1]:\n"
    "            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))\n"
    "        else:\n"
    "            merged.append((start, end))\n"
    "    return merged\n\n"
    "// SELECT id, SUM(size) FROM spans GROUP BY id;  {\"limit\": 0x7F, \"ratio\": 1e-3}\n"
    "static size_t count_bits(const uint8_t *bytes, size_t n)\n{\n"
    "\tsize_t total = 0;\n\tfor (";

#define PICK(r, list) (list)[random_below(r, (int)COUNT_OF(list))]

static void add_ledger_line(struct buffer *out, int number)
{
    static const char *const ships[] = {"Heron",  "Marigold", "Osprey", "Juniper", "Albatross", "Thistle",
                                        "Petrel", "Lantern",  "Curlew", "Bramble", "Kestrel"};
    static const char *const ports[] = {"Lima",  "Oslo",  "Osaka", "Dakar",   "Riga",    "Cork",  "Perth",
                                        "Tunis", "Busan", "Genoa", "Halifax", "Mombasa", "Recife"};
    static const char *const goods[] = {"lamps",   "ropes",   "clocks",  "barrels",  "saddles", "mirrors",
                                        "kettles", "violins", "anchors", "blankets", "ladders", "maps"};
    struct random r = {(uint64_t)number};
    buffer_printf(out, "Voyage %d: the %s", 1000 + number, PICK(&r, ships));
    buffer_printf(out, " left %s", PICK(&r, ports));
    buffer_printf(out, " for %s", PICK(&r, ports));
    buffer_printf(out, " with %d", 10 + random_below(&r, 990));
    buffer_printf(out, " %s.\n", PICK(&r, goods));
}

void material_add_ledger(struct buffer *out, size_t size_bytes)
{
    struct random r = {0};
    for (int number = 0; out->length < size_bytes; number++) {
        add_ledger_line(out, number);
        buffer_add_text(out, "Again, ");
        add_ledger_line(out, random_below(&r, number + 1));
    }
}

/* No patch divides these, so the picture is resized or padded. A wide one takes few tiles. */
enum { WIDTH = 440, HEIGHT = 110 };

/* "47", in cells of 12 pixels. */
static bool is_in_number(int x, int y)
{
    static const char rows[5][8] = {"# # ###", "# #   #", "###   #", "  #   #", "  #   #"};
    return x >= 0 && y >= 0 && x / 12 < 7 && y / 12 < 5 && rows[y / 12][x / 12] == '#';
}

static uint32_t colour_at(int x, int y)
{
    if ((x - 55) * (x - 55) + (y - 50) * (y - 50) < 36 * 36)
        return 0xD62828;
    if (x >= 120 && x < 188 && y >= 18 && y < 86)
        return 0x1D3FBF;
    if (y < 86 && 5 * abs(x - 258) < 3 * (y - 16))
        return 0x1B8A3A;
    if (is_in_number(x - 330, y - 20))
        return 0x101010;
    if (y >= 90)
        return (x / 10 + y / 10) % 2 ? 0x6B4F2A : 0xE8D9B0;
    return (uint32_t)(160 + y) << 16 | (uint32_t)(205 + y / 2) << 8 | 0xFF;
}

void material_add_picture_url(struct buffer *out)
{
    struct buffer pixels = {0};
    for (int y = 0; y < HEIGHT; y++)
        for (int x = 0; x < WIDTH; x++)
            for (int shift = 16; shift >= 0; shift -= 8)
                buffer_add_char(&pixels, (char)(colour_at(x, y) >> shift));

    struct spng_ihdr header = {
        .width = WIDTH, .height = HEIGHT, .bit_depth = 8, .color_type = SPNG_COLOR_TYPE_TRUECOLOR};
    spng_ctx *encoder = spng_ctx_new(SPNG_CTX_ENCODER);
    spng_set_option(encoder, SPNG_ENCODE_TO_BUFFER, 1);
    spng_set_ihdr(encoder, &header);
    spng_encode_image(encoder, pixels.data, pixels.length, SPNG_FMT_PNG, SPNG_ENCODE_FINALIZE);
    size_t length = 0;
    int fault;
    void *png = spng_get_png_buffer(encoder, &length, &fault);
    if (!png)
        abort(); /* only for lack of memory, as in xmalloc */
    buffer_add_text(out, "data:image/png;base64,");
    base64_add(out, png, length);
    free(png);
    spng_ctx_free(encoder);
    buffer_free(&pixels);
}
