import BusbarJSON
import BusbarProtocol
import BusbarStore

/// All that the engine needs of the world besides its store. The daemon supplies the real things, and tests fakes.
package protocol Environment: AnyObject {
    var time: Timestamp { get }
    /// Microseconds on a clock that never steps.
    var uptime: Int64 { get }
    var entropy: any RandomNumberGenerator { get set }
    var crashNotes: (any CrashNotes)? { get }
    /// Whether anyone would receive a change. If not, none is written out.
    var hasSubscribers: Bool { get }

    /// The arguments are lent, and must be copied to be kept.
    func publish(topic: Bytes, change: Bytes)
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

    /// Takes the reply, which is lent. Returns `false` if it cannot be delivered.
    func receive(_ reply: Bytes) -> Bool
}

/// Notes of the follow-ups that are running, kept where a crash of the process does not erase them.
package protocol CrashNotes: AnyObject {
    /// Those that were running when the last process ended.
    var suspects: [Ticket] { get }

    func forgetSuspects()
    /// Returns the note's place, or `nil` if there is no room.
    func note(_ ticket: Ticket) -> Int?
    func erase(_ place: Int)
}
