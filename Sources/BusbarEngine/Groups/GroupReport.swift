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
    let path: String

    init(_ json: RawJSON, at path: String) throws(Fault) {
        let report = try Arguments(json, at: path, known: ["delivery", "fail", "park", "extend", "handled"])
        let text = { (name: Bytes) throws(Fault) in
            try report.string(name).map { Bytes(String($0.string.unicodeScalars.prefix(2000))) }
        }
        self.path = path
        token = try report.requiredString("delivery")
        handled = try report.integer("handled", in: 0...Int64(Limit.pageItems)).map { Int($0) }
        let given = [
            try text("fail").map(Outcome.fail), try text("park").map(Outcome.park),
            try report.flag("extend") ? .extend : nil,
        ]
        .compactMap(\.self)
        guard given.count <= 1 else { throw Fault(.badData, "\(path) may have only one of fail, park and extend.") }
        outcome = given.first ?? .done
        if case .extend = outcome, handled != nil { throw report.fault("extend", "cannot stand beside handled") }
    }
}
