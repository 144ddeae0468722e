#include "replies.hpp"

#include "encoding.hpp"

namespace busbar::detail {
namespace {

std::vector<Notice> take_notices(Json& owner) {
    std::vector<Notice> notices;
    for (auto& each : take(owner, "notices")) notices.push_back({text_in(each, "name"), take(each, "data")});
    return notices;
}

}  // namespace

Reply reply_of(Json reply) {
    Reply made;
    made.id = text_in(reply, "id");
    if (const Seq seq = number_in(reply, "seq"); seq != 0) made.seq = seq;
    made.version = number_in(reply, "version");
    made.state = take(reply, "state");
    made.notices = take_notices(reply);
    made.result = take(reply, "result");
    made.duplicate = flag_in(reply, "duplicate");
    made.flow = take(reply, "flow");
    return made;
}

BatchReply batch_reply_of(Json reply) {
    auto whole = reply_of(std::move(reply));
    BatchReply made{whole.id, {}, whole.duplicate, std::move(whole.flow)};
    for (auto& each : take(whole.result, "replies")) {
        auto step = reply_of(std::move(each));
        step.id = made.id + "#" + std::to_string(made.replies.size());
        step.duplicate = made.duplicate;
        made.replies.push_back(std::move(step));
    }
    return made;
}

Entity entity_of(Json entity) {
    Entity made{text_in(entity, "key"), number_in(entity, "version"), take(entity, "state")};
    if (auto link = take(entity, "link"); link.is_object()) {
        made.link = Link{text_in(link, "name"), flag_in(link, "connected"), std::nullopt};
        if (link["last_contact_ms"].is_number()) made.link->last_contact = Duration(number_in(link, "last_contact_ms"));
    }
    return made;
}

Change change_of(Json change) {
    Change made;
    made.seq = number_in(change, "seq");
    made.prev = number_in(change, "prev");
    made.time = parse_time(text_in(change, "time"));
    made.plugin = text_in(change, "plugin");
    made.key = text_in(change, "key");
    made.command = text_in(change, "command");
    made.id = text_in(change, "id");
    made.state = take(change, "state");
    made.notices = take_notices(change);
    if (const auto origin = take(change, "origin"); origin.is_object()) {
        made.origin = Origin{text_in(origin, "link"), number_in(origin, "seq"), parse_time(text_in(origin, "time"))};
    }
    for (const char* known : {"seq", "prev", "time", "plugin", "key", "command", "id"}) take(change, known);
    made.more = std::move(change);
    return made;
}

}  // namespace busbar::detail
