// Sending commands and reading entities.
#pragma once

#include <cstddef>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "busbar/error.hpp"
#include "busbar/listing.hpp"
#include "busbar/values.hpp"

namespace busbar {

class Client;

namespace detail {
class Connection;
/// Throws if the client has been moved from.
std::shared_ptr<Connection> connection_of(const Client& client);
}  // namespace detail

enum class LogLevel { info, warning, error };

struct ClientOptions {
    /// The daemons of one bus. Default: `$BUSBAR_CONNECT`, else the packaged socket, else `tcp://127.0.0.1:7450`.
    std::vector<std::string> endpoints{};
    /// For how long a request is retried, and may still begin. The default outlasts a failover.
    /// A command's time runs from the end of this client's previous command to its entity.
    Duration timeout = std::chrono::seconds(30);
    /// For CURVE: the daemon's public key in Z85, and the file from `busbar keygen` that has this client's key.
    std::string server_key{};
    std::string secret_key_file{};
    /// The most commands under way. Sending another waits for room.
    std::size_t window = 1000;
    /// Gets what followers, members and workers have to say, a line at a time. It must not throw.
    /// Default: standard error.
    std::function<void(LogLevel, const std::string&)> log{};
};

struct SendOptions {
    /// Makes a repeat safe even after this program restarts. Default: a random one.
    std::string id{};
    /// How long ago another `Client` first sent this id. If the daemon may have forgotten it since, the command does
    /// not run, and the error is `IdExpired`. A client knows the age of the ids whose outcome it has left in doubt.
    std::optional<Duration> age{};
    /// Runs the command only on this version of the entity; 0 means that it must not exist. Not for a batch.
    std::optional<Seq> expect{};
    /// The command does not begin after this moment.
    std::optional<Time> expires{};
    /// Also waits for the follow-ups, for up to 30 s more.
    bool wait_for_flow = false;
    Meta meta{};
    /// In place of the client's.
    std::optional<Duration> timeout{};
};

/// One command of a batch.
struct Step {
    std::string command;
    std::string key;
    Json data{};
    /// The version that the entity must have before the batch.
    std::optional<Seq> expect{};
};

/// Which of a plugin's entities to find or count.
struct Query {
    /// Dotted paths with a value or a condition for each, as in `{"owner.name": "a", "total": {"gte": 10}}`.
    Json where{};
    std::string prefix{};
    /// The path of the value to sort by. Default: the key.
    std::string order{};
    bool descending = false;
    /// The most entities to find in all.
    std::optional<std::size_t> limit{};
};

/// When a schedule fires.
class When {
public:
    static When at(Time time);
    static When after(Duration delay);
    /// `expression` has Vixie cron's five fields, and `zone` is an IANA name.
    static When cron(const std::string& expression, const std::string& zone = "UTC");
    /// The same first firing, and then another after each interval. It is not for `cron`.
    [[nodiscard]] When every(Duration interval) const;

private:
    friend class Client;
    explicit When(Json arguments);
    Json arguments_;
};

/// One connection to a bus, which any number of threads may share. It connects when it is first used.
///
/// A request is sent again, to whichever daemon leads, until it has an outcome or its time is up. That never applies a
/// command twice, and the commands to one entity run in the order of the calls. Every failure is thrown as an `Error`.
class Client {
public:
    /// The constructors throw `std::invalid_argument` for an endpoint, key or option that cannot be right.
    Client();
    /// `endpoints` is one endpoint, or several with commas between them.
    explicit Client(const std::string& endpoints);
    explicit Client(const ClientOptions& options);
    /// Closes the client.
    ~Client();
    Client(Client&& other) noexcept;
    Client& operator=(Client&& other) noexcept;
    Client(const Client&) = delete;
    Client& operator=(const Client&) = delete;

    /// Sends a command, and returns its outcome once that is on disk.
    Reply send(const std::string& command, const std::string& key, Json data = {}, const SendOptions& options = {});
    /// Sends a command without waiting for its outcome.
    std::future<Reply> send_async(const std::string& command, const std::string& key, Json data = {},
                                  const SendOptions& options = {});

    /// Commits all the steps or none. An error's `details()` has the `index` of the step that caused it.
    BatchReply batch(const std::vector<Step>& steps, const SendOptions& options = {});
    std::future<BatchReply> batch_async(const std::vector<Step>& steps, const SendOptions& options = {});

    /// Reads one entity: now, or as it was `at` a time.
    Entity get(const std::string& plugin, const std::string& key, std::optional<Time> at = {});
    /// The entities whose keys begin with `prefix`, in byte order.
    Listing<Entity> list(const std::string& plugin, const std::string& prefix = {});
    /// The entities whose view matches. One that changes meanwhile may be missed or come twice.
    Listing<Entity> find(const std::string& plugin, const Query& query);
    /// How many entities match the query's `where` and `prefix`.
    std::int64_t count(const std::string& plugin, const Query& query = {});
    /// An entity's retained changes, newest first.
    Listing<Change> history(const std::string& plugin, const std::string& key);

    /// Has a command run later, in place of this client's earlier schedule of that name. Returns when it is first due.
    Time schedule(const std::string& name, const When& when, const std::string& command, const std::string& key,
                  Json data = {});
    void unschedule(const std::string& name);

    /// The result of any bus command `bus.VERB`, as in `call("trace", {{"id", id}})`.
    Json call(const std::string& verb, Json arguments = {});

    /// Waits until no command is under way. Their errors are in their futures.
    void flush();
    /// Ends all that is under way, and any later request, with the code `closed`. What was sent may still be applied.
    void close() noexcept;

private:
    friend std::shared_ptr<detail::Connection> detail::connection_of(const Client& client);
    std::shared_ptr<detail::Connection> connection_;
};

}  // namespace busbar
