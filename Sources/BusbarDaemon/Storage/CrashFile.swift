import BusbarEngine
import BusbarStore
import BusbarSystem
import Glibc

/// Notes the running follow-ups in a memory-mapped file. That costs a few stores each, and outlives the process with no
/// sync.
final class CrashFile: CrashNotes {
    /// A position of 0 marks a free note.
    private struct Note {
        var due: Int64 = 0
        var serial: Int64 = 0
        var position: Int64 = 0
    }

    private let notes: UnsafeMutableBufferPointer<Note>
    private var freed: [Int] = []
    /// No note from here on is in use.
    private var unused: Int

    private static let capacity = 16_384

    init(path: String) throws(SystemError) {
        let size = Self.capacity * MemoryLayout<Note>.stride
        let file = try File(path, flags: O_RDWR | O_CREAT)
        // With its blocks in place, a full disk cannot turn a store to the mapping into a SIGBUS.
        if case let code = posix_fallocate(file.descriptor, 0, size), code != 0 {
            throw SystemError("make room for \(path)", code: code)
        }
        guard let memory = mmap(nil, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor, 0), memory != MAP_FAILED
        else {
            throw SystemError("map \(path)")
        }
        notes = UnsafeMutableBufferPointer(
            start: memory.bindMemory(to: Note.self, capacity: Self.capacity), count: Self.capacity)
        unused = (notes.lastIndex { $0.position != 0 } ?? -1) + 1
    }

    deinit {
        munmap(notes.baseAddress, Self.capacity * MemoryLayout<Note>.stride)
    }

    var suspects: [Ticket] {
        notes[..<unused].filter { $0.position != 0 }.map {
            Ticket(due: $0.due, position: $0.position, serial: UInt32(truncatingIfNeeded: $0.serial))
        }
    }

    func forgetSuspects() {
        notes[..<unused].update(repeating: Note())
        (freed, unused) = ([], 0)
    }

    func note(_ ticket: Ticket) -> Int? {
        if freed.isEmpty, unused < Self.capacity {
            freed.append(unused)
            unused += 1
        }
        guard let place = freed.popLast() else { return nil }
        notes[place] = Note(due: ticket.due, serial: Int64(ticket.serial), position: ticket.position)
        return place
    }

    func erase(_ place: Int) {
        notes[place].position = 0
        freed.append(place)
    }
}
