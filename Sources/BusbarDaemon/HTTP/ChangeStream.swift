import BusbarEngine
import BusbarJSON
import BusbarProtocol

/// `GET /v1/changes`: a loop of `bus.changes`, written out as server-sent events.
///
/// It asks for a page only once the last has left, so a reader that stalls holds one page and loses nothing. Its
/// exchange keeps it alive, by whichever closure is to run next.
final class ChangeStream {
    private unowned let exchange: HTTPExchange
    private let credential: Credential
    private var query: JSON = ["limit": 1000, "limit_bytes": JSON(64 << 10)]
    private var hasBegun = false

    private static let commentMilliseconds = 10_000

    init(_ exchange: HTTPExchange, as credential: Credential) throws(Fault) {
        self.exchange = exchange
        self.credential = credential
        let parameters = exchange.request.parameters
        if let unknown = parameters.first(where: { $0.name != "topic" && $0.name != "after" })?.name {
            throw Fault(
                .badData, "There is no parameter \(unknown.quoted).\(unknown.suggestion(among: ["topic", "after"]))")
        }
        let topics = parameters.filter { $0.name == "topic" }.map(\.value)
        guard topics.allSatisfy({ Bytes($0.string) == $0 }) else { throw Fault(.badData, "topic must be UTF-8.") }
        if !topics.isEmpty { query["topic"] = .array(topics.map { .string($0.string) }) }
        let places = [exchange.request.header("Last-Event-ID"), parameters.last { $0.name == "after" }?.value]
        guard let place = places.compactMap(\.self).first(where: { !$0.isEmpty })?.string else { return }
        let parts = place.split(separator: ":", omittingEmptySubsequences: false)
        guard parts.count <= 2, !parts[0].isEmpty, let seq = parts.last.flatMap({ Int64($0) }), seq >= 0 else {
            throw Fault(.badData, "The place \(place.quoted) must be a seq, or an event's id: STORE:SEQ.")
        }
        query["after"] = JSON(seq)
        if parts.count == 2 { query["store"] = .string(String(parts[0])) }
    }

    func start() {
        guard query["after"] == nil else { return poll() }
        ask(Request(.ping)) { [self] ping in
            (query["after"], query["store"]) = (ping["head"].map(JSON.init), ping["store"].map(JSON.init))
            poll()
        }
    }

    private func poll() { ask(Request(.changes, query), then: write) }

    private func ask(_ request: Request, then action: @escaping (RawJSON) -> Void) {
        exchange.ask(.poll(request), as: credential) { [self] answer in
            let reply = RawJSON(trusted: answer)
            if let result = reply["result"] { return action(result) }
            guard hasBegun else {
                exchange.reader = nil
                return exchange.respond(HTTPResponse(reply: reply.text))
            }
            let isGone = reply["error"]?["code"]?.string == "gone"
            exchange.write(isGone ? "event: gone\ndata: " + reply.text + "\n\n" : Bytes(), then: nil)
        }
    }

    private func write(_ page: RawJSON) {
        var members: [Bytes: RawJSON] = [:]
        for (name, value) in page.members { members[name] = value }
        let store = members["store"]?.string ?? Bytes()
        var events = Buffer(capacity: page.text.count + page.text.count / 4)
        func finishEvent(at seq: Bytes) {
            for part in ["\nid: ", store, ":", seq, "\n\n"] { events.append(part) }
        }
        var place = query["after"]?.raw.text ?? Bytes()
        if !hasBegun {
            events.append(": begins")
            finishEvent(at: place)
        }
        for change in (members["changes"] ?? .null).elements {
            events.append("data: ")
            // A state keeps the white space that it was sent with.
            events.append(change.text.contains { $0 == 0x0A || $0 == 0x0D } ? change.compacted().text : change.text)
            place = change["seq"]?.text ?? place
            finishEvent(at: place)
        }
        if let next = members["next"]?.text, events.isEmpty || next != place {
            events.append(": reached")
            finishEvent(at: next)
        }
        for (name, member) in [("after", "next"), ("store", "store"), ("readable", "readable")] as [(String, Bytes)] {
            query[name] = members[member].map(JSON.init)
        }
        query["wait_ms"] = JSON(Self.commentMilliseconds)
        if !hasBegun {
            hasBegun = true
            exchange.beginStream(
                HTTPResponse(type: "text/event-stream", body: Bytes(), headers: [("X-Accel-Buffering", "no")]))
        }
        exchange.write(events.bytes(), then: poll)
    }
}
