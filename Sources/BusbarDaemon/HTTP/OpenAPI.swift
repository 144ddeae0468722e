import BusbarJSON
import BusbarProtocol

/// The OpenAPI document of the routes under `/v1/`.
enum OpenAPI {
    /// `description` is the result of `bus.describe`.
    static func document(for description: JSON) -> JSON {
        let busCommands = JSON.array(BusCommand.allCases.map { "bus.\($0.name)" })
        var requests = [("bus", request(named: ["enum": busCommands], summary: "A command of the bus itself."))]
        var schemas: JSON = ["Reply": reply]
        for plugin in description["plugins"]?.array ?? [] {
            let prefix = plugin["name"]?.string ?? ""
            let commands = plugin["commands"]?.array ?? []
            for command in commands {
                let name = "\(prefix).\(command["name"]?.string ?? "")"
                let data = reference(to: name + ".data")
                schemas[name + ".data"] = moved(command["schema"] ?? [:], to: data["$ref"]?.string ?? "")
                requests.append(
                    (name, request(named: ["const": .string(name)], summary: command["summary"] ?? "", data: data)))
            }
            guard commands.isEmpty else { continue }
            let summary: JSON = "A command of \(prefix), whose commands have not been described."
            requests.append((prefix, request(named: ["pattern": "^\(prefix)\\."], summary: summary, data: object)))
        }
        for (name, schema) in requests { schemas[name] = schema }
        schemas["Request"] = ["oneOf": .array(requests.map { reference(to: $0.0) })]
        return [
            "openapi": "3.1.0", "info": ["title": "Busbar", "version": .string(Version.release)],
            "paths": [
                "/v1/commands": ["post": sending], "/v1/changes": ["get": following],
                "/v1/openapi.json": ["get": describing],
            ],
            "security": [["token": []], ["password": []], [:]],
            "components": [
                "schemas": schemas,
                "securitySchemes": [
                    "token": ["type": "http", "scheme": "bearer", "description": "A listed client's token."],
                    "password": ["type": "http", "scheme": "basic", "description": "The password of an open bus."],
                ],
            ],
        ]
    }

    // MARK: Operations

    private static var sending: JSON {
        var responses = errors(ErrorCode.allCases)
        responses["200"] = response("The command has succeeded, and is durable.")
        responses["415"] = response("The body is not application/json.")
        return [
            "operationId": "sendCommand", "summary": "Sends a request, and answers with its reply.",
            "parameters": [
                parameter("Idempotency-Key", in: "header", "The id, under which a repeat takes effect once.")
            ],
            "requestBody": ["required": true, "content": ["application/json": ["schema": reference(to: "Request")]]],
            "responses": responses,
        ]
    }

    private static var following: JSON {
        var responses = errors([.badData, .forbidden, .gone, .busy, .unavailable, .notLeader])
        responses["200"] = [
            "description": "Events with a change as data and STORE:SEQ as id. One named gone is the last.",
            "content": ["text/event-stream": ["schema": text]],
        ]
        return [
            "operationId": "followChanges", "summary": "Streams changes without loss, from the head by default.",
            "parameters": [
                parameter("topic", in: "query", "Prefixes of PLUGIN/KEY/.", schema: ["type": "array", "items": text]),
                parameter("after", in: "query", "A seq, or an event's id."),
                parameter("Last-Event-ID", in: "header", "Like after, which it beats."),
            ],
            "responses": responses,
        ]
    }

    private static var describing: JSON {
        var responses = errors([.forbidden])
        responses["200"] = ["description": "This document.", "content": ["application/json": ["schema": object]]]
        return ["operationId": "describe", "summary": "Describes these routes.", "responses": responses]
    }

    private static func parameter(_ name: JSON, in place: JSON, _ description: JSON, schema: JSON = text) -> JSON {
        ["name": name, "in": place, "description": description, "schema": schema]
    }

    private static func response(_ description: JSON) -> JSON {
        ["description": description, "content": ["application/json": ["schema": reference(to: "Reply")]]]
    }

    private static func errors(_ codes: [ErrorCode]) -> JSON {
        var responses: JSON = ["401": response("There is no token or password, or a wrong one.")]
        for (status, codes) in Dictionary(grouping: codes, by: \.httpStatus).sorted(by: { $0.key < $1.key }) {
            responses[String(status)] = response("The error \(codes.map(\.rawValue).joined(separator: ", ")).")
        }
        return responses
    }

    // MARK: Schemas

    private static var text: JSON { ["type": "string"] }
    private static var object: JSON { ["type": "object"] }
    private static var count: JSON { ["type": "integer", "minimum": 0] }
    private static var flag: JSON { ["type": "boolean"] }

    private static func reference(to name: String) -> JSON { ["$ref": "#/components/schemas/\(name)"] }

    /// Without `data`, it is a bus command's, which needs no key.
    private static func request(named command: JSON, summary: JSON, data: JSON? = nil) -> JSON {
        var command = command
        command["type"] = "string"
        return [
            "type": "object", "description": summary, "required": data == nil ? ["command"] : ["command", "key"],
            "properties": [
                "command": command, "key": text, "data": data ?? object, "id": text, "expect": count,
                "expires": ["type": "string", "format": "date-time"], "expires_ms": count, "age_ms": count,
                "after": text, "wait": ["type": "string", "enum": ["commit", "flow"]],
                "meta": ["type": "object", "additionalProperties": text],
            ],
        ]
    }

    private static var reply: JSON {
        let error: JSON = [
            "type": "object", "required": ["code", "message", "retry"],
            "properties": ["code": text, "message": text, "retry": flag, "reason": text],
        ]
        return [
            "type": "object", "required": ["ok"],
            "properties": [
                "ok": flag, "id": text, "seq": count, "version": count, "state": [:],
                "notices": ["type": "array", "items": object], "result": [:], "duplicate": flag, "flow": object,
                "error": error,
            ],
        ]
    }

    /// A schema that stood alone, with its references to itself leading to its place in the document.
    private static func moved(_ schema: JSON, to place: String) -> JSON {
        if let elements = schema.array { return .array(elements.map { moved($0, to: place) }) }
        guard let members = schema.object else { return schema }
        var copy: JSON = [:]
        for (name, value) in members where value.string == nil || name != "$id" && name != "$schema" {
            if name == "$ref", let target = value.string, target == "#" || target.hasPrefix("#/") {
                copy[name] = .string(place + target.dropFirst())
            } else {
                copy[name] = moved(value, to: place)
            }
        }
        return copy
    }
}
