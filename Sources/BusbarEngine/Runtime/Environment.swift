import BusbarJSON
import BusbarProtocol
import BusbarStore

/// All that the engine needs of the world besides its store. The daemon supplies the real things, and tests fakes.
package protocol Environment: AnyObject {
    var time: Timestamp { get }
    /// Microseconds on a clock that never steps.
    var uptime: Int64 { get }
    /// Names the boot in which `uptime` counts.
    var boot: Bytes { get }
    var secretDigest: SecretDigest { get }
    var entropy: any RandomNumberGenerator { get set }
    var crashNotes: (any CrashNotes)? { get }
    /// Whether anyone would receive a change. If not, none is written out.
    var hasSubscribers: Bool { get }
    /// Whether it is certain that no other daemon has taken the lead. If not, a read waits for a commit to show it.
    var isLeadCertain: Bool { get }
    /// Whether many replies are unread, so that large ones which can wait should.
    var areRepliesCrowded: Bool { get }
    /// The `subscriptions` of `bus.stats`.
    var subscriptionStats: JSON { get }

    /// The arguments are lent, and must be copied to be kept.
    func publish(topic: Bytes, change: Bytes)
    /// The way to a link's home. It is closed when it is let go.
    func makeLine(for link: Settings.Link) throws -> any LinkLine
    func log(_ level: LogLevel, _ message: String)
    /// Reads the configuration again and applies it. Returns the result of `bus.reload`.
    func reload() throws(Fault) -> JSON
}

package enum LogLevel: String, CaseIterable, Sendable {
    case error
    case warning
    case info
    case debug
}

/// Whoever sent a request.
package protocol Caller: AnyObject {
    var credential: Credential { get }
    /// Names the connection. Its requests run in the order sent, and connections take turns.
    var connection: Int { get }
    /// Whether replies are waiting for it to read them. While they are, it is given no more.
    var isCongested: Bool { get }
    /// Whether it hears its replies. One that does not cannot be told `busy`, and is slowed down by its transport.
    var hearsReplies: Bool { get }
    /// Whether its command takes the place of its connection's last one for that entity, if that has not begun. Such a
    /// command waits for a worker for as long as it takes.
    var keepsOnlyLatest: Bool { get }

    /// Asked when its command is about to leave for a worker or a home, which may have described that command only since
    /// it came. Returns other data, if it has some that fits better.
    func reviseData() -> RawJSON?

    /// Takes the reply, which is lent. Returns `false` if it cannot be delivered.
    func receive(_ reply: Bytes) -> Bool
}

extension Caller {
    package var connection: Int { 0 }
    package var isCongested: Bool { false }
    package var hearsReplies: Bool { true }
    package var keepsOnlyLatest: Bool { false }

    package func reviseData() -> RawJSON? { nil }
}

/// A command that may have crashed the process.
package enum Suspect: Hashable, Sendable {
    case followUp(Ticket)
    /// A client's command, by a hash of its name, key and data.
    case command(UInt64)
}

/// Notes of the commands that are running, kept where a crash of the process does not erase them.
package protocol CrashNotes: AnyObject {
    /// Those that were running when the last process ended.
    var suspects: [Suspect] { get }

    func forgetSuspects()
    /// Returns the note's place, or `nil` if there is no room.
    func note(_ suspect: Suspect) -> Int?
    func erase(_ place: Int)
    /// Notes the client's command that is starting, in place of the last. With 0 it notes that none is.
    func noteCurrent(_ hash: UInt64)
}
