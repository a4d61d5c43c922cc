#include "cli/input.h"

#include <string.h>

#include "base/file.h"
#include "base/log.h"

bool input_read_exact(const char *path, struct buffer *text, struct error *err)
{
    if (!file_read_text(path, text, err))
        return false;
    if (memmem(buffer_text(text), text->length, "\r\n", 2))
        log_warning("the text has CRLF line ends, which are kept, and give other tokens than LF");
    return true;
}

bool input_read_message(const char *path, struct buffer *text, struct error *err)
{
    if (!file_read_text(path, text, err))
        return false;
    size_t length = 0;
    for (size_t i = 0; i < text->length; i++)
        if (text->data[i] != '\r' || text->data[i + 1] != '\n')
            text->data[length++] = text->data[i];
    while (length && (text->data[length - 1] == '\n' || text->data[length - 1] == '\r'))
        length--;
    buffer_truncate(text, length);
    return true;
}
