import BusbarEngine
import BusbarKit
import BusbarStore

/// A chain of commands, each `after` the one before, that are lost, repeated and shuffled on their way, through
/// crashes.
///
/// Each must be stored once, and in the chain's order.
final class OrderTrial {
    private let machine: Machine
    private var random: SeededRandom
    private var unanswered = Array(1...OrderTrial.length)
    private var lastStored = 0
    private var problems: [String] = []

    private static let length = 60

    init(seed: UInt64) throws {
        random = SeededRandom(seed: seed)
        machine = try Machine(Settings(), seed: random.next())
        machine.onRecord = { [unowned self] record in
            guard record.kind == .success || record.kind == .refusal else { return }
            lastStored += 1
            if record.id != Bytes("link-\(lastStored)") {
                problems.append("\(record.id) is stored in place \(lastStored)")
            }
        }
    }

    /// Returns how many changes it made.
    func run() throws -> Int64 {
        for step in 0..<20_000 where !unanswered.isEmpty {
            let isStormy = step < 600
            machine.environment.advance(by: .microseconds(random.number(below: 10_000)))
            if isStormy, random.oneIn(150) { try machine.crash() }
            for number in unanswered.prefix(6) where random.oneIn(4) { send(number) }
            try machine.step(isStormy: isStormy)
            if let problem = problems.first { throw Violation(problem) }
        }
        guard unanswered.isEmpty, lastStored == Self.length else {
            throw Violation("a chain has \(lastStored) commands stored and \(unanswered.count) unanswered")
        }
        return machine.durableHead
    }

    /// Every seventh is refused, which is an outcome too.
    private func send(_ number: Int) {
        var request: JSON = [
            "command": "counter.add", "key": "chain", "id": "link-\(number)",
            "data": ["amount": JSON(number % 7 == 0 ? Int.max : number)],
        ]
        if number > 1 { request["after"] = "link-\(number - 1)" }
        machine.submit(request) { [unowned self] reply in
            guard reply["error"]?["retry"] != true, reply["error"]?["code"] != "out_of_order" else { return }
            if reply["error"]?["code"] != (number % 7 == 0 ? "refused" : nil) {
                problems.append("a chain got \(reply)")
            }
            if !random.oneIn(5) { unanswered.removeAll { $0 == number } }
        }
    }
}
