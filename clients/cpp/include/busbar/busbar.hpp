// The whole library.
#pragma once

#include "busbar/client.hpp"
#include "busbar/error.hpp"
#include "busbar/follower.hpp"
#include "busbar/member.hpp"
#include "busbar/signals.hpp"
#include "busbar/values.hpp"
#include "busbar/worker.hpp"
