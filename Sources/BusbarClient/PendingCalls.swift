import BusbarJSON

/// A client's unanswered calls: when each is sent, and sent again, so that an entity's keep their order.
struct PendingCalls {
    /// By serial number, which is the order of submitting.
    private var calls: [Int: PendingCall] = [:]
    private var lines: [Bytes: EntityLine] = [:]
    /// The entities on which a series has failed in a way that may yet succeed.
    private var stalled: Set<Bytes> = []
    /// The lines that may be able to send more.
    private var moved: Set<Bytes> = []
    private var serial = 0

    var isEmpty: Bool { calls.isEmpty }

    /// A bus command goes by itself, unless it is one of a series.
    private static func line(of call: Call) -> Bytes? {
        call.request.isBusCommand && call.turnTimeout == nil ? nil : call.request.entity
    }

    mutating func add(_ call: Call, over connection: Connection?) {
        serial += 1
        calls[serial] = PendingCall(call)
        guard let entity = Self.line(of: call) else { return send(serial, over: connection) }
        lines[entity, default: EntityLine()].append(serial)
        advance(entity, over: connection)
    }

    /// Sends all that can go on a new connection, or one that has turned out to keep order. Ids make repeats harmless.
    mutating func sendAll(over connection: Connection) {
        for (serial, entry) in calls.sorted(by: { $0.key < $1.key }) where !entry.isOut {
            guard let entity = Self.line(of: entry.call) else {
                send(serial, over: connection)
                continue
            }
            advance(entity, over: connection, endingPause: true)
        }
    }

    /// Sends what the latest answers have made way for.
    mutating func sendMore(over connection: Connection?) {
        for entity in exchange(&moved, with: []) { advance(entity, over: connection) }
    }

    mutating func loseConnection() {
        for serial in calls.keys { calls[serial]?.loseConnection() }
        for entity in lines.keys { lines[entity]?.loseConnection() }
    }

    mutating func finish(_ serial: Int, with outcome: Result<Reply, any Error>) {
        guard let call = calls.removeValue(forKey: serial)?.call else { return }
        call.finish(outcome)
        guard let entity = Self.line(of: call) else { return }
        if call.turnTimeout != nil, case .failure(let error as BusError) = outcome, error.isRetryable {
            stalled.insert(entity)
        }
        lines[entity]?.remove(serial)
        moved.insert(entity)
    }

    mutating func failAll(_ code: BusError.Code, _ message: String) {
        for (serial, entry) in calls.sorted(by: { $0.key < $1.key }) {
            finish(serial, with: .failure(BusError(code, message, id: entry.call.id)))
        }
    }

    /// Takes an error reply. Returns the call if it now pauses before another attempt.
    mutating func receive(_ error: BusError, for serial: Int) -> PendingCall? {
        guard var entry = calls[serial] else { return nil }
        let isSetBack = entry.takeBack(after: error)
        guard isSetBack || error.isRetryable else {
            finish(serial, with: .failure(entry.explain(error)))
            return nil
        }
        if !isSetBack { entry.retryLater(after: error) }
        calls[serial] = entry
        if let entity = Self.line(of: entry.call) {
            lines[entity]?.takeBack(serial)
            moved.insert(entity)
        }
        return isSetBack ? nil : entry
    }

    /// Gives up on the calls whose time is over, and sends again those whose pause is.
    mutating func review(over connection: Connection?, silence: (PendingCall) -> BusError) {
        let due = calls.filter { $1.isDueAgain || $1.isOverdue || $1.call.isFinished }
        for (serial, entry) in due.sorted(by: { $0.key < $1.key }) {
            if entry.isOverdue || entry.call.isFinished {
                finish(serial, with: .failure(entry.conclusiveError ?? silence(entry)))
            } else if let entity = Self.line(of: entry.call) {
                moved.insert(entity)
            } else {
                send(serial, over: connection)
            }
        }
        sendMore(over: connection)
    }

    private mutating func advance(_ entity: Bytes, over connection: Connection?, endingPause: Bool = false) {
        guard var line = lines.removeValue(forKey: entity) else { return }
        defer { if !line.isEmpty { lines[entity] = line } }
        while stalled.contains(entity), line.out.isEmpty, let next = line.next,
            let entry = calls.removeValue(forKey: next)
        {
            line.remove(next)
            entry.call.finish(.failure(entry.stalledError))
        }
        if let oldest = line.oldest { calls[oldest]?.takeTurn() }
        guard let connection, connection.isEstablished, !stalled.contains(entity) else { return }
        while let next = line.next, let entry = calls[next], endingPause || !entry.isPausing {
            let earlier = line.out.last.flatMap { calls[$0]?.call.request }
            if let earlier {
                guard earlier.isChainable, entry.call.request.isChainable, earlier.id != entry.call.id else { return }
                guard connection.keepsOrder else { return connection.askAboutOrder() }
            }
            guard let body = calls[next]?.beginAttempt(after: earlier?.id) else { return }
            connection.send(body, tag: Bytes(String(next)))
            line.didSendNext()
        }
    }

    /// Nothing is sent before there is a connection. It would wait in ZeroMQ's queue, and then arrive with more time
    /// left than it has.
    private mutating func send(_ serial: Int, over connection: Connection?) {
        guard let connection, connection.isEstablished, let body = calls[serial]?.beginAttempt() else { return }
        connection.send(body, tag: Bytes(String(serial)))
    }
}
