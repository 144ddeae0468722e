#include "dashboard.h"

#include <string.h>

#pragma clang diagnostic ignored "-Wc23-extensions"

typedef const unsigned char Text[];

// Every file in site/. No macro can expand to #embed, so each is named twice. All are text, so a NUL can end them.
static const struct {
    const char *name;
    const unsigned char *text;
} files[] = {
    {"address.js", (Text){
#embed "site/address.js" suffix(, 0)
    }},
    {"api.js", (Text){
#embed "site/api.js" suffix(, 0)
    }},
    {"changes.js", (Text){
#embed "site/changes.js" suffix(, 0)
    }},
    {"chart.js", (Text){
#embed "site/chart.js" suffix(, 0)
    }},
    {"concerns.js", (Text){
#embed "site/concerns.js" suffix(, 0)
    }},
    {"consumers.js", (Text){
#embed "site/consumers.js" suffix(, 0)
    }},
    {"dom.js", (Text){
#embed "site/dom.js" suffix(, 0)
    }},
    {"drawings.css", (Text){
#embed "site/drawings.css" suffix(, 0)
    }},
    {"entities.js", (Text){
#embed "site/entities.js" suffix(, 0)
    }},
    {"entity.js", (Text){
#embed "site/entity.js" suffix(, 0)
    }},
    {"feeds.js", (Text){
#embed "site/feeds.js" suffix(, 0)
    }},
    {"filters.js", (Text){
#embed "site/filters.js" suffix(, 0)
    }},
    {"flow.js", (Text){
#embed "site/flow.js" suffix(, 0)
    }},
    {"flows.js", (Text){
#embed "site/flows.js" suffix(, 0)
    }},
    {"format.js", (Text){
#embed "site/format.js" suffix(, 0)
    }},
    {"history.js", (Text){
#embed "site/history.js" suffix(, 0)
    }},
    {"icon.svg", (Text){
#embed "site/icon.svg" suffix(, 0)
    }},
    {"index.html", (Text){
#embed "site/index.html" suffix(, 0)
    }},
    {"json.js", (Text){
#embed "site/json.js" suffix(, 0)
    }},
    {"layout.css", (Text){
#embed "site/layout.css" suffix(, 0)
    }},
    {"links.js", (Text){
#embed "site/links.js" suffix(, 0)
    }},
    {"main.js", (Text){
#embed "site/main.js" suffix(, 0)
    }},
    {"monitor.js", (Text){
#embed "site/monitor.js" suffix(, 0)
    }},
    {"overview.js", (Text){
#embed "site/overview.js" suffix(, 0)
    }},
    {"plot.js", (Text){
#embed "site/plot.js" suffix(, 0)
    }},
    {"plugins.js", (Text){
#embed "site/plugins.js" suffix(, 0)
    }},
    {"query.js", (Text){
#embed "site/query.js" suffix(, 0)
    }},
    {"queues.js", (Text){
#embed "site/queues.js" suffix(, 0)
    }},
    {"routes.js", (Text){
#embed "site/routes.js" suffix(, 0)
    }},
    {"storage.js", (Text){
#embed "site/storage.js" suffix(, 0)
    }},
    {"tables.css", (Text){
#embed "site/tables.css" suffix(, 0)
    }},
    {"tail.js", (Text){
#embed "site/tail.js" suffix(, 0)
    }},
    {"traces.js", (Text){
#embed "site/traces.js" suffix(, 0)
    }},
    {"widgets.css", (Text){
#embed "site/widgets.css" suffix(, 0)
    }},
    {"widgets.js", (Text){
#embed "site/widgets.js" suffix(, 0)
    }},
    {"workers.js", (Text){
#embed "site/workers.js" suffix(, 0)
    }},
};

const unsigned char *busbar_dashboard_file(const char *name, size_t *size) {
    for (size_t index = 0; index < sizeof files / sizeof *files; index++) {
        if (strcmp(files[index].name, name) == 0) {
            *size = strlen((const char *)files[index].text);
            return files[index].text;
        }
    }
    return NULL;
}
