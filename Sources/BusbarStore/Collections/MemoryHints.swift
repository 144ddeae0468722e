import BusbarJSON
import CBusbarMemory

/// Has the processor start loading an element that will be read soon. An index past the end does no harm.
@inline(__always)
func prefetchMemory<Element>(_ array: borrowing [Element], at index: Int) {
    array.withUnsafeBufferPointer { prefetchMemory($0.baseAddress?.advanced(by: index)) }
}

/// Has the processor start loading what an append to an array of so many elements touches: its header, and its end.
@inline(__always)
func prefetchMemory<Element>(forAppendingToArrayAt start: UnsafePointer<Element>?, count: Int) {
    prefetchMemory(UnsafeRawPointer(start)?.advanced(by: -24))
    prefetchMemory(start?.advanced(by: count))
}

/// Has the processor start loading an object, without counting a reference to it, which would wait for that.
@inline(__always)
func prefetchMemory<Element: AnyObject>(of array: borrowing [Element], objectAt index: Int) {
    array.withUnsafeBytes {
        let object = $0.load(fromByteOffset: index * MemoryLayout<Element>.stride, as: UnsafeRawPointer.self)
        prefetchMemory(object)
        prefetchMemory(object + 64)
    }
}

/// Has the processor start loading where a short append to those bytes will go.
@inline(__always)
func prefetchMemory(after bytes: Bytes) {
    bytes.withUnsafeBytes {
        prefetchMemory($0.baseAddress?.advanced(by: $0.count))
        prefetchMemory($0.baseAddress?.advanced(by: $0.count + 64))
    }
}

extension Array {
    /// An empty array for a large table that is read at random. In small pages, finding an element's page would take
    /// as long as loading the element, and no prefetch hides that.
    init(inHugePagesWithCapacity capacity: Int) {
        self.init(unsafeUninitializedCapacity: capacity) { memory, _ in
            prefer_huge_pages(memory.baseAddress, capacity * MemoryLayout<Element>.stride)
        }
    }
}
