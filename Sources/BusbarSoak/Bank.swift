import BusbarJSON

/// The plugin whose totals the checker watches. A transfer takes from one balance, and a follow-up or timer credits
/// another.
package enum Bank {
    package static func report(on task: JSON) -> JSON {
        let (balance, amount) = (task["state"]?.int ?? 0, task["data"]?["amount"]?.int ?? 0)
        guard task["command"] == "bank.transfer", let data = task["data"] else {
            return ["task": task["task"] ?? .null, "state": JSON(balance + amount)]
        }
        let credit: JSON = [
            "command": "bank.credit", "key": data["to"] ?? .null, "data": ["amount": JSON(amount)],
            "after_ms": data["after_ms"] ?? 0,
        ]
        return ["task": task["task"] ?? .null, "state": JSON(balance - amount), "send": [credit]]
    }
}
