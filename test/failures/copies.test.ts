import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { Headers, Permanent, Requeue, Transient } from "effect-rabbitmq"
import { eventually, plainClient, proxyTo } from "../support/index.ts"
import { emptied, jobs, jobsOfKind, queueKinds, serviceBehindProxy, takeDeadLetters } from "../support/failureRig.ts"

const alwaysFail = () => Effect.fail(new Transient())
const hex = (digits) => Buffer.from(digits, "hex")
const entry = (name, type, digits) => Buffer.concat([Buffer.of(name.length), Buffer.from(name + type), hex(digits)])

/** Publishes header entries and a correlation id that amqplib cannot write, by swapping them in on the wire. */
const publishBytes = Effect.fnUntraced(function* (vhost, entries, correlationId) {
  const proxy = yield* proxyTo(vhost.url)
  const table = Buffer.concat(entries)
  const options = { headers: { h: "#".repeat(table.length - 7) }, correlationId: "%".repeat(correlationId.length) }
  proxy.intercept(({ bytes, type }) => {
    if (type !== "header") return
    correlationId.copy(bytes, bytes.indexOf(options.correlationId))
    table.copy(bytes, bytes.indexOf(options.headers.h) - 7)
  })
  yield* plainClient(proxy.url).publish("jobs", '"job"', options)
})

/** The header frame of the one dead letter. */
const deadLetterFrame = Effect.fnUntraced(function* (vhost) {
  const proxy = yield* proxyTo(vhost.url)
  const frames = []
  proxy.intercept(({ bytes, type }) => void (type === "header" && frames.push(bytes)))
  yield* takeDeadLetters({ ...vhost, client: plainClient(proxy.url) }, 1)
  expect(frames).toHaveLength(1)
  return frames[0]
})

const shovelBack = Effect.fnUntraced(function* (vhost) {
  const [{ content, properties }] = yield* takeDeadLetters(vhost, 1)
  yield* vhost.client.publish("jobs", content, properties)
})

describe.concurrent.each(queueKinds)("a copy from a %s queue", (kind) => {
  const start = Effect.fnUntraced(function* (handler, options = {}) {
    const { service, vhost } = yield* serviceBehindProxy()
    const worker = yield* service.consume(yield* jobsOfKind(vhost, kind, options), handler)
    return { service, vhost, worker }
  })

  it.live("waits the whole delay though the original expires sooner", () =>
    Effect.gen(function* () {
      const { vhost, worker } = yield* start(alwaysFail, { retry: { delays: ["2 seconds"] } })
      yield* vhost.client.publish("jobs", '"job"', { expiration: 500 })
      const [letter] = yield* takeDeadLetters(vhost, 1)
      expect(worker.calls[1].at - worker.calls[0].at).toBeGreaterThanOrEqual(1990)
      expect(letter.properties.expiration).toBeUndefined()
    })
  )

  it.live("does not expire as a dead letter, even after a first attempt", () =>
    Effect.gen(function* () {
      const { vhost } = yield* start(() => Effect.fail(new Permanent()))
      yield* vhost.client.publish("jobs", '"job"', { expiration: 60_000 })
      expect((yield* takeDeadLetters(vhost, 1))[0].properties.expiration).toBeUndefined()
    })
  )

  it.live("keeps the bytes, the id, the timestamp and the other properties", () =>
    Effect.gen(function* () {
      const requeueThenFail = () => Effect.fail(new Requeue())
      const { vhost, worker } = yield* start(requeueThenFail)
      const properties = {
        messageId: "id-1",
        timestamp: 1_700_000_000,
        correlationId: "request-1",
        contentType: "application/json",
        contentEncoding: "identity",
        type: "resize",
        appId: "api",
        replyTo: "answers",
        priority: 3,
        headers: { tenant: "acme" }
      }
      yield* vhost.client.publish("jobs", ' "job"\r\n', { ...properties, persistent: false })
      const [letter] = yield* takeDeadLetters(vhost, 1)
      expect(letter).toMatchObject({ text: ' "job"\r\n', properties: { ...properties, deliveryMode: 2 } })
      expect(worker.calls).toHaveLength(5)
    })
  )

  it.live("goes to one queue, and is accepted, despite CC, BCC and another login's user id", () =>
    Effect.gen(function* () {
      const { vhost, worker } = yield* start(alwaysFail)
      const other = yield* vhost.addUser()
      yield* vhost.client.declareQueue("audit")
      // On the default exchange these name `audit`; on the routes exchange they would name it again.
      yield* vhost.client.withChannel((channel) => channel.bindQueue("audit", "jobs_routes", "audit"))
      yield* plainClient(other.url).publish("jobs", '"job"', { CC: ["audit"], BCC: ["audit"], userId: other.name })
      const letters = yield* takeDeadLetters(vhost, 1)
      expect(letters.map(({ properties }) => properties.headers["x-original-user-id"])).toEqual([other.name])
      expect(worker.calls.map(({ userId }) => userId)).toEqual([other.name, other.name])
      expect(yield* vhost.client.depth("audit")).toBe(1)
    })
  )

  it.live("keeps every header and a binary correlation id, bit for bit", () =>
    Effect.gen(function* () {
      const { vhost, worker } = yield* start(alwaysFail)
      const entries = [
        entry("nanos", "l", "17979cfe3d85cd15"),
        entry("lowest", "l", "8000000000000000"),
        entry("wide", "l", "0000000000000001"),
        entry("i8", "b", "ff"),
        entry("u8", "B", "ff"),
        entry("i16", "s", "8000"),
        entry("u16", "u", "ffff"),
        entry("i32", "I", "00000001"),
        entry("u32", "i", "ffffffff"),
        entry("single", "f", "3dcccccd"),
        entry("whole", "d", "3ff0000000000000"),
        entry("price", "D", "02000004d2"),
        entry("when", "T", "000000006553f100"),
        entry("whenNanos", "T", "17979cfe3d85cd15"),
        entry("bytes", "x", "0000000300ff80"),
        entry("latin1", "S", "00000004636166e9"),
        entry("nothing", "V", ""),
        entry("list", "A", "0000000b6c17979cfe3d85cd157401"),
        entry("nested", "F", "0000000b016e6c17979cfe3d85cd15")
      ]
      const correlationId = hex("fffe00c328a0a1e28228f0")
      yield* publishBytes(vhost, entries, correlationId)
      const frame = yield* deadLetterFrame(vhost)
      expect([...entries, correlationId].filter((bytes) => !frame.includes(bytes)).map(String)).toEqual([])
      const nanos = 0x17979cfe3d85cd15n
      expect(worker.calls[1].headers).toEqual(worker.calls[0].headers)
      expect(worker.calls[1].headers).toMatchObject({
        nanos,
        price: new Headers.Decimal(1234, 2),
        when: new Date(1_700_000_000_000),
        bytes: hex("00ff80"),
        list: [nanos, true],
        nested: { n: nanos }
      })
    })
  )

  for (const annotated of [false, true]) {
    it.live(`has a fresh retry budget when a shovel moves it back${annotated ? " with its annotations" : ""}`, () =>
      Effect.gen(function* () {
        const { vhost, worker } = yield* start(alwaysFail, { deadLetter: { annotated } })
        yield* vhost.client.publish("jobs", '"job"')
        yield* shovelBack(vhost)
        yield* shovelBack(vhost)
        expect(yield* takeDeadLetters(vhost, 1)).toHaveLength(1)
        expect(worker.calls.map(({ retryCount }) => retryCount)).toEqual([0, 1, 0, 1, 0, 1])
      })
    )
  }
})

describe.concurrent("a dead letter", () => {
  it.live("has a 1 MB error text shortened at a character boundary, and the connection lives", () =>
    Effect.gen(function* () {
      const { proxy, service, vhost } = yield* serviceBehindProxy()
      const handler = (lead) => Effect.fail(new Permanent({ cause: new Error(lead + "😀".repeat(250_000)) }))
      yield* service.consume(jobs({ deadLetter: "annotated" }), handler)
      yield* vhost.client.publishAll("jobs", ['""', '"a"', '"ab"', '"abc"'])
      for (const { properties } of yield* takeDeadLetters(vhost, 4)) {
        expect(properties.headers["x-dead-error-message"]).toMatch(/^[^\uFFFD]*😀[^\uFFFD]*$/u)
        expect(Buffer.byteLength(properties.headers["x-dead-error-message"])).toBeLessThan(8192)
      }
      expect(proxy.dials()).toBe(2)
      expect(service.logs.text().length).toBeLessThan(200_000)
    })
  )

  it.live("that was nacked is not also routed by its CC header", () =>
    Effect.gen(function* () {
      const { service, vhost } = yield* serviceBehindProxy()
      const worker = yield* service.consume(jobs(), () => Effect.fail(new Permanent()))
      yield* vhost.client.publish("jobs", '"job"', { CC: ["jobs"] })
      yield* eventually(vhost.client.depth("jobs_dlq"))
      yield* emptied(vhost)
      expect(worker.calls).toHaveLength(1)
    })
  )
})
