/// First in, first out. An empty queue holds no memory beyond a little for reuse.
@usableFromInline
package struct Queue<Element>: RandomAccessCollection {
    @usableFromInline var storage: [Element?] = []
    @usableFromInline var head = 0

    @inlinable package init() {}

    @inlinable package var startIndex: Int { 0 }
    @inlinable package var endIndex: Int { storage.count &- head }

    @inlinable
    package subscript(offset: Int) -> Element {
        get { storage[head + offset]! }
        set { storage[head + offset] = newValue }
    }

    @inlinable
    package mutating func append(_ element: Element) {
        storage.append(element)
    }

    @inlinable
    package mutating func removeAll(where shouldGo: (Element) -> Bool) {
        storage.removeAll { $0.map(shouldGo) ?? true }
        head = 0
    }

    @inlinable @discardableResult
    package mutating func popFirst() -> Element? {
        guard head < storage.count else { return nil }
        let element = storage[head].take()
        head &+= 1
        if head == storage.count {
            storage.removeAll(keepingCapacity: storage.count <= 4096)
            head = 0
        } else if head >= 1024, head * 2 >= storage.count {
            storage.removeFirst(head)
            head = 0
        }
        return element
    }
}
