import BusbarJSON

/// Follows the bytes that a ZeroMQ peer sends, to know how much memory libzmq spends on a message that is not yet
/// whole.
///
/// After a greeting of 64 bytes, or 12 in the second protocol, a frame is a byte of flags, a length of one or eight
/// bytes, and that many more. CURVE leaves the lengths in the clear but hides where a message ends, so there the
/// receiver says what it has taken.
package struct FrameCounter {
    private enum State {
        case greeting(bytesRead: Int)
        /// The peer speaks the first protocol, whose frames are not followed. Only a socket that connects takes one.
        case opaque
        case flags
        case length(bytesLeft: Int, soFar: UInt64)
        case body(bytesLeft: UInt64)
    }

    /// What the frames of the unfinished message cost. Under CURVE it includes whole messages that are not yet taken.
    package private(set) var arrivingBytes = 0
    /// The frames since the last message that CURVE makes look like heartbeats. They are not in `arrivingBytes`.
    package private(set) var possibleHeartbeats = 0

    /// Whether it has sent a PING in the clear.
    package private(set) var sendsHeartbeats = false

    private var state = State.greeting(bytesRead: 0)
    private var isEncrypted = false
    private var version: UInt8?
    private var wholeFrames = 0
    private var flags: UInt8 = 0
    private var isCounted = false

    /// What libzmq spends on a frame besides its bytes.
    private static let frameOverhead = 96
    private static let encryptionOverhead = 33
    /// A PING or PONG under CURVE, with a context of up to 16 bytes.
    private static let heartbeatSizes: ClosedRange<UInt64> = 38...56
    private static let flag: (more: UInt8, long: UInt8, command: UInt8) = (1, 2, 4)
    /// Where the greeting gives the protocol's version, and the mechanism.
    private static let versionOffset = 10
    private static let mechanismOffset = 12

    package init() {}

    /// Whether the peer has sent its part of the handshake.
    package var hasGreeted: Bool { wholeFrames >= (isEncrypted ? 2 : 1) }

    /// What `didTake` is to be told for a frame of this size, as it came out of the socket.
    package static func cost(ofFrame size: Int) -> Int {
        let sent = size + encryptionOverhead
        return heartbeatSizes.contains(UInt64(sent)) ? 0 : sent + frameOverhead
    }

    /// Returns what these bytes cost, whole messages and heartbeats included.
    package mutating func count(_ bytes: Bytes) -> Int {
        var frames = 0
        var offset = 0
        while offset < bytes.count {
            switch state {
            case .greeting(let bytesRead):
                if bytesRead == Self.mechanismOffset { isEncrypted = bytes[offset] == UInt8(ascii: "C") }
                if bytesRead == Self.versionOffset { version = bytes[offset] }
                state = bytesRead == (version == 1 ? 11 : 63) ? .flags : .greeting(bytesRead: bytesRead + 1)
                if bytesRead == 0 && bytes[offset] != 0xFF || bytesRead == Self.versionOffset && version == 0 {
                    state = .opaque
                }
                offset += 1
            case .opaque:
                offset = bytes.count
            case .flags:
                flags = bytes[offset]
                state = .length(bytesLeft: flags & Self.flag.long == 0 ? 1 : 8, soFar: 0)
                frames += 1
                offset += 1
            case .length(let bytesLeft, let soFar):
                let length = soFar &<< 8 | UInt64(bytes[offset])
                offset += 1
                if bytesLeft > 1 {
                    state = .length(bytesLeft: bytesLeft - 1, soFar: length)
                } else {
                    beginFrame(length)
                }
            case .body(let bytesLeft):
                let taken = Int(min(bytesLeft, UInt64(bytes.count - offset)))
                if flags == Self.flag.command, bytes.slice(offset..<offset + taken).hasPrefix("\u{4}PING") {
                    sendsHeartbeats = !isEncrypted
                }
                offset += taken
                if isCounted { arrivingBytes += taken }
                if taken == bytesLeft { endFrame() } else { state = .body(bytesLeft: bytesLeft - UInt64(taken)) }
            }
        }
        return bytes.count + frames * Self.frameOverhead
    }

    /// Hears that a message of that cost has been taken, and that no more than `limit` can have come after it.
    package mutating func didTake(cost: Int, leavingAtMost limit: Int) {
        guard isEncrypted else { return }
        arrivingBytes = min(max(arrivingBytes - cost, 0), limit)
        possibleHeartbeats = 0
    }

    private mutating func beginFrame(_ length: UInt64) {
        let isCommand = flags & (Self.flag.command | Self.flag.more) == Self.flag.command
        let mayBeHeartbeat = isEncrypted && Self.heartbeatSizes.contains(length)
        if mayBeHeartbeat { possibleHeartbeats += 1 }
        // A command is dealt with as soon as it is whole, so only a large one matters, unless it claims to have more.
        isCounted = !mayBeHeartbeat && (!isCommand || length > 1024)
        if isCounted { arrivingBytes += Self.frameOverhead }
        if length == 0 { endFrame() } else { state = .body(bytesLeft: length) }
    }

    private mutating func endFrame() {
        state = .flags
        wholeFrames += 1
        if !isEncrypted, flags & (Self.flag.more | Self.flag.command) == 0 { arrivingBytes = 0 }
    }
}
