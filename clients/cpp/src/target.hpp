// Where the daemon is, and the keys to reach it with.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace busbar::detail {

/// Keys in Z85.
struct Curve {
    std::string server_key;
    std::string public_key;
    std::string secret_key;
};

class Target {
public:
    /// Each entry may list several endpoints. Throws `std::invalid_argument` for what cannot be right.
    Target(std::vector<std::string> lists, const std::string& server_key, const std::string& secret_key_file);

    /// There is at least one, and no two are the same.
    [[nodiscard]] const std::vector<std::string>& endpoints() const { return endpoints_; }
    /// Null without CURVE. The daemon knows an ipc peer by its user, and speaks CURVE only over tcp.
    [[nodiscard]] const Curve* curve_for(const std::string& endpoint) const;

private:
    std::vector<std::string> endpoints_;
    std::optional<Curve> curve_;
};

bool is_endpoint(const std::string& text);
bool is_ipc(const std::string& endpoint);

}  // namespace busbar::detail
