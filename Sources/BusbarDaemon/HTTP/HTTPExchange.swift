import BusbarEngine
import BusbarJSON
import BusbarProtocol
import BusbarSystem
import CBusbarHTTP

/// One request and its response, on the HTTP thread. While it waits for the daemon its connection is suspended, and
/// costs nothing but memory.
final class HTTPExchange {
    let request: HTTPRequest
    let serial: Int
    let socket: Int32
    /// Headers for whatever response it gets.
    var headers: [(name: String, value: String)] = []
    /// Set while it feeds a stream: whose that is, and what that client could read at first.
    var reader: (credential: Credential, client: Client)?
    /// Its place among the exchanges of its kind, if those are limited.
    var seat: Quota.Seat?
    /// The answer that is on its way out, and the uptime at which it came.
    private(set) var unread: (answer: HTTPAnswer, since: Int64)?

    private unowned let server: HTTPServer
    private let connection: OpaquePointer
    private var isSuspended = false
    /// Set until the whole request has come.
    private var bodyDeadline: Deadline? = Deadline(after: .seconds(60))
    private var timeout: (deadline: Deadline, response: HTTPResponse)?
    private var body = Buffer(capacity: 16)
    private var bodyFault: Fault?
    private var onBody: ((Result<Bytes, Fault>) -> Void)?
    private var onAnswer: ((Bytes) -> Void)?
    private var response: (head: HTTPResponse, isStream: Bool)?
    /// What is left to send of a stream, and what to call when that is gone.
    private var events = Bytes()
    private var onDrained: (() -> Void)?
    private var hasEnded = false

    init(_ request: HTTPRequest, on connection: OpaquePointer, serial: Int, server: HTTPServer) {
        self.request = request
        self.connection = connection
        self.serial = serial
        self.server = server
        socket = busbar_http_socket(connection)
    }

    // MARK: For the routes

    func readBody(then action: @escaping (Result<Bytes, Fault>) -> Void) {
        let length = request.header("Content-Length").flatMap { Int($0.string) } ?? 0
        if length > Limit.frameBytes { action(.failure(Self.tooLarge)) } else { onBody = action }
    }

    /// Has it get that response, unless the daemon's thread answers within that time.
    func respond(after patience: Duration, with response: HTTPResponse) {
        timeout = (Deadline(after: patience), response)
    }

    func ask(_ question: HTTPQuery.Question, as credential: Credential, then action: @escaping (Bytes) -> Void) {
        onAnswer = action
        server.send(HTTPQuery(question, as: credential, exchange: serial, socket: socket, channel: server.channel))
    }

    func respond(_ head: HTTPResponse) {
        response = (head, false)
        resume()
    }

    /// Responds with a body that `write` supplies.
    func beginStream(_ head: HTTPResponse) {
        response = (head, true)
        resume()
    }

    /// Sends a part of the stream. Without `next`, it is the last.
    func write(_ part: Bytes, then next: (() -> Void)?) {
        events = part
        onDrained = next
        hasEnded = next == nil
        resume()
    }

    // MARK: For the server

    func receive(_ answer: HTTPAnswer) {
        guard let action = onAnswer.take() else { return }
        unread = (answer, SystemClock.uptime)
        action(answer.text)
    }

    func checkDeadlines() {
        if bodyDeadline?.hasPassed == true { return cutOff() }
        if let timeout, timeout.deadline.hasPassed, onAnswer.take() != nil { respond(timeout.response) }
    }

    /// Ends a stream that has nothing left to send, and breaks the connection of anything else.
    func cutOff() {
        if !isSuspended || response?.isStream != true { breakConnection(socket) }
        if response == nil { response = (HTTPResponse(status: 503, body: Bytes()), false) }
        letGo()
        hasEnded = true
        resume()
    }

    private func letGo() {
        dropBody()
        (onBody, onAnswer, onDrained, unread, bodyDeadline, events) = (nil, nil, nil, nil, nil, Bytes())
    }

    // MARK: For libmicrohttpd

    /// Called with the headers alone. An answer now closes the connection, so most wait until the body has passed.
    func answerEarly() -> MHD_Result {
        guard response?.isStream == false, request.header("Expect") != nil else { return .YES }
        return queueResponse()
    }

    func take(_ part: UnsafeRawBufferPointer) {
        guard onBody != nil, bodyFault == nil else { return }
        if body.count + part.count > Limit.frameBytes {
            bodyFault = Self.tooLarge
        } else if server.reserve(arriving: part.count) {
            return body.append(contentsOf: part)
        } else {
            bodyFault = Fault(.busy, "Too many large bodies are arriving.")
        }
        dropBody()
    }

    /// Called when the whole request has come, and again after each suspension.
    func proceed() -> MHD_Result {
        bodyDeadline = nil
        if let action = onBody.take() {
            let whole = body.bytes()
            dropBody()
            action(bodyFault.map(Result.failure) ?? .success(whole))
        }
        guard response == nil else { return queueResponse() }
        suspend()
        return .YES
    }

    /// Called when the response has been sent, or the connection has broken.
    func complete() {
        letGo()
        seat = nil
        server.remove(self)
    }

    private func queueResponse() -> MHD_Result {
        guard let (head, isStream) = response else { return .NO }
        let handle =
            isStream
            ? busbar_http_stream(
                { exchange, _, buffer, room in
                    Unmanaged<HTTPExchange>.fromOpaque(exchange!).takeUnretainedValue().fill(
                        UnsafeMutableRawBufferPointer(start: buffer, count: room))
                }, Unmanaged.passUnretained(self).toOpaque())
            : head.body.withUnsafeBytes {
                MHD_create_response_from_buffer(
                    $0.count, UnsafeMutableRawPointer(mutating: $0.baseAddress), .RESPMEM_MUST_COPY)
            }
        defer { MHD_destroy_response(handle) }
        response?.head.body = Bytes()
        MHD_add_response_header(handle, "Content-Type", head.type)
        for (name, value) in head.headers { MHD_add_response_header(handle, name, value) }
        for (name, value) in headers { MHD_add_response_header(handle, name, value) }
        return MHD_queue_response(connection, head.status, handle)
    }

    private func fill(_ buffer: UnsafeMutableRawBufferPointer) -> Int {
        guard !events.isEmpty else {
            guard !hasEnded else { return busbar_http_end_of_stream }
            suspend()
            return 0
        }
        let count = min(events.count, buffer.count)
        events.slice(0..<count).withUnsafeBytes { buffer.copyMemory(from: $0) }
        events = count < events.count ? events.slice(from: count) : Bytes()
        if events.isEmpty {
            unread = nil
            onDrained.take()?()
        }
        return count
    }

    private func suspend() {
        isSuspended = true
        MHD_suspend_connection(connection)
    }

    private func resume() {
        if exchange(&isSuspended, with: false) { MHD_resume_connection(connection) }
    }

    private func dropBody() {
        guard !body.isEmpty else { return }
        _ = server.reserve(arriving: -body.count)
        body = Buffer(capacity: 16)
    }

    private static var tooLarge: Fault {
        Fault(.tooLarge, "The body is past the limit of \(Limit.bodyBytes) bytes, or \(Limit.frameBytes) with states.")
    }
}
