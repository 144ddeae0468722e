#include <cmath>
#include <set>

#include "check.hpp"

enum class Mode { bake, grill };
NLOHMANN_JSON_SERIALIZE_ENUM(Mode, {{Mode::bake, "bake"}, {Mode::grill, "grill"}})

struct Program {
    std::uint8_t level = 0;
    float ramp = 0;
    Mode mode = Mode::bake;
    std::set<std::uint64_t> shelves;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Program, level, ramp, mode, shelves)

struct Light {
    int level = 7;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Light, level)

using Task = busbar::Task<Json>;

static auto setting(const Json& state) {
    return [state](Task& task) { task.state.emplace(state); };
}

CHECK_THAT(a_typed_use_case_gets_only_data_that_fits) {
    busbar::Worker<Program> oven("oven");
    oven.command<Program>("set",
                          [](busbar::Task<Program>& task, Program program) {
                              const int before = task.state_or_new().level;
                              task.state = std::move(program);
                              return before;
                          },
                          {false, "Sets the program."});
    const Running running(oven, bus);
    const auto good = Json::parse(R"({"level": 3.0, "ramp": 0.1, "mode": "grill", "shelves": [2, 1]})");
    EXPECT_EQUAL(bus.send("oven.set", "left", good).result, 0);
    EXPECT_EQUAL(bus.send("oven.set", "left", good).result, 3);
    const std::map<std::string, std::string> faults = {{R"({"level": null})", "data.level is missing."},
                                                       {R"({"level": "3"})", "data.level must be a number."},
                                                       {R"({"level": true})", "data.level must be a number."},
                                                       {R"({"level": 3.5})", "data.level must be a whole number."},
                                                       {R"({"level": 300})", "data.level is out of range."},
                                                       {R"({"ramp": 1e300})", "data.ramp is out of range."},
                                                       {R"({"mode": "steam"})", "data.mode is not a known value."},
                                                       {R"({"shelves": [-1]})", "data.shelves[0] is out of range."},
                                                       {R"({"shelves": ["top"]})", "data does not fit"},
                                                       {R"({"levle": 3})", "data.levle is unknown."}};
    for (const auto& fault : faults) {
        auto data = good;
        data.merge_patch(Json::parse(fault.first));
        THROWN(busbar::BadRequest, "bad_data: " + fault.second, bus.send("oven.set", "left", data));
    }
    auto description = bus.call("describe");
    for (auto& plugin : description["plugins"]) {
        if (plugin["name"] == "oven") description["found"] = plugin["commands"][0]["summary"];
    }
    EXPECT_EQUAL(description["found"], "Sets the program.");
}

CHECK_THAT(null_is_an_absent_argument_and_a_state_that_does_not_fit_is_left_alone) {
    Notes log;
    const auto logging = logging_to(log);
    busbar::Worker<Light> oven("oven");
    oven.command<Light>("light", [](busbar::Task<Light>& task, Light light) { task.state = light; });
    const Running running(oven, logging);
    EXPECT_JSON(bus.send("oven.light", "left", {{"level", nullptr}}).state, R"({"level": 7})");
    const std::map<std::string, Json> states = {{"state.level is out of range", {{"level", 1LL << 40}}},
                                                {"state.colour is unknown", {{"colour", "red"}}}};
    for (const auto& each : states) {
        bus.call("put", {{"plugin", "oven"}, {"key", each.first}, {"state", each.second}, {"expect", 0}});
        THROWN(busbar::Unavailable, "internal", bus.send("oven.light", each.first));
        EXPECT(log.mention("type: " + each.first));
        EXPECT_EQUAL(bus.get("oven", each.first).state, each.second);
    }
}

CHECK_THAT(a_task_is_read_whole_whatever_its_strings_hold) {
    busbar::Worker<> oven("oven");
    oven.command<Json>("echo", [](Task& task, const Json& data) {
        Json seen = {task.key(), task.id(), task.meta(), data, task.state.value_or(nullptr)};
        task.state.emplace(data);
        return seen;
    });
    const Running running(oven, bus);
    const std::vector<std::string> texts = {R"("}],"key":"x)", R"(\)", R"(\\"[{)", "\u00e9 , :", "result"};
    for (const auto& text : texts) {
        const Json data = {{text, {text, Json::array(), Json::object(), -1.5e-9}}, {"key", {{"tasks", {text}}}}};
        for (const auto& before : {Json(), data}) {
            auto options = with_id(before.type_name() + text);
            options.meta = {{"note", text}};
            EXPECT_EQUAL(bus.send("oven.echo", text, data, options).result,
                         Json::array({text, options.id, options.meta, data, before}));
        }
    }
    EXPECT_JSON(have("send_spaced_data")[3], R"({"a": [1, {"b": null}], "c": 1.7976931348623157e308})");
}

CHECK_THAT(each_way_that_a_use_case_ends_reaches_the_sender) {
    Notes log;
    const auto logging = logging_to(log);
    busbar::Worker<> oven("oven");
    oven.command("tell", [](Task& task) {
        task.state = 1;
        task.announce("told", amount(1));
        EXPECT(std::chrono::abs(task.time() - std::chrono::system_clock::now()) < 1min);
        return Json{task.key(), task.id(), task.version(), task.attempt(), task.client(), task.meta()};
    });
    oven.command("remove", [](Task& task) { task.state.reset(); });
    oven.command("refuse", [](Task& task) {
        task.state = 2;
        throw busbar::Refused("hot", "Too hot.");
    });
    oven.command("reject", [](Task&) { throw busbar::BadData("data.x is odd."); });
    oven.command("fail", [](Task& task) {
        task.state = 3;
        throw 42;
    });
    oven.command("nan", setting(std::nan(""))).command("huge", setting(std::string(5 << 20, 'x')));
    oven.command("astray", [](Task& task) { task.send("bus.ping", "k"); });
    oven.command("hidden", setting(4), {true});
    THROWN(std::invalid_argument, "defined twice", oven.command("nan", setting(0)));
    THROWN(std::invalid_argument, "cannot name a command", oven.command("a.b", setting(0)));
    THROWN(std::invalid_argument, "cannot name a plugin", busbar::Worker<>("Oven"));
    THROWN(busbar::NotFound, "not_found", busbar::Worker<>("undeclared", {{}, {}, "", 3}).run(bus));
    const Running running(oven, logging);

    auto options = with_id("t");
    options.meta = {{"a", "b"}};
    const auto told = bus.send("oven.tell", "left", {}, options);
    EXPECT_JSON(told.result, R"(["left", "t", 0, 1, "", {"a": "b"}])");
    EXPECT(told.notices.at(0).name == "told");
    THROWN(busbar::Refused, "refused (hot): Too hot.", bus.send("oven.refuse", "left"));
    THROWN(busbar::BadRequest, "bad_data: data.x is odd.", bus.send("oven.reject", "left"));
    THROWN(busbar::BadRequest, "data.amount is unknown.", bus.send("oven.tell", "left", amount(1)));
    THROWN(busbar::BadRequest, "unknown_command", bus.send("oven.hidden", "left"));
    THROWN(busbar::BadRequest, "unknown_command", bus.send("oven.absent", "left"));
    const std::map<std::string, std::string> causes = {
        {"fail", "no std::exception"}, {"nan", "NaN"}, {"huge", "the limit is"}, {"astray", "rejected a report"}};
    for (const auto& cause : causes) {
        THROWN(busbar::Unavailable, "internal", bus.send("oven." + cause.first, "left"));
        wait_until([&] { return log.mention(cause.second); });
    }
    EXPECT_EQUAL(bus.get("oven", "left").state, 1);
    EXPECT(bus.send("oven.remove", "left").version == 0);
}

CHECK_THAT(follow_ups_and_timers_commit_with_their_cause) {
    Notes outcomes;
    busbar::Worker<> oven("oven");
    oven.command("bake", [](Task& task) {
        task.state = "baking";
        task.send("counter.add", "loaves", amount(1), {{}, {}, "heard", "counted"});
        task.send("lease.release", "l", {{"holder", "me"}}, {{}, {}, "heard", "refused"});
        task.send("nothing.there", "k", {}, {{}, {}, "heard", "hopeless", 1});
        task.set_timer("done", 10ms, "finish");
        task.set_timer("regretted", 1h, "finish");
        task.cancel_timer("regretted");
        task.set_timer("clean", 1h, "finish");
    });
    oven.command("finish", setting("done"), {true});
    oven.command("cancel", [](Task& task) { task.cancel_timer("clean"); });
    oven.command<busbar::Outcome>("heard", [&](Task&, const busbar::Outcome& outcome) {
        outcomes.add({outcome.context, outcome.error ? Json(outcome.error->code()) : outcome.reply.state});
    });
    const Running running(oven, bus);
    bus.send("oven.bake", "left");
    wait_until([&] { return bus.get("oven", "left").state == "done" && outcomes.all().size() == 3; });
    EXPECT(outcomes.mention(R"(["counted",{"value":1}])") && outcomes.mention(R"(["refused","refused"])"));
    EXPECT(outcomes.mention(R"(["hopeless","gave_up"])"));
    EXPECT_EQUAL(bus.call("timers")["timers"].size(), 1);
    bus.send("oven.cancel", "left");
    EXPECT_EQUAL(bus.call("timers")["timers"].size(), 0);
    THROWN(busbar::BadRequest, "unknown_command", bus.send("oven.heard", "left", {{"ok", true}}));
}

CHECK_THAT(a_new_release_takes_over_and_upgrades_and_an_old_one_does_no_harm) {
    Notes log;
    const auto logging = logging_to(log);
    busbar::Worker<> old("oven");
    old.command("touch", setting(20));
    const Running first(old, logging);
    bus.send("oven.touch", "left");
    {
        busbar::WorkerOptions options;
        options.upgrades = {[](Json degrees) { return Json{{"degrees", degrees}, {"pin", 1234}}; }};
        busbar::Worker<> next("oven", options);
        next.command("touch", [](Task&) {});
        next.view([](const Json& state) { return state.at("degrees").get<int>() + 1; });
        const Running second(next, bus);
        wait_until([&] { return log.mention("Standing by"); });
        EXPECT_EQUAL(bus.send("oven.touch", "left").state, 21);
        EXPECT(!bus.send("oven.touch", "left").seq);
    }
    THROWN(busbar::Unavailable, "internal", bus.send("oven.touch", "left"));
    EXPECT(log.mention("a newer worker"));
    bus.call("put", {{"plugin", "oven"}, {"key", "right"}, {"state", 1}, {"view", 2}, {"expect", 0}});
    THROWN(busbar::Unavailable, "internal", bus.send("oven.touch", "right"));
    EXPECT(log.mention("would publish"));
}

CHECK_THAT(a_slow_use_case_keeps_its_lease_while_another_thread_serves) {
    Notes attempts;
    std::atomic<bool> may_end{false};
    busbar::Worker<> oven("oven", {{}, {}, "", 2});
    oven.command("quick", setting(1)).command("slow", [&](Task& task) {
        attempts.add(task.attempt());
        std::this_thread::sleep_for(1500ms);
        wait_until([&] { return may_end.load(); });
    });
    const Running running(oven, bus);
    auto slow = bus.send_async("oven.slow", "left");
    wait_until([&] { return attempts.mention("1"); });
    bus.send("oven.quick", "right");
    may_end = true;
    slow.get();
    EXPECT_JSON(attempts.all(), "[1]");
}

CHECK_THAT(a_worker_reports_and_passes_what_a_slow_task_would_hold_up) {
    // The limit doubles from 1, so the last three of these come in one reply.
    std::vector<std::future<busbar::Reply>> replies;
    for (const char* key : {"a", "b", "c", "before", "slow", "after"})
        replies.push_back(bus.send_async("oven.go", key));
    wait_until([&] { return bus.call("stats")["workers"]["oven"]["waiting"] == 6; });
    busbar::Worker<> oven("oven");
    oven.command("go", [&](Task& task) {
        if (task.key() != "slow") return Json();
        replies[3].get();
        auto passed = bus.call("work", {{"plugin", "oven"}, {"wait_ms", 20'000}})["tasks"].at(0);
        EXPECT(passed["key"] == "after" && passed["attempt"] == 1);
        oven.stop();
        return Json("last");
    });
    oven.run(bus);
    EXPECT_EQUAL(replies[4].get().result, "last");
}

CHECK_THAT(a_worker_does_not_store_a_number_back_rounded) {
    Notes log;
    const auto logging = logging_to(log);
    busbar::Worker<> oven("oven");
    oven.command("touch", [](Task& task) { (*task.state)["touched"] = true; });
    const Running running(oven, logging);
    for (const std::string kept : {"18446744073709551615", "-9223372036854775808", "0.10000000000000001",
                                   "1.50000000000000000000", "0.000000000000000000001", "1e300", "0e-999"}) {
        have("put_reading " + kept);
        EXPECT(bus.send("oven.touch", kept).seq.has_value());
    }
    for (const std::string rounded :
         {"18446744073709551616", "-9223372036854775809", "0.123456789012345678", "1e999", "-1e-999"}) {
        have("put_reading " + rounded);
        THROWN(busbar::Unavailable, "internal", bus.send("oven.touch", rounded));
        EXPECT(log.mention("the number " + rounded + ","));
    }
}
