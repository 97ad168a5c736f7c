import { describe, expect, it } from "@effect/vitest"
import { Redacted, Schema } from "effect"
import { formatUrl, parseHosts, parseUrls } from "../../../src/internal/connection/address.ts"
import { everyPrintOf } from "../../support/environment.ts"

const seeded = { arbitrary: { seed: 1, runs: 300 } }

const parse = (urls) =>
  parseUrls("url", urls).map((address) => ({
    ...address,
    password: address.password && Redacted.value(address.password)
  }))

const awkward = Schema.Array(Schema.Literals([..."a9 :/?#@%,;+&=.[]\"'\\\né😀", "..", "%2F", "amqp://"])).check(
  Schema.isMaxLength(12)
)

const parts = Schema.Struct({
  secure: Schema.Boolean,
  host: Schema.Literals(["localhost", "rabbit-1.prod.svc", "my_broker", "10.0.0.1", "::1"]),
  port: Schema.UndefinedOr(Schema.Int.check(Schema.isBetween({ minimum: 1, maximum: 65_535 }))),
  heartbeatSeconds: Schema.UndefinedOr(Schema.Literals([0, 30])),
  username: awkward,
  password: Schema.UndefinedOr(awkward),
  vhost: awkward
})

const addressOf = ({ password, username, vhost, ...rest }) => ({
  ...rest,
  username: username.join("") || undefined,
  password: password?.join(""),
  vhost: vhost.join("") || undefined
})

const urlOf = ({ password, ...rest }) =>
  Redacted.value(formatUrl({ ...rest, password: password === undefined ? undefined : Redacted.make(password) }))

describe("parseUrls", () => {
  it.each([
    ["amqp://rabbit", { secure: false, host: "rabbit", port: undefined, vhost: undefined, username: undefined }],
    ["AMQPS://u:p@rabbit:5671/", { secure: true, port: 5671, vhost: undefined, username: "u", password: "p" }],
    ["amqp://rabbit/%2f", { vhost: "/" }],
    ["amqp://rabbit//", { vhost: "/" }],
    ["amqp://rabbit/..", { vhost: ".." }],
    ["amqp://u:p@ss:w+rd@rabbit", { host: "rabbit", password: "p@ss:w+rd" }],
    ["amqp://u:a,b;c@rabbit", { host: "rabbit", password: "a,b;c" }],
    ["amqp://u:p%C3%A4ss@rabbit", { password: "päss" }],
    [" amqp://[::1]:5673?heartbeat=30&locale=en_US\r\n", { host: "::1", port: 5673, heartbeatSeconds: 30 }]
  ])("reads %j", (url, expected) => expect(parse(url)).toMatchObject([expected]))

  it.prop(
    "reads back any list of encoded URLs",
    [Schema.NonEmptyArray(parts), Schema.Literals([",", ", ", ";", " ", "\r\n"])],
    ([list, separator]) => {
      const addresses = list.map(addressOf)
      expect(parse(addresses.map(urlOf).join(separator))).toEqual(addresses)
    },
    seeded
  )

  it.prop(
    "takes a password that was not encoded as a password, or refuses it unquoted",
    [awkward, awkward],
    ([before, after]) => {
      let printed
      try {
        printed = JSON.stringify(parseUrls("url", `amqp://app:${before.join("")}hunter2${after.join("")}@rabbit/prod`))
        expect(printed).toContain('"host":"rabbit"')
      } catch (error) {
        expect(error._tag).toBe("InvalidOption")
        printed = everyPrintOf(error)
      }
      expect(printed).not.toContain("hunter2")
    },
    seeded
  )

  it.each([
    ["", "it is empty"],
    ["rabbit:5672", "must start with amqp://"],
    ["https://u:p@rabbit", "must start with amqp://"],
    ["amqp://", "host or port"],
    ["amqp://rabbit:0", "host or port"],
    ["amqp://rabbit:65536", "host or port"],
    ["amqp://one:5672,two:5672", "Give each host a whole URL"],
    ["amqp://u:first@one,u:second@two", "Give each host a whole URL"],
    ["amqp://u:12/34@rabbit", "Percent-encode"],
    ["amqp://u:100%@rabbit", "percent-escape"],
    ["amqp://rabbit/team#2", "Percent-encode"],
    ["amqp://rabbit/prod\rNEXT=line", "control character"],
    [`amqp://rabbit/${"v".repeat(256)}`, "255 bytes"],
    ["amqp://rabbit?heartbeat=soon", "whole seconds"]
  ])("refuses %j", (url, problem) => expect(() => parse(url)).toThrow(problem))
})

describe("parseHosts", () => {
  it("reads names and addresses, each with or without a port", () =>
    expect(parseHosts("host", ["one, two:5673", "::1", "[fe80::1]:5674"])).toEqual([
      { host: "one", port: undefined },
      { host: "two", port: 5673 },
      { host: "::1", port: undefined },
      { host: "fe80::1", port: 5674 }
    ]))

  it.each(["", "amqp://rabbit", "u:p@rabbit", "rabbit/prod", "one,two:port", "[rabbit]"])("refuses %j", (text) =>
    expect(() => parseHosts("host", text)).toThrow("Invalid host")
  )
})
