import CBusbarPrefetch

/// Has the processor start loading an element that will be read soon. An index past the end does no harm.
@inline(__always)
func prefetch<Element>(_ array: borrowing [Element], at index: Int) {
    array.withUnsafeBufferPointer { prefetch($0.baseAddress?.advanced(by: index)) }
}
