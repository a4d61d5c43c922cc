/* The built-in devices, the links that a group crosses, and users' files. */
#include <limits.h>
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/path.h"
#include "plan/hardware/hardware.h"
#include "support/check.h"

static const uint64_t GIB = 1 << 30;

#define assert_near(got, want) assert_close(got, want, 1e-9 * (want))

static struct hardware named(const char *name)
{
    struct hardware h;
    struct error err;
    assert_ok(hardware_find(name, (struct local_options){0}, &h, &err), &err);
    return h;
}

/* The text has ' for ". */
static bool try_text(const char *text, struct hardware *h, struct error *err)
{
    char *json = xstrdup(text);
    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    assert_ok(path_write_text("my rack.json", json, err), err);
    free(json);
    return hardware_find("my rack.json", (struct local_options){0}, h, err);
}

static struct hardware from_text(const char *text)
{
    struct hardware h;
    struct error err;
    assert_ok(try_text(text, &h, &err), &err);
    return h;
}

static struct hardware a2_with(const char *fields)
{
    char *text = xasprintf("{'base': 'ascend-a2', %s}", fields);
    const struct hardware h = from_text(text);
    free(text);
    return h;
}

static void the_built_ins_have_their_published_figures(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        enum ascend_chip chip;
        int node_devices;
        double usable_gib, tb_per_s, bf16, fp8, int8, fp4, outer_gb_per_s, compute;
    } rows[] = {
        {"ascend-a2", CHIP_A2, 8, 64, 1.6, 353.9, 0, 752, 0, 25, 0.7},
        {"ascend-a2-313t", CHIP_A2, 8, 64, 1.6, 294.9, 0, 626, 0, 25, 0.7},
        {"ascend-a3", CHIP_A3, 16, 64, 1.6, 353.9, 0, 752, 0, 196, 0.7},
        {"ascend-a3-560t-roce", CHIP_A3, 16, 64, 1.6, 245.8, 0, 560, 0, 24.5, 0.7},
        {"ascend-950dt", CHIP_950DT, 8, 91.75, 4, 432, 865, 865, 1730, 448, 0.9},
        {"ascend-950dt-144g-roce", CHIP_950DT, 8, 144, 4, 432, 865, 865, 1730, 50, 0.9},
        {"ascend-950pr", CHIP_950PR, 8, 128, 1.6, 432, 865, 865, 1730, 448, 0.9},
        {"atlas-350", CHIP_950PR, 16, 112, 1.4, 378, 756, 756, 1512, 24, 0.9},
        {"h200", 0, 8, 140, 4.8, 989, 1979, 1978, 0, 50, 0.7},
        {"b300", 0, 8, 268, 8, 2250, 4500, 153.5, 14000, 100, 0.7},
        {"mi355x", 0, 8, 288e9 / 0x1p30, 8, 2516, 5033, 0, 10066, 50, 0.7},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const struct hardware h = named(rows[i].name);
        assert_string_equal(h.name, rows[i].name);
        assert_int_equal(h.kind, rows[i].chip ? HARDWARE_ASCEND : HARDWARE_GPU);
        assert_int_equal(h.chip, rows[i].chip);
        assert_int_equal(h.node_devices, rows[i].node_devices);
        assert_near((double)h.usable_bytes, rows[i].usable_gib * (double)GIB);
        assert_near(h.bytes_per_s, rows[i].tb_per_s * 1e12);
        assert_near(h.operations_per_s[RATE_BF16], rows[i].bf16 * 1e12);
        assert_near(h.operations_per_s[RATE_FP8], rows[i].fp8 * 1e12);
        assert_near(h.operations_per_s[RATE_I8], rows[i].int8 * 1e12);
        assert_near(h.operations_per_s[RATE_FP4], rows[i].fp4 * 1e12);
        assert_near(hardware_crossing(&h, (struct rank_group){0, 1, 64, 0}).bytes_per_s,
                    rows[i].outer_gb_per_s * 1e9);
        assert_near(h.efficiency.compute, rows[i].compute);
    }
}

static void each_built_in_is_listed_and_reads_back(void **state)
{
    (void)state;
    struct buffer list = {0};
    hardware_list(&list);
    assert_true(hardware_builtin_count() > 10);
    for (size_t i = 0; i < hardware_builtin_count(); i++) {
        const struct hardware h = hardware_builtin(i);
        assert_non_null(strstr(list.data, h.title));
        json_t *written = hardware_json(&h);
        char *text = json_dumps(written, 0);
        const struct hardware read = from_text(text);
        assert_string_equal(read.title, named(h.name).title);
        assert_int_equal(read.chip, h.chip);
        assert_int_equal(read.memory_bytes, h.memory_bytes);
        assert_int_equal(read.usable_bytes, h.usable_bytes);
        assert_near(read.bytes_per_s, h.bytes_per_s);
        assert_near(read.efficiency.collective_s, h.efficiency.collective_s);
        for (enum hardware_rate rate = 0; rate < RATES; rate++) {
            assert_near(read.operations_per_s[rate], h.operations_per_s[rate]);
            assert_true(hardware_rate(&h, rate) > 1e12);
        }
        assert_int_equal(read.n_tiers, h.n_tiers);
        for (int t = 0; t < h.n_tiers; t++) {
            assert_int_equal(read.tiers[t].span, h.tiers[t].span);
            assert_near(read.tiers[t].bytes_per_s, h.tiers[t].bytes_per_s);
            assert_near(read.tiers[t].mesh_bytes_per_s, h.tiers[t].mesh_bytes_per_s);
            assert_near(read.tiers[t].latency_s, h.tiers[t].latency_s);
        }
        free(text);
        json_decref(written);
    }
    buffer_free(&list);
}

static void names_are_forgiving_and_a_wrong_one_lists_the_choices(void **state)
{
    (void)state;
    assert_string_equal(named("Ascend_950DT").name, "ascend-950dt");
    assert_string_equal(named("A3").name, "ascend-a3");
    struct hardware h;
    struct error err;
    assert_fails(hardware_find("asend-a3", (struct local_options){0}, &h, &err), &err,
                 "did you mean ascend-a3?");
    assert_int_equal(err.code, ERR_USAGE);
    assert_fails(hardware_find("tpu-v7", (struct local_options){0}, &h, &err), &err,
                 "mi355x; or give \"local\"");
    assert_fails(hardware_find("gone.json", (struct local_options){0}, &h, &err), &err, "gone.json");
}

static void a_missing_type_runs_as_a_wider_one(void **state)
{
    (void)state;
    const struct hardware a2 = named("ascend-a2"), h200 = named("h200");
    assert_near(hardware_rate(&a2, RATE_FP4), 353.9e12);
    assert_near(hardware_rate(&h200, RATE_FP4), 1979e12);
    assert_near(hardware_rate(&h200, RATE_VECTOR_BF16), 989e12 / 16);
}

static struct crossing crossing(const char *name, int first, int stride, int size)
{
    const struct hardware h = named(name);
    return hardware_crossing(&h, (struct rank_group){first, stride, size, 0});
}

static void a_group_crosses_the_outermost_link_between_its_ranks(void **state)
{
    (void)state;
    assert_int_equal(crossing("ascend-a3", 0, 0, 0).tier, -1);
    assert_true(isinf(crossing("ascend-a3", 5, 1, 1).bytes_per_s));
    assert_near(crossing("ascend-a3", 2, 1, 2).bytes_per_s, 224e9);
    assert_int_equal(crossing("ascend-a3", 1, 1, 2).tier, 1); /* neighbours, on two cards */
    assert_near(crossing("ascend-a3", 16, 1, 16).latency_s, 0.5e-6);
    assert_near(crossing("ascend-a3", 3, 16, 4).latency_s, 5.5e-6);
    assert_near(crossing("ascend-a3", 0, 1, 1024).bytes_per_s, 24.5e9);

    const struct crossing two_nodes = crossing("h200", 0, 1, 16), strided = crossing("h200", 1, 4, 4);
    assert_near(two_nodes.bytes_per_s, 50e9);
    assert_int_equal(two_nodes.n_near, 8);
    assert_near(two_nodes.near_bytes_per_s, 450e9);
    assert_int_equal(strided.n_near, 2);
    assert_int_equal(crossing("h200", 6, 1, 6).n_near, 4);
    assert_int_equal(crossing("h200", 0, 8, 4).n_near, 1);
}

static void a_part_of_a_mesh_has_a_part_of_its_links(void **state)
{
    (void)state;
    assert_near(crossing("ascend-a2", 0, 1, 8).bytes_per_s, 196e9);
    assert_near(crossing("ascend-a2", 4, 1, 2).bytes_per_s, 28e9);
    assert_near(crossing("ascend-a2", 0, 2, 8).near_bytes_per_s, 3 * 28e9);
    assert_near(crossing("ascend-950dt", 0, 1, 2).bytes_per_s, 448e9 + 56e9);
    assert_near(crossing("h200", 0, 1, 2).bytes_per_s, 450e9);
}

static void ranks_share_a_host(void **state)
{
    (void)state;
    const struct hardware host = from_text(
        "{'kind': 'cpu', 'memory': '1 TiB', 'bandwidth': '800 GB/s', 'compute': {'f32': '8 TFLOPS'},"
        "'cores': 128, 'numa_domains': 4, 'disk': '12 GB/s',"
        "'links': [{'bandwidth': '400 Gb/s', 'latency': '3 us'}]}");
    const struct hardware h = hardware_share(&host, 4), npu = named("ascend-a3");
    assert_int_equal(h.usable_bytes, 256 * GIB);
    assert_int_equal(h.n_cores, 32);
    assert_int_equal(h.n_domains, 1);
    assert_near(h.bytes_per_s, 200e9);
    assert_near(h.disk_bytes_per_s, 3e9);
    assert_near(hardware_rate(&h, RATE_I8), 2e12);
    assert_string_equal(h.tiers[hardware_crossing(&h, (struct rank_group){4, 1, 4, 0}).tier].name,
                        "shared memory");
    assert_near(hardware_crossing(&h, (struct rank_group){0, 1, 8, 0}).bytes_per_s, 12.5e9);
    assert_int_equal(hardware_share(&npu, 4).usable_bytes, 64 * GIB);
}

static void a_file_changes_only_what_it_names(void **state)
{
    (void)state;
    const struct hardware h =
        from_text("{'version': 1, 'base': 'ascend-950dt', 'memory': '48GiB', 'comment': [1],"
                  "'compute': {'fp4': 'none', 'bf16': 4e14}, 'efficiency': {'links': 0.5}}");
    assert_string_equal(h.name, "my rack");
    assert_int_equal(h.chip, CHIP_950DT);
    assert_int_equal(h.usable_bytes, 48 * GIB);
    assert_near(h.operations_per_s[RATE_BF16], 4e14);
    assert_near(hardware_rate(&h, RATE_FP4), 865e12);
    assert_near(h.efficiency.links, 0.5);
    assert_near(h.efficiency.memory, 0.8);
    assert_int_equal(h.tiers[2].span, INT_MAX);
    assert_near(a2_with("'chip': '950PR'").efficiency.compute, 0.9);
}

static void quantities_are_read_as_people_type_them(void **state)
{
    (void)state;
    assert_int_equal(a2_with("'memory': ' 64 GB '").memory_bytes, 64000000000);
    assert_int_equal(a2_with("'memory': '64\\u00a0gib'").memory_bytes, 64 * GIB);
    assert_int_equal(a2_with("'memory': 6.4e10").memory_bytes, 64000000000);
    assert_near(a2_with("'bandwidth': '1600GBps'").bytes_per_s, 1.6e12);
    assert_near(a2_with("'bandwidth': '2 GiB/sec'").bytes_per_s, 0x1p31);
    assert_near(a2_with("'bandwidth': '400 Gb/s'").bytes_per_s, 50e9);
    assert_near(a2_with("'bandwidth': '400gbps'").bytes_per_s, 50e9);
    assert_near(a2_with("'bandwidth': '400 Gbit/s'").bytes_per_s, 50e9);
    assert_near(a2_with("'compute': {'bf16': '1.5 PFLOP/s'}").operations_per_s[RATE_BF16], 1.5e15);
    assert_near(a2_with("'compute': {'int8': '752T'}").operations_per_s[RATE_I8], 752e12);
    assert_near(a2_with("'fixed_costs': {'matrix': '7 \\u00b5s'}").efficiency.matrix_s, 7e-6);
    assert_near(a2_with("'fixed_costs': {'vector': 0}").efficiency.vector_s, 0);
}

static void a_file_may_be_utf16_with_crlf(void **state)
{
    (void)state;
    struct buffer bytes = {0};
    buffer_add_text(&bytes, "\xFF\xFE");
    for (const char *c = "{\r\n\"base\": \"h100\",\r\n\"title\": \"Caf\xE9\"\r\n}\r\n"; *c; c++)
        buffer_add(&bytes, (char[]){*c, 0}, 2);
    free(scratch_file(".", "rack", bytes.data, bytes.length));
    assert_string_equal(named("rack").title, "Caf\xC3\xA9");
    buffer_free(&bytes);
}

#define A2 "{'base': 'ascend-a2', "
#define LINK "'bandwidth': '50 GB/s', 'latency': '1 us'"

static void each_fault_names_its_field_and_the_choices(void **state)
{
    (void)state;
    static const char *const faults[][2] = {
        {"[]", "must hold a JSON object"},
        {"{'kind': 'gpu',}", "line 1"},
        {"{}", "my rack.json: kind is missing; the choices are cpu, ascend and gpu"},
        {"{'kind': 'tpu'}", "kind is \"tpu\", but cairn knows only \"cpu\", \"ascend\", \"gpu\""},
        {"{'kind': 'ascend'}", "chip is missing; the choices are a2, a3, 950pr and 950dt"},
        {"{'kind': 'gpu'}", "memory is missing"},
        {"{'kind': 'gpu', 'memory': '80G', 'bandwidth': 1e12}", "compute needs bf16 or f32"},
        {"{'kind': 'gpu', 'memory': '80G', 'bandwidth': 1e12, 'compute': {'f32': 1e12}}", "links is missing"},
        {"{'kind': 'cpu', 'memory': '80G', 'bandwidth': 1e12, 'compute': {'f32': 1e12}}", "cores is missing"},
        {"{'base': 'h300'}", "base: there is no device \"h300\" (did you mean h100?)"},
        {"{'base': 3}", "base must be a device's name"},
        {"{'base': 'h100', 'chip': 'a2'}", "chip is only for the kind ascend"},
        {A2 "'version': '1'}", "version must be the number 1"},
        {A2 "'kind': 'gpu'}", "kind is gpu, but that of the base is ascend"},
        {A2 "'bandwith': 1}", "bandwith is not a field (did you mean bandwidth?); the fields are version,"},
        {A2 "'compute': {'fp16': 1e14}}", "compute.fp16 is not a field (did you mean bf16?)"},
        {A2 "'compute': 3e14}", "compute must be an object"},
        {A2 "'compute': {'bf16': 353.9}}",
         "compute.bf16 is 353.9, but must be a rate such as \"353.9 TFLOPS\""},
        {A2 "'compute': {'bf16': 'nan'}}", "compute.bf16 is \"nan\""},
        {A2 "'memory': 64}", "memory is 64, but must be a size such as \"64 GiB\""},
        {A2 "'memory': 0}", "memory is 0,"},
        {A2 "'memory': '-64 GB'}", "memory is \"-64 GB\""},
        {A2 "'memory': '64 PB'}", "from 1 MB to 1 PB"},
        {A2 "'memory': true}", "memory is true,"},
        {A2 "'memory': ''}", "memory is \"\","},
        {A2 "'usable_memory': '80 GiB'}", "usable_memory is more than memory, which is 64 GiB"},
        {A2 "'bandwidth': '1,6 TB/s'}", "bandwidth is \"1,6 TB/s\""},
        {A2 "'bandwidth': '400 gb/s'}", "(bits)"},
        {A2 "'bandwidth': '400G'}", "(bits)"},
        {A2 "'title': 'a\\nb'}", "title must be one line"},
        {A2 "'cores': 4}", "cores is only for the kind cpu"},
        {A2 "'node_devices': 0}", "node_devices must be a whole number from 1"},
        {A2 "'efficiency': {'memory': 80}}", "efficiency.memory must be a number from 0.01 to 1"},
        {A2 "'fixed_costs': {'matrix': 5}}", "fixed_costs.matrix is 5, but must be a time"},
        {A2 "'links': []}", "links must be a list of 1 to 5 links"},
        {A2 "'links': 'roce'}", "links must be a list of links or a device's name"},
        {A2 "'links': [7]}", "links[0] must be an object"},
        {A2 "'links': [{'latency': 0}]}", "links[0].bandwidth is missing"},
        {A2 "'links': [{" LINK "}, {" LINK "}]}", "links[0].devices is missing"},
        {A2 "'links': [{'devices': 8, " LINK "}]}", "links[0].devices cannot be given for the last link"},
        {A2 "'links': [{'mesh': true, " LINK "}]}", "links[0].mesh needs a number of devices"},
        {A2 "'links': [{'devices': 8, 'mesh': '60 GB/s', " LINK "}, {" LINK "}]}",
         "links[0].mesh is more than"},
        {A2 "'links': [{'devices': 8, " LINK "}, {'devices': 12, " LINK "}, {" LINK "}]}",
         "links[1].devices is 12, but must be a multiple of the link before it: 16, 24"},
    };
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        struct hardware h;
        struct error err;
        assert_fails(try_text(faults[i][0], &h, &err), &err, faults[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_built_ins_have_their_published_figures),
        IN_SCRATCH_FOLDER(each_built_in_is_listed_and_reads_back),
        IN_SCRATCH_FOLDER(names_are_forgiving_and_a_wrong_one_lists_the_choices),
        cmocka_unit_test(a_missing_type_runs_as_a_wider_one),
        cmocka_unit_test(a_group_crosses_the_outermost_link_between_its_ranks),
        cmocka_unit_test(a_part_of_a_mesh_has_a_part_of_its_links),
        IN_SCRATCH_FOLDER(ranks_share_a_host),
        IN_SCRATCH_FOLDER(a_file_changes_only_what_it_names),
        IN_SCRATCH_FOLDER(quantities_are_read_as_people_type_them),
        IN_SCRATCH_FOLDER(a_file_may_be_utf16_with_crlf),
        IN_SCRATCH_FOLDER(each_fault_names_its_field_and_the_choices),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
