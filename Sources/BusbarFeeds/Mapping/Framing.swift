import BusbarJSON
import BusbarProtocol

/// Where in a message the topic and the body are.
package struct Framing: Equatable, Sendable {
    package enum Cut: Equatable, Sendable {
        case never
        /// At a space, unless the frame begins with a brace or, if `sparesArrays`, a bracket.
        case afterTopic(sparesArrays: Bool)
        case at(Bytes)
    }

    /// From 0, or from the end if it is negative. `nil` is the last, unless that is ambiguous.
    package let frame: Int?
    package let cut: Cut

    /// The frames that a message may have, and so be asked for.
    package static let frames = -(Limit.envelopeFrames + 1)...Limit.envelopeFrames
    /// That of requests.
    package static let usual = Framing(frame: nil, cut: .afterTopic(sparesArrays: false))

    package init(frame: Int?, cut: Cut) {
        self.frame = frame
        self.cut = cut
    }

    /// A message of one frame cut into several. Any other stays as it is.
    package func frames(of message: [Bytes]) -> [Bytes] {
        guard message.count == 1, let separator = separator(for: message[0]) else { return message }
        let staysWithBody = separator == "{" || separator == "["
        var frames: [Bytes] = []
        var rest = message[0]
        for _ in 0..<(frame.flatMap { $0 < 0 ? nil : $0 } ?? 1) {
            let starts = rest.indices.dropFirst(staysWithBody && !frames.isEmpty ? 1 : 0)
            guard let start = starts.first(where: { rest.unowned.slice(from: $0).hasPrefix(separator) }) else { break }
            frames.append(rest.slice(0..<start))
            rest = rest.slice(from: staysWithBody ? start : start + separator.count)
        }
        return frames.isEmpty ? message : frames + [rest]
    }

    private func separator(for frame: Bytes) -> Bytes? {
        switch cut {
        case .never: return nil
        case .at(let separator): return separator
        case .afterTopic(let sparesArrays):
            let first = frame.hasPrefix("\u{FEFF}") ? frame.slice(from: 3).first : frame.first
            return first == UInt8(ascii: "{") || sparesArrays && first == UInt8(ascii: "[") ? nil : " "
        }
    }

    func body(in frames: [Bytes]) throws(Fault) -> Bytes {
        guard let body = frames[wrapping: frame ?? -1] else {
            throw Fault(
                .badRequest,
                "There is no frame \(frame ?? -1), since the last of this message is frame \(frames.count - 1).")
        }
        return body
    }

    static func topic(of frames: [Bytes]) -> Bytes {
        guard frames.count > 1 else { return Bytes() }
        return frames[0].slice(0..<(frames[0].lastIndex { $0 != 0 } ?? -1) + 1)
    }
}

extension [Bytes] {
    /// A negative index counts from the end.
    subscript(wrapping index: Int) -> Bytes? {
        let place = index < 0 ? count + index : index
        return indices.contains(place) ? self[place] : nil
    }
}
