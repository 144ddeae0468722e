import Glibc

/// A system call failed.
package struct SystemError: Error, CustomStringConvertible {
    package let code: Int32
    package let description: String

    /// `action` completes "Cannot …", such as "open /etc/busbar.toml".
    package init(_ action: String, code: Int32 = errno) {
        self.code = code
        description = "Cannot \(action): \(String(cString: strerror(code)))."
    }
}

/// Makes a system call that returns -1 on failure, again if a signal interrupts it.
@discardableResult
package func system<Result: SignedInteger>(_ action: @autoclosure () -> String, _ call: () -> Result)
    throws(SystemError)
    -> Result
{
    while true {
        let result = call()
        let code = errno
        if result != -1 { return result }
        if code != EINTR { throw SystemError(action(), code: code) }
    }
}

/// The value of an environment variable, unless it is unset or empty.
package func environmentVariable(_ name: String) -> String? {
    getenv(name).map { String(cString: $0) }.flatMap { $0.isEmpty ? nil : $0 }
}
