import Glibc

/// Starts a program with its output appended to a file. `environment` adds to this process's.
package func spawn(_ program: String, _ arguments: [String], environment: [String] = [], log: String)
    throws(SystemError) -> pid_t
{
    var actions = posix_spawn_file_actions_t()
    posix_spawn_file_actions_init(&actions)
    defer { posix_spawn_file_actions_destroy(&actions) }
    posix_spawn_file_actions_addopen(&actions, 1, log, O_WRONLY | O_CREAT | O_APPEND, 0o600)
    posix_spawn_file_actions_adddup2(&actions, 1, 2)
    let words = arguments.map { strdup($0) }
    let added = environment.map { strdup($0) }
    defer { for word in words + added { free(word) } }
    let inherited = sequence(first: environ) { $0 + 1 }.lazy.map(\.pointee).prefix { $0 != nil }
    var process: pid_t = 0
    let code = posix_spawn(&process, program, &actions, nil, words + [nil], added + inherited + [nil])
    guard code == 0 else { throw SystemError("start \(program)", code: code) }
    return process
}
