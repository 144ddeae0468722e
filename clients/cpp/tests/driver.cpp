// The C++ client's driver. Tests/EndToEnd/Clients/client_kit.py describes its arguments and its output.
#include <busbar/busbar.hpp>
#include <iostream>

static void show(const busbar::Reply& reply) {
    std::cout << busbar::Json{{"state", reply.state}, {"duplicate", reply.duplicate}} << '\n';
}

int main(int count, char** words) {
    const std::vector<std::string> arguments(words + 1, words + count);
    busbar::Client bus;
    try {
        if (arguments.at(0) == "send") {
            show(bus.send("counter.add", arguments.at(1), {{"amount", 1}}));
        } else if (arguments.at(0) == "pour") {
            std::vector<std::future<busbar::Reply>> replies;
            for (int amount = 1; amount <= std::stoi(arguments.at(2)); ++amount) {
                const auto id = arguments.size() > 3 ? arguments[3] + std::to_string(amount) : "";
                replies.push_back(bus.send_async(arguments.at(1), "till", {{"amount", amount}}, {id}));
            }
            for (auto& reply : replies) show(reply.get());
        } else {
            busbar::FollowOptions options;
            options.from.after = std::stoll(arguments.at(1));
            for (const auto& change : busbar::Follower(bus, {}, options)) {
                std::cout << busbar::Json{{"seq", change.seq}} << std::endl;
            }
        }
    } catch (const busbar::Error& error) {
        std::cout << busbar::Json{{"error", error.code()}} << '\n';
        return 1;
    }
}
