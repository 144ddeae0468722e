// The C++ client's part in the scenarios of Tests/EndToEnd/Clients, which describes its arguments and its output.
#include <busbar/busbar.hpp>
#include <iostream>

int main(int count, char** words) {
    const std::vector<std::string> arguments(words + 1, words + count);
    busbar::Client bus;
    try {
        if (arguments.at(0) == "send") {
            const auto reply = bus.send("counter.add", arguments.at(1), {{"amount", 1}});
            std::cout << busbar::Json{{"state", reply.state}, {"duplicate", reply.duplicate}} << '\n';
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
