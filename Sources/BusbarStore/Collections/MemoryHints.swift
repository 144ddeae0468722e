import CBusbarMemory

/// Has the processor start loading an element that will be read soon. An index past the end does no harm.
@inline(__always)
func prefetchMemory<Element>(_ array: borrowing [Element], at index: Int) {
    array.withUnsafeBufferPointer { prefetchMemory($0.baseAddress?.advanced(by: index)) }
}

/// Has the processor start loading what an append to an array of so many elements touches: its header, and its end.
@inline(__always)
func prefetchMemory<Element>(forAppendingTo array: borrowing [Element], at count: Int) {
    array.withUnsafeBufferPointer {
        prefetchMemory(UnsafeRawPointer($0.baseAddress)?.advanced(by: -24))
        prefetchMemory($0.baseAddress?.advanced(by: count))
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
