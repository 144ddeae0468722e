#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/// Parses TOML, and returns JSON that the caller frees: {"value": {...}, "lines": {"table.key": 3}} on success, and
/// {"error": "...", "line": 3} on failure.
char *busbar_toml_to_json(const char *text, size_t length);

#ifdef __cplusplus
}
#endif
