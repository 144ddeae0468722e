import BusbarJSON
import BusbarSystem
import BusbarZeroMQ

/// One connection to one endpoint, with the watch on a daemon that has fallen silent.
final class Connection {
    let endpoint: String
    /// The bus's own name, if it was asked for that and has one.
    private(set) var busName: Bytes?
    /// Whether the daemon is known to take `after`.
    private(set) var keepsOrder = false
    private var hasPinged = false
    private let dealer: Dealer
    private var awaitsName: Bool
    private var lastHeard = SystemClock.uptime
    private var hasProbed = false
    private var isSilent = false

    /// Silence while requests are out prompts a ping after the first of these, and ends the connection after the
    /// second.
    private static let probeAfter: Int64 = 1_000_000
    private static let giveUpAfter: Int64 = 5_000_000
    private static let probeTag: Bytes = "ping"

    /// With `asksName` it is established only once the daemon has answered a ping.
    init(
        to endpoint: String, curve: (server: CurveKey, secret: CurveKey)?, prefersIPv6: Bool, asksName: Bool,
        context: Context,
        doorbell: Doorbell
    ) throws(ZeroMQError) {
        self.endpoint = endpoint
        awaitsName = asksName
        dealer = try Dealer(
            to: endpoint, curve: curve, prefersIPv6: prefersIPv6, context: context, wakingFor: doorbell.descriptor)
        if asksName { probe() }
    }

    var isEstablished: Bool { dealer.isEstablished && !awaitsName }

    /// Why the connection is of no more use.
    var trouble: String? {
        dealer.trouble
            ?? (!isSilent ? nil : dealer.isEstablished ? "it is connected but silent" : "it cannot be reached")
    }

    func send(_ body: Bytes, tag: Bytes) { dealer.send(body, tag: tag) }

    /// Starts the clock on the daemon's silence.
    func expectReplies() {
        lastHeard = SystemClock.uptime
        hasProbed = false
    }

    /// Waits for replies or the doorbell, and passes on the replies.
    func wait(_ timeout: Duration?, isExpecting: Bool, receive: (_ tag: Bytes, _ reply: Bytes) -> Void) {
        dealer.wait(timeout)
        while let (tag, reply) = dealer.receive() {
            expectReplies()
            guard tag == Self.probeTag else {
                receive(tag, reply)
                continue
            }
            let result = (try? RawJSON(validating: reply))?["result"]
            if exchange(&awaitsName, with: false) { busName = result?["bus"]?.string }
            if result?["ordered"]?.bool == true { keepsOrder = true }
        }
        guard isExpecting else { return }
        let silence = SystemClock.uptime - lastHeard
        if silence > Self.giveUpAfter, hasProbed {
            isSilent = true
        } else if silence > Self.probeAfter, !hasProbed {
            lastHeard = SystemClock.uptime - Self.probeAfter
            hasProbed = true
            probe()
        }
    }

    /// Finds out whether it `keepsOrder`, unless that has been asked.
    func askAboutOrder() {
        if !hasPinged { probe() }
    }

    private func probe() {
        hasPinged = true
        send(#"{"command":"bus.ping"}"#, tag: Self.probeTag)
    }
}
