import BusbarEngine
import BusbarStore
import BusbarSystem

/// Notes the running commands in a mapped file, which costs a few stores each.
final class CrashFile: CrashNotes {
    /// A follow-up's ticket, or a client's command's hash in `due`.
    private struct Note {
        var due: Int64 = 0
        /// -1 in the note of a client's command.
        var serial: Int64 = 0
        /// Above 0 only in the note of a follow-up. 0.1.0, which a user may go back to, takes any other number for one.
        var position: Int64 = 0

        var suspect: Suspect? {
            guard position > 0 else { return serial == -1 && due != 0 ? .command(UInt64(bitPattern: due)) : nil }
            return .followUp(Ticket(due: due, position: position, serial: UInt32(truncatingIfNeeded: serial)))
        }
    }

    private let file: MappedFile
    /// The note at `capacity` is for the client's command that is starting. The others are handed out.
    private let notes: UnsafeMutableBufferPointer<Note>
    private var freed: [Int] = []
    /// No note that is handed out has this place or a later one.
    private var unused: Int

    private static let capacity = 16_383

    init(path: String) throws(SystemError) {
        file = try MappedFile(path, size: (Self.capacity + 1) * MemoryLayout<Note>.stride)
        notes = file.bytes.bindMemory(to: Note.self)
        unused = (notes.dropLast().lastIndex { $0.suspect != nil } ?? -1) + 1
        // The command that was starting when the last process ended moves to a note that no new command overwrites.
        if let last = notes[Self.capacity].suspect { _ = note(last) }
        notes[Self.capacity] = Note(serial: -1)
    }

    var suspects: [Suspect] { notes[..<unused].compactMap(\.suspect) }

    func forgetSuspects() {
        notes[..<unused].update(repeating: Note())
        freed = []
        unused = 0
    }

    func note(_ suspect: Suspect) -> Int? {
        if freed.isEmpty, unused < Self.capacity {
            freed.append(unused)
            unused += 1
        }
        guard let place = freed.popLast() else { return nil }
        switch suspect {
        case .followUp(let ticket):
            notes[place] = Note(due: ticket.due, serial: Int64(ticket.serial), position: ticket.position)
        case .command(let hash): notes[place] = Note(due: Int64(bitPattern: hash), serial: -1)
        }
        return place
    }

    func erase(_ place: Int) {
        notes[place] = Note()
        freed.append(place)
    }

    func noteCurrent(_ hash: UInt64) { notes[Self.capacity].due = Int64(bitPattern: hash) }
}
