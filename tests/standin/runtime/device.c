/* libacl_rt.so: starting up, devices and contexts. */
#include "core/core.h"

#include <stdio.h>
#include <string.h>

enum { VERSION_SIZE = 128 };

/* What aclrtSetDevice makes. It lasts until every such call has had its aclrtResetDevice. */
static struct {
    struct context *context;
    int n_uses;
} defaults[MAX_DEVICES];

static struct context *new_context(int device)
{
    struct context *context = object_new(CONTEXT, sizeof *context, NULL);
    context->device = device;
    return context;
}

static void destroy_context(struct context *context)
{
    if (context->default_stream)
        stream_destroy(context->default_stream);
    object_retire(context);
}

static void reset(int device)
{
    if (defaults[device].context)
        destroy_context(defaults[device].context);
    defaults[device].context = NULL;
    defaults[device].n_uses = 0;
}

static int check_device(int device)
{
    if (!settings()->n_devices)
        return REFUSE(RT_NO_DEVICE, "there is no device");
    if (device < 0 || device >= settings()->n_devices)
        return REFUSE(RT_INVALID_DEVICE, "there is no device %d; the ids run from 0 to %d", device,
                      settings()->n_devices - 1);
    return 0;
}

EXPORT int aclInit(const char *config_path)
{
    (void)config_path;
    standin_lock();
    if (!standin_initialised)
        settings_load();
    standin_unlock();
    ENTER(NEEDS_NOTHING);
    if (standin_initialised)
        return REFUSE(ACL_REPEAT_INITIALISE, "it has been called already");
    standin_initialised = true;
    return 0;
}

EXPORT int aclFinalize(void)
{
    ENTER(NEEDS_NOTHING);
    if (!standin_initialised)
        return REFUSE(ACL_REPEAT_FINALISE, "there is no aclInit to undo");
    standin_initialised = false;
    counts_write_totals();
    return 0;
}

EXPORT const char *aclGetRecentErrMsg(void)
{
    ENTER_OR_NULL(NEEDS_NOTHING);
    return call_take_messages();
}

EXPORT const char *aclrtGetSocName(void)
{
    ENTER_OR_NULL(NEEDS_NOTHING);
    return check_device(0) ? NULL : settings()->soc;
}

EXPORT int aclsysGetVersionStr(const char *package, char *version)
{
    static const char *const packages[] = {"runtime",  "opbase", "hccl",
                                           "ops_math", "ops_nn", "ops_transformer"};
    ENTER(NEEDS_NOTHING);
    if (!package || !version)
        return REFUSE(ACL_INVALID_PARAM, "an argument is NULL");
    for (size_t i = 0; i < COUNT(packages); i++)
        if (strcmp(package, packages[i]) == 0) {
            snprintf(version, VERSION_SIZE, "%s", settings()->cann);
            return 0;
        }
    return REFUSE(ACL_INVALID_FILE, "there is no package \"%s\"", package);
}

EXPORT int aclrtGetDeviceCount(uint32_t *count)
{
    ENTER(NEEDS_NOTHING);
    if (!count)
        return REFUSE(ACL_INVALID_PARAM, "count is NULL");
    *count = (uint32_t)settings()->n_devices;
    return 0;
}

EXPORT int aclrtSetDevice(int32_t device)
{
    call_concerns(device);
    ENTER(NEEDS_INIT);
    int refused = check_device(device);
    if (refused)
        return refused;
    if (!defaults[device].n_uses++)
        defaults[device].context = new_context(device);
    context_set(defaults[device].context);
    return 0;
}

EXPORT int aclrtGetDevice(int32_t *device)
{
    ENTER(NEEDS_CONTEXT);
    if (!device)
        return REFUSE(ACL_INVALID_PARAM, "deviceId is NULL");
    *device = context_current()->device;
    return 0;
}

EXPORT int aclrtResetDevice(int32_t device)
{
    ENTER(NEEDS_INIT);
    int refused = check_device(device);
    if (!refused && --defaults[device].n_uses <= 0)
        reset(device);
    return refused;
}

EXPORT int aclrtResetDeviceForce(int32_t device)
{
    ENTER(NEEDS_INIT);
    int refused = check_device(device);
    if (!refused)
        reset(device);
    return refused;
}

EXPORT int aclrtCreateContext(struct context **context, int32_t device)
{
    call_concerns(device);
    ENTER(NEEDS_INIT);
    int refused = context ? check_device(device) : REFUSE(ACL_INVALID_PARAM, "context is NULL");
    if (!refused)
        context_set(*context = new_context(device));
    return refused;
}

EXPORT int aclrtSetCurrentContext(struct context *context)
{
    ENTER(NEEDS_INIT);
    if (!object_is(context, CONTEXT))
        return REFUSE(RT_CONTEXT_NULL, "the context is NULL or destroyed");
    context_set(context);
    return 0;
}

EXPORT int aclrtGetCurrentContext(struct context **context)
{
    ENTER(NEEDS_CONTEXT);
    if (!context)
        return REFUSE(ACL_INVALID_PARAM, "context is NULL");
    *context = context_current();
    return 0;
}

EXPORT int aclrtDestroyContext(struct context *context)
{
    ENTER(NEEDS_INIT);
    if (!object_is(context, CONTEXT))
        return REFUSE(RT_CONTEXT_NULL, "the context is NULL or destroyed");
    if (context == defaults[context->device].context)
        return REFUSE(RT_PARAM_INVALID, "this is the device's default context; use aclrtResetDevice");
    destroy_context(context);
    return 0;
}
