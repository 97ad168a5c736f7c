// The stored format, version 1, as docs/stored-format.md lists it. A change here costs every user a migration.
import { describe, expect, it } from "@effect/vitest"
import { Effect, Schema } from "effect"
import { Broker, Consumer, Permanent, Publisher, Requeue, Topology, Transient, WorkQueue } from "effect-rabbitmq"
import { readFileSync } from "node:fs"
import { grid } from "../src/internal/format/delays.ts"
import { Header, reserved } from "../src/internal/format/headers.ts"
import { ITEM_TYPE_HEADER, VERSION_HEADER } from "../src/internal/packing/format.ts"
import { TRACEPARENT } from "../src/internal/telemetry/tracing.ts"
import { eventually, projectRoot } from "./support/index.ts"
import { onBroker, onVhost } from "./support/scene.ts"

const define = (options) => WorkQueue.make("Q", { schema: Schema.String, ...options })

const quorum = { "x-queue-type": "quorum", "x-delivery-limit": 2147483647 }
const classic = { "x-queue-type": "classic" }
const atLeastOnce = { "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish" }
const to = (exchange, key) => ({ "x-dead-letter-exchange": exchange, "x-dead-letter-routing-key": key })

const standard = (base, safety) => ({
  Q: { ...base, ...safety, ...to("Q_routes", "Q_dlq") },
  Q_retry_10s: { ...base, ...safety, ...to("Q_routes", "Q"), "x-message-ttl": 10_000 },
  Q_retry_1m: { ...base, ...safety, ...to("Q_routes", "Q"), "x-message-ttl": 60_000 },
  Q_retry_10m: { ...base, ...safety, ...to("Q_routes", "Q"), "x-message-ttl": 600_000 },
  Q_dlq: base
})

const golden = [
  ["quorum", {}, standard(quorum, atLeastOnce), () => "Q_routes"],
  ["classic", { type: "classic" }, standard(classic, {}), () => "Q_routes"],
  [
    "policy",
    { deadLetter: "policy", retry: { delays: [] }, singleActiveConsumer: true },
    { Q: { ...quorum, "x-overflow": "reject-publish", "x-single-active-consumer": true } },
    () => "Q_routes"
  ],
  [
    "indexed",
    { layout: "indexed", exchange: "E", retry: { delays: [500, 500] } },
    {
      Q: to("E_dlx", "Q_dlq"),
      Q_retry_0: { ...to("E", "Q"), "x-message-ttl": 500 },
      Q_retry_1: { ...to("E", "Q"), "x-message-ttl": 500 },
      Q_dlq: {}
    },
    (queue) => (queue === "Q_dlq" ? "E_dlx" : "E")
  ]
]

const argumentsByName = (queues) => Object.fromEntries(queues.map((queue) => [queue.name, queue.arguments]))
const names = (topology) => topology.queues.map(({ name }) => name)

describe.concurrent.each(golden)("the %s layout", (_, options, queues, exchangeOf) => {
  it("has these exchanges, queues and bindings", () => {
    const topology = Topology.of(define(options))
    const exchanges = [...new Set(Object.keys(queues).map(exchangeOf))]
    expect(topology.exchanges).toEqual(
      exchanges.map((name) => ({ name, type: "direct", durable: true, arguments: {} }))
    )
    expect(argumentsByName(topology.queues)).toEqual(queues)
    expect(topology.bindings).toEqual(
      Object.keys(queues).map((queue) => ({ exchange: exchangeOf(queue), queue, routingKey: queue, arguments: {} }))
    )
  })

  it.live(
    "is what the broker stores",
    onBroker(function* ({ vhost }) {
      yield* Topology.declare(define(options))
      const stored = yield* vhost.queues
      // RabbitMQ 4 adds the vhost's default type to a queue that names none.
      const typed = (list) => list.map(({ name, arguments: table }) => ({ name, arguments: { ...classic, ...table } }))
      const expected = Object.entries(queues).map(([name, table]) => ({ name, arguments: table }))
      expect(argumentsByName(typed(stored))).toEqual(argumentsByName(typed(expected)))
      expect(stored.every((queue) => queue.durable)).toBe(true)
    })
  )
})

describe("the names of retry queues", () => {
  it("give each delay once, in the largest unit that divides it", () => {
    const delays = [0, 500, "90 seconds", "60 seconds", "1 minute", "2 hours", "1 day"]
    expect(names(Topology.of(define({ retry: { delays } }))).slice(1, -1)).toEqual(
      ["0ms", "500ms", "90s", "1m", "2h", "24h"].map((label) => `Q_retry_${label}`)
    )
  })

  it("give five even steps for a jittered delay", () => {
    expect(names(Topology.of(define({ retry: { delays: ["10 seconds"], jitter: 0.2 } }))).slice(1, -1)).toEqual(
      ["10s", "9500ms", "9s", "8500ms", "8s"].map((label) => `Q_retry_${label}`)
    )
  })

  it("give the next step of the grid for a run-time delay", () => {
    const topology = Topology.withDelays(define({ retry: { delays: [] } }), [1, "11 seconds", "12 seconds", "30 days"])
    expect(names(topology)).toEqual(["Q", "Q_dlq", "Q_retry_500ms", "Q_retry_12s", "Q_retry_720h"])
  })

  it("and the DLQ are all that an external queue declares", () => {
    const external = WorkQueue.external("Q", { schema: Schema.String, retry: { delays: [1000] } })
    expect(names(Topology.of(external))).toEqual(["Q_retry_1s", "Q_dlq"])
  })
})

describe.concurrent("the headers", () => {
  const origin = { "x-original-exchange": "Q_routes", "x-original-routing-key": "Q", "x-original-user-id": "guest" }
  const death = { "x-dead-queue": "Q", "x-dead-reason": "permanent", "x-dead-at": expect.any(Number) }
  const retry = { delays: ["1 hour"] }
  const permanent = new Permanent({ cause: new RangeError("too wide") })

  it.live.each([
    ["a quorum retry", { retry }, new Transient(), "Q_retry_1h", { "x-retry-count": 1 }],
    ["a classic retry", { retry, type: "classic" }, new Transient(), "Q_retry_1h", { "x-retry-count": 1 }],
    ["a retry after requeues", { retry }, new Requeue(), "Q_retry_1h", { "x-retry-count": 1, "x-requeue-count": 3 }],
    ["a classic dead letter", { type: "classic" }, permanent, "Q_dlq", death],
    [
      "an annotated dead letter",
      { deadLetter: "annotated", retry: { delays: [1] } },
      new Transient({ cause: permanent.cause }),
      "Q_dlq",
      {
        ...death,
        "x-retry-count": 1,
        "x-dead-reason": "exhausted",
        "x-dead-attempts": 2,
        "x-dead-error-tag": "RangeError",
        "x-dead-error-message": "too wide",
        "x-first-failed-at": expect.any(Number)
      }
    ]
  ])("of %s are these", ([, options, failure, place, expected]) =>
    onBroker(function* ({ client, holds }) {
      yield* Topology.declare(define(options))
      yield* client.publishTo("Q_routes", "Q", ['"a"'], { userId: "guest", headers: { own: 1 } })
      yield* Effect.forkScoped(Consumer.run(define(options), () => failure))
      yield* holds({ [place]: 1 })
      const [{ properties }] = yield* client.takeAll(place)
      // A quorum queue adds its own count to what is read with basic.get.
      const { "x-delivery-count": _, ...headers } = properties.headers
      expect(headers).toEqual({ own: 1, ...origin, ...expected })
    })()
  )

  it.live(
    "carry the retry count as an int32 on the wire, having read it as an int8",
    onBroker(function* ({ client, holds, proxy }) {
      const queue = define({ retry: { ...retry, maxRetries: 5 } })
      const written = []
      proxy.intercept(({ bytes, from, type }) => void (from === "client" && type === "header" && written.push(bytes)))
      yield* Topology.declare(queue)
      yield* client.publish("Q", '"a"', { headers: { "x-retry-count": { "!": "int8", value: 2 } } })
      yield* Effect.forkScoped(Consumer.run(queue, () => new Transient()))
      yield* holds({ Q_retry_1h: 1 })
      expect(written[0].toString("latin1")).toContain("x-retry-countI\0\0\0\x03")
    })
  )

  it.live(
    "mark a message that has come back unsettled three times as a crash suspect",
    onBroker(function* ({ client }) {
      const seen = []
      yield* Publisher.publish(define(), "a")
      for (let round = 0; round < 3; round++) yield* eventually(client.withChannel((channel) => channel.get("Q")))
      yield* Effect.forkScoped(Consumer.run(define(), (_, { headers }) => Effect.sync(() => seen.push(headers))))
      yield* eventually(() => seen.length)
      expect(seen[0]["x-crash-suspect"]).toMatch(/^\d{4}-\d\d-\d\dT[\d:.]{12}Z$/)
    })
  )

  it.live(
    "of a pack are these",
    onBroker(function* ({ client }) {
      yield* Publisher.publishAll(define({ packing: true }), ["a", "b"])
      const [{ properties }] = yield* client.takeAll("Q")
      const { "x-delivery-count": _, ...headers } = properties.headers
      expect(properties.contentType).toBe("application/vnd.effect-rabbitmq.pack")
      expect(headers).toEqual({ "x-pack-version": 1, "x-pack-content-type": "application/json" })
    })
  )
})

describe("the page on the stored format", () => {
  const page = readFileSync(`${projectRoot}docs/stored-format.md`, "utf8")
  const rows = page.split("\n").map((line) => line.split("|").map((cell) => cell.trim()))

  it("has a row for each header that the library writes, and for no other", () => {
    const listed = rows.filter(([, , type]) => /^(string|int\d+)$/.test(type)).map(([, name]) => name.slice(1, -1))
    const written = [...Object.values(Header), TRACEPARENT, VERSION_HEADER, ITEM_TYPE_HEADER]
    expect(listed.toSorted()).toEqual(written.toSorted())
  })

  it("names each argument, and each header that a copy drops", () => {
    const all = [...reserved, ...golden.flatMap(([, , queues]) => Object.values(queues).flatMap(Object.keys))]
    expect(all.filter((name) => !page.includes(`\`${name.replace(/(?<=-death-).*/, "*")}\``))).toEqual([])
  })

  it("gives the grid of run-time delays", () => {
    const steps = (label, unit) =>
      rows
        .find(([, first]) => first === label)[2]
        .split(", ")
        .map((step) => step * unit)
    const sixtieths = "seconds, and then minutes"
    expect(page).toContain("| seconds | 0.5 to 4.5, in halves |")
    expect(grid).toEqual([
      ...Array.from({ length: 9 }, (_, index) => 500 * (index + 1)),
      ...steps(sixtieths, 1000),
      ...steps(sixtieths, 60_000),
      ...steps("hours", 3_600_000),
      ...steps("days, named in hours", 86_400_000)
    ])
  })
})

it.live(
  "a user with permissions on ^Q alone can publish, retry and dead-letter",
  onVhost(function* ({ holds, vhost }) {
    const { url } = yield* vhost.addUser({ configure: "^Q", write: "^Q", read: "^Q" })
    const queue = define({ retry: { delays: [10] } })
    const program = Effect.andThen(
      Publisher.publish(queue, "a"),
      Consumer.run(queue, () => new Transient())
    )
    yield* Effect.raceFirst(holds({ Q_dlq: 1 }), Effect.provide(program, Broker.layer({ url })))
  })
)
