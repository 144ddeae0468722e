#include "dashboard.h"

#include <string.h>

#pragma clang diagnostic ignored "-Wc23-extensions"

static const unsigned char index_html[] = {
#embed "site/index.html"
};

static const struct {
    const char *name;
    const unsigned char *bytes;
    size_t size;
} files[] = {
    {"index.html", index_html, sizeof index_html},
};

const unsigned char *busbar_dashboard_file(const char *name, size_t *size) {
    for (size_t index = 0; index < sizeof files / sizeof *files; index++) {
        if (strcmp(files[index].name, name) == 0) {
            *size = files[index].size;
            return files[index].bytes;
        }
    }
    return NULL;
}
