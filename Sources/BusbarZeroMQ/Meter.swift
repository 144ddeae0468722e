import BusbarJSON
import CBusbarZeroMQ
import Glibc
import Synchronization

/// Counts the bytes that libzmq holds of the messages sent on it, since its own high-water marks count only messages.
package final class Meter: Sendable {
    /// What lies in front of a counted message's bytes, for the I/O thread to find when it frees them.
    private struct Header {
        let meter: Unmanaged<Meter>
        let weight: Int
    }

    private let held = Atomic(0)
    private let parent: Meter?

    /// What it counts, `parent` counts too.
    package init(within parent: Meter? = nil) {
        self.parent = parent
    }

    package var bytes: Int { held.load(ordering: .relaxed) }

    private func add(_ weight: Int) {
        held.wrappingAdd(weight, ordering: .relaxed)
        parent?.held.wrappingAdd(weight, ordering: .relaxed)
    }

    func fill(_ message: inout zmq_msg_t, with frame: Bytes, weight: Int) {
        let block = malloc(MemoryLayout<Header>.stride + frame.count)!
        let content = block + MemoryLayout<Header>.stride
        block.initializeMemory(as: Header.self, to: Header(meter: .passRetained(self), weight: weight))
        frame.withUnsafeBytes { content.copyMemory(from: $0.baseAddress!, byteCount: $0.count) }
        add(weight)
        let status = zmq_msg_init_data(
            &message, content, frame.count,
            { _, block in
                let header = block!.load(as: Header.self)
                header.meter.takeRetainedValue().add(-header.weight)
                free(block)
            }, block)
        precondition(status == 0, "There is no memory for a message.")
    }
}
