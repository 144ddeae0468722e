#include <cmath>

#include "check.hpp"

CHECK_THAT(a_reply_has_the_outcome_and_a_repeat_gets_it_again) {
    auto options = with_id("entry");
    options.meta = {{"trace", "t"}};
    const auto reply = bus.send("counter.add", "door", amount(2), options);
    EXPECT(reply.id == "entry" && reply.seq == 1 && reply.version == 1 && !reply.duplicate);
    EXPECT_JSON(reply.state, R"({"value": 2})");
    EXPECT(reply.notices.size() == 1 && reply.notices[0].name == "added" && reply.notices[0].data == amount(2));
    EXPECT(bus.send("counter.add", "door", amount(2), options).duplicate);
    EXPECT(!bus.send("kv.delete", "absent").seq);
    EXPECT_JSON(bus.history("counter", "door").next()->more["meta"], R"({"trace": "t"})");
    options = {};
    options.wait_for_flow = true;
    EXPECT(bus.send("counter.add", "door", amount(1), options).flow.at("settled") == true);
}

CHECK_THAT(errors_have_a_type_and_a_code) {
    bus.send("lease.acquire", "l", {{"holder", "a"}, {"ttl_ms", 60'000}});
    const Json other = {{"holder", "b"}, {"ttl_ms", 1}};
    const auto refusal = THROWN(busbar::Refused, "refused (held)", bus.send("lease.acquire", "l", other, with_id("b")));
    EXPECT(refusal.code() == "refused" && refusal.reason() == "held" && refusal.id() == "b" && !refusal.retry());
    busbar::SendOptions options;
    options.expect = 0;
    EXPECT(THROWN(busbar::Conflict, "conflict", bus.send("lease.acquire", "l", other, options)).version() == 1);
    options.expires = std::chrono::system_clock::now() - 1s;
    THROWN(busbar::Expired, "expired", bus.send("counter.reset", "c", {}, options));
    THROWN(busbar::BadRequest, "id_reused", bus.send("counter.reset", "c", {}, with_id("b")));
    THROWN(busbar::BadRequest, "unknown_command", bus.send("counter.ad", "c"));
    THROWN(busbar::NotFound, "not_found", bus.get("nothing", "c"));
}

CHECK_THAT(what_cannot_be_sent_is_turned_down_at_once) {
    THROWN(busbar::BadRequest, "NaN", bus.send_async("kv.set", "k", {{"value", {1.0, std::nan("")}}}));
    THROWN(busbar::BadRequest, "UTF-8", bus.send_async("kv.delete", "\xff"));
    THROWN(busbar::BadRequest, "too_large", bus.send_async("kv.set", "k", {{"value", std::string(8 << 20, 'x')}}));
    THROWN(busbar::BadRequest, "at least one step", bus.batch({}));
    for (const char* endpoint : {"127.0.0.1:1", "tcp://:1", "tcp://*:1", "tcp://a", "tcp://a:70000", "ipc://"}) {
        THROWN(std::invalid_argument, "is not an endpoint", busbar::Client{endpoint});
    }
    THROWN(std::invalid_argument, "At least one", busbar::Client{" , "});
    THROWN(std::invalid_argument, "timeout", busbar::Client(busbar::ClientOptions{{}, 0s}));
    THROWN(std::invalid_argument, "both", busbar::Client(busbar::ClientOptions{{}, 1s, "key"}));
    THROWN(std::invalid_argument, "Z85", busbar::Client(busbar::ClientOptions{{}, 1s, "key", "file"}));
    const std::string key(40, '0');
    THROWN(std::invalid_argument, "cannot be read", busbar::Client(busbar::ClientOptions{{}, 1s, key, "absent"}));
    THROWN(std::invalid_argument, "no CURVE", busbar::Client(busbar::ClientOptions{{}, 1s, key, "/dev/null"}));
    EXPECT_EQUAL(bus.call("ping")["head"], 0);
}

CHECK_THAT(threads_that_share_a_pipeline_keep_each_entitys_order_through_kills) {
    busbar::ClientOptions options;
    options.window = 64;
    busbar::Client shared(options);
    std::atomic<bool> is_enough{false};
    const auto load = [&](const std::string& name) {
        std::vector<std::future<busbar::Reply>> replies;
        for (int number = 0; !is_enough; ++number) {
            replies.push_back(shared.send_async("counter.add", name + std::to_string(number % 10), amount(1)));
        }
        for (std::size_t number = 0; number < replies.size(); ++number) {
            EXPECT_EQUAL(replies[number].get().state["value"], number / 10 + 1);
        }
        return replies.size();
    };
    auto first = std::async(std::launch::async, load, "a");
    auto second = std::async(std::launch::async, load, "b");
    for (int kills = 0; kills < 3; ++kills) {
        const int head = bus.call("ping")["head"];
        wait_until([&] { return bus.call("ping")["head"] > head + 100; });
        have("crash");
        have("up");
    }
    is_enough = true;
    const auto sent = first.get() + second.get();
    EXPECT_EQUAL(bus.call("ping")["head"], sent);
}

CHECK_THAT(a_batch_commits_whole_and_keeps_its_place_in_line) {
    bus.send_async("counter.add", "shelf", amount(5));
    auto moving = bus.batch_async(
        {{"counter.add", "shelf", amount(-2)}, {"counter.add", "cart", amount(2)}, {"counter.add", "cart", amount(1)}},
        with_id("move"));
    bus.send_async("counter.add", "cart", amount(10));
    bus.flush();
    EXPECT_EQUAL(total(bus, "cart"), 13);
    const auto moved = moving.get();
    EXPECT(moved.replies.size() == 3 && moved.replies[2].id == "move#2");
    EXPECT(moved.replies[0].state["value"] == 3 && moved.replies[2].state["value"] == 3);
    const std::vector<busbar::Step> steps = {{"counter.reset", "shelf"}, {"counter.reset", "cart", {}, 1}};
    EXPECT_EQUAL(THROWN(busbar::Conflict, "conflict", bus.batch(steps)).details()["index"], 1);
    EXPECT_EQUAL(total(bus, "shelf"), 3);
}

CHECK_THAT(a_time_out_says_why_and_takes_those_behind_it_along) {
    busbar::SendOptions options;
    options.timeout = 400ms;
    bus.call("ping");
    auto unserved = bus.send_async("oven.heat", "left", {}, options);
    auto batch = bus.batch_async({{"oven.heat", "left"}, {"counter.add", "c", amount(1)}});
    auto behind_the_batch = bus.send_async("counter.add", "c", amount(1));
    EXPECT(bus.send("counter.add", "other", amount(1)).seq == 1);
    THROWN(busbar::Timeout, "did not begin, and never will", unserved.get());
    THROWN(busbar::Timeout, "earlier command to its entity timed out. The command did not begin", batch.get());
    THROWN(busbar::Timeout, "is one running?", behind_the_batch.get());
    EXPECT_JSON(bus.send("counter.add", "c", amount(1)).state, R"({"value": 1})");
    have("crash");
    EXPECT(THROWN(busbar::Timeout, "cannot be reached", bus.send("counter.reset", "c", {}, options)).retry());
}

CHECK_THAT(an_error_in_a_pipeline_ends_only_its_own_command_and_in_its_turn) {
    busbar::SendOptions stale;
    stale.expect = 1000;
    bus.call("ping");
    have("freeze");
    auto first = bus.send_async("counter.add", "c", amount(1));
    auto unknown = bus.send_async("counter.ad", "c");
    auto second = bus.send_async("counter.add", "c", amount(2));
    auto conflict = bus.send_async("counter.add", "c", amount(100), stale);
    auto third = bus.send_async("counter.add", "c", amount(3));
    have("thaw");
    THROWN(busbar::BadRequest, "unknown_command", unknown.get());
    EXPECT(first.wait_for(0s) == std::future_status::ready);
    THROWN(busbar::Conflict, "conflict", conflict.get());
    EXPECT(second.get().state["value"] == 3 && third.get().state["value"] == 6);

    have("freeze");
    auto malformed = bus.send_async("counter.add", "c", amount(100), with_id("~mine"));
    auto once = bus.send_async("counter.add", "c", amount(4), with_id("twice"));
    auto again = bus.send_async("counter.add", "c", amount(4), with_id("twice"));
    have("thaw");
    THROWN(busbar::BadRequest, "bad_request", malformed.get());
    EXPECT(!once.get().duplicate && again.get().duplicate);
    EXPECT_EQUAL(total(bus, "c"), 10);
}

static void serve_one_task(busbar::Client& bus, const std::string& command) {
    const auto task = bus.call("work", {{"plugin", "oven"}, {"wait_ms", 20'000}})["tasks"].at(0);
    EXPECT_EQUAL(task["command"], command);
    bus.call("work", {{"plugin", "oven"}, {"limit", 0}, {"done", {{{"task", task["task"]}, {"state", command}}}}});
}

CHECK_THAT(time_in_line_behind_an_earlier_command_does_not_count) {
    busbar::SendOptions brief;
    brief.timeout = 1s;
    auto first = bus.send_async("oven.heat", "left");
    auto second = bus.send_async("oven.cool", "left", {}, brief);
    EXPECT(second.wait_for(1500ms) == std::future_status::timeout);
    serve_one_task(bus, "oven.heat");
    serve_one_task(bus, "oven.cool");
    EXPECT(first.get().seq == 1 && second.get().seq == 2);
}

CHECK_THAT(what_was_sent_behind_a_command_that_times_out_is_not_sent_again) {
    busbar::SendOptions brief;
    brief.timeout = 300ms;
    bus.call("ping");
    auto unserved = bus.send_async("oven.heat", "left", {}, brief);
    auto behind = bus.send_async("oven.cool", "left");
    THROWN(busbar::Timeout, "did not begin", unserved.get());
    THROWN(busbar::Timeout, "An earlier command to its entity timed out", behind.get());
    auto next = bus.send_async("oven.clean", "left");
    serve_one_task(bus, "oven.clean");
    EXPECT(next.get().seq == 1);

    have("freeze");
    auto first = bus.send_async("counter.add", "c", amount(1), brief);
    auto second = bus.send_async("counter.add", "c", amount(2));
    THROWN(busbar::Timeout, "may or may not", first.get());
    const auto id = THROWN(busbar::Timeout, "may or may not", second.get()).id();
    have("thaw");
    wait_until([&] { return total(bus, "c") == 3; });
    EXPECT(bus.send("counter.add", "c", amount(2), with_id(id)).duplicate);
}

CHECK_THAT(a_copy_tells_where_it_is_from_and_whether_it_is_fresh) {
    bus.send("kv.set", "k", {{"value", 1}});
    busbar::Client centre(have("link_to_this").get<std::string>());
    std::vector<std::future<busbar::Reply>> replies;
    for (int count = 0; count < 20; ++count) replies.push_back(centre.send_async("gate.add", "north/c", amount(1)));
    for (std::size_t count = 0; count < 20; ++count) EXPECT_EQUAL(replies[count].get().state["value"], count + 1);

    const auto original = *bus.history("counter", "c").next();
    const auto origin = centre.history("gate", "north/c").next()->origin.value();
    EXPECT(!original.origin && origin.link == "north" && origin.seq == 21 && origin.time == original.time);
    const auto link = centre.get("gate", "north/c").link.value();
    EXPECT(!bus.get("counter", "c").link && link.name == "north" && link.connected && link.last_contact);
    have("crash");
    wait_until([&] { return !centre.get("gate", "north/c").link->connected; });
}

CHECK_THAT(an_id_that_is_in_doubt_is_sent_again_with_its_age) {
    bus.call("ping");
    auto options = with_id("sale");
    options.timeout = 200ms;
    have("freeze");
    THROWN(busbar::Timeout, "may or may not", bus.send("counter.add", "till", amount(1), options));
    have("thaw");
    wait_until([&] { return total(bus, "till") == 1; });
    have("forget sale");
    THROWN(busbar::IdExpired, "id_expired", bus.send("counter.add", "till", amount(1), with_id("sale")));
    options = with_id("sale");
    options.age = 1h;
    THROWN(busbar::IdExpired, "id_expired", busbar::Client().send("counter.add", "till", amount(1), options));
    EXPECT_EQUAL(total(bus, "till"), 1);
}

CHECK_THAT(closing_ends_all_that_is_under_way) {
    auto waiting = bus.send_async("oven.heat", "left");
    auto behind = bus.batch_async({{"oven.heat", "left"}});
    auto listing = bus.list("kv");
    bus.call("ping");
    { const busbar::Client last_owner = std::move(bus); }
    THROWN(busbar::Error, "closed: The command may or may not", waiting.get());
    THROWN(busbar::Error, "closed: The command did not begin", behind.get());
    THROWN(busbar::Error, "closed", listing.next());
    THROWN(busbar::Error, "moved from", bus.call("ping"));
}

CHECK_THAT(a_host_name_is_looked_up_and_a_dead_endpoint_is_passed_over) {
    const std::string live = std::getenv("BUSBAR_CONNECT");
    busbar::Client named("ipc://absent, tcp://localhost" + live.substr(live.rfind(':')));
    EXPECT(named.send("counter.add", "c", amount(1)).seq == 1);
}

CHECK_THAT(an_endpoint_that_falls_silent_is_left_for_another) {
    busbar::Client both(have("open_relay").get<std::string>() + "," + std::getenv("BUSBAR_CONNECT"));
    both.send("counter.add", "c", amount(1));
    have("halt_relay");
    EXPECT_JSON(both.send("counter.add", "c", amount(1)).state, R"({"value": 2})");
}

CHECK_THAT(two_buses_behind_one_list_are_an_error) {
    const std::string other = have("another");
    busbar::Client both(std::getenv("BUSBAR_CONNECT") + ("," + other));
    both.send("counter.add", "c", amount(1));
    have("crash");
    THROWN(busbar::Error, "other_bus", both.send("counter.add", "c", amount(1)));
    EXPECT_EQUAL(busbar::Client(other).call("ping")["head"], 0);
    have("up");
    EXPECT_JSON(both.send("counter.add", "c", amount(1)).state, R"({"value": 2})");
}

CHECK_THAT(curve_lets_in_listed_keys_with_their_rights) {
    const std::string server = have("list_clients");
    busbar::Client reader(busbar::ClientOptions{{}, 20s, server, "reader.key"});
    busbar::Client(busbar::ClientOptions{{}, 20s, server, "operator.key"}).send("counter.add", "c", amount(1));
    EXPECT_EQUAL(total(reader, "c"), 1);
    THROWN(busbar::Forbidden, "forbidden", reader.send("counter.reset", "c"));
    busbar::Client stranger(busbar::ClientOptions{{}, 500ms, server, "stranger.key"});
    THROWN(busbar::Timeout, "refused the public key", stranger.call("ping"));
    THROWN(busbar::Timeout, "does it need CURVE", busbar::Client(busbar::ClientOptions{{}, 500ms}).call("ping"));
    busbar::Follower follower(reader, {"counter/"});
    EXPECT(follower.next()->seq == 1);
    have("unlist_reader");
    THROWN(busbar::Forbidden, "forbidden", follower.next());
}

CHECK_THAT(reads_go_through_all_their_pages) {
    for (int number = 0; number < 1100; ++number) {
        bus.send_async("counter.add", "n" + std::to_string(1000 + number), amount(number));
    }
    bus.flush();
    int seen = 0;
    for (const auto& entity : bus.list("counter", "n")) {
        EXPECT(entity.key == "n" + std::to_string(1000 + seen) && entity.state["value"] == seen);
        ++seen;
    }
    EXPECT_EQUAL(seen, 1100);
    busbar::Query query{Json::parse(R"({"value": {"gte": 50}})"), "n", "value", true, 1001};
    auto found = bus.find("counter", query);
    const std::vector<busbar::Entity> entities(found.begin(), found.end());
    EXPECT(entities.size() == 1001 && entities.front().key == "n2099" && entities.back().key == "n1099");
    EXPECT(bus.count("counter", query) == 1050 && bus.count("counter") == 1100);
    const auto absent = bus.get("counter", "absent");
    EXPECT(absent.key == "absent" && absent.version == 0 && absent.state.is_null());

    bus.send("counter.reset", "n1001");
    auto history = bus.history("counter", "n1001");
    const std::vector<busbar::Change> changes(history.begin(), history.end());
    EXPECT(changes.size() == 2 && changes[0].command == "counter.reset" && changes[0].prev == changes[1].seq);
    EXPECT_JSON(bus.get("counter", "n1001", changes[1].time).state, R"({"value": 1})");
    EXPECT(bus.get("counter", "n1001", changes[1].time - 1us).version == 0);
}

CHECK_THAT(schedules_fire_and_can_be_removed) {
    bus.schedule("beat", busbar::When::after(0s).every(10ms), "counter.add", "beats", amount(1));
    wait_until([&] { return total(bus, "beats") >= 2; });
    bus.unschedule("beat");
    THROWN(busbar::NotFound, "not_found", bus.unschedule("beat"));
    const auto far = busbar::Time(4'000'000'000s + 15ms);
    EXPECT(bus.schedule("far", busbar::When::at(far), "counter.reset", "beats") == far);
    const auto due = bus.schedule("daily", busbar::When::cron("30 5 * * *", "Asia/Kolkata"), "counter.reset", "beats");
    EXPECT(due.time_since_epoch() % 24h == 0s);
}
