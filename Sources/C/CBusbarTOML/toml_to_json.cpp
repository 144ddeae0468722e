#include "toml_to_json.h"

#define TOML_HEADER_ONLY 0
#define TOML_SHARED_LIB 1
#include <toml++/toml.h>

#include <cstring>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>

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

// The text from a place in the source on. Columns count characters.
std::string_view from(std::string_view source, toml::source_position place) {
    for (toml::source_index line = 1; line < place.line; line++) source.remove_prefix(source.find('\n') + 1);
    for (toml::source_index column = 1; column < place.column && !source.empty(); column++) {
        do source.remove_prefix(1);
        while (!source.empty() && (source.front() & 0xC0) == 0x80);
    }
    return source;
}

// Like toml::json_formatter, but a float keeps the digits that it was written with, where a double would round them.
void write_json(const toml::node &node, std::string_view source, std::ostream &json) {
    const char *separator = "";
    if (const auto *table = node.as_table()) {
        json << '{';
        for (const auto &[key, child] : *table) {
            json << std::exchange(separator, ",");
            write_json(toml::value<std::string>(key.str()), source, json);
            write_json(child, source, json << ':');
        }
        json << '}';
    } else if (const auto *array = node.as_array()) {
        json << '[';
        for (const auto &child : *array) write_json(child, source, json << std::exchange(separator, ","));
        json << ']';
    } else if (node.is_floating_point()) {
        std::string_view text = from(source, node.source().begin);
        for (char character : text.substr(0, text.find_first_of(" \t\r\n,]}#"))) {
            if (character != '_' && character != '+') json << character;
        }
    } else {
        json << toml::json_formatter(node, toml::format_flags::quote_dates_and_times |
                                               toml::format_flags::allow_unicode_strings);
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
    write_json(result, std::string_view(text, length), json);
    return strdup(json.str().c_str());
}
