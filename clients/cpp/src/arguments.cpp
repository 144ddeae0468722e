#include "busbar/arguments.hpp"

#include <algorithm>
#include <cmath>

#include "encoding.hpp"
#include "fault.hpp"
#include "replies.hpp"

namespace busbar::detail {
namespace {

/// A place in `data`, and what is wrong there. The path grows as the search returns, so that success costs nothing.
struct Mismatch {
    std::string path;
    std::string complaint;
};

std::optional<Mismatch> within(const std::string& step, Mismatch mismatch) {
    mismatch.path.insert(0, step);
    return mismatch;
}

std::optional<Mismatch> compare_kinds(const Json& given, const Json& wanted) {
    const std::string kind = wanted.type_name();
    if (wanted.is_null() || kind == given.type_name()) return std::nullopt;
    return Mismatch{"", (wanted.is_structured() ? "must be an " : "must be a ") + kind};
}

std::optional<Mismatch> compare_numbers(const Json& given, const Json& understood) {
    if (!given.is_number()) return compare_kinds(given, understood);
    const auto number = given.get<double>();
    if (understood.is_number_float()) {
        if (std::isfinite(understood.get<double>())) return std::nullopt;
    } else if (number != std::trunc(number)) {
        return Mismatch{"", "must be a whole number"};
    } else if (number == understood.get<double>() && given == understood) {
        // It takes both tests, since the JSON library holds -1 and 2^64 - 1 to be equal.
        return std::nullopt;
    }
    return Mismatch{"", "is out of range"};
}

std::optional<Mismatch> find_lost(const Json& given, const Json& understood);

std::optional<Mismatch> find_lost_member(const Json& given, const Json& understood) {
    for (auto member = given.begin(); member != given.end(); ++member) {
        const auto other = understood.find(member.key());
        if (other == understood.end()) {
            if (!member->is_null()) return Mismatch{"." + member.key(), "is unknown"};
        } else if (auto mismatch = find_lost(*member, *other)) {
            return within("." + member.key(), *mismatch);
        }
    }
    return std::nullopt;
}

std::optional<Mismatch> find_lost_element(const Json& given, const Json& understood) {
    for (std::size_t index = 0; index < given.size(); ++index) {
        if (auto mismatch = find_lost(given[index], understood[index])) {
            return within("[" + std::to_string(index) + "]", *mismatch);
        }
    }
    return std::nullopt;
}

Json sorted(Json array) {
    // Unlike `std::sort`, this stays within bounds if numbers of different types compare inconsistently.
    auto& elements = array.get_ref<Json::array_t&>();
    std::partial_sort(elements.begin(), elements.end(), elements.end());
    return array;
}

/// Finds what was skipped, rounded, wrapped, or taken for an enum's first value.
std::optional<Mismatch> find_lost(const Json& given, const Json& understood) {
    if (given.is_null()) return std::nullopt;
    if (understood.is_number()) return compare_numbers(given, understood);
    if (understood.is_string() && given != understood) return Mismatch{"", "is not a known value"};
    if (given.is_object() && understood.is_object()) return find_lost_member(given, understood);
    if (!given.is_array() || !understood.is_array() || given.size() != understood.size()) return std::nullopt;
    // A set gives its elements back in another order, which loses nothing.
    auto mismatch = find_lost_element(given, understood);
    return mismatch && find_lost_element(sorted(given), sorted(understood)) ? mismatch : std::nullopt;
}

/// Finds a member that `complaint` says is missing, or one of another kind than the sample's.
std::optional<Mismatch> find_unlike(const Json& given, const Json& sample, const std::string& complaint) {
    if (!given.is_object() || !sample.is_object()) return compare_kinds(given, sample);
    for (auto member = sample.begin(); member != sample.end(); ++member) {
        const auto step = "." + member.key();
        const auto other = given.find(member.key());
        if (other == given.end()) {
            if (complaint == "key '" + member.key() + "' not found") return Mismatch{step, "is missing"};
        } else if (auto mismatch = find_unlike(*other, *member, complaint)) {
            return within(step, *mismatch);
        }
    }
    return std::nullopt;
}

void throw_if(const std::optional<Mismatch>& mismatch) {
    if (mismatch) throw BadData("data" + mismatch->path + " " + mismatch->complaint + ".");
}

}  // namespace

void check_understood(const Json& data, const Json& understood) { throw_if(find_lost(data, understood)); }

void check_state_kept(const Json& stored, const Json& understood) {
    if (const auto mismatch = find_lost(stored, understood)) {
        throw std::runtime_error("The stored state does not fit this worker's type: state" + mismatch->path + " " +
                                 mismatch->complaint + ". Mend it, or give the worker an upgrade.");
    }
}

std::optional<Json> without_nulls(const Json& data) {
    if (!data.is_object()) return std::nullopt;
    auto rest = Json::object();
    for (auto member = data.begin(); member != data.end(); ++member) {
        if (!member->is_null()) rest[member.key()] = *member;
    }
    return rest.size() < data.size() ? std::make_optional(std::move(rest)) : std::nullopt;
}

void explain_unreadable(const Json& data, const Json& sample, const Json::exception& error) {
    std::string complaint = error.what();
    if (const auto tag_end = complaint.find("] "); tag_end != std::string::npos) complaint.erase(0, tag_end + 2);
    throw_if(find_unlike(data, sample, complaint));
    throw BadData("data does not fit: " + complaint + ".");
}

Outcome outcome_of(Json data) {
    Outcome outcome;
    if (!flag_in(data, "ok")) {
        auto error = fault_of(take(data, "error"), text_in(data, "id"));
        if (error->code.empty()) throw BadData("data must be a reply, as `then` sends it.");
        outcome.error.emplace(std::move(error));
    }
    outcome.context = take(data, "context");
    outcome.reply = reply_of(std::move(data));
    return outcome;
}

}  // namespace busbar::detail
