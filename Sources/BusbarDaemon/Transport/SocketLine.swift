import BusbarEngine
import BusbarJSON
import BusbarProtocol
import BusbarSystem
import BusbarZeroMQ

/// A link's line over ZeroMQ. It has a thread and a context of its own, so that a name which is slow to look up, or a
/// large page, holds up nothing else.
final class SocketLine: LinkLine {
    private enum Order: Sendable {
        case connect(String, prefersIPv6: Bool, session: Int)
        case send([(text: Bytes, tag: Int)])
        case hangUp
        case end
    }

    private let orders: Mailbox<Order>
    private let events: Mailbox<LinkEvent>

    init(_ link: Settings.Link, ringing doorbell: Doorbell, descriptorLimit: Int) throws {
        // libzmq would abort the process.
        guard (ProcessUsage()?.descriptors ?? 0) + 128 < descriptorLimit else {
            throw Exit(
                .failure, "The limit of \(descriptorLimit) open files is near. Raise it with LimitNOFILE= or ulimit -n."
            )
        }
        orders = Mailbox(doorbell: try Doorbell())
        events = Mailbox(doorbell: doorbell)
        let context = try Context()
        let curve = link.serverKey.flatMap { CurveKey($0) }.map {
            (server: $0, secret: link.secretKey.flatMap { CurveKey($0) } ?? .newSecret())
        }
        startThread(named: "busbar-link") { [orders, events] in
            Self.run(orders: orders, events: events, curve: curve, context: context)
        }
    }

    deinit {
        orders.post(.end)
    }

    func connect(to endpoint: String, prefersIPv6: Bool, session: Int) {
        orders.post(.connect(endpoint, prefersIPv6: prefersIPv6, session: session))
    }

    func hangUp() { orders.post(.hangUp) }

    func send(_ batch: [(text: Bytes, tag: Int)]) { orders.post(.send(batch)) }

    func takeEvents() -> [LinkEvent] { events.takeAll() }

    private static func run(
        orders: Mailbox<Order>, events: Mailbox<LinkEvent>, curve: (server: CurveKey, secret: CurveKey)?,
        context: Context
    ) {
        var dealer: Dealer?
        var session = 0
        while true {
            if let dealer { dealer.wait(nil) } else { orders.doorbell.wait(nil) }
            orders.doorbell.reset()
            for order in orders.takeAll() {
                switch order {
                case .connect(let endpoint, let prefersIPv6, let next):
                    (dealer, session) = (nil, next)
                    do {
                        dealer = try Dealer(
                            to: endpoint, curve: curve, prefersIPv6: prefersIPv6, context: context,
                            wakingFor: orders.doorbell.descriptor,
                            frameLimit: 2 * Limit.outcomeBytes)
                    } catch {
                        events.post(.closed(session: session, reason: "of this error: " + error.description.dropLast()))
                    }
                case .send(let batch): for (text, tag) in batch { dealer?.send(text, tag: Bytes(String(tag))) }
                case .hangUp: dealer = nil
                case .end: return
                }
            }
            var heard: [LinkEvent] = []
            while heard.count < 256, let (tag, reply) = dealer?.receive() {
                heard.append(LinkEvent(reply: reply, tag: Int(tag.string) ?? 0, session: session))
            }
            if heard.count < 256, let trouble = dealer?.trouble {
                heard.append(.closed(session: session, reason: trouble))
                dealer = nil
            }
            events.post(contentsOf: heard)
        }
    }
}
