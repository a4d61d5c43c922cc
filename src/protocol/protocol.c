#include "protocol/protocol.h"

#include "protocol/fault.h"
#include "protocol/wire.h"

const struct endpoint *const endpoints[] = {
    NULL,
};

void protocol_write_error(struct buffer *out, enum dialect dialect, int status, const char *message,
                          const char *request_id)
{
    const struct fault fault = fault_with_status(status, message);
    wire_add_json(out, fault_as_json(&fault, dialect, request_id));
}
