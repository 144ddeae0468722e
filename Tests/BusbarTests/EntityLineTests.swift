import Testing

@testable import BusbarClient

struct EntityLineTests {
    private func sendAll(_ line: inout EntityLine) -> [Int] {
        var sent: [Int] = []
        while let serial = line.next {
            line.didSendNext()
            sent.append(serial)
        }
        return sent
    }

    @Test func `after a setback the line drains, and starts over from its oldest with a growing window`() {
        var line = EntityLine()
        for serial in 1...4 { line.append(serial) }
        #expect(sendAll(&line) == [1, 2, 3, 4])
        line.remove(1)
        for serial in [2, 4] { line.takeBack(serial) }
        #expect(sendAll(&line) == [])
        line.takeBack(3)
        #expect(sendAll(&line) == [2])
        line.remove(2)
        #expect(sendAll(&line) == [3, 4])
    }

    @Test func `a lost connection has all sent again in order`() {
        var line = EntityLine()
        for serial in 1...3 { line.append(serial) }
        _ = sendAll(&line)
        line.append(4)
        line.loseConnection()
        #expect(sendAll(&line) == [1, 2, 3, 4])
    }
}
