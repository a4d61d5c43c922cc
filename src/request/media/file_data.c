#include "request/media/file_data.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/base64.h"

static bool starts_with(const char *text, const char *start)
{
    return strncasecmp(text, start, strlen(start)) == 0;
}

static void add_unescaped(struct buffer *out, const char *text, const char *end)
{
    for (; text < end; text++) {
        const bool escaped = *text == '%' && isxdigit((uint8_t)text[1]) && isxdigit((uint8_t)text[2]);
        if (escaped)
            buffer_add_char(out, (char)strtol((char[]){text[1], text[2], '\0'}, NULL, 16));
        else
            buffer_add_char(out, *text);
        text += escaped ? 2 : 0;
    }
}

/* data:[TYPE][;PARAMETER]...[;base64],DATA */
static bool read_data_url(struct file_data *out, const char *type, const char *end, struct error *err)
{
    const char *comma = strchr(type, ',');
    if (!comma)
        return error_set(err, ERR_INVALID, "the data URL has no comma; write data:TYPE;base64,DATA");
    const size_t type_length = MIN(strcspn(type, ";,"), sizeof out->type - 1);
    memset(out->type, 0, sizeof out->type);
    for (size_t i = 0; i < type_length; i++)
        out->type[i] = (char)tolower((uint8_t)type[i]);
    const char *data = comma + 1;
    const size_t length = (size_t)(end - data), mark_length = strlen("base64");
    if ((size_t)(comma - type) < mark_length || !starts_with(comma - mark_length, "base64")) {
        add_unescaped(&out->bytes, data, end);
        return true;
    }
    if (!memchr(data, '%', length))
        return base64_decode(&out->bytes, data, length, err);
    struct buffer digits = {0};
    add_unescaped(&digits, data, end);
    const bool ok = base64_decode(&out->bytes, digits.data, digits.length, err);
    buffer_free(&digits);
    return ok;
}

static bool fetch(struct file_data *out, const struct service *s, const char *url, struct fetch_tally *tally,
                  struct error *err)
{
    if (!s->fetch)
        return error_set(err, ERR_UNSUPPORTED,
                         "fetching URLs is off unless a server is started with --fetch-hosts; send the file "
                         "itself, in base64");
    if (s->fetch(s->fetch_context, url, tally, &out->bytes, err))
        return true;
    err->code = ERR_INVALID; /* whatever went wrong, the client chose the address */
    return false;
}

static bool read_any(struct file_data *out, const struct service *s, const char *text, const char *end,
                     struct fetch_tally *tally, struct error *err)
{
    enum { MAX_SCHEME_LENGTH = 32 };
    if (starts_with(text, "data:"))
        return read_data_url(out, text + strlen("data:"), end, err);
    if (starts_with(text, "http://") || starts_with(text, "https://"))
        return text + strlen(text) == end ? fetch(out, s, text, tally, err)
                                          : error_set(err, ERR_INVALID, "the URL holds a NUL");
    if (memchr(text, ':', MIN((size_t)(end - text), MAX_SCHEME_LENGTH)))
        return error_set(err, ERR_UNSUPPORTED,
                         "a URL must begin with data:, http:// or https://; send the file itself, in base64");
    return base64_decode(&out->bytes, text, (size_t)(end - text), err);
}

bool file_data_read(struct file_data *out, const struct service *s, const json_t *string,
                    struct fetch_tally *tally, struct error *err)
{
    const char *text = json_string_value(string), *end = text + json_string_length(string);
    return read_any(out, s, text + strspn(text, " \t\r\n"), end, tally, err) &&
           (out->bytes.length > 0 || error_set(err, ERR_INVALID, "the file is empty"));
}
