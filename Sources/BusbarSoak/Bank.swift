import BusbarJSON

/// The plugin whose totals the checker watches. A transfer takes from one balance, and a follow-up or timer credits
/// another. A third of the credits may give up, and are then refunded.
package enum Bank {
    package static func report(on task: JSON) -> JSON {
        let balance = task["state"]?.int ?? 0
        let data = task["data"] ?? [:]
        var report: JSON = ["task": task["task"] ?? .null]
        switch task["command"] {
        case "bank.transfer":
            report["state"] = JSON(balance - (data["amount"]?.int ?? 0))
            report["send"] = [credit(for: data, of: task["id"] ?? .null)]
        case "bank.credit":
            report["state"] = JSON(balance + (data["amount"]?.int ?? 0))
        default:
            if data["ok"] == false { report["state"] = JSON(balance + (data["context"]?.int ?? 0)) }
        }
        return report
    }

    private static func credit(for transfer: JSON, of id: JSON) -> JSON {
        let amount = transfer["amount"] ?? 0
        var credit: JSON = [
            "command": "bank.credit", "key": transfer["to"] ?? .null, "data": ["amount": amount],
            "after_ms": transfer["after_ms"] ?? 0, "meta": ["transfer": id],
        ]
        guard (amount.int ?? 0) % 3 == 0 else { return credit }
        credit["attempts"] = 2
        credit["expires_ms"] = 300
        credit["then"] = "bank.refund"
        credit["context"] = amount
        return credit
    }
}
