import BusbarJSON
import BusbarStore
import BusbarSystem

/// Keeps a data folder's ``HighWaterMark``, and whether its store is the folder's own or in PostgreSQL.
///
/// It is never synced, so after a power cut it may be behind the store, but never ahead.
package final class MarkFile {
    package enum Location: UInt8 {
        case folder = 1
        case database
    }

    private let file: MappedFile
    private var written: (store: Bytes, term: Bytes)?

    /// The head comes first, and then the location, the store and the term.
    private static let size = 128

    package init(path: String) throws(SystemError) {
        file = try MappedFile(path, size: Self.size)
    }

    /// Reads a file without making it.
    package static func read(at path: String) -> (mark: HighWaterMark, location: Location)? {
        guard let bytes = try? File(reading: path).readAll(limit: size), bytes.count == size,
            let location = Location(rawValue: bytes[8])
        else { return nil }
        var reader = BinaryReader(bytes, at: 9)
        guard let store = try? reader.field(), let term = try? reader.field() else { return nil }
        return (HighWaterMark(store: store, term: term, head: Int64(bitPattern: bytes.word(at: 0))), location)
    }

    package func write(_ mark: HighWaterMark, at location: Location) {
        if written?.store != mark.store || written?.term != mark.term {
            written = (mark.store, mark.term)
            let names = Buffer.build { names in
                names.append(location.rawValue)
                names.append(field: mark.store)
                names.append(field: mark.term)
            }
            // An old head must not be read with new names.
            file.bytes.storeBytes(of: 0, as: Int64.self)
            UnsafeMutableRawBufferPointer(rebasing: file.bytes[8...]).copyBytes(from: names.prefix(Self.size - 8))
        }
        file.bytes.storeBytes(of: mark.head.littleEndian, as: Int64.self)
    }
}
