// The library's values, from the JSON of replies.
#pragma once

#include "busbar/values.hpp"

namespace busbar::detail {

Reply reply_of(Json reply);
BatchReply batch_reply_of(Json reply);
Entity entity_of(Json entity);
Change change_of(Json change);

}  // namespace busbar::detail
