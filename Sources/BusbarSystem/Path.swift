import CBusbarLinux
import Glibc

/// Names in the file system.
package enum Path {
    package enum Kind {
        case folder
        case socket
        case other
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

    package static func folder(of path: String) -> String {
        guard let slash = path.lastIndex(of: "/") else { return "." }
        return slash == path.startIndex ? "/" : String(path[..<slash])
    }

    package static func name(of path: String) -> String { String(path.split(separator: "/").last ?? "") }

    /// What is at the path, or `nil` if nothing is.
    package static func kind(of path: String) -> Kind? {
        var status = stat()
        guard stat(path, &status) == 0 || lstat(path, &status) == 0 else { return nil }
        return status.st_mode & S_IFMT == S_IFDIR ? .folder : status.st_mode & S_IFMT == S_IFSOCK ? .socket : .other
    }

    /// Whether this user lacks the permission to write to the path, as connecting to a socket needs.
    package static func isForbidden(_ path: String) -> Bool { access(path, W_OK) != 0 && errno == EACCES }

    package static func size(of path: String) -> Int64 {
        var status = stat()
        return stat(path, &status) == 0 ? Int64(status.st_size) : 0
    }

    package static func isSameFile(_ one: String, _ other: String) -> Bool {
        var (first, second) = (stat(), stat())
        return stat(one, &first) == 0 && stat(other, &second) == 0
            && (first.st_dev, first.st_ino) == (second.st_dev, second.st_ino)
    }

    /// The bytes that are free on the path's file system.
    package static func room(at path: String) -> Int64 {
        var status = statvfs()
        return statvfs(path, &status) == 0 ? Int64(clamping: status.f_bavail * status.f_frsize) : 0
    }

    package static func entries(of folder: String) -> [String] {
        guard let listing = opendir(folder) else { return [] }
        defer { closedir(listing) }
        var names: [String] = []
        while let entry = readdir(listing) {
            let name = withUnsafePointer(to: &entry.pointee.d_name) {
                String(cString: UnsafeRawPointer($0).assumingMemoryBound(to: CChar.self))
            }
            if name != ".", name != ".." { names.append(name) }
        }
        return names.sorted()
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
        guard unlink(path) != 0, errno == EISDIR else { return }
        for name in entries(of: path) { remove("\(path)/\(name)") }
        rmdir(path)
    }
}
