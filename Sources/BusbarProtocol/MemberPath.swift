/// Where a value stands in a request, such as `data.done[3]`. An element's is spelled out only if an error needs it.
package struct MemberPath: CustomStringConvertible, ExpressibleByStringInterpolation, Sendable {
    private let text: String
    private let index: Int?

    package init(_ text: String, index: Int? = nil) {
        self.text = text
        self.index = index
    }

    package init(stringLiteral text: String) {
        self.init(text)
    }

    package var description: String { index.map { "\(text)[\($0)]" } ?? text }
}
