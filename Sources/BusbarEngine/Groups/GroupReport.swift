import BusbarJSON
import BusbarProtocol

/// One entry of a member's `done`.
struct GroupReport {
    enum Outcome {
        case done
        case fail(Bytes)
        case park(Bytes)
        case extend
    }

    let token: Bytes
    let outcome: Outcome
    /// How many of the delivery's first changes are handled, if it says.
    let handled: Int?
    let path: MemberPath

    private static let members: [Bytes] = ["delivery", "fail", "park", "extend", "handled"]

    init(_ json: RawJSON, at path: MemberPath) throws(Fault) {
        let report = try Arguments(json, at: path, known: Self.members)
        func text(_ name: Bytes) throws(Fault) -> Bytes? {
            try report.string(name).map { Bytes(String($0.string.unicodeScalars.prefix(2000))) }
        }
        self.path = path
        token = try report.requiredString("delivery")
        handled = try report.integer("handled", in: 0...Int64(Limit.pageItems)).map { Int($0) }
        switch (try text("fail"), try text("park"), try report.flag("extend")) {
        case (nil, nil, false): outcome = .done
        case (let text?, nil, false): outcome = .fail(text)
        case (nil, let text?, false): outcome = .park(text)
        case (nil, nil, true): outcome = .extend
        default: throw Fault(.badData, "\(path) may have only one of fail, park and extend.")
        }
        if case .extend = outcome, handled != nil { throw report.fault("extend", "cannot stand beside handled") }
    }
}
