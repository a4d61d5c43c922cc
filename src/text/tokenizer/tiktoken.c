/* Reads Kimi's tiktoken.model: one ordinary token a line, as base64, a space and its id. The control
 * tokens follow the last of them, and get their names from tokenizer_config.json. */
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "text/tokenizer/parts.h"

enum { N_CONTROL_TOKENS = 256 };

/* The file does not hold the pattern that it was trained with; Moonshot's code does. */
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}&&[^\\p{Han}]]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}&&[^\\p{Han}]]"
#define SUFFIX "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
static const char kimi_pattern[] = "[\\p{Han}]+"
                                   "|" LEAD UPPER "*" LOWER "+" SUFFIX /* "word", "Word" */
                                   "|" LEAD UPPER "+" LOWER "*" SUFFIX /* "WORD" */
                                   "|\\p{N}{1,3}"
                                   "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*"
                                   "|\\s*[\\r\\n]+"
                                   "|\\s+(?!\\S)"
                                   "|\\s+";

static int base64_digit(char c)
{
    if (c >= 'A' && c <= 'Z')
        return c - 'A';
    if (c >= 'a' && c <= 'z')
        return c - 'a' + 26;
    if (c >= '0' && c <= '9')
        return c - '0' + 52;
    if (c == '+')
        return 62;
    return c == '/' ? 63 : -1;
}

/* Overwrites `bytes`, and returns the end of the base64 text. base64_decode is made for long texts: here it
 * would add a fifth to the work of opening the tokenizer. */
static const char *take_base64(const char *text, struct buffer *bytes)
{
    buffer_truncate(bytes, 0);
    unsigned bits = 0, n_bits = 0;
    for (int digit; (digit = base64_digit(*text)) >= 0; text++) {
        bits = bits << 6 | (unsigned)digit;
        n_bits += 6;
        if (n_bits >= 8) {
            n_bits -= 8;
            buffer_add_char(bytes, (char)(bits >> n_bits));
        }
    }
    while (*text == '=')
        text++;
    return text;
}

/* Returns the start of the next line, or NULL if this one is faulty. */
static const char *read_line(struct vocabulary *v, const char *line, struct buffer *bytes)
{
    const char *space = take_base64(line, bytes);
    if (bytes->length == 0 || space[0] != ' ' || space[1] < '0' || space[1] > '9')
        return NULL;
    char *end;
    const long id = strtol(space, &end, 10);
    if (id > MAX_TOKEN_ID - N_CONTROL_TOKENS || vocabulary_kind(v, (int32_t)id) != TOKEN_UNUSED)
        return NULL;
    vocabulary_set(v, (int32_t)id, bytes->data, bytes->length, TOKEN_ORDINARY);
    end += strspn(end, " \t");
    return *end == '\r' || *end == '\n' || !*end ? end + strspn(end, " \t\r\n") : NULL;
}

static bool read_ranks(struct bpe *bpe, const char *path, const struct buffer *text, struct error *err)
{
    struct buffer bytes = {0};
    const char *line = buffer_text(text), *end = line + text->length;
    size_t n_lines = 0;
    for (; line && line < end; n_lines++)
        line = read_line(&bpe->vocabulary, line, &bytes);
    buffer_free(&bytes);
    if (!line)
        return error_set(err, ERR_CORRUPT,
                         "%s, line %zu: expected base64, a space and an unused id; download the file again",
                         path, n_lines);
    bpe_index(bpe);
    for (int byte = 0; byte < 256; byte++)
        if (bpe->byte_ids[byte] < 0)
            return error_set(err, ERR_CORRUPT, "%s has no token for the byte 0x%02X; download it again", path,
                             byte);
    return true;
}

static bool add_control_tokens(struct tokenizer *t, const char *path, struct error *err)
{
    const json_t *names = json_object_get(t->config, "added_tokens_decoder");
    const int32_t first = (int32_t)t->bpe.vocabulary.count;
    size_t n_named = 0;
    for (int32_t id = first; id < first + N_CONTROL_TOKENS; id++) {
        char key[16], reserved[48];
        snprintf(key, sizeof key, "%d", id);
        snprintf(reserved, sizeof reserved, "<|reserved_token_%d|>", id);
        const char *name = json_string_value(json_object_get(json_object_get(names, key), "content"));
        const char *spelling = name ? name : reserved;
        n_named += name != NULL;
        vocabulary_set(&t->bpe.vocabulary, id, spelling, strlen(spelling), TOKEN_CONTROL);
        added_set_add(&t->raw_added, spelling, strlen(spelling),
                      (struct added_token){.id = id, .control = true});
    }
    if (n_named < json_object_size(names))
        return error_set(err, ERR_CORRUPT,
                         "%s leaves ids %d to %d for control tokens, but added_tokens_decoder in "
                         "tokenizer_config.json does not fit them; download both files again",
                         path, first, first + N_CONTROL_TOKENS - 1);
    return true;
}

bool read_tiktoken(struct tokenizer *t, const char *path, const struct buffer *text, struct error *err)
{
    t->bpe.whole_words = true;
    splitter_add_kimi_slices(&t->splitter);
    t->cuts_long_words = true;
    return read_ranks(&t->bpe, path, text, err) && add_control_tokens(t, path, err) &&
           splitter_add_pattern(&t->splitter, (struct split_pattern){.text = kimi_pattern}, err);
}
