import BusbarJSON
import BusbarProtocol

/// The settings that read some messages of an unknown publisher best. Each candidate is tried with the code that a feed
/// runs, so what is guessed does read them.
package struct FeedGuess {
    private struct Candidate {
        let framing: Framing
        let encoding: BodyEncoding
    }

    /// How unlikely it is that a body can be read in some way by chance.
    private enum Evidence: Int {
        case bytes = 100
        case binaryValue = 300
        case jsonValue = 400
        case pickle = 600
        case container = 800
    }

    private let messages: [[Bytes]]
    private let best: Candidate

    private static let separators: [Bytes] = [" ", ":", "|", "\t", ";", ",", "=", "\n", "\0", "{", "["]
    private static let shownBytes = 100

    /// There must be a message, and no message without a frame.
    package init(messages: [[Bytes]]) {
        self.messages = messages
        let fallback = Candidate(framing: Framing(frame: -1, cut: .never), encoding: BodyEncoding(format: .base64))
        var best = (candidate: fallback, score: 0)
        for framing in Self.framings(for: messages) {
            let cut = messages.map(framing.frames)
            let bodies = cut.compactMap { try? framing.body(in: $0) }
            let wasCut = zip(cut, messages).contains { $0.count > $1.count }
            guard !wasCut || cut.allSatisfy(Self.hasWordsBeforeBody) else { continue }
            // The first frame is mostly a topic, and most text can be cut somewhere, so those take strong evidence.
            let least: Evidence =
                framing.frame == 0 || wasCut && framing.frame != nil ? .pickle : wasCut ? .binaryValue : .bytes
            let isCounter = cut[0].count > 2 && Self.numbering(in: cut, frames: [framing.frame ?? -1]) != nil
            for encoding in Self.encodings(for: bodies) {
                let decoder = BodyDecoder(encoding)
                let score = bodies.reduce(0) { score, body in
                    guard let evidence = Self.evidence(for: body, as: encoding, by: decoder),
                        evidence.rawValue >= least.rawValue
                    else { return score }
                    guard !isCounter || evidence == .container else { return score + 1 }
                    return score + (encoding.compression == nil ? 0 : 1000) + evidence.rawValue + min(body.count, 90)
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
        let cuts = separators.flatMap { separator in
            (1...4).map { Framing(frame: $0 == 1 ? nil : $0, cut: .at(separator)) }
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

    private static func hasWordsBeforeBody(_ frames: [Bytes]) -> Bool {
        frames.dropLast().allSatisfy { $0.isEmpty || TextForm.key.admits($0) && !$0.contains(UInt8(ascii: "\"")) }
    }

    private static func evidence(for body: Bytes, as encoding: BodyEncoding, by decoder: BodyDecoder) -> Evidence? {
        guard let value = try? decoder.decode(body) else { return nil }
        let isText = { (text: Bytes) in text.allSatisfy { $0 >= 0x20 || $0.isJSONSpace } && text.isUTF8 }
        switch encoding.format {
        case _ where value.kind == .object || value.kind == .array: return .container
        case .json: return .jsonValue
        case .msgpack, .cbor: return body.count > 2 && !isText(body) ? .binaryValue : nil
        case .text: return value.string.map(isText) == true ? .bytes : nil
        case .hex: return body.count <= 64 ? .bytes : nil
        case .base64: return BodyDecoder.isPickle(body) ? .pickle : .bytes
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

    /// Comments that show the messages' frames, and each body as JSON where it is not that already.
    package var description: [String] {
        func start(of text: Bytes) -> String {
            text.slice(0..<min(text.count, Self.shownBytes)).asPrintableASCII
                + (text.count > Self.shownBytes ? "..." : "")
        }
        let showsJSON = best.encoding.format.isStructured && !best.encoding.isPlainJSON
        return zip(messages, bodies).enumerated().flatMap { number, message in
            let frames = message.0.enumerated().map {
                "#   frame \($0), \($1.count) byte\($1.count == 1 ? "" : "s"): \(start(of: $1))"
            }
            let json = showsJSON ? (try? message.1.get()).map { ["#   as JSON: \(start(of: $0.text))"] } : nil
            return ["# Message \(number + 1)"] + frames + (json ?? [])
        }
    }

    /// The lines of a `[[subscribe]]` table that say how to store each message with `kv.set`.
    package var settings: [String] {
        let cut = messages.map(best.framing.frames)
        let bodyFrame = best.framing.frame.flatMap { $0 < 0 ? nil : $0 } ?? cut[0].count - 1
        var unused = cut[0].indices.filter { $0 != bodyFrame }
        var lines = decoding(of: cut)
        if let numbering = Self.numbering(in: cut, frames: unused), case .frame(let frame, let form) = numbering.place {
            let scope = numbering.isPerTopic ? "" : #", per = "feed""#
            lines.append(#"sequence = { frame = \#(frame), format = "\#(form)"\#(scope) }"#)
            unused.removeAll { $0 == frame }
        }
        lines.append(#"command = "kv.set""#)
        lines += key(of: cut, from: &unused)
        lines.append(#"data_field = "value""#)
        for frame in unused where cut.contains(where: { $0[wrapping: frame]?.isEmpty == false }) {
            lines.append(
                "# Frame \(frame) is not stored. A template can use it as {frames.\(frame)}, or another table can read it."
            )
        }
        return lines + advice
    }

    private var bodies: [Result<RawJSON, Fault>] {
        let decoder = BodyDecoder(best.encoding)
        return messages.map { message in
            Result { () throws(Fault) in try decoder.decode(best.framing.body(in: best.framing.frames(of: message))) }
        }
    }

    private func decoding(of cut: [[Bytes]]) -> [String] {
        let (framing, encoding) = (best.framing, best.encoding)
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
        return lines
    }

    /// The key is the topic, or all the words that were cut off before the body.
    private func key(of cut: [[Bytes]], from unused: inout [Int]) -> [String] {
        let candidates = best.framing.cut == .never ? unused.filter { $0 == 0 } : unused
        let words = candidates.filter { frame in
            cut.allSatisfy { TextForm.key.admits(frame == 0 ? Framing.topic(of: $0) : $0[wrapping: frame] ?? Bytes()) }
        }
        unused.removeAll(where: words.contains)
        guard !words.isEmpty else {
            let cause = candidates.isEmpty ? "There is no topic" : "There is no topic that is fit"
            return [
                "# \(cause) to be the key, so that is a constant. A template such as {body.id} takes it from the body.",
                #"key = "feed""#,
            ]
        }
        return words == [0] ? [] : [#"key = "\#(words.map { "{frames.\($0)}" }.joined(separator: "/"))""#]
    }

    private var advice: [String] {
        let bodies = bodies
        var faults: [Fault] = []
        for case .failure(let fault) in bodies { faults.append(fault) }
        if let first = faults.first {
            let remedy =
                faults.count < bodies.count ? " Give each kind of message a table of its own, with topics." : ""
            return ["# This rejects \(faults.count) of the \(bodies.count) messages. \(first.message)\(remedy)"]
        }
        let areLists = bodies.allSatisfy { (try? $0.get())?.elements.first { _ in true }?.kind == .object }
        return areLists ? [#"# To store each element by itself, add each = "body" and a key such as "{item.id}"."#] : []
    }
}
