import BusbarJSON
import CBusbarZones

/// A time zone of the system's database, as it was when this process first used it. Times are seconds since 1970.
package struct Zone {
    private let handle: OpaquePointer

    /// Fails unless it is an IANA name. Those begin with a capital, which the database's other files do not.
    package init?(named name: String) {
        let parts = name.utf8.split(separator: UInt8(ascii: "/"), omittingEmptySubsequences: false)
        let isLetter = { (byte: UInt8) in (byte | 0x20) &- UInt8(ascii: "a") < 26 }
        guard name.utf8.count <= 64, parts.allSatisfy({ $0.first.map { isLetter($0) && $0 & 0x20 == 0 } == true }),
            parts.joined().allSatisfy({ isLetter($0) || $0.isDigit || "_+-".utf8.contains($0) }),
            let handle = busbar_zone_named(name)
        else { return nil }
        self.handle = handle
    }

    package func offset(at moment: Int64) -> Int64 { Int64(busbar_zone_offset(handle, moment)) }

    func moments(ofLocal local: Int64) -> BusbarMoments { busbar_zone_moments(handle, local) }
}
