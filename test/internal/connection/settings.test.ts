import { describe, expect, it } from "@effect/vitest"
import { Duration, Effect, Redacted, Schedule } from "effect"
import { Broker } from "effect-rabbitmq"
import { settingsOf } from "../../../src/internal/connection/settings.ts"
import { everyPrintOf } from "../../support/environment.ts"

const pem = "-----BEGIN PRIVATE KEY-----\nhunter2"

describe("a Broker's settings", () => {
  it("default to guest on localhost", () =>
    expect(settingsOf({}).endpoints).toMatchObject([
      { host: "localhost", port: 5672, vhost: "/", username: "guest", tls: undefined, heartbeatSeconds: 10 }
    ]))

  it("let fields override each URL", () => {
    const { endpoints } = settingsOf({ url: ["amqp://a:b@one:1/x", "amqps://two"], port: 2, password: "c", vhost: "y" })
    expect(endpoints.map((each) => [each.port, each.username, Redacted.value(each.password), each.vhost])).toEqual([
      [2, "a", "c", "y"],
      [2, "guest", "c", "y"]
    ])
  })

  it("give each host its own port, else the option, else the default for TLS", () => {
    expect(settingsOf({ host: "one:1,two", port: 2 }).endpoints).toMatchObject([{ port: 1 }, { port: 2 }])
    expect(settingsOf({ host: "one", tls: true }).endpoints).toMatchObject([{ port: 5671 }])
  })

  it("print no password, key or passphrase", () =>
    expect(
      everyPrintOf(settingsOf({ url: "amqps://app:hunter2@one", tls: { key: pem, passphrase: "hunter2" } }))
    ).not.toContain("hunter2"))

  it.each([
    ["host", { url: "amqp://one", host: "two" }],
    ["port", { port: 0 }],
    ["heartbeat", { heartbeat: "soon" }],
    ["heartbeat", { heartbeat: 30 }],
    ["url", { url: new URL("amqp://one") }],
    ["password", { password: 1234 }],
    ["reconnect", { reconnect: { maxAttempts: 3 } }],
    ["credentials", { credentials: { username: "a", password: "b" } }],
    ["auth", { tls: true, auth: "certificate" }],
    ["tls.ca", { tls: { ca: "/etc/ssl/ca.pem" } }],
    ["tls.key", { tls: { key: Redacted.make("client.key") } }]
  ])("refuse an impossible %s by name", (field, options) =>
    expect(() => settingsOf(options)).toThrow(`Invalid ${field}:`)
  )
})

it.effect("Broker.backoff tries at once, doubles to its maximum less jitter, and ends", () =>
  Effect.gen(function* () {
    const step = yield* Schedule.toStep(Broker.backoff({ initialDelay: 1000, maxDelay: 3000, maxAttempts: 5 }))
    for (const full of [0, 1000, 2000, 3000, 3000]) {
      const [, wait] = yield* step(0, undefined)
      expect(Duration.toMillis(wait)).toBeGreaterThanOrEqual(full * 0.8)
      expect(Duration.toMillis(wait)).toBeLessThanOrEqual(full)
    }
    expect((yield* Effect.exit(step(0, undefined)))._tag).toBe("Failure")
  })
)
