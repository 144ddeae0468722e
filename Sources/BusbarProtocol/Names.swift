import BusbarJSON

/// The forms of text that the protocol allows in names, keys and ids.
package enum TextForm {
    case plugin
    case commandName
    case key
    case id
    /// The name of a timer, schedule, consumer or client.
    case label

    @inline(__always)
    package func admits(_ text: Bytes) -> Bool {
        switch self {
        case .plugin:
            (1...32).contains(text.count) && text[0].isLowercase
                && text.allSatisfy(\.isOfPluginName)
        case .commandName:
            (1...64).contains(text.count) && text[0].isLetter
                && text.allSatisfy { $0.isLetter || $0.isDigit || $0 == UInt8(ascii: "_") }
        case .key, .label: (1...Limit.keyBytes).contains(text.count) && text.isTextWithoutControls
        case .id: (1...Limit.idBytes).contains(text.count) && !text.isDaemonID && text.isTextWithoutControls
        }
    }

    /// The form in words, to follow "must be".
    package var expectation: String {
        switch self {
        case .plugin: "a lowercase letter followed by up to 31 lowercase letters, digits, _ or -"
        case .commandName: "a letter followed by up to 63 letters, digits or _"
        case .key, .label: "a string of 1 to \(Limit.keyBytes) bytes with no control characters"
        case .id: "a string of 1 to \(Limit.idBytes) bytes with no control characters that does not start with ~"
        }
    }
}

/// A well-formed `PLUGIN.NAME`.
@usableFromInline
package struct CommandName: Sendable, CustomStringConvertible {
    @usableFromInline package let text: Bytes
    @usableFromInline let dot: Int

    package static let expectation = #"a string of the form PLUGIN.NAME, such as "counter.add""#

    package init?(_ text: Bytes) {
        var dot = 0
        while dot < text.count, text[dot].isOfPluginName { dot &+= 1 }
        guard (1...32).contains(dot), dot < text.count, text[0].isLowercase, text[dot] == UInt8(ascii: "."),
            TextForm.commandName.admits(text.unowned.slice(from: dot &+ 1))
        else { return nil }
        self.text = text
        self.dot = dot
    }

    /// Wraps a name that was checked before it was stored.
    package init(trusted text: Bytes) {
        self.text = text
        self.dot = text.firstIndex(of: UInt8(ascii: ".")) ?? text.count
    }

    @inlinable package var plugin: Bytes { text.slice(0..<dot) }
    @inlinable package var name: Bytes { text.slice(from: min(dot + 1, text.count)) }
    @inlinable package var isBusCommand: Bool { dot == 3 && text.hasPrefix("bus") }
    var carriesStates: Bool { text == "bus.work" || text == "bus.put" }
    @usableFromInline package var description: String { text.string }
}

extension Bytes {
    /// Whether this id is one that the daemon made.
    package var isDaemonID: Bool { first == UInt8(ascii: "~") }

    /// Whether it has the form of one that a link made: `link.`, the number of links crossed, and a dot.
    package var isLinkID: Bool { count > 7 && hasPrefix("link.") && self[5].isDigit && self[6] == UInt8(ascii: ".") }
}

extension Buffer {
    /// Appends the topic of an entity's changes.
    package mutating func appendTopic(plugin: Bytes, key: Bytes) {
        append(plugin)
        append(UInt8(ascii: "/"))
        append(key)
        append(UInt8(ascii: "/"))
    }
}

extension UInt8 {
    fileprivate var isLowercase: Bool { self &- UInt8(ascii: "a") < 26 }
    fileprivate var isOfPluginName: Bool {
        isLowercase || isDigit || self == UInt8(ascii: "_") || self == UInt8(ascii: "-")
    }
    fileprivate var isLetter: Bool { (self | 0x20).isLowercase }
}
