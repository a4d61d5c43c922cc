/* A rollout's status, and its metrics. */
#include <math.h>

#include "base/json_repaired.h"
#include "gateway/rollout/rollout.h"
#include "net/metrics.h"

static json_t *figure(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

static json_t *repaired(const char *text)
{
    return text ? json_repaired(text) : json_null();
}

static json_t *measures_json(const struct course *c)
{
    json_t *list = json_array();
    for (int measure = 0; measure < N_MEASURES && c->n_steps_begun > 0; measure++) {
        const struct finding f = judge_finding(&c->judge, &c->settings, measure);
        struct buffer text = {0};
        judge_describe(&c->judge, &c->settings, measure, &text);
        json_array_append_new(
            list, json_pack("{s:s, s:s, s:o, s:o, s:o, s:f, s:o, s:o}", "name", measure_names[measure],
                            "verdict", verdict_names[judge_verdict(&c->judge, &c->settings, measure)],
                            "value", figure(f.value), "low", figure(f.low), "high", figure(f.high), "limit",
                            c->settings.limits[measure], "samples",
                            isnan(f.n_samples) ? json_null() : json_integer((json_int_t)f.n_samples), "text",
                            json_text(&text)));
        buffer_free(&text);
    }
    return list;
}

static json_t *course_json(struct rollout *r)
{
    const struct course *c = &r->record.course;
    const struct scene scene = rollout_look(r);
    struct buffer reason = {0};
    course_explain(c, &scene, &reason);
    json_t *settings = rollout_settings_json(&c->settings);
    json_t *object = json_pack(
        "{s:s, s:s, s:f, s:i, s:O, s:f, s:s?, s:o, s:o, s:o}", "from", c->from, "to", c->to, "started",
        r->record.started_s, "step", c->n_steps_begun, "steps", json_object_get(settings, "steps"), "share",
        c->share, "cause", c->state >= ROLLOUT_ROLLING_BACK ? rollback_cause_names[c->cause] : NULL, "reason",
        repaired(buffer_text(&reason)), "measures", measures_json(c), "settings", settings);
    buffer_free(&reason);
    return object;
}

json_t *rollout_status(void *self)
{
    struct rollout *r = self;
    const struct record *record = &r->record;
    json_t *status = json_pack("{s:s, s:s?}", "state", rollout_state_names[record->course.state], "stable",
                               *record->stable ? record->stable : NULL);
    if (record->course.state != ROLLOUT_IDLE)
        json_object_update_new(status, course_json(r));
    json_object_set_new(status, "decisions", json_deep_copy(record->decisions));
    json_object_set_new(status, "state_file", repaired(r->path));
    json_object_set_new(status, "state_error", repaired(r->save_error));
    return status;
}

static void write_measures(struct buffer *out, const struct course *c)
{
    static const char *const names[] = {"cairn_gateway_rollout_measure",
                                        "cairn_gateway_rollout_measure_limit"};
    static const char *const helps[] = {
        "The canary over the stable version in this step; for errors, less it.",
        "The limit of each measure."};
    for (int family = 0; family < 2; family++) {
        metrics_family(out, names[family], "gauge", helps[family]);
        for (int measure = 0; measure < N_MEASURES && course_is_running(c); measure++) {
            const double value =
                family ? c->settings.limits[measure] : judge_finding(&c->judge, &c->settings, measure).value;
            if (isfinite(value))
                metrics_sample(out, names[family],
                               (const char *const[]){"measure", measure_names[measure], NULL}, value);
        }
    }
}

void rollout_write_metrics(void *self, struct buffer *out)
{
    static const char state_name[] = "cairn_gateway_rollout_state",
                      back_name[] = "cairn_gateway_rollbacks_total";
    const struct rollout *r = self;
    const struct course *c = &r->record.course;
    metrics_family(out, state_name, "gauge", "1 for the state of the last rollout.");
    for (int state = 0; state < N_ROLLOUT_STATES; state++)
        metrics_sample(out, state_name, (const char *const[]){"state", rollout_state_names[state], NULL},
                       state == (int)c->state);
    metrics_gauge(out, "cairn_gateway_rollout_step", "Steps that the last rollout has begun.",
                  c->n_steps_begun);
    metrics_gauge(out, "cairn_gateway_rollout_share", "The part of new conversations that its version gets.",
                  c->share);
    write_measures(out, c);
    metrics_counter(out, "cairn_gateway_promotions_total", "Versions that were promoted.",
                    (double)r->n_promoted);
    metrics_family(out, back_name, "counter", "Versions that were rolled back.");
    for (int cause = 0; rollback_cause_names[cause]; cause++)
        metrics_sample(out, back_name, (const char *const[]){"cause", rollback_cause_names[cause], NULL},
                       (double)r->n_rolled_back[cause]);
    metrics_gauge(out, "cairn_gateway_rollout_unsaved", "1 while the rollout's state cannot be written.",
                  r->save_error != NULL);
}
