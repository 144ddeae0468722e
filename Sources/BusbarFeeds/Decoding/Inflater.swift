import BusbarJSON
import BusbarProtocol
import CBusbarZlib

package enum Compression: String, CaseIterable, Sendable {
    case zlib
    case gzip

    /// The one whose header the bytes begin with.
    init?(recognising bytes: Bytes) {
        guard bytes.count > 6 else { return nil }
        if bytes[0] == 0x1F, bytes[1] == 0x8B {
            self = .gzip
        } else if bytes[0] == 0x78, (Int(bytes[0]) << 8 + Int(bytes[1])) % 31 == 0, bytes[1] & 0x20 == 0 {
            self = .zlib
        } else {
            return nil
        }
    }
}

/// Unpacks one body after another, a piece at a time, so that it can stop at a limit.
final class Inflater {
    private let compression: Compression
    /// zlib keeps the stream's address.
    private let stream = UnsafeMutablePointer<z_stream>.allocate(capacity: 1)
    private var output = Buffer()

    private static let pieceBytes = 64 << 10

    init(_ compression: Compression) {
        self.compression = compression
        stream.initialize(to: z_stream())
        let windowBits = compression == .gzip ? MAX_WBITS + 16 : MAX_WBITS
        let status = inflateInit2_(stream, windowBits, ZLIB_VERSION, Int32(MemoryLayout<z_stream>.size))
        precondition(status == Z_OK, "There is no memory for zlib.")
    }

    deinit {
        inflateEnd(stream)
        stream.deallocate()
    }

    func unpack(_ packed: Bytes, limit: Int) throws(Fault) -> Bytes {
        defer { output.removeAll() }
        inflateReset(stream)
        try packed.withUnsafeBytes { input throws(Fault) in
            stream.pointee.next_in = UnsafeMutablePointer(
                mutating: input.baseAddress?.assumingMemoryBound(to: UInt8.self))
            stream.pointee.avail_in = UInt32(clamping: input.count)
            while try unpackPiece(limit: limit) {}
        }
        return output.bytes()
    }

    /// Returns whether there is more.
    private func unpackPiece(limit: Int) throws(Fault) -> Bool {
        var status = Z_OK
        output.append(atMost: Self.pieceBytes) { [stream] place in
            stream.pointee.next_out = place
            stream.pointee.avail_out = UInt32(Self.pieceBytes)
            status = inflate(stream, Z_NO_FLUSH)
            return Self.pieceBytes - Int(stream.pointee.avail_out)
        }
        guard output.count <= limit else {
            throw Fault(.tooLarge, "The body unpacks to more than the limit of \(limit) bytes.")
        }
        switch status {
        case Z_OK: return true
        case Z_STREAM_END where stream.pointee.avail_in == 0: return false
        // A gzip file may be several in a row.
        case Z_STREAM_END where compression == .gzip: return inflateReset(stream) == Z_OK
        case Z_STREAM_END: throw damaged("there are bytes after its end")
        default: throw damaged(stream.pointee.msg.map { String(cString: $0) } ?? "it is cut short")
        }
    }

    private func damaged(_ reason: String) -> Fault {
        Fault(.badRequest, "The body cannot be unpacked as \(compression): \(reason).")
    }
}
