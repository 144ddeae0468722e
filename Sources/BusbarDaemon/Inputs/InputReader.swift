import BusbarEngine
import BusbarFeeds
import BusbarJSON
import BusbarProtocol
import BusbarSystem
import BusbarZeroMQ

/// Reads and decodes a socket that takes commands and sends no replies, on a thread of its own, so that a slow, huge or
/// hostile feed delays nobody else.
///
/// While the daemon does not take what has been read, the socket is left unread, and its guard pauses the senders.
///
/// The daemon's thread sets it up, and once it has started never touches it again.
final class InputReader: @unchecked Sendable {
    private let guarded: GuardedSocket
    private let socket: Socket
    private let channel: InputChannel
    /// Set for a subscription that connects.
    private let link: PublisherLink?
    private var orders: InputChannel.Orders
    private var decoder: MessageDecoder
    private var nextHeartbeat = Deadline(after: .zero)
    /// Until when the stream counts as steady.
    private var steadyUntil = Deadline(after: .zero)

    private static let heartbeatInterval = Duration.milliseconds(50)
    /// Waking three threads for each message would cost more than reading it. So a steady stream is read this often.
    private static let gatheringTime = Duration.milliseconds(1)
    /// How long pushers have to leave, once they are asked to.
    private static let leavingTime = Duration.seconds(1)

    /// A subscription is set up and, unless it binds, connected.
    init(_ guarded: GuardedSocket, orders: InputChannel.Orders, channel: InputChannel, log: Log) throws(ZeroMQError) {
        self.guarded = guarded
        self.channel = channel
        self.orders = orders
        socket = guarded.socket
        decoder = MessageDecoder(orders.subscription)
        for topic in orders.subscription?.topics ?? [] { try socket.set(.subscribe, bytes: topic) }
        guard let connection = orders.subscription?.connection, !connection.binds else {
            link = nil
            return
        }
        try socket.set(.maxMessageSize, Limit.frameBytes + (connection.serverKey == nil ? 0 : 33))
        if let key = connection.serverKey { try socket.encrypt(to: key, as: connection.secretKey ?? .newSecret()) }
        link = try PublisherLink(socket: socket, endpoint: connection.endpoint.text, log: log)
    }

    /// Hands the reader to its thread, where its socket is closed too, since that can wait for a name to be looked up.
    static func start(_ reader: consuming InputReader) {
        let channel = reader.channel
        let handOver = Mailbox<InputReader>(doorbell: channel.doorbell)
        handOver.post(reader)
        startThread(named: "input") {
            handOver.takeAll().first?.run()
            channel.noteEnd()
        }
    }

    private func run() {
        var poller = Poller()
        poller.add(descriptor: channel.doorbell.descriptor)
        let socketItem = poller.add(socket)
        if let zap = guarded.zap { poller.add(zap.socket) }
        let monitorItem = link.map { poller.add($0.monitor.socket) }
        while true {
            channel.doorbell.reset()
            if let new = channel.takeOrders() { follow(new) }
            if case .atOnce = orders.ending { return }
            guarded.zap?.answerAll(by: orders.access)
            if orders.ending == nil, link?.watch(emptySocket: read) == true {
                let fault = Fault(
                    .tooLarge,
                    "The publisher sent a frame of more than \(Limit.frameBytes) bytes, which ends its connection.")
                channel.post(
                    [Input(command: .failure(fault), credential: .anonymous, origin: nil)], bytes: 0, messages: 1,
                    missed: 0)
            }
            let mayEnd = mayEnd
            let isEmpty = read()
            if mayEnd, isEmpty { return }
            channel.note(isConnected: link?.isConnected ?? guarded.peers.hasGreetedPeer)
            keepPausedPeersAlive()
            poller.setListening(isEmpty, to: socketItem)
            if let monitorItem { poller.setListening(orders.ending == nil, to: monitorItem) }
            let isWatchful = orders.ending != nil || guarded.peers.needsRound
            if isEmpty || !channel.hasRoom { poller.wait(isWatchful ? Self.heartbeatInterval / 5 : .milliseconds(250)) }
        }
    }

    private var isPull: Bool { orders.subscription?.connection.kind != .sub }

    /// Whether it has been told to end, and nothing more is on its way to the socket.
    private var mayEnd: Bool {
        guard case .whenEmpty(let moment) = orders.ending, moment.hasPassed else { return false }
        if isPull, guarded.peers.hasGreetedPeer { return moment.moved(by: Self.leavingTime).hasPassed }
        return isPull || !guarded.peers.needsRound
    }

    private func follow(_ new: InputChannel.Orders) {
        if orders.ending == nil, new.ending != nil, isPull { guarded.peers.askPeersToLeave() }
        let (before, after) = (orders.subscription?.topics ?? [], new.subscription?.topics ?? [])
        for topic in after.subtracting(before) { try? socket.set(.subscribe, bytes: topic) }
        for topic in before.subtracting(after) { try? socket.set(.unsubscribe, bytes: topic) }
        if new.subscription?.mapping != orders.subscription?.mapping { decoder = MessageDecoder(new.subscription) }
        orders = new
    }

    private func keepPausedPeersAlive() {
        guard guarded.peers.needsRound, nextHeartbeat.hasPassed else { return }
        nextHeartbeat = Deadline(after: Self.heartbeatInterval)
        guarded.peers.answerHeartbeats()
    }

    /// Passes on one batch, if there is room. Returns whether the socket is empty.
    private func read() -> Bool {
        guard channel.hasRoom else { return false }
        let (time, uptime) = (SystemClock.time, SystemClock.uptime)
        var inputs: [Input] = []
        var messages = 0
        var bytes = 0
        // Bytes that make no command take their time too.
        var bytesRead = 0
        var isEmpty = false
        while max(bytes, bytesRead) < InputChannel.capacity / 4, !isEmpty {
            let before = inputs.count
            guard let size = readMessage(at: time, into: &inputs) else {
                isEmpty = true
                continue
            }
            messages += 1
            bytesRead += size
            for index in before..<inputs.count {
                inputs[index].arrival = uptime
                bytes += inputs[index].cost
            }
        }
        if isEmpty { guarded.peers.beginRound() }
        guard messages > 0 else { return true }
        link?.noteMessage()
        channel.post(inputs, bytes: bytes, messages: messages, missed: decoder.takeMissed())
        if isEmpty, !steadyUntil.hasPassed, !guarded.peers.needsRound { SystemClock.sleep(Self.gatheringTime) }
        steadyUntil = Deadline(after: Self.gatheringTime / 2)
        return isEmpty
    }

    /// Returns the message's size, or `nil` if there is none.
    private func readMessage(at time: Timestamp, into inputs: inout [Input]) -> Int? {
        guard socket.receiveFrame() else { return nil }
        var frames = [socket.frame]
        var count = 1
        var cost = FrameCounter.cost(ofFrame: frames[0].count)
        while socket.hasMore, socket.receiveFrame() {
            count += 1
            cost += FrameCounter.cost(ofFrame: socket.frameSize)
            if count <= Limit.envelopeFrames + 1 { frames.append(socket.frame) }
        }
        if guarded.isEncrypted || orders.subscription?.connection.serverKey != nil {
            guarded.peers.didTakeMessage(from: socket.sourceDescriptor, cost: cost)
        }
        do throws(Fault) {
            guard count == frames.count else {
                throw Fault(.tooLarge, "The message has more than \(Limit.envelopeFrames) frames besides its body.")
            }
            decoder.decode(frames, from: try credential(), at: time, into: &inputs)
        } catch {
            inputs.append(Input(command: .failure(error), credential: .anonymous, origin: nil))
        }
        return cost + Input.overhead
    }

    /// Where we connect, the configuration vouches for the peer. Where we bind, the ZAP handler has.
    private func credential() throws(Fault) -> Credential {
        let named = orders.subscription?.client.map { Bytes($0) }
        guard link == nil else { return named.map(Credential.client) ?? .anonymous }
        let credential = socket.lendUserID(to: Credential.init)
        if let named, orders.access.client(for: credential)?.name != named {
            throw Fault(.forbidden, "Only the client \(named) may publish here.")
        }
        return credential
    }
}
