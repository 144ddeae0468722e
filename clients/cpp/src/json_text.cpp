#include "json_text.hpp"

#include <algorithm>
#include <charconv>

#include "encoding.hpp"
#include "fault.hpp"

namespace busbar::detail {
namespace {

bool begins_with(std::string_view text, char first) { return !text.empty() && text.front() == first; }

bool is_separator(char each) { return each == ',' || each == ':' || static_cast<unsigned char>(each) <= ' '; }

std::string_view after_separators(std::string_view text) {
    while (!text.empty() && is_separator(text.front())) text.remove_prefix(1);
    return text;
}

/// The place just after the string whose opening quote is at `start`.
std::size_t end_of_string(std::string_view text, std::size_t start) {
    auto place = start + 1;
    while (place < text.size() && text[place] != '"') place += text[place] == '\\' ? 2U : 1U;
    return std::min(place + 1, text.size());
}

std::string_view leading_value(std::string_view text) {
    std::size_t place = 0;
    for (std::size_t depth = 0; place < text.size();) {
        const char each = text[place];
        const bool closes = each == '}' || each == ']';
        if (depth == 0 && (closes || is_separator(each))) break;
        if (closes) --depth;
        if (each == '{' || each == '[') ++depth;
        place = each == '"' ? end_of_string(text, place) : place + 1;
    }
    return text.substr(0, place);
}

std::string_view between_quotes(std::string_view quoted) {
    return quoted.size() < 2 ? std::string_view() : quoted.substr(1, quoted.size() - 2);
}

}  // namespace

Children::Children(std::string_view text) {
    text = after_separators(text);
    is_object_ = begins_with(text, '{');
    if (is_object_ || begins_with(text, '[')) rest_ = text.substr(1);
}

bool Children::next() {
    rest_ = after_separators(rest_.substr(is_at_child_ ? value().size() : 0));
    value_ = {};
    is_at_child_ = !rest_.empty() && rest_.front() != '}' && rest_.front() != ']';
    if (is_at_child_ && is_object_) {
        const auto end = end_of_string(rest_, 0);
        name_ = between_quotes(rest_.substr(0, end));
        rest_ = after_separators(rest_.substr(end));
    }
    return is_at_child_;
}

std::string_view Children::value() {
    if (value_.empty()) value_ = leading_value(rest_);
    return value_;
}

std::string_view from_member(std::string_view object, std::string_view name) {
    for (Children members(object); members.next();) {
        if (members.name() == name) return members.rest();
    }
    return {};
}

std::string leading_string(std::string_view text) {
    if (!begins_with(text, '"')) return "";
    const auto quoted = text.substr(0, end_of_string(text, 0));
    if (quoted.find('\\') == std::string_view::npos) return std::string(between_quotes(quoted));
    const auto value = decode(quoted);
    return value ? value->get<std::string>() : "";
}

Seq leading_integer(std::string_view text) {
    Seq number = 0;
    std::from_chars(text.data(), text.data() + text.size(), number);
    return number;
}

std::optional<Json> decode_around(std::string_view reply, const char* name) {
    const auto array = from_member(from_member(reply, "result"), name);
    if (!begins_with(array, '[')) return decode(reply);
    auto texts = Json::array();
    Children elements(array);
    while (elements.next()) texts.emplace_back(std::string(elements.value()));
    auto value = decode(std::string(reply.substr(0, reply.size() - array.size() + 1)).append(elements.rest()));
    if (!value || !value->is_object() || !(*value)["result"].is_object()) return std::nullopt;
    (*value)["result"][name] = std::move(texts);
    return value;
}

Json decode_item(std::string_view text) {
    auto value = decode(text);
    if (!value) throw Error(fault("bad_reply", "A part of a reply is no JSON."));
    return std::move(*value);
}

}  // namespace busbar::detail
