import BusbarJSON
import BusbarStore

/// Commands that are waiting, by the fingerprints of their ids.
struct RunningCommands {
    /// Where a command is in it.
    struct Place {
        fileprivate let fingerprint: UInt32
        fileprivate let slot: UInt32
    }

    private var table = FingerprintTable()
    private var executions: [Execution?] = []
    private var freeSlots: [UInt32] = []

    var isEmpty: Bool { table.count == 0 }

    @inline(__always)
    func mayHave(_ fingerprint: UInt32) -> Bool { !isEmpty && table[fingerprint] != nil }

    func first(_ fingerprint: UInt32, where matches: (Execution) -> Bool) -> Execution? {
        table.first(fingerprint) { executions[Int($0)].flatMap { matches($0) ? $0 : nil } }
    }

    /// Does nothing if it has the command already.
    mutating func insert(_ execution: Execution, fingerprint: UInt32) {
        guard let waiting = execution.waiting, waiting.idPlace == nil else { return }
        if freeSlots.isEmpty {
            freeSlots.append(UInt32(executions.count))
            executions.append(nil)
        }
        let slot = freeSlots.removeLast()
        executions[Int(slot)] = execution
        table.insert(fingerprint, slot)
        waiting.idPlace = Place(fingerprint: fingerprint, slot: slot)
    }

    mutating func remove(_ execution: Execution) {
        guard let waiting = execution.waiting, let place = waiting.idPlace.take() else { return }
        table.remove(place.fingerprint, place.slot)
        executions[Int(place.slot)] = nil
        freeSlots.append(place.slot)
    }
}
