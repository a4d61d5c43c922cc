/* The order that a decode server sends for the section "chat". A picture's record holds a hash that no fuzzer
 * would find, so the order is made sound and then changed: each three bytes of "edits" are a distance from
 * the last edit and a new byte. Unchanged it must read back, and whatever is read must write and read again.
 */
#include "invariants.h"
#include "models.h"
#include "request/order.h"

static struct buffer order_of(const struct request *r, int first_position)
{
    struct order order;
    struct buffer bytes = {0};
    order_write(&order, r, first_position);
    for (size_t i = 0; i < order.n_parts; i++)
        if (order.parts[i].iov_len)
            buffer_add(&bytes, order.parts[i].iov_base, order.parts[i].iov_len);
    order_free(&order);
    return bytes;
}

/* Returns the order of what was read, which is empty after a refusal. */
static struct buffer read_back(const struct service *s, const struct buffer *bytes)
{
    struct error err = {0};
    struct request r;
    struct section exact = {0};
    struct buffer again = {0};
    int first_position;
    section_set(&exact, buffer_text(bytes), bytes->length);
    if (succeeded(order_read(&r, &first_position, s, exact.data, exact.length, (struct meter){0}, &err),
                  &err)) {
        REQUIRE(first_position >= 0 && (size_t)first_position + 1 < r.prompt.count);
        for (size_t i = 0; i < r.n_pictures; i++)
            REQUIRE((size_t)r.pictures[i].position + (size_t)r.pictures[i].n_tokens <= r.prompt.count);
        again = order_of(&r, first_position);
    }
    request_free(&r);
    free(exact.data);
    return again;
}

static void edit(struct buffer *bytes, const struct section *edits)
{
    size_t at = 0;
    for (size_t i = 0; i + 3 <= edits->length; i += 3) {
        at = (at + section_byte(edits, i) + 256 * (size_t)section_byte(edits, i + 1)) % bytes->length;
        bytes->data[at] = edits->data[i + 2];
    }
    if (edits->length % 3 == 2)
        buffer_truncate(bytes, at);
}

static void check_order(const struct service *s, const struct request *r, const struct section *edits)
{
    struct buffer sent = order_of(r, 0), same = read_back(s, &sent);
    REQUIRE(sent.length > 0 && same_bytes(&sent, &same));
    fuzz_got_through |= r->n_pictures > 0;
    edit(&sent, edits);
    struct buffer first = read_back(s, &sent), second = read_back(s, &first);
    REQUIRE(same_bytes(&first, &second));
    buffer_free(&sent);
    buffer_free(&same);
    buffer_free(&first);
    buffer_free(&second);
}

void fuzz(const struct input *in)
{
    const struct service *s = input_service(in);
    json_t *body = section_json(input_find(in, "chat"));
    struct error err;
    bool ok = json_is_object(body);
    struct request r;
    request_init(&r, s, &(struct json_fields){.object = body, .code = ERR_INVALID, .ok = &ok, .err = &err});
    if (ok && request_set_chat(&r, s, body, &err))
        check_order(s, &r, input_find(in, "edits"));
    request_free(&r);
    json_decref(body);
}
