#include "gateway/reason.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/utf8.h"

const char *reason_format(char *reason, size_t size_bytes, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, size_bytes, format, arguments);
    va_end(arguments);
    reason[utf8_valid_length(reason, strlen(reason))] = '\0';
    return reason;
}
