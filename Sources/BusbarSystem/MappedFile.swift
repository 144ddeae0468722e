import Glibc

/// A file of a fixed size whose bytes are memory. A write costs no system call, and outlives the process with no sync.
package final class MappedFile {
    package let bytes: UnsafeMutableRawBufferPointer

    /// Makes the file, full of zeros, if it is not there.
    package init(_ path: String, size: Int) throws(SystemError) {
        let file = try File(path, flags: O_RDWR | O_CREAT)
        // With its blocks in place, a full disk cannot turn a store to the mapping into a SIGBUS.
        if case let code = posix_fallocate(file.descriptor, 0, size), code != 0 {
            throw SystemError("make room for \(path)", code: code)
        }
        guard let memory = mmap(nil, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor, 0), memory != MAP_FAILED
        else { throw SystemError("map \(path)") }
        bytes = UnsafeMutableRawBufferPointer(start: memory, count: size)
    }

    deinit {
        munmap(bytes.baseAddress, bytes.count)
    }
}
