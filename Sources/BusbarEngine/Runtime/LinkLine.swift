import BusbarJSON

/// Carries one link's requests to its home, and the replies back, over one connection at a time.
///
/// It never reconnects by itself, since whoever answers next may be another bus.
package protocol LinkLine: AnyObject {
    /// Ends any connection that it has, and makes the one with that number.
    func connect(to endpoint: String, prefersIPv6: Bool, session: Int)
    func hangUp()
    func send(_ batch: [(text: Bytes, tag: Int)])
    func takeEvents() -> [LinkEvent]
}

package enum LinkEvent: Sendable {
    case reply(HomeReply, tag: Int)
    /// `reason` completes "Cannot use the home at ENDPOINT, since".
    case closed(session: Int, reason: String)

    /// Reads a reply, which is work for the line's own thread.
    package init(reply text: Bytes, tag: Int, session: Int) {
        self =
            HomeReply(text).map { .reply($0, tag: tag) }
            ?? .closed(session: session, reason: LinkProblem.foreign.reason)
    }
}

/// Why a link cannot go on with its connection.
struct LinkProblem: Error {
    let reason: String

    init(_ reason: String) {
        self.reason = reason
    }

    static let foreign = LinkProblem("it does not answer as a Busbar commands socket does")
}
