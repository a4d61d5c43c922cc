#include "net/headers.h"

#include <string.h>

void headers_add(struct buffer *list, const char *name, const char *value)
{
    buffer_add(list, name, strlen(name) + 1);
    buffer_add(list, value, strlen(value) + 1);
}

bool headers_next(const struct buffer *list, size_t *at, const char **name, const char **value)
{
    if (*at >= list->length)
        return false;
    *name = list->data + *at;
    *value = *name + strlen(*name) + 1;
    *at = (size_t)(*value - list->data) + strlen(*value) + 1;
    return true;
}

const char *headers_find(const struct buffer *list, const char *name)
{
    const char *other, *value;
    for (size_t at = 0; headers_next(list, &at, &other, &value);)
        if (strcasecmp(other, name) == 0)
            return value;
    return NULL;
}

bool headers_have_word(const struct buffer *list, const char *name, const char *word)
{
    const char *rest = headers_find(list, name);
    for (size_t n; rest && (n = strcspn(rest += strspn(rest, ", \t"), ", \t")); rest += n)
        if (n == strlen(word) && strncasecmp(rest, word, n) == 0)
            return true;
    return false;
}
