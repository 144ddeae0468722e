import BusbarFeeds
import BusbarKit
import BusbarProtocol

/// Whatever a foreign feed sends, each command that comes of it must be one that a client could have sent.
enum FeedFuzzing {
    static let seeds: [Bytes] = [
        "\0" + #"topic {"rows":[{"k":"a","v":NaN},{"k":2}]}"#, "\u{1}a|{\"k\":1e2}\u{1F}7",
        Bytes([0x02, 0x78, 0x9C, 0x33, 0x04, 0x00, 0x00, 0x32, 0x00, 0x32]),
    ]

    private static let scope = Template.Scope(hasItems: true, hasSequence: true, isStructured: true)

    /// The first byte chooses the settings, and each byte 0x1F after it begins another frame.
    static func translate(_ input: Bytes) {
        guard let choice = input.first.map(Int.init) else { return }
        let frames = input.dropFirst().split(separator: 0x1F, maxSplits: 4, omittingEmptySubsequences: false).map {
            Bytes(Array($0))
        }
        var mapping = mapping(key: choice & 0x80 == 0 ? "{item.k}" : "{topic}{frames.0}{sequence}")
        mapping.framing = choice & 1 == 0 ? .usual : Framing(frame: 1, cut: .at(choice & 0x40 == 0 ? "|" : "{"))
        mapping.encoding = BodyEncoding(
            compression: choice & 2 == 0 ? nil : .zlib, format: Format.allCases[choice / 4 % 8 % 6], nonFinite: .null)
        mapping.each = choice & 0x21 == 0 ? ValuePath("body.rows", root: "body") : nil
        if choice & 0x10 != 0 { mapping.dataField = "value" } else { mapping.keyField = "k" }
        run(mapping, on: frames)
        precondition(FeedGuess(messages: [frames, frames]).settings.contains(#"command = "kv.set""#))
    }

    static func fill(template: String) {
        guard (try? Template(template, in: scope)) != nil else { return }
        run(mapping(key: template), on: ["t", #"{"a.b":["x"],"k":1}"#])
    }

    private static func mapping(key: String) -> FeedMapping {
        var mapping = FeedMapping(command: try! Template("kv.set", in: scope))
        mapping.key = try! Template(key, in: scope)
        mapping.meta = [FeedMapping.Meta(name: "m", value: try! Template("{topic}", in: scope))]
        mapping.numbering = Numbering(place: .frame(-1, .text), isPerTopic: true)
        return mapping
    }

    private static func run(_ mapping: FeedMapping, on frames: [Bytes]) {
        FeedTranslator(mapping).translate(frames, received: Timestamp(milliseconds: 0)) { result, excerpt in
            precondition(Bytes(excerpt.topic + excerpt.sample).isTextWithoutControls)
            guard let command = try? result.get() else { return }
            precondition(TextForm.key.admits(command.request.key) && command.request.data.kind == .object)
            for text in [command.request.data.text, command.request.meta, command.dataWithoutKey?.text ?? "{}"] {
                Target.requireJSON(text)
            }
        }
    }
}
