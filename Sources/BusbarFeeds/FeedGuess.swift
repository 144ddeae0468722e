import BusbarJSON
import BusbarProtocol

/// The settings that read some messages of an unknown publisher best. Each candidate is tried with the code that a feed
/// runs, so what is guessed does read them.
package struct FeedGuess {
    private struct Candidate {
        let framing: Framing
        let encoding: BodyEncoding
    }

    private let messages: [[Bytes]]
    private let best: Candidate

    private static let separators: [Bytes] = [" ", ":", "|", "\t", ";", ",", "=", "\n", "\0", "{", "["]
    private static let shownBytes = 100

    /// There must be a message, and no message without a frame.
    package init(messages: [[Bytes]]) {
        self.messages = messages
        var best = (
            candidate: Candidate(framing: Framing(frame: -1, cut: .never), encoding: BodyEncoding(format: .base64)),
            score: 0
        )
        for framing in Self.framings(for: messages) {
            let cut = messages.map(framing.frames)
            let bodies = cut.compactMap { try? framing.body(in: $0) }
            let wasCut = zip(cut, messages).contains { $0.count > $1.count }
            // A cut that is right leaves text before the body.
            guard
                !wasCut || cut.allSatisfy({ $0.dropLast().allSatisfy(TextForm.key.admits) && !$0[0].hasPrefix("{\"") })
            else { continue }
            let isCounter = Self.numbering(in: cut, frames: [framing.frame ?? -1]) != nil
            for encoding in Self.encodings(for: bodies)
            where !wasCut || encoding.format.isStructured || bodies.allSatisfy(BodyDecoder.isPickle) {
                let decoder = BodyDecoder(encoding)
                let score = bodies.reduce(0) {
                    $0 + Self.score(of: $1, as: encoding, by: decoder) / (isCounter ? 8 : 1)
                }
                if score > best.score { best = (Candidate(framing: framing, encoding: encoding), score) }
            }
        }
        self.best = best.candidate
    }

    // MARK: Guessing

    /// Those that are likelier come first, and win a tie.
    private static func framings(for messages: [[Bytes]]) -> [Framing] {
        let most = messages.map(\.count).max() ?? 1
        guard most == 1 else {
            return (Array(1..<min(most, Framing.frames.upperBound + 1)) + [0]).map { Framing(frame: $0, cut: .never) }
        }
        let cuts = (1...4).flatMap { count in separators.map { Framing(frame: count == 1 ? nil : count, cut: .at($0)) }
        }
        return [Framing(frame: nil, cut: .never)] + cuts
    }

    private static func encodings(for bodies: [Bytes]) -> [BodyEncoding] {
        let compression = bodies.lazy.compactMap(Compression.init(recognising:)).first
        return (compression == nil ? [nil] : [compression, nil]).flatMap { compression in
            Format.allCases.flatMap { format in
                (format.isStructured ? NonFinite.allCases : [.reject]).map {
                    BodyEncoding(compression: compression, format: format, nonFinite: $0)
                }
            }
        }
    }

    /// How unlikely it is that the body can be read like this by chance.
    private static func score(of body: Bytes, as encoding: BodyEncoding, by decoder: BodyDecoder) -> Int {
        guard let value = try? decoder.decode(body) else { return 0 }
        let isText = { (text: Bytes) in text.allSatisfy { $0 >= 0x20 || $0.isJSONSpace } && text.isUTF8 }
        let unpacked = encoding.compression == nil ? 0 : 1000
        switch encoding.format {
        case _ where value.kind == .object || value.kind == .array: return unpacked + 800
        case .json: return unpacked + 400
        case .msgpack, .cbor: return body.count > 2 && !isText(body) ? unpacked + 300 : 0
        case .text: return value.string.map(isText) == true ? unpacked + 100 + min(body.count, 90) : 0
        case .hex: return body.count <= 64 ? unpacked + 100 + body.count : 0
        case .base64: return unpacked + (BodyDecoder.isPickle(body) ? 200 : 100 + min(body.count, 90))
        }
    }

    /// The first of those frames that has a number which rises by one.
    private static func numbering(in messages: [[Bytes]], frames: [Int]) -> Numbering? {
        for (frame, form) in frames.flatMap({ frame in Numbering.Form.allCases.map { (frame, $0) } }) {
            for isPerTopic in [true, false] {
                let numbering = Numbering(place: .frame(frame, form), isPerTopic: isPerTopic)
                let runs = Dictionary(grouping: messages) { isPerTopic ? Framing.topic(of: $0) : Bytes() }.values
                let steps = runs.flatMap { run in
                    let numbers = run.map { numbering.number(in: $0, body: nil) }
                    return zip(numbers, numbers.dropFirst()).map { $0 != nil && $1 == $0.map { $0 &+ 1 } }
                }
                if !steps.isEmpty, !steps.contains(false) { return numbering }
            }
        }
        return nil
    }

    // MARK: Telling

    /// Comments that show the messages' frames.
    package var description: [String] {
        messages.enumerated().flatMap { number, frames in
            ["# Message \(number + 1)"]
                + frames.enumerated().map { index, frame in
                    let shown = frame.slice(0..<min(frame.count, Self.shownBytes)).asPrintableASCII
                    return
                        "#   frame \(index), \(frame.count) bytes: \(shown)\(frame.count > Self.shownBytes ? "..." : "")"
                }
        }
    }

    /// The lines of a `[[subscribe]]` table that say how to store each message with `kv.set`.
    package var settings: [String] {
        let (framing, encoding) = (best.framing, best.encoding)
        let cut = messages.map(framing.frames)
        var lines: [String] = []
        if case .at(let separator) = framing.cut {
            lines.append("separator = \(JSON.string(separator.string))")
        } else if encoding.isPlainJSON, messages.contains(where: { $0.count == 1 }) {
            lines.append(#"separator = """#)
        }
        if let frame = framing.frame, frame != 1 || cut.contains(where: { $0.count != 2 }) {
            lines.append("frame = \(frame)")
        }
        if let compression = encoding.compression { lines.append(#"compression = "\#(compression)""#) }
        if cut.contains(where: { (try? framing.body(in: $0)).map(BodyDecoder.isPickle) == true }) {
            lines.append("# \(BodyDecoder.pickleAdvice) This stores its bytes.")
        }
        if encoding.format != .json { lines.append(#"format = "\#(encoding.format)""#) }
        if encoding.nonFinite == .null { lines.append(#"non_finite = "null""#) }
        let others = cut[0].indices.filter { $0 != framing.frame ?? cut[0].count - 1 }
        if let numbering = Self.numbering(in: cut, frames: others), case .frame(let frame, let form) = numbering.place {
            lines.append(
                #"sequence = { frame = \#(frame), format = "\#(form)"\#(numbering.isPerTopic ? "" : #", per = "feed""#) }"#
            )
        }
        lines.append(#"command = "kv.set""#)
        if framing.frame == 0 || !cut.allSatisfy({ TextForm.key.admits(Framing.topic(of: $0)) }) {
            lines.append(
                "# There is no topic to be the key, so it is a constant. A template such as {body.id} takes it from the body."
            )
            lines.append(#"key = "feed""#)
        }
        return lines + [#"data_field = "value""#] + shortfall
    }

    private var shortfall: [String] {
        let decoder = BodyDecoder(best.encoding)
        let unread = messages.count { (try? decoder.decode(best.framing.body(in: best.framing.frames(of: $0)))) == nil }
        return unread == 0
            ? []
            : [
                "# This rejects \(unread) of the \(messages.count) messages. Give each kind a table of its own, with topics."
            ]
    }
}
