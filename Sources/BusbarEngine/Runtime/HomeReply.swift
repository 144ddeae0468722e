import BusbarJSON
import BusbarProtocol

/// A reply from another bus, which may be of any version, or no bus at all.
///
/// It is taken apart on the line's own thread, and nothing changes it afterwards.
package final class HomeReply: @unchecked Sendable {
    let byteCount: Int
    private(set) var isOK = false
    private(set) var error = RawJSON.emptyObject
    /// What a command's reply has. A text that it lacks is empty.
    private(set) var seq: Int64?
    private(set) var version: Int64?
    private(set) var state = Bytes()
    private(set) var notices = Bytes()
    private(set) var resultText = Bytes()
    private(set) var flow: Bytes?
    private(set) var isDuplicate = false
    private(set) var isErased = false
    private(set) var isSecret = false
    /// The members of a read's result. A link's reads have no id, which tells their replies from its commands'.
    private(set) var result: [Bytes: RawJSON] = [:]
    /// The changes or entities of a page.
    private(set) var items: [HomeChange] = []

    init?(_ text: Bytes) {
        byteCount = text.count
        var (hasVerdict, hasID) = (false, false)
        var scanner = Scanner(text, depthLimit: 256)
        let document = try? scanner.document { name, value in
            let (name, value) = (text.unowned.slice(name), RawJSON(trusted: text.slice(value)))
            if name == "ok" { hasVerdict = value.kind == .bool } else if name == "id" { hasID = true }
            if value.kind != .null { take(value, named: name) }
        }
        guard document != nil, hasVerdict else { return nil }
        guard isOK, !hasID, !resultText.isEmpty else { return }
        for (name, value) in RawJSON(trusted: resultText).members where value.kind != .null { result[name] = value }
        // `bus.describe` has `changes` too, which are endpoints.
        guard result["head"] != nil, let list = result["changes"] ?? result["entities"] else { return }
        for element in list.elements {
            guard let item = HomeChange(element) else { return nil }
            items.append(item)
        }
    }

    private func take(_ value: RawJSON, named name: Bytes) {
        switch name {
        case "ok": isOK = value.bool == true
        case "seq": seq = value.integer ?? 0
        case "version": version = value.integer
        case "state": state = value.text
        case "notices": notices = value.text
        case "result": resultText = value.text
        case "error": error = value
        case "flow": flow = value.text
        case "duplicate": isDuplicate = true
        case "erased": isErased = true
        case "secret": isSecret = true
        default: break
        }
    }

    /// The error, as this bus would pass it on.
    var fault: Fault {
        let code = error["code"]?.string.flatMap { ErrorCode(rawValue: $0.string) } ?? .internal
        let reason = error["reason"]?.string.map { ["reason": .string($0.string)] as JSON }
        return Fault(code, error["message"]?.string?.string ?? "The home gave no reason.", reason ?? [:])
    }

    func requireSuccess() throws(LinkProblem) {
        guard !isOK else { return }
        throw LinkProblem(
            fault.code == .notLeader ? "it is a standby" : "it answers \(String(fault.description.prefix(500)).quoted)")
    }

    func text(_ name: Bytes) throws(LinkProblem) -> Bytes {
        guard let text = result[name]?.string, text.count <= Limit.keyBytes else { throw .foreign }
        return text.detached()
    }

    func seq(_ name: Bytes) throws(LinkProblem) -> Int64 {
        guard let seq = result[name]?.integer, seq >= 0 else { throw .foreign }
        return seq
    }
}

/// A change at a link's home, or an entity of a snapshot.
struct HomeChange {
    private(set) var key = Bytes()
    /// An entity's version counts as its seq.
    private(set) var seq: Int64 = 0
    private(set) var command: Bytes = "bus.link"
    /// The JSON of these, where the change has any.
    private(set) var state = Bytes()
    private(set) var notices = Bytes()
    private(set) var meta = Bytes()
    private(set) var time = Bytes()
    private(set) var isErased = false
    /// Whether the next change is of the same batch.
    private(set) var continuesBatch = false

    /// An entity that the home does not have at that seq.
    init(absent key: Bytes, at seq: Int64) {
        self.key = key
        self.seq = seq
    }

    init?(_ json: RawJSON) {
        var lastOfBatch: Int64 = 0
        for (name, value) in json.members {
            switch (name, value.kind) {
            case (_, .null): break
            case ("seq", _), ("version", _): seq = value.integer ?? 0
            case ("time", .string): time = value.text
            case ("key", _): key = value.string ?? Bytes()
            case ("command", _): command = value.string ?? Bytes()
            case ("state", _): state = value.text
            case ("notices", .array): if value.text != "[]" { notices = value.text }
            case ("meta", .object): meta = value.text
            case ("erased", _): isErased = value.bool == true
            case ("batch", _): lastOfBatch = value["last"]?.integer ?? 0
            default: break
            }
        }
        continuesBatch = seq < lastOfBatch
        guard seq > 0, TextForm.key.admits(key), CommandName(command.unowned) != nil, state.count <= Limit.stateBytes,
            notices.count + meta.count + time.count <= Limit.outcomeBytes
        else { return nil }
    }
}
