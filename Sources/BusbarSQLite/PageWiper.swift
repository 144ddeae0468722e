import BusbarJSON
import BusbarStore
import CBusbarSQLite

/// Overwrites the unused bytes of a database's file with zeros, a run of pages at a time.
///
/// What was deleted stays in free pages, between the cells of pages in use, and at the ends of overflow chains. Only
/// `VACUUM` reaches all of that, and it would stop every write for as long as it takes to copy the store. This follows
/// https://sqlite.org/fileformat2.html and changes no byte that SQLite reads, so a crash at any point does no harm.
///
/// It needs the writer's connection between two commits, with all of the log moved into the file.
final class PageWiper {
    private typealias Page = [UInt8]

    private let connection: Connection
    private var next = 1
    /// The pages that the file had at the start. Later ones have never held what is to go.
    private var last: Int?
    /// Only a cell tells how much of its chain's last page is used, and cells move between steps. So the ends of chains
    /// that no cell has claimed by the end of a pass call for another.
    private var claimed = Set<Int>()
    private var seen = Set<Int>()
    private var unclaimed: Set<Int>?
    private var isDone = false
    private var pageSize = 0
    private var usable = 0
    private var hasWritten = false

    private static let pagesAtOnce = 1024
    /// Past this, the number of an overflow page's successor can begin with the byte that marks a tree's page.
    private static let distinguishablePages = 2 << 24

    init(_ connection: Connection) {
        self.connection = connection
    }

    /// Returns whether all has been overwritten.
    func finishOrStep() throws(StoreError) -> Bool {
        guard !isDone else { return true }
        let count = Int(try connection.number("PRAGMA page_count"))
        guard count < Self.distinguishablePages else {
            try connection.execute("PRAGMA temp_store = FILE; VACUUM; PRAGMA temp_store = MEMORY")
            isDone = true
            return true
        }
        pageSize = Int(try connection.number("PRAGMA page_size"))
        let header = try read(1)
        usable = pageSize - Int(header[20])
        last = min(last ?? count, count)
        let range = next..<max(min(next + Self.pagesAtOnce, (last ?? 0) + 1), next)
        let free = try freePages(in: range, firstTrunk: header.number(at: 32, width: 4), count: count)
        for number in range where number != (1 << 30) / pageSize + 1 {
            var page = try read(number)
            let before = page
            if let used = free[number] {
                page.zero(used..<usable)
            } else {
                try wipe(&page, number: number, count: count)
            }
            if page != before { try write(page, at: number) }
        }
        // The connection's cache has the pages as they were.
        sqlite3_db_release_memory(connection.handle)
        if exchange(&hasWritten, with: false) {
            let file = try file()
            try connection.check(file.pointee.pMethods.pointee.xSync(file, SQLITE_SYNC_NORMAL))
        }
        next = range.upperBound
        guard next > last ?? 0 else { return false }
        let missed = seen.subtracting(claimed)
        unclaimed = unclaimed?.intersection(missed) ?? missed
        (next, claimed, seen, isDone) = (1, [], [], unclaimed?.isEmpty == true)
        return isDone
    }

    /// The free pages in a range, each with how many of its bytes are used.
    private func freePages(in range: Range<Int>, firstTrunk: Int, count: Int) throws(StoreError) -> [Int: Int] {
        var free: [Int: Int] = [:]
        var trunk = firstTrunk
        for _ in 0..<count where trunk != 0 {
            let page = try read(trunk)
            let used = 8 + 4 * page.number(at: 4, width: 4)
            guard used <= usable else { throw damage(trunk) }
            if range.contains(trunk) { free[trunk] = used }
            for offset in stride(from: 8, to: used, by: 4) {
                if case let leaf = page.number(at: offset, width: 4), range.contains(leaf) { free[leaf] = 0 }
            }
            trunk = page.number(at: 0, width: 4)
            if trunk == 0 { break }
        }
        return free
    }

    /// Wipes a page that is in use.
    private func wipe(_ page: inout Page, number: Int, count: Int) throws(StoreError) {
        let start = number == 1 ? 100 : 0
        let kind = page[start]
        guard [2, 5, 10, 13].contains(kind) else {
            if page.number(at: 0, width: 4) == 0 { seen.insert(number) }
            return
        }
        let pointers = start + (kind < 10 ? 12 : 8)
        let pointersEnd = pointers + 2 * page.number(at: start + 3, width: 2)
        let content = (page.number(at: start + 5, width: 2) + 0xFFFF) % 0x1_0000 + 1
        guard pointersEnd <= content, content <= usable else { throw damage(number) }
        page.zero(pointersEnd..<content)
        var block = page.number(at: start + 1, width: 2)
        while block != 0 {
            let (following, size) = (page.number(at: block, width: 2), page.number(at: block + 2, width: 2))
            guard block >= content, size >= 4, block + size <= usable, following == 0 || following >= block + size
            else { throw damage(number) }
            page.zero(block + 4..<block + size)
            block = following
        }
        for pointer in stride(from: pointers, to: pointersEnd, by: 2) where kind != 5 {
            var offset = page.number(at: pointer, width: 2) + (kind == 2 ? 4 : 0)
            let payload = page.varint(at: &offset)
            if kind == 13 { _ = page.varint(at: &offset) }
            let most = kind == 13 ? usable - 35 : (usable - 12) * 64 / 255 - 23
            guard payload > most else { continue }
            let least = (usable - 12) * 32 / 255 - 23
            let fitting = least + (payload - least) % (usable - 4)
            let local = fitting <= most ? fitting : least
            try wipeChain(from: page.number(at: offset + local, width: 4), bytes: payload - local, count: count)
        }
    }

    private func wipeChain(from first: Int, bytes: Int, count: Int) throws(StoreError) {
        var (number, left) = (first, bytes)
        while true {
            guard (2...count).contains(number) else { throw damage(number) }
            guard left > usable - 4 else { break }
            number = try read(number, bytes: 4).number(at: 0, width: 4)
            left -= usable - 4
        }
        claimed.insert(number)
        guard left < usable - 4 else { return }
        var page = try read(number)
        guard page.number(at: 0, width: 4) == 0 else { throw damage(number) }
        guard page[4 + left..<usable].contains(where: { $0 != 0 }) else { return }
        page.zero(4 + left..<usable)
        try write(page, at: number)
    }

    private func damage(_ page: Int) -> StoreError {
        StoreError(.damaged, "The page \(page) of \(connection.path) is malformed. Run verify.")
    }

    // MARK: The file

    /// SQLite's own, since closing another descriptor on the file would drop this process's locks.
    private func file() throws(StoreError) -> UnsafeMutablePointer<sqlite3_file> {
        var file: UnsafeMutablePointer<sqlite3_file>?
        try connection.check(sqlite3_file_control(connection.handle, "main", SQLITE_FCNTL_FILE_POINTER, &file))
        guard let file else { throw StoreError(.unavailable, "\(connection.path) is not open.") }
        return file
    }

    private func read(_ number: Int, bytes: Int? = nil) throws(StoreError) -> Page {
        let file = try file()
        var page = Page(repeating: 0, count: bytes ?? pageSize)
        let status = file.pointee.pMethods.pointee.xRead(
            file, &page, Int32(page.count), Int64(number - 1) * Int64(pageSize))
        // A free page at the end may never have been written.
        if status != SQLITE_IOERR | 2 << 8 { try connection.check(status) }
        return page
    }

    private func write(_ page: Page, at number: Int) throws(StoreError) {
        let file = try file()
        hasWritten = true
        try connection.check(
            file.pointee.pMethods.pointee.xWrite(file, page, Int32(page.count), Int64(number - 1) * Int64(pageSize)))
    }
}

extension [UInt8] {
    /// Bytes past the end count as zeros.
    fileprivate func number(at offset: Int, width: Int) -> Int {
        (offset..<offset + width).reduce(0) { $0 << 8 | Int($1 < count ? self[$1] : 0) }
    }

    fileprivate func varint(at offset: inout Int) -> Int {
        var value = 0
        for length in 1...9 {
            let byte = number(at: offset, width: 1)
            offset += 1
            value = length == 9 ? value &<< 8 | byte : value &<< 7 | byte & 0x7F
            if byte < 0x80 { break }
        }
        return value
    }

    fileprivate mutating func zero(_ range: Range<Int>) {
        withUnsafeMutableBufferPointer { UnsafeMutableBufferPointer(rebasing: $0[range]).update(repeating: 0) }
    }
}
