import BusbarJSON

/// Where a publisher numbers its messages.
package struct Numbering: Equatable, Sendable {
    package enum Form: String, CaseIterable, Sendable {
        case u32le, u32be, u64le, u64be, text

        func number(in frame: Bytes) -> UInt64? {
            guard self != .text else {
                return frame.count > 64 ? nil : UInt64(Bytes(frame.filter { $0 != 0 && !$0.isJSONSpace }).string)
            }
            guard frame.count == (self == .u32le || self == .u32be ? 4 : 8) else { return nil }
            return self == .u32le || self == .u64le ? frame.word(at: 0) : frame.reduce(0) { $0 << 8 | UInt64($1) }
        }
    }

    package enum Place: Equatable, Sendable {
        case frame(Int, Form)
        case field(ValuePath)
    }

    package let place: Place
    /// Whether each topic counts by itself.
    package let isPerTopic: Bool

    package init(place: Place, isPerTopic: Bool) {
        self.place = place
        self.isPerTopic = isPerTopic
    }

    /// `body` is `nil` if it could not be decoded.
    func number(in frames: [Bytes], body: RawJSON?) -> UInt64? {
        switch place {
        case .frame(let index, let form): frames[wrapping: index].flatMap(form.number)
        case .field(let path): body.flatMap(path.value)?.templateText.flatMap(Form.text.number)
        }
    }
}

/// Remembers each topic's last number, to count those that were skipped.
struct SequenceTracker {
    /// By a hash, since a topic may be of any length.
    private var last: [Int: UInt64] = [:]

    private static let topicLimit = 10_000

    /// Returns how many numbers were skipped. One that is not above the last is a restart.
    mutating func note(_ number: UInt64, of topic: Bytes) -> UInt64 {
        let key = topic.hashValue
        guard last.count < Self.topicLimit || last[key] != nil, let before = last.updateValue(number, forKey: key)
        else { return 0 }
        return number > before ? number - before - 1 : 0
    }
}
