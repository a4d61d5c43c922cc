#include "backend/ascend/cann/cann.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/environment.h"
#include "base/file.h"

static const char USUAL_HOME[] = "/usr/local/Ascend/ascend-toolkit/latest";

#define AS_SYMBOL(result, name, parameters) {#name, offsetof(struct cann, name)},
#define AS_OPERATOR(name, ...) {#name, offsetof(struct cann, name)},

static const struct symbol {
    const char *name;
    size_t offset;
} runtime_calls[] = {CANN_RUNTIME_CALLS(AS_SYMBOL){0}}, version_calls[] = {CANN_VERSION_CALLS(AS_SYMBOL){0}},
  descriptor_calls[] = {CANN_DESCRIPTOR_CALLS(AS_SYMBOL){0}}, hccl_calls[] = {HCCL_CALLS(AS_SYMBOL){0}},
  operators[] = {CANN_BASIC_OPERATORS(AS_OPERATOR) CANN_FUSED_OPERATORS(AS_OPERATOR)};

/* Libraries stay loaded: CANN's start threads that outlive aclFinalize. */
static struct {
    pthread_mutex_t lock;
    struct cann cann;
    bool is_loaded, has_hccl, is_ours; /* the last if we initialised it, and not the program around us */
    int n_users;
} process = {.lock = PTHREAD_MUTEX_INITIALIZER};

const char *aclnn_name(enum aclnn number)
{
    return operators[number].name;
}

static bool has_library(const struct cann *cann, const char *name)
{
    char *path = xasprintf("%s/lib64/%s", cann->home, name);
    const bool exists = file_exists(path);
    free(path);
    return exists;
}

static void *open_library(const struct cann *cann, const char *name, struct error *err)
{
    char *path = xasprintf("%s/lib64/%s", cann->home, name);
    void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    free(path);
    if (!library)
        error_set(
            err, ERR_DEVICE,
            "dlopen cannot load CANN's %s: %s; source the toolkit's set_env.sh, and check that the driver "
            "and the operator package for this chip are installed",
            name, dlerror());
    return library;
}

static bool store(void *to, void *address)
{
    memcpy(to, &address, sizeof address);
    return address != NULL;
}

static bool lacks(const struct cann *cann, const char *prefix, const char *name, struct error *err)
{
    return error_set(err, ERR_DEVICE, "dlsym cannot find %s%s in %s/lib64; install CANN 8.5 or later, whole",
                     prefix, name, cann->home);
}

static bool load_calls(struct cann *cann, const char *name, const struct symbol *symbols, struct error *err)
{
    void *library = open_library(cann, name, err);
    for (const struct symbol *s = symbols; library && s->name; s++)
        if (!store((char *)cann + s->offset, dlsym(library, s->name)))
            return lacks(cann, "", s->name, err);
    return library != NULL;
}

static void take_operators(struct cann *cann, void *library)
{
    for (enum aclnn i = 0; i < ACLNN_OPERATORS; i++) {
        char name[96];
        snprintf(name, sizeof name, "aclnn%sGetWorkspaceSize", operators[i].name);
        if (!cann->second_phases[i] && store((char *)cann + operators[i].offset, dlsym(library, name))) {
            snprintf(name, sizeof name, "aclnn%s", operators[i].name);
            store((void *)&cann->second_phases[i], dlsym(library, name));
        }
    }
}

/* Only from the stock libraries: a custom package may give one name other parameters. The older single
 * library must not be mixed with the three that replace it. */
static bool load_operators(struct cann *cann, struct error *err)
{
    static const char *const parts[] = {"libopapi_math.so", "libopapi_nn.so", "libopapi_transformer.so",
                                        NULL};
    static const char *const whole[] = {"libopapi.so", NULL};
    const bool is_whole = !has_library(cann, parts[0]) && has_library(cann, whole[0]);
    for (const char *const *name = is_whole ? whole : parts; *name; name++) {
        void *library = open_library(cann, *name, err);
        if (!library)
            return false;
        take_operators(cann, library);
    }
    for (enum aclnn i = 0; i < ACLNN_FIRST_FUSED; i++)
        if (!cann->second_phases[i])
            return lacks(cann, "aclnn", operators[i].name, err);
    return true;
}

static bool load(struct cann *cann, struct error *err)
{
    *cann = (struct cann){0};
    snprintf(cann->home, sizeof cann->home, "%s", environment_or("ASCEND_TOOLKIT_HOME", USUAL_HOME));
    const char *runtime = has_library(cann, "libacl_rt.so") ? "libacl_rt.so" : "libascendcl.so";
    if (!has_library(cann, runtime))
        return error_set(err, ERR_DEVICE,
                         "--device ascend needs CANN, but there is no libacl_rt.so in %s/lib64; install the "
                         "toolkit and source its set_env.sh, which sets ASCEND_TOOLKIT_HOME",
                         cann->home);
    load_calls(cann, runtime, version_calls, &(struct error){0});
    return load_calls(cann, runtime, runtime_calls, err) &&
           load_calls(cann, "libnnopbase.so", descriptor_calls, err) && load_operators(cann, err);
}

static bool initialise(const struct cann *cann, struct error *err)
{
    const aclError code = cann->aclInit(NULL);
    process.is_ours = code == 0;
    return code == ACL_ERROR_REPEAT_INITIALIZE || cann_check(cann, "aclInit", code, err);
}

const struct cann *cann_acquire(bool with_hccl, struct error *err)
{
    struct cann *cann = &process.cann;
    pthread_mutex_lock(&process.lock);
    process.is_loaded = process.is_loaded || load(cann, err);
    if (process.is_loaded && with_hccl && !process.has_hccl)
        process.has_hccl = load_calls(cann, "libhccl.so", hccl_calls, err);
    const bool ok = process.is_loaded && (process.has_hccl || !with_hccl) &&
                    (process.n_users > 0 || initialise(cann, err));
    process.n_users += ok;
    pthread_mutex_unlock(&process.lock);
    return ok ? cann : NULL;
}

void cann_release(const struct cann *cann)
{
    pthread_mutex_lock(&process.lock);
    if (cann && --process.n_users == 0 && process.is_ours)
        cann->aclFinalize();
    pthread_mutex_unlock(&process.lock);
}

bool cann_check(const struct cann *cann, const char *call, int code, struct error *err)
{
    if (code == 0)
        return true;
    const char *text = cann->aclGetRecentErrMsg();
    error_set(err, ERR_DEVICE, "%s failed with code %d: %.800s", call, code,
              text ? text : "CANN gives no reason");
    for (char *c = err->message; *c; c++)
        if (*c == '\n' || *c == '\r')
            *c = ' ';
    return false;
}
