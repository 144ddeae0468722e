// The worker that scripts/bench/workers.py measures, and that the tests kill.
#include <busbar/busbar.hpp>

struct Tally {
    std::int64_t value = 0;
};
struct Add {
    std::int64_t amount = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Tally, value)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Add, amount)

int main() {
    busbar::Worker<Tally> tally("tally");
    tally.command<Add>("add", [](auto& task, const Add& add) { task.state_or_new().value += add.amount; });
    const busbar::StopOnSignal stop(tally);
    tally.run(busbar::Client());
}
