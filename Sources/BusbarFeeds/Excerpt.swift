import BusbarJSON
import BusbarProtocol

/// As much of a message as is shown when it is rejected.
package struct Excerpt: Sendable {
    private let topicBytes: Bytes
    private let bodyBytes: Bytes

    private static let sampleBytes = 64

    init(topic: Bytes, body: Bytes) {
        topicBytes = topic.slice(0..<min(topic.count, Limit.keyBytes)).detached()
        bodyBytes = body.slice(0..<min(body.count, Self.sampleBytes)).detached()
    }

    package var topic: String { topicBytes.isTextWithoutControls ? topicBytes.string : topicBytes.asPrintableASCII }
    package var sample: String { bodyBytes.asPrintableASCII }
}

extension Bytes {
    /// With `\xNN` for every other byte.
    var asPrintableASCII: String {
        Buffer.build { text in
            for byte in self {
                guard !(0x20..<0x7F).contains(byte) else {
                    text.append(byte)
                    continue
                }
                text.append("\\x")
                text.append(hex: byte)
            }
        }.string
    }
}
