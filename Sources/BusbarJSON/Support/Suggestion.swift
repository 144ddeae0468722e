extension String {
    /// `" Did you mean "…"?"` with the candidate that is a plausible slip for this text, or nothing.
    package func suggestion(among candidates: some Sequence<String>) -> String {
        guard utf8.count <= 128 else { return "" }
        let typed = Array(lowercased().utf8)
        let ranked = candidates.map { (distance: Self.distance(typed, Array($0.lowercased().utf8)), name: $0) }
        guard let best = ranked.min(by: <), best.distance <= Swift.min(Swift.max(2, typed.count / 3), typed.count - 1)
        else { return "" }
        return " Did you mean \(best.name.quoted)?"
    }

    /// The text in double quotes for a message: escaped, and cut short if it is long.
    package var quoted: String {
        let shown = String(unicodeScalars.prefix(120))
        return Buffer.build { $0.append(quoted: shown.utf8.count < utf8.count ? shown + "…" : shown) }.string
    }

    /// The text with every character that could steer a terminal or start a log line replaced by its JSON escape.
    package var printable: String {
        var result = ""
        for scalar in unicodeScalars {
            switch scalar.value {
            case 0..<0x20, 0x7F...0x9F, 0x2028...0x202E, 0x2066...0x2069:
                let digits = String(scalar.value, radix: 16)
                result += "\\u" + String(repeating: "0", count: 4 - digits.count) + digits
            default:
                result.unicodeScalars.append(scalar)
            }
        }
        return result
    }

    /// The number of insertions, deletions and replacements between two texts.
    private static func distance(_ left: [UInt8], _ right: [UInt8]) -> Int {
        var row = Array(0...right.count)
        for (place, byte) in left.enumerated() {
            var diagonal = row[0]
            row[0] = place + 1
            for column in right.indices {
                let replaced = diagonal + (byte == right[column] ? 0 : 1)
                diagonal = row[column + 1]
                row[column + 1] = Swift.min(replaced, diagonal + 1, row[column] + 1)
            }
        }
        return row[right.count]
    }
}
