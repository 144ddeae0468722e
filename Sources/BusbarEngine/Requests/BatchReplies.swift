import BusbarJSON
import BusbarProtocol
import BusbarStore

/// A batch's reply is made of its steps' records, so it shows each reader what that one may see, and nothing that is
/// erased.
extension Record {
    static var stepReplies: (start: Bytes, end: Bytes) { (#"{"replies":["#, "]}") }

    /// The batch's own record, with the result that a reader gets.
    func withReplies(of steps: [Record], for reader: Client, isSender: Bool) -> Record {
        var record = self
        record.result = Buffer.build { result in
            result.append(Self.stepReplies.start)
            for index in steps.indices { steps[index].appendStepReply(for: reader, isSender: isSender, to: &result) }
            result.append(Self.stepReplies.end)
        }
        return record
    }

    func appendStepReply(for reader: Client, isSender: Bool, to list: inout Buffer) {
        let mayRead = reader.readsEverything || reader.mayRead(plugin: plugin, key: key)
        list.element()
        list.append("{")
        if isChange { list.member("seq", integer: seq) }
        list.member("version", integer: version)
        if mayRead { RecordReader.appendStateAndNotices(of: self, to: &list) }
        if !result.isEmpty, mayRead || isSender { list.member("result", json: result) }
        if isErased { list.member("erased", json: "true") }
        list.append("}")
    }
}

extension RecordReader {
    /// The steps that are retained of the batch whose own record is at that position.
    func steps(ofBatch record: Record, at position: Int64) throws(StoreError) -> [(position: Int64, record: Record)] {
        let last = position + (BatchPart(of: record)?.count ?? 0)
        var steps: [(Int64, Record)] = []
        var next = position + 1
        while record.kind == .batch, next <= last, let block = try ledger.journal.block(at: next) {
            try block.forEachRecord(from: next) { position, step in
                if position <= last { steps.append((position, step)) }
                return position < last
            }
            next = block.end.position + 1
        }
        return steps
    }

    /// The record as it can be answered from. Only a batch's is not that already.
    func answerable(_ record: Record, at position: Int64, for reader: Client, isSender: Bool = true) throws -> Record {
        guard record.kind == .batch else { return record }
        return record.withReplies(of: try allSteps(ofBatch: record, at: position), for: reader, isSender: isSender)
    }

    func allSteps(ofBatch record: Record, at position: Int64) throws -> [Record] {
        let steps = try steps(ofBatch: record, at: position).map(\.record)
        guard Int64(steps.count) == BatchPart(of: record)?.count else {
            throw Fault(
                .idExpired, "This batch was applied, but its replies are no longer retained. It has not run again.")
        }
        return steps
    }
}
