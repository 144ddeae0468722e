#include "toml_to_json.h"

#define TOML_HEADER_ONLY 0
#define TOML_SHARED_LIB 1
#include <toml++/toml.h>

#include <cstring>
#include <sstream>
#include <string>

namespace {

// Notes the line of every node under its path, such as "subscribe[0].connect".
void note_lines(const toml::node &node, const std::string &path, toml::table &lines) {
    lines.insert_or_assign(path, static_cast<int64_t>(node.source().begin.line));
    if (const auto *table = node.as_table()) {
        for (const auto &[key, child] : *table) {
            note_lines(child, (path.empty() ? "" : path + ".") + std::string(key.str()), lines);
        }
    } else if (const auto *array = node.as_array(); array && array->is_array_of_tables()) {
        for (size_t index = 0; index < array->size(); index++) {
            note_lines((*array)[index], path + "[" + std::to_string(index) + "]", lines);
        }
    }
}

}  // namespace

char *busbar_toml_to_json(const char *text, size_t length) {
    toml::table result;
    try {
        toml::table value = toml::parse(std::string_view(text, length));
        toml::table lines;
        note_lines(value, "", lines);
        result.insert("value", std::move(value));
        result.insert("lines", std::move(lines));
    } catch (const toml::parse_error &error) {
        result.insert("error", std::string(error.description()));
        result.insert("line", static_cast<int64_t>(error.source().begin.line));
    }
    std::ostringstream json;
    json << toml::json_formatter(result, toml::format_flags::quote_dates_and_times |
                                             toml::format_flags::allow_unicode_strings);
    return strdup(json.str().c_str());
}
