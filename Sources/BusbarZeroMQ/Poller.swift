import BusbarJSON
import CBusbarZeroMQ

/// Waits until one of several sockets or descriptors has something to read.
package struct Poller {
    private var items: [zmq_pollitem_t] = []
    /// Keeps the sockets alive for as long as their handles are in `items`.
    private var sockets: [Socket] = []

    package init() {}

    /// Returns the number by which to ask about the socket.
    @discardableResult
    package mutating func add(_ socket: Socket) -> Int {
        sockets.append(socket)
        items.append(zmq_pollitem_t(socket: socket.handle, fd: 0, events: Int16(ZMQ_POLLIN), revents: 0))
        return items.count - 1
    }

    @discardableResult
    package mutating func add(descriptor: Int32) -> Int {
        items.append(zmq_pollitem_t(socket: nil, fd: descriptor, events: Int16(ZMQ_POLLIN), revents: 0))
        return items.count - 1
    }

    package mutating func setListening(_ isListening: Bool, to item: Int) {
        items[item].events = isListening ? Int16(ZMQ_POLLIN) : 0
    }

    /// Waits, for ever if `timeout` is `nil`. A signal may end the wait early.
    package mutating func wait(_ timeout: Duration?) {
        let count = Int32(items.count)
        guard zmq_poll(&items, count, timeout.map { Int(max($0.milliseconds, 0)) } ?? -1) < 0 else { return }
        for index in items.indices { items[index].revents = 0 }
    }

    package var isAnyReady: Bool { items.contains { $0.revents != 0 } }

    package func isReady(_ item: Int) -> Bool { items[item].revents != 0 }
}
