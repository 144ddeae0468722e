#include "check.hpp"

static std::vector<busbar::Seq> seqs_up_to_head(busbar::Client& bus, const std::vector<std::string>& topics,
                                                busbar::FollowOptions options = {}) {
    options.until_head = true;
    std::vector<busbar::Seq> seqs;
    for (const auto& change : busbar::Follower(bus, topics, options)) seqs.push_back(change.seq);
    return seqs;
}

/// Makes a change to the counter that each letter names.
static void add_to(busbar::Client& bus, const std::string& letters) {
    for (const char letter : letters) bus.send("counter.add", std::string(1, letter), amount(1));
}

static Json group_stats(busbar::Client& bus) { return bus.call("stats")["groups"]["g"]; }

// Followers

CHECK_THAT(a_follower_misses_nothing_through_kills_and_stops_when_told) {
    busbar::FollowOptions options;
    options.limit = 3;
    busbar::Follower follower(bus, {"counter/"}, options);
    Notes seqs;
    std::thread reading([&] {
        for (const auto& change : follower) seqs.add(change.seq);
    });
    for (int kills = 0; kills < 2; ++kills) {
        add_to(bus, "abcd");
        have("crash");
        have("up");
    }
    add_to(bus, "a");
    wait_until([&] { return seqs.all().size() >= 9; });
    follower.stop();
    reading.join();
    EXPECT_JSON(seqs.all(), "[1, 2, 3, 4, 5, 6, 7, 8, 9]");
}

CHECK_THAT(a_follower_begins_where_it_is_told) {
    add_to(bus, "ab");
    std::this_thread::sleep_for(2ms);
    add_to(bus, "cab");
    EXPECT_JSON(seqs_up_to_head(bus, {"counter/a/", "counter/c/"}), "[1, 3, 4]");
    busbar::Follower first(bus);
    first.next();
    first.next();
    busbar::FollowOptions options;
    options.from = Json::parse(Json(first.place()).dump()).get<busbar::Place>();
    EXPECT(!options.from.term.empty());
    EXPECT_JSON(seqs_up_to_head(bus, {}, options), "[3, 4, 5]");
    options.since = first.next()->time;
    THROWN(std::invalid_argument, "at most one", busbar::Follower(bus, {}, options));
    options.from = {};
    options.consumer = "late";
    EXPECT_JSON(seqs_up_to_head(bus, {}, options), "[3, 4, 5]");
    EXPECT_EQUAL(bus.call("stats")["consumers"]["late"], 5);
    options = {};
    options.from_head = true;
    busbar::Follower fresh(bus, {}, options);
    add_to(bus, "d");
    EXPECT(fresh.next()->key == "d");
}

CHECK_THAT(a_consumer_moves_only_past_what_was_dealt_with) {
    add_to(bus, "abcde");
    busbar::FollowOptions options;
    options.consumer = "report";
    options.limit = 2;
    busbar::Follower crashing(bus, {}, options);
    for (int count = 0; count < 3; ++count) crashing.next();
    busbar::Follower careful(bus, {}, options);
    EXPECT(careful.next()->seq == 3);
    careful.commit();
    EXPECT_JSON(seqs_up_to_head(bus, {}, options), "[4, 5]");
    EXPECT_JSON(seqs_up_to_head(bus, {}, options), "[]");
}

CHECK_THAT(a_follower_is_told_of_another_history_and_may_go_on) {
    add_to(bus, "a");
    Notes gaps;
    busbar::FollowOptions options;
    options.on_gone = [&](const busbar::Gone& gone) { gaps.add(gone.reason()); };
    busbar::Follower strict(bus);
    busbar::Follower lenient(bus, {}, options);
    strict.next();
    lenient.next();
    have("replace_store");
    add_to(bus, "xy");
    EXPECT(THROWN(busbar::Gone, "other_store", strict.next()).head() == 2);
    EXPECT(lenient.next()->key == "x");
    EXPECT_JSON(gaps.all(), R"(["other_store"])");
}

CHECK_THAT(a_follower_is_told_of_holes_and_may_take_what_is_left) {
    add_to(bus, "ab");
    bus.send("kv.set", "brief", {{"value", 1}});
    add_to(bus, "c");
    have("prune_kv");
    busbar::FollowOptions options;
    options.from.after = 1;
    THROWN(busbar::Gone, "pruned", seqs_up_to_head(bus, {}, options));
    int gaps = 0;
    options.on_gone = [&](const busbar::Gone&) { ++gaps; };
    EXPECT_JSON(seqs_up_to_head(bus, {}, options), "[2, 4]");
    EXPECT_EQUAL(gaps, 1);
    busbar::Follower from_the_oldest(bus);
    from_the_oldest.next();
    EXPECT_JSON(seqs_up_to_head(bus, {}, {from_the_oldest.place()}), "[2, 4]");
}

CHECK_THAT(a_number_beyond_a_double_does_not_stop_a_follower) {
    have("store_huge_numbers");
    const auto value = busbar::Follower(bus).next()->state["value"];
    EXPECT_JSON(value, R"(["\"1e999", -1.7976931348623157e308, 2.5])");
}

// Members

CHECK_THAT(a_member_fails_and_parks_only_the_change_at_fault) {
    add_to(bus, "aaaab");
    Notes log;
    Notes calls;
    const auto logging = logging_to(log);
    busbar::Member member("g", {"counter/"});
    bool has_failed = false;
    const Running running(member, logging, [&](const busbar::Change& change) {
        if (change.key == "a") calls.add(change.seq);
        if (change.seq == 2 && !std::exchange(has_failed, true)) throw std::runtime_error("not\nnow \xff");
        if (change.seq == 3) throw busbar::Park("never");
    });
    wait_until([&] { return group_stats(bus)["parked"] == 1; });
    const auto parked = bus.call("parked")["parked"][0];
    EXPECT(parked["seq"] == 3 && parked["detail"] == "never");
    bus.call("discard", {{"id", parked["id"]}});
    wait_until([&] { return group_stats(bus)["lag"] == 0; });
    EXPECT_JSON(calls.all(), "[1, 2, 2, 3, 4]");
    EXPECT(log.all()[0] == "The handler of g failed on change 2: not\\u000anow \xff");
}

CHECK_THAT(a_member_that_stops_gives_back_what_it_has_not_begun) {
    add_to(bus, "aaab");
    busbar::Member member("g");
    member.run(bus, [&](const busbar::Change& change) {
        if (change.seq == 2) member.stop();
    });
    auto result = bus.call("consume", {{"group", "g"}});
    std::map<int, int> attempts;
    for (auto& delivery : result["deliveries"]) {
        for (auto& change : delivery["changes"]) attempts[change["seq"]] = delivery["attempt"];
    }
    EXPECT_JSON(attempts, "[[3, 1], [4, 1]]");
}

CHECK_THAT(a_slow_member_keeps_its_lease_and_holds_no_other_entity_up) {
    add_to(bus, "ab");
    Notes calls;
    busbar::Member slow("g", {{}, false, 100, 900ms});
    busbar::Member quick("g");
    const Running first(slow, bus, [&](const busbar::Change& change) {
        calls.add("slow " + change.key);
        std::this_thread::sleep_for(1500ms);
    });
    wait_until([&] { return calls.mention("slow"); });
    const Running second(quick, bus, [&](const busbar::Change& change) { calls.add("quick " + change.key); });
    wait_until([&] { return group_stats(bus)["lag"] == 0; });
    EXPECT_JSON(calls.all(), R"(["slow a", "quick b"])");
}

CHECK_THAT(a_member_that_has_lost_its_lease_leaves_the_rest_of_the_delivery) {
    add_to(bus, "aaa");
    Notes log;
    Notes calls;
    busbar::Member member("g", {{}, false, 100, 900ms});
    member.run(logging_to(log), [&](const busbar::Change& change) {
        calls.add(change.seq);
        if (change.seq == 3) member.stop();
        if (calls.all().size() > 1) return;
        have("crash");
        have("up");
        wait_until([&] { return log.mention("still running"); });
    });
    EXPECT_JSON(calls.all(), "[1, 1, 2, 3]");
    EXPECT_EQUAL(group_stats(bus)["lag"], 0);
    THROWN(busbar::BadRequest, "topic", busbar::Member("g", {"kv/"}).run(bus, [](const busbar::Change&) {}));
}
