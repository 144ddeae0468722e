import BusbarJSON
import BusbarProtocol
import BusbarSystem
import FoundationEssentials

/// A request as its caller wrote it, and the fields that the client adds: an id, and at each attempt the time that is
/// left and the time that has passed.
struct OutgoingRequest: Sendable {
    let id: String?
    /// Names the line in which it keeps its place. Bus commands have one between them.
    let entity: Bytes
    let isBusCommand: Bool
    /// Whether it can name another in `after`, and be named there.
    let isChainable: Bool
    /// How long it asks the daemon to wait.
    let wait: Duration
    /// The text up to where fields are added, or all of it if it is no object.
    private let head: Bytes
    private let isObject: Bool
    /// Whether it can change anything under its id, and so is to be timed.
    private let isTimed: Bool
    /// The caller's own `expires`, `expires_ms` and `age_ms`, where they are well formed.
    private let expires: Bytes?
    private let expiry: Deadline?
    private let age: (milliseconds: Int64, at: Int64)?

    init(_ request: RawJSON) {
        let command = request["command"]?.string.flatMap { CommandName($0) }
        let busCommand = command.flatMap { try? BusCommand($0) }
        let asked = busCommand == nil ? 0 : request["data"]?["wait_ms"]?.integer ?? 0
        wait =
            request["wait"]?.string == "flow"
            ? Limit.flowWait
            : busCommand == .find || busCommand == .count
                ? Limit.searchTime : .milliseconds(min(max(asked, 0), Int64(Limit.waitMilliseconds)))
        isObject = request.kind == .object
        let made = isObject && request["id"] == nil ? UUID().uuidString.lowercased() : nil
        id = made ?? request["id"]?.string?.string

        let given = (expiry: request["expires_ms"], age: request["age_ms"])
        let isWellFormed =
            given.expiry.map { $0.integer ?? 0 > 0 } != false && given.age.map { $0.integer ?? -1 >= 0 } != false
        let isTimed = isWellFormed && command != nil && (busCommand?.traits.effect ?? .storesOutcome) == .storesOutcome
        self.isTimed = isTimed
        isBusCommand = command?.isBusCommand != false
        entity = isBusCommand ? Bytes() : (command?.plugin ?? Bytes()) + "/" + (request["key"]?.string ?? Bytes())
        isChainable =
            isTimed && !isBusCommand && TextForm.id.admits(Bytes(id ?? ""))
            && !request.members.contains { $0.name == "after" }
        expiry = isTimed ? given.expiry?.integer.map { Deadline(after: .milliseconds($0)) } : nil
        age = isTimed ? given.age?.integer.map { (min($0, 1 << 60), SystemClock.uptime) } : nil
        expires = isTimed ? request["expires"]?.text : nil
        let replaced: [Bytes] = (made == nil ? [] : ["id"]) + (isTimed ? ["expires", "expires_ms", "age_ms"] : [])
        guard isObject else {
            head = request.text
            return
        }
        head = Buffer.build { head in
            head.append("{")
            if let made { head.member("id", string: Bytes(made)) }
            for (name, value) in request.members where !replaced.contains(name) {
                if head.count > 1 { head.append(",") }
                head.append(quoted: name)
                head.append(":")
                head.append(value.text)
            }
        }
    }

    var byteCount: Int { head.count + 1024 }

    /// The text of one attempt. `age` is given once an earlier one may have taken effect.
    func text(deadline: Deadline, age retryAge: Duration?, after earlier: String?) -> Bytes {
        guard isTimed else { return isObject ? head + "}" : head }
        return Buffer.build { text in
            text.append(head)
            if let earlier { text.member("after", string: Bytes(earlier)) }
            if expiry?.hasPassed == true {
                // It must not begin, but an earlier attempt's outcome is still wanted.
                text.member("expires", time: Timestamp(milliseconds: 0))
            } else {
                if let expires { text.member("expires", json: expires) }
                text.member("expires_ms", integer: max(min(deadline, expiry ?? deadline).remaining.milliseconds, 1))
            }
            if let milliseconds = age.map({ $0.milliseconds + (SystemClock.uptime - $0.at) / 1000 })
                ?? retryAge?.milliseconds
            {
                text.member("age_ms", integer: milliseconds)
            }
            text.append("}")
        }
    }
}
