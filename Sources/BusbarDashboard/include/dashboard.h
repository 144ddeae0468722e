#pragma once

#include <stddef.h>

/// The contents of a file in site/, which is compiled into the executable, or NULL if there is no such file.
const unsigned char *busbar_dashboard_file(const char *name, size_t *size);
