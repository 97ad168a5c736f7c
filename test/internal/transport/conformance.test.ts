import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import * as Table from "../../../src/internal/format/table.ts"
import { eventually, eventuallyEqual } from "../../support/index.ts"
import { headersOf, textOf, transports } from "../../support/transports.ts"

const quorum = { "x-queue-type": "quorum" }
const toDead = { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead" }
const withHeaders = (headers) => ({ properties: { headers: Table.encode(headers) } })
const arrives = (received, texts) => eventuallyEqual(() => received.map(textOf), texts)

describe.concurrent.each(Object.keys(transports))("the %s transport", (name) => {
  const promise = (title, body) =>
    it.live(title, () =>
      Effect.gen(function* () {
        const client = yield* transports[name]
        const main = yield* client.open
        const queue = (queueName, table = {}) => main.declare({ queues: [{ name: queueName, arguments: table }] })
        const exchange = (exchangeName, type, table = {}) =>
          main.declare({ exchanges: [{ name: exchangeName, type, durable: true, arguments: table }] })
        const bind = (from, to, routingKey = "", table = {}) =>
          Effect.andThen(
            queue(to),
            main.declare({ bindings: [{ exchange: from, queue: to, routingKey, arguments: table }] })
          )
        const fill = (to, texts) => Effect.forEach(texts, (text) => main.publish(to, text))
        const contents = Effect.fnUntraced(function* (of) {
          const count = yield* main.depth(of)
          return (yield* eventually(
            Effect.succeed(yield* main.consume(of)),
            (received) => received.length === count
          )).map(textOf)
        })
        yield* Effect.fnUntraced(body)({ ...client, ...main, queue, exchange, bind, fill, contents })
      })
    )

  promise("carries the body and every property, and shares no bytes", function* (t) {
    const properties = {
      contentType: "text/plain",
      contentEncoding: "identity",
      correlationId: "é",
      replyTo: "back",
      expiration: "60000",
      messageId: "1",
      type: "t",
      userId: "guest",
      appId: "a",
      deliveryMode: 2,
      priority: 3,
      timestamp: 1_700_000_000
    }
    const headers = { big: 2n ** 60n, at: new Date(1000), list: [1, "two", { three: null }] }
    const sent = { body: Buffer.from("hello"), properties: { ...properties, headers: Table.encode(headers) } }
    yield* t.queue("q")
    const received = yield* t.consume("q")
    let confirmation
    t.channel.publish({ exchange: "", routingKey: "q", mandatory: true, ...sent }, (answer) => (confirmation = answer))
    expect([confirmation, received.length]).toEqual([undefined, 0])
    sent.body.fill(0)
    sent.properties.headers.fill(0)
    yield* arrives(received, ["hello"])
    expect(received[0]).toMatchObject({ exchange: "", routingKey: "q", tag: 1, redelivered: false, properties })
    expect(headersOf(received[0])).toEqual(headers)
    received[0].body.fill(0)
    t.settle("requeue", 1)
    yield* eventuallyEqual(() => received.slice(1).map(textOf), ["hello"])
    yield* eventuallyEqual(() => confirmation, "confirmed")
  })

  promise("returns only a mandatory message that no queue takes, and sends no oversized one", function* (t) {
    expect(yield* t.publish("nowhere", "a")).toBe("returned")
    expect(yield* t.publish("nowhere", "a", { mandatory: false })).toBe("confirmed")
    const headers = Buffer.concat(["a", "b", "c"].map((key) => Table.encode({ [key]: "x".repeat(50_000) })))
    expect(yield* t.publish("nowhere", "a", { properties: { headers } })).toBe("oversized")
  })

  promise("answers a ping after what was sent before it, and fails one on a channel that has ended", function* (t) {
    yield* t.channel.ping
    t.channel.publish({ exchange: "gone", routingKey: "", body: Buffer.of(), properties: {} }, () => {})
    expect((yield* Effect.flip(t.channel.ping)).reason._tag).toBe("NotFound")
  })

  promise("routes through direct, fanout and alternate exchanges, once to each queue", function* (t) {
    yield* t.exchange("rest", "fanout")
    yield* t.exchange("x", "direct", { "alternate-exchange": "rest" })
    yield* Effect.all([t.bind("x", "a", "a"), t.bind("x", "a", "also"), t.bind("x", "b", "b")])
    yield* Effect.all([t.bind("rest", "r1", "ignored"), t.bind("rest", "r2")])
    yield* t.publish("a", "plain", { exchange: "x" })
    yield* t.publish("a", "copied", { exchange: "x", ...withHeaders({ CC: ["also"], BCC: ["b"] }) })
    yield* t.publish("other", "stray", { exchange: "x" })
    expect(yield* Effect.forEach(["a", "r1", "r2"], t.contents)).toEqual([["plain", "copied"], ["stray"], ["stray"]])
    const blind = yield* t.consume("b")
    yield* arrives(blind, ["copied"])
    expect(headersOf(blind[0])).toEqual({ CC: ["also"] })
  })

  promise("matches topics", function* (t) {
    const keys = ["", "a", "a.b", "a.b.c", "a..c", "b.c"]
    const expected = {
      "#": keys,
      "*": ["a"],
      "a.*": ["a.b"],
      "a.#": ["a", "a.b", "a.b.c", "a..c"],
      "a.*.c": ["a.b.c", "a..c"],
      "#.b.#": ["a.b", "a.b.c", "b.c"],
      "#.*.#.c": ["a.b.c", "a..c", "b.c"]
    }
    for (const pattern of Object.keys(expected)) yield* t.bind("amq.topic", pattern, pattern)
    for (const key of keys) yield* t.publish(key, key, { exchange: "amq.topic" })
    expect(yield* Effect.forEach(Object.keys(expected), t.contents)).toEqual(Object.values(expected))
  })

  promise("matches headers", function* (t) {
    yield* t.bind("amq.headers", "all", "", { "x-match": "all", a: 1, b: "x", "x-ignored": 1 })
    yield* t.bind("amq.headers", "any", "", { "x-match": "any", a: 1, b: "x" })
    const sent = { both: { a: 1, b: "x" }, one: { a: 1, b: "y" }, none: { a: "1" } }
    for (const [text, headers] of Object.entries(sent)) {
      yield* t.publish("", text, { exchange: "amq.headers", ...withHeaders(headers) })
    }
    expect(yield* Effect.forEach(["all", "any"], t.contents)).toEqual([["both"], ["both", "one"]])
  })

  promise("keeps a prefetch for each consumer of a channel, and stops at a cancel", function* (t) {
    yield* Effect.all([t.queue("a"), t.queue("b"), t.fill("a", [..."12345"]), t.fill("b", [..."678"])])
    const a = yield* t.consume("a", 2)
    yield* arrives(a, [..."12"])
    const b = yield* t.consume("b", 1)
    yield* arrives(b, ["6"])
    expect(b[0].tag).toBe(3)
    t.settle("ack", 2, true)
    yield* arrives(a, [..."1234"])
    yield* t.channel.cancel("a")
    t.settle("ack", 5, true)
    yield* arrives(b, [..."67"])
    expect(yield* t.channel.inspect("a")).toEqual({ messages: 1, consumers: 0 })
    expect([yield* t.channel.purge("b"), yield* t.depth("b")]).toEqual([1, 0])
  })

  promise("puts unsettled messages back in their places when a channel closes", function* (t) {
    yield* Effect.all([t.queue("q"), t.fill("q", [..."1234"])])
    const other = yield* t.open
    yield* arrives(yield* other.consume("q", 3), [..."123"])
    yield* other.channel.cancel("q")
    other.settle("ack", 2)
    yield* other.channel.close
    expect(other.ends).toHaveLength(1)
    expect(yield* Effect.flip(other.depth("q"))).toBe(other.ends[0])
    yield* eventuallyEqual(t.depth("q"), 3)
    const again = yield* t.consume("q")
    yield* arrives(again, [..."134"])
    expect(again.map((message) => message.redelivered)).toEqual([true, true, false])
    expect(headersOf(again[0])).toEqual({})
  })

  promise("counts a quorum queue's deliveries, and dead-letters past the limit", function* (t) {
    yield* Effect.all([
      t.queue("dead"),
      t.queue("q", { ...quorum, ...toDead, "x-delivery-limit": 2 }),
      t.fill("q", ["m"])
    ])
    const [received, dead] = [yield* t.consume("q"), yield* (yield* t.open).consume("dead")]
    for (const tag of [1, 2, 3]) {
      yield* eventuallyEqual(() => received.length, tag)
      t.settle("requeue", tag)
    }
    yield* arrives(dead, ["m"])
    expect(received.map((message) => headersOf(message)["x-delivery-count"])).toEqual([undefined, 1, 2])
    expect(headersOf(dead[0])["x-first-death-reason"]).toBe("delivery_limit")
  })

  promise("records each death, and takes the expiration off", function* (t) {
    yield* Effect.all([t.queue("dead"), t.queue("q", toDead)])
    yield* t.queue("wait", { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q" })
    yield* t.publish("wait", "m", { properties: { expiration: "10", headers: Table.encode({ own: 1 }) } })
    yield* arrives(yield* t.consume("q"), ["m"])
    t.settle("reject", 1)
    const dead = yield* t.consume("dead")
    yield* arrives(dead, ["m"])
    const death = { count: 1, exchange: "", time: expect.any(Date) }
    expect(dead[0]).toMatchObject({ routingKey: "dead", redelivered: false, properties: { expiration: undefined } })
    expect(headersOf(dead[0])).toMatchObject({
      own: 1,
      "x-first-death-queue": "wait",
      "x-first-death-reason": "expired",
      "x-first-death-exchange": "",
      "x-death": [
        { ...death, queue: "q", reason: "rejected", "routing-keys": ["q"] },
        { ...death, queue: "wait", reason: "expired", "routing-keys": ["wait"], "original-expiration": "10" }
      ]
    })
  })

  promise("expires messages only at the head", function* (t) {
    yield* Effect.all([t.queue("dead"), t.queue("q", toDead), t.queue("clock", { ...toDead, "x-message-ttl": 50 })])
    yield* t.publish("q", "lasting")
    yield* t.publish("q", "brief", { properties: { expiration: "1" } })
    yield* t.publish("clock", "later")
    const dead = yield* t.consume("dead")
    yield* arrives(dead, ["later"])
    expect(yield* t.depth("q")).toBe(2)
    const received = yield* t.consume("q")
    yield* arrives(dead, ["later", "brief"])
    yield* arrives(received, ["lasting"])
  })

  promise("drops a message that would expire in a circle", function* (t) {
    const circle = { "x-message-ttl": 1, "x-dead-letter-exchange": "amq.fanout" }
    yield* Effect.all([t.queue("q", circle), t.bind("amq.fanout", "witness")])
    yield* t.declare({ bindings: [{ exchange: "amq.fanout", queue: "q", routingKey: "", arguments: {} }] })
    yield* t.publish("q", "m")
    yield* eventuallyEqual(Effect.forEach(["witness", "q"], t.depth), [1, 0])
  })

  promise("drops the head of a full queue, or nacks the publish", function* (t) {
    yield* Effect.all([t.queue("dead"), t.queue("drops", { ...toDead, "x-max-length": 2 })])
    yield* t.queue("refuses", { "x-max-length": 2, "x-overflow": "reject-publish" })
    yield* t.queue("small", { "x-max-length-bytes": 4, "x-overflow": "reject-publish" })
    expect(yield* t.fill("drops", [..."123"])).toEqual(["confirmed", "confirmed", "confirmed"])
    expect(yield* t.fill("refuses", [..."123"])).toEqual(["confirmed", "confirmed", "nacked"])
    expect(yield* t.fill("small", ["abc", "de", "f"])).toEqual(["confirmed", "nacked", "confirmed"])
    yield* eventuallyEqual(t.depth("dead"), 1)
    expect(yield* Effect.forEach(["dead", "drops", "refuses"], t.contents)).toEqual([["1"], [..."23"], [..."12"]])
  })

  promise("delivers by priority, up to the queue's highest", function* (t) {
    yield* t.queue("q", { "x-max-priority": 5 })
    for (const priority of [1, 5, undefined, 9, 3]) yield* t.publish("q", `${priority}`, { properties: { priority } })
    expect(yield* t.contents("q")).toEqual(["5", "9", "3", "1", "undefined"])
  })

  promise("serves a single active consumer, then its standby", function* (t) {
    yield* t.queue("q", { ...quorum, "x-single-active-consumer": true })
    const other = yield* t.open
    const [active, standby] = [yield* other.consume("q", 1), yield* t.consume("q")]
    yield* t.fill("q", [..."12"])
    yield* arrives(active, ["1"])
    expect([yield* t.depth("q"), standby.length]).toEqual([1, 0])
    yield* other.channel.close
    yield* arrives(standby, [..."12"])
  })

  promise("declares a long topology in order, and nothing after the part that is refused", function* (t) {
    const queues = Array.from({ length: 70 }, (_, index) => ({
      name: `q${index}`,
      arguments: index % 10 ? {} : quorum
    }))
    const bindings = queues.map(({ name: queue }) => ({ exchange: "amq.fanout", queue, routingKey: "", arguments: {} }))
    yield* t.queue("q40", { "x-message-ttl": 1000 })
    const refusal = yield* Effect.flip((yield* t.open).declare({ queues, bindings }))
    expect(refusal.reason).toMatchObject({ _tag: "Conflict", resource: "q40" })
    expect(yield* t.depth("q39")).toBe(0)
    expect((yield* Effect.flip((yield* t.open).depth("q41"))).reason._tag).toBe("NotFound")

    yield* t.declare({ queues: queues.slice(41), bindings })
    expect(yield* t.publish("", "m", { exchange: "amq.fanout" })).toBe("confirmed")
    expect(yield* Effect.forEach(queues, (queue) => t.depth(queue.name))).toEqual(queues.map(() => 1))
  })

  promise("ends only the channel that is refused, with the reason", function* (t) {
    yield* Effect.all([t.queue("q", { "x-message-ttl": 1000 }), t.exchange("x", "direct")])
    const declare = (queue, table) => (c) => c.declare({ queues: [{ name: queue, arguments: table }] })
    const publish = (more) => (c) => Effect.forkChild(c.publish("q", "m", more))
    const refusals = [
      [declare("q", { "x-message-ttl": 2000 }), { _tag: "Conflict", resource: "q", argument: "x-message-ttl" }],
      [declare("q", {}), { _tag: "Conflict", resource: "q", argument: "x-message-ttl" }],
      [
        (c) => c.declare({ exchanges: [{ name: "x", type: "topic", durable: true, arguments: {} }] }),
        { _tag: "Conflict", resource: "x", argument: "type" }
      ],
      [declare("amq.q", {}), "ACCESS_REFUSED - queue name 'amq.q' contains reserved prefix 'amq.*'"],
      [declare("n", { "x-message-ttl": -1 }), "PRECONDITION_FAILED - invalid arg 'x-message-ttl' for queue 'n'"],
      [declare("n", { ...quorum, "x-max-priority": 3 }), "PRECONDITION_FAILED - invalid arg 'x-max-priority'"],
      [(c) => c.depth("gone"), "NOT_FOUND - no queue 'gone' in vhost"],
      [(c) => c.consume("gone"), "NOT_FOUND - no queue 'gone' in vhost"],
      [
        (c) => c.declare({ bindings: [{ exchange: "", queue: "q", routingKey: "q", arguments: {} }] }),
        "ACCESS_REFUSED - operation not permitted on the default exchange"
      ],
      [publish({ exchange: "gone" }), "NOT_FOUND - no exchange 'gone' in vhost"],
      [publish({ properties: { userId: "eve" } }), "user_id property set to 'eve' but authenticated user was 'guest'"],
      [publish({ properties: { expiration: "1.5" } }), "PRECONDITION_FAILED - invalid expiration '1.5'"],
      [(c) => Effect.sync(() => c.settle("ack", 7)), "PRECONDITION_FAILED - unknown delivery tag 7"]
    ]
    for (const [operation, expected] of refusals) {
      const victim = yield* t.open
      yield* Effect.ignore(operation(victim))
      yield* eventuallyEqual(() => victim.ends.length, 1)
      if (typeof expected === "string") expect(victim.ends[0].message).toContain(expected)
      else expect(victim.ends[0].reason).toMatchObject(expected)
    }
    expect([yield* t.depth("q"), t.ends]).toEqual([0, []])
  })

  for (const [how, end] of [
    ["is closed", (t) => t.connection.close],
    ["is dropped", (t) => t.drop]
  ]) {
    promise(`ends a connection that ${how} before its channels, and gives their messages back`, function* (t) {
      yield* Effect.all([t.queue("q"), t.fill("q", ["m"]), t.open])
      yield* arrives(yield* t.consume("q"), ["m"])
      yield* end(t)
      yield* eventuallyEqual(() => t.events, ["connection ended", "channel ended", "channel ended"])
      expect((yield* Effect.flip(t.open)).reason._tag).toBe("ConnectionLost")
      t.channel.publish({ exchange: "", routingKey: "q", body: Buffer.of(), properties: {} }, () =>
        t.events.push("done")
      )
      yield* Effect.all([t.channel.close, t.connection.close])
      yield* eventuallyEqual((yield* t.openOnNewConnection).depth("q"), 1)
      expect(t.events).toHaveLength(3)
    })
  }
})
