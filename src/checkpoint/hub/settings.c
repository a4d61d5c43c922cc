#include "checkpoint/hub/settings.h"

#include <ctype.h>
#include <pwd.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/decimal.h"
#include "base/environment.h"
#include "base/file.h"
#include "net/url.h"

enum { DEFAULT_TIMEOUT_S = 10 };

/* Joins the two, and expands the "~" that no shell has seen in a Dockerfile or a unit file. NULL if that
 * needs a home folder and there is none. */
static char *expand(const char *path, const char *rest)
{
    if (path[0] != '~' || (path[1] != '/' && path[1] != '\0'))
        return xasprintf("%s%s", path, rest);
    const char *home = environment_or("HOME", NULL);
    struct passwd entry, *found = NULL;
    char strings[4096];
    if (!home && getpwuid_r(getuid(), &entry, strings, sizeof strings, &found) == 0 && found)
        home = found->pw_dir;
    return home ? xasprintf("%s%s%s", home, path + 1, rest) : NULL;
}

/* `chosen` if it is set, or else `name` in HF_HOME. */
static char *place_of(const char *chosen, const char *name)
{
    if (chosen)
        return expand(chosen, "");
    const char *home = environment_or("HF_HOME", NULL);
    char *rest = xasprintf("%s/%s", home ? "" : "/huggingface", name);
    char *path = expand(home ? home : environment_or("XDG_CACHE_HOME", "~/.cache"), rest);
    free(rest);
    return path;
}

char *settings_cache_folder(struct error *err)
{
    char *folder =
        place_of(environment_or("HF_HUB_CACHE", environment_or("HUGGINGFACE_HUB_CACHE", NULL)), "hub");
    if (!folder)
        error_set(err, ERR_NOT_FOUND, "there is no home folder to keep models in; set HF_HOME");
    return folder;
}

bool settings_offline(void)
{
    static const char *const yes[] = {"1", "on", "yes", "true"};
    const char *value = environment_or("HF_HUB_OFFLINE", "");
    for (size_t i = 0; i < COUNT_OF(yes); i++)
        if (strcasecmp(value, yes[i]) == 0)
            return true;
    return false;
}

/* Takes `text` without the blank space around it. A line break inside would forge a header. */
static bool take_token(struct hub_access *access, const char *text, const char *source, struct error *err)
{
    static const char blank[] = " \t\r\n";
    text += strspn(text, blank);
    size_t length = 0;
    while (isgraph((unsigned char)text[length]))
        length++;
    if (text[length + strspn(text + length, blank)] != '\0')
        return error_set(err, ERR_INVALID, "%s must hold a token and nothing else", source);
    access->token = length ? xstrndup(text, length) : NULL;
    return true;
}

static bool read_token(struct hub_access *access, struct error *err)
{
    const char *given = environment_or("HF_TOKEN", environment_or("HUGGING_FACE_HUB_TOKEN", NULL));
    if (given)
        return take_token(access, given, "HF_TOKEN", err);
    /* In a shared HF_HOME the token may be someone else's, and unreadable. */
    char *path = place_of(environment_or("HF_TOKEN_PATH", NULL), "token");
    struct buffer text = {0};
    struct error unreadable;
    const bool ok =
        !path || !file_read_text(path, &text, &unreadable) || take_token(access, text.data, path, err);
    buffer_free(&text);
    free(path);
    return ok;
}

bool settings_read_access(struct hub_access *access, struct error *err)
{
    const char *endpoint = environment_or("HF_ENDPOINT", "https://huggingface.co");
    size_t length = strlen(endpoint);
    while (length > 0 && endpoint[length - 1] == '/')
        length--;
    *access = (struct hub_access){.endpoint = xstrndup(endpoint, length),
                                  .origin = url_origin(endpoint),
                                  .timeout_s = DEFAULT_TIMEOUT_S};
    if (!access->origin)
        return error_set(err, ERR_INVALID, "HF_ENDPOINT must be a URL that begins with https:// or http://");

    const char *timeout = environment_or("HF_HUB_DOWNLOAD_TIMEOUT", NULL);
    char *end = NULL;
    if (timeout)
        access->timeout_s = decimal_read(timeout, &end);
    if (timeout && (*end || !(access->timeout_s > 0)))
        return error_set(err, ERR_INVALID, "HF_HUB_DOWNLOAD_TIMEOUT must be a number of seconds above 0");
    return read_token(access, err);
}

void hub_access_free(struct hub_access *access)
{
    free(access->endpoint);
    free(access->origin);
    free(access->token);
    *access = (struct hub_access){0};
}
