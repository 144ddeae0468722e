import BusbarJSON
import CBusbarLinux
import FoundationEssentials
import Glibc

/// Names in the file system.
package enum Path {
    package enum Kind {
        case file
        case folder
        case socket
        case other
    }

    /// Tells one file from another, whatever their names.
    package struct FileID: Equatable {
        fileprivate let device: SIMD2<UInt32>
        fileprivate let inode: UInt64
    }

    package static var workingFolder: String {
        guard let path = getcwd(nil, 0) else { return "." }
        defer { free(path) }
        return String(cString: path)
    }

    /// The path as seen from `folder`.
    package static func resolve(_ path: String, from folder: String = workingFolder) -> String {
        guard !path.hasPrefix("/") else { return path }
        return (folder.hasSuffix("/") ? folder : folder + "/")
            + (path.hasPrefix("./") ? String(path.dropFirst(2)) : path)
    }

    /// Whether it begins as if a shell were to expand it, so that taking it literally would surprise.
    package static func isUnexpanded(_ path: String) -> Bool { path.hasPrefix("~") || path.hasPrefix("$") }

    package static func folder(of path: String) -> String {
        guard let slash = path.lastIndex(of: "/") else { return "." }
        return slash == path.startIndex ? "/" : String(path[..<slash])
    }

    package static func name(of path: String) -> String { String(path.split(separator: "/").last ?? "") }

    /// What is at the path, or `nil` if nothing is.
    package static func kind(of path: String) -> Kind? {
        var status = stat()
        guard stat(path, &status) == 0 || lstat(path, &status) == 0 else { return nil }
        switch status.st_mode & S_IFMT {
        case S_IFREG: return .file
        case S_IFDIR: return .folder
        case S_IFSOCK: return .socket
        default: return .other
        }
    }

    package static func size(of path: String) -> Int64 {
        var status = stat()
        return stat(path, &status) == 0 ? Int64(status.st_size) : 0
    }

    package static func id(of path: String) -> FileID? {
        var status = statx()
        guard busbar_statx(path, STATX_INO, &status) else { return nil }
        return FileID(device: [status.stx_dev_major, status.stx_dev_minor], inode: status.stx_ino)
    }

    package static func isSameFile(_ one: String, _ other: String) -> Bool {
        id(of: one).map { $0 == id(of: other) } ?? false
    }

    package static func isLink(_ path: String) -> Bool {
        (try? FileManager.default.destinationOfSymbolicLink(atPath: path)) != nil
    }

    /// When the file was made, if its file system says. A copy has a time of its own, and a file that is moved keeps
    /// it.
    package static func birth(of path: String) -> Timestamp? {
        var status = statx()
        guard busbar_statx(path, STATX_BTIME, &status), status.stx_mask & STATX_BTIME != 0 else { return nil }
        let microseconds = status.stx_btime.tv_sec &* 1_000_000 &+ Int64(status.stx_btime.tv_nsec / 1000)
        return microseconds == 0 ? nil : Timestamp(microseconds: microseconds)
    }

    /// The bytes that are free on the path's file system.
    package static func room(at path: String) -> Int64 {
        var status = statvfs()
        return statvfs(path, &status) == 0 ? Int64(clamping: status.f_bavail * status.f_frsize) : 0
    }

    package static func entries(of folder: String) -> [String] {
        ((try? FileManager.default.contentsOfDirectory(atPath: folder)) ?? []).sorted()
    }

    /// Makes the folder and those above it, durably.
    package static func makeFolder(_ path: String) throws(SystemError) {
        guard kind(of: path) != .folder else { return }
        if kind(of: folder(of: path)) == nil { try makeFolder(folder(of: path)) }
        guard mkdir(path, 0o750) == 0 || errno == EEXIST && kind(of: path) == .folder else {
            throw SystemError("make the folder \(path)")
        }
        try? File(reading: folder(of: path)).sync()
    }

    /// Makes a new folder that only this user may enter.
    package static func makeTemporaryFolder(in parent: String, prefix: String) throws(SystemError) -> String {
        var template = Array(resolve("\(prefix)XXXXXX", from: parent).utf8CString)
        guard mkdtemp(&template) != nil else { throw SystemError("make a folder in \(parent)") }
        return String(decoding: template.dropLast().map { UInt8(bitPattern: $0) }, as: UTF8.self)
    }

    /// Gives a file that root has made to its folder's owner, who would otherwise be locked out.
    package static func matchOwnerToFolder(_ file: File) {
        var status = stat()
        if geteuid() == 0, stat(folder(of: file.path), &status) == 0 {
            _ = fchown(file.descriptor, status.st_uid, status.st_gid)
        }
    }

    /// Gives a synced file its final name, durably.
    package static func move(_ path: String, to destination: String) throws(SystemError) {
        try system("rename \(path) to \(destination)") { rename(path, destination) }
        try File(reading: folder(of: destination)).sync()
    }

    /// Removes a file, or a folder and all in it, if it is there. It follows no link.
    package static func remove(_ path: String) {
        try? FileManager.default.removeItem(atPath: path)
    }
}
