/* XXH3: detects damage and change at the speed of memory. Not for use against someone who chooses the bytes.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint64_t checksum(const void *bytes, size_t length, uint64_t seed);
