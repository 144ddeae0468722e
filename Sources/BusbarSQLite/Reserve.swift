import BusbarSystem
import Glibc

/// A file that only takes up room, to be given up on a full disk. Pruning frees space, but must write first.
struct Reserve {
    let path: String

    private static let bytes: Int64 = 16 << 20

    func release() {
        Path.remove(path)
    }

    /// Takes the room again, once there is plenty.
    func restore() {
        guard Path.size(of: path) < Self.bytes, Path.room(at: Path.folder(of: path)) > 3 * Self.bytes,
            let file = try? File(writing: path)
        else { return }
        Path.matchOwnerToFolder(file)
        posix_fallocate(file.descriptor, 0, off_t(Self.bytes))
    }
}
