import { describe, expect, it } from "@effect/vitest"
import { Effect, Fiber, Layer, Schema } from "effect"
import { Consumer, DeadLetters, Permanent, Publisher, Requeue, Topology, Transient, WorkQueue } from "effect-rabbitmq"
import { MemoryBroker } from "effect-rabbitmq/testing"
import { beginDrain, gated, numbers, onBoth, range, reaches, sorted } from "../support/bothBrokers.ts"
import { inMemory } from "../support/memory.ts"

const PACK = "application/vnd.effect-rabbitmq.pack"
const packed = (more = {}) => numbers({ packing: { maxItems: 5 }, ...more })
const Jobs = packed()

const publish = (count, queue = Jobs) => Publisher.publishAll(queue, range(count), (n) => ({ messageId: `m${n}` }))

/** Starts a consumer, and gives the list of its calls. */
const consume = (handler = () => undefined, options = {}, queue = Jobs) => {
  const calls = []
  const noting = (n, delivery) => Effect.suspend(() => (calls.push({ ...delivery, n }), handler(n) ?? Effect.void))
  return Effect.as(Layer.build(Consumer.layer(queue, noting, options)), calls)
}

const bodiesOf = (calls) => calls.map(({ n }) => n)

/** One item, written from the manual and not by the library. */
const itemOf = (id, body) =>
  Buffer.concat([Buffer.of(id.length), Buffer.from(id), Buffer.of(0, 0, 0, 0, 0, 0, body.length), Buffer.from(body)])
const foreign = { contentType: PACK, headers: { "x-pack-version": 1 } }

describe.concurrent("a publish with packing", () => {
  onBoth("is stored as the manual says, and a lone item as an ordinary message", function* ({ read }) {
    expect(yield* publish(6)).toBe(6)
    const [pack, lone, ...rest] = yield* read("jobs")
    expect(pack).toMatchObject({
      contentType: PACK,
      headers: { "x-pack-version": 1, "x-pack-content-type": "application/json" },
      body: Buffer.concat(range(5).map((n) => itemOf(`m${n}`, String(n))))
    })
    expect([lone, rest]).toMatchObject([
      { contentType: "application/json", messageId: "m5", body: Buffer.from("5") },
      []
    ])
  })

  onBoth("shares a pack with other fibers, and its handler sees it as it was published", function* ({ holds }) {
    const one = (n) => Publisher.publish(Jobs, n, { correlationId: `c${n}`, type: `t${n}` })
    const ids = yield* Effect.forEach(range(5), one, { concurrency: "unbounded" })
    yield* holds({ jobs: 1 })
    const calls = yield* consume()
    yield* holds({})
    expect(new Set(ids).size).toBe(5)
    const shared = { contentType: "application/json", routingKey: "jobs", retryCount: 0, timestamp: expect.any(Date) }
    expect(calls).toMatchObject(
      ids.map((messageId, n) => ({ ...shared, n, messageId, correlationId: `c${n}`, type: `t${n}` }))
    )
  })

  onBoth("keeps its options and its place, and a consumer without packing takes both kinds", function* ({ holds }) {
    const options = { 2: { headers: { tenant: "a" } }, 6: { delay: "1 hour" } }
    yield* Publisher.publishAll(Jobs, range(7), (n) => options[n] ?? {})
    yield* holds({ jobs: 3, jobs_retry_1h: 1 })
    const calls = yield* consume(undefined, {}, numbers())
    yield* holds({ jobs_retry_1h: 1 })
    expect([bodiesOf(calls), calls[2].headers.tenant]).toEqual([range(6), "a"])
  })

  onBoth("fails with its pack, and alone if it does not encode", function* () {
    const Full = packed({ type: "classic", arguments: { "x-max-length": 1, "x-overflow": "reject-publish" } })
    const { progress } = yield* Effect.flip(Publisher.publishAll(Full, [0, "one", 2, 3, 4, 5, 6, 7]))
    expect(progress.confirmed).toBe(5)
    const failed = progress.failed.map(({ index, reason }) => `${index} ${reason._tag}`)
    expect(failed).toEqual(["1 Unencodable", "6 Refused", "7 Refused"])
  })

  it.effect(
    "has maxBodySize for each item, and maxBytes for the pack, which a larger item travels outside",
    inMemory(function* () {
      const Texts = WorkQueue.make("texts", { schema: Schema.String, packing: { maxBytes: 200 }, maxBodySize: 300 })
      const Strict = WorkQueue.make("texts", { schema: Schema.String, maxBodySize: 10 })
      const texts = ["a", "b".repeat(20), "c", "d".repeat(250), "e", "f"]
      yield* Publisher.publishAll(Texts, texts)
      const types = (yield* MemoryBroker.peek("texts")).map(({ contentType }) => contentType)
      expect(types).toEqual([PACK, "application/json", PACK])
      const calls = yield* consume(undefined, {}, Strict)
      expect([yield* MemoryBroker.deadLetters(Texts), bodiesOf(calls)]).toEqual([[texts[1], texts[3]], [..."acef"]])
    })
  )

  it.effect(
    "carries each item's own trace to its handler",
    inMemory(function* () {
      const traceId = Effect.map(Effect.orDie(Effect.currentSpan), (span) => span.traceId)
      const one = (n) => Effect.withSpan(Effect.andThen(Publisher.publish(Jobs, n), traceId), "request", { root: true })
      const sent = yield* Effect.forEach(range(3), one, { concurrency: "unbounded" })
      expect([new Set(sent).size, (yield* MemoryBroker.peek("jobs")).length]).toEqual([3, 1])
      const seen = []
      yield* Effect.andThen(
        consume(() => Effect.map(traceId, (id) => seen.push(id))),
        MemoryBroker.playOut
      )
      expect(seen).toEqual(sent)
    })
  )
})

describe.concurrent("an item that fails", () => {
  for (const type of ["quorum", "classic"]) {
    onBoth(`is retried, requeued, dead-lettered and replayed alone, on a ${type} queue`, function* (rig) {
      const Typed = packed({ type })
      const failures = new Map([new Transient(), new Permanent(), new Requeue()].map((failure, n) => [n + 1, failure]))
      const once = (n) => [failures.get(n), failures.delete(n)][0]
      yield* publish(5, Typed)
      const calls = yield* consume(once, {}, Typed)
      yield* Effect.andThen(reaches(calls, 6), rig.holds({ jobs_retry_1h: 1, jobs_dlq: 1 }))
      const plain = { contentType: "application/json" }
      expect(yield* DeadLetters.peek(Typed)).toMatchObject([{ ...plain, messageId: "m2", reason: "permanent" }])
      expect(yield* DeadLetters.replay(Typed)).toBe(1)
      yield* Effect.andThen(reaches(calls, 7), rig.holds({ jobs_retry_1h: 1 }))
      expect(calls.map(({ messageId }) => messageId).join()).toBe("m0,m1,m2,m3,m4,m3,m2")
      expect(yield* rig.read("jobs_retry_1h")).toMatchObject([
        { ...plain, messageId: "m1", body: Buffer.from("1"), headers: { "x-retry-count": 1 } }
      ])
    })
  }

  onBoth("to decode goes to the DLQ alone, from a pack that another program wrote", function* (rig) {
    yield* Topology.declare(Jobs)
    yield* rig.put("jobs", Buffer.concat([itemOf("a", "1"), itemOf("b", "{"), itemOf("", "3")]), foreign)
    const calls = yield* consume()
    yield* rig.holds({ jobs_dlq: 1 })
    expect(calls).toMatchObject([
      { n: 1, messageId: "a" },
      { n: 3, messageId: undefined }
    ])
    expect(yield* rig.read("jobs_dlq")).toMatchObject([{ messageId: "b", body: Buffer.from("{") }])
  })

  onBoth("in a batch fails alone, and batches span packs", function* ({ holds, values }) {
    const batches = []
    const handler = (bodies) =>
      Effect.sync(() => (batches.push(bodies), bodies.map((n) => (n === 6 ? new Permanent() : undefined))))
    yield* publish(14)
    yield* Layer.build(Consumer.layerBatch(Jobs, handler, { size: 7, within: "10 minutes" }))
    yield* holds({ jobs_dlq: 1 })
    expect([batches, yield* values("jobs_dlq")]).toEqual([[range(7), range(14).slice(7)], [6]])
  })

  onBoth("in an outage opens the breaker, and the rest of its pack keeps its retries", function* ({ holds }) {
    let down = true
    const done = []
    const handler = (n) => (down ? new Transient() : void done.push(n))
    yield* publish(15)
    const calls = yield* consume(handler, { prefetch: 2, breaker: { failures: 1, cooldown: 20 } })
    yield* reaches(calls, 4)
    down = false
    yield* Effect.andThen(reaches(done, 14), holds({ jobs_retry_1h: 1 }))
    expect(sorted(done)).toEqual(range(15).slice(1))
  })
})

describe.concurrent("a pack", () => {
  onBoth("that cannot be read goes to the DLQ untouched, and none of it runs", function* (rig) {
    const good = itemOf("a", "1")
    const bodies = [good, good, Buffer.concat([good, good.subarray(0, 5)]), Buffer.alloc(0)]
    const headers = [{ "x-pack-version": 2 }, {}, foreign.headers, foreign.headers]
    yield* Topology.declare(Jobs)
    for (const n of range(4)) yield* rig.put("jobs", bodies[n], { ...foreign, headers: headers[n], messageId: `${n}` })
    const calls = yield* consume()
    yield* rig.holds({ jobs_dlq: 4 })
    const dead = (yield* rig.read("jobs_dlq")).toSorted((a, b) => a.messageId - b.messageId)
    expect(dead).toMatchObject(range(4).map((n) => ({ contentType: PACK, body: bodies[n], headers: headers[n] })))
    expect(calls).toEqual([])
    expect(rig.logs.at("ERROR").join()).toMatch(/x-pack-version is not 1[^]*the pack is cut off/)
  })

  onBoth("stays unacked until its last item ends, and after a lost connection has the same ids", function* (rig) {
    const { gate, handler, started } = gated((n) => n === 2)
    yield* Publisher.publishAll(Jobs, range(5))
    const calls = yield* consume(handler, { concurrency: 5 })
    yield* Effect.andThen(reaches(started, 5), rig.unacked({ jobs: 1 }))
    yield* Effect.andThen(rig.drop, reaches(started, 10))
    yield* Effect.andThen(gate.open, rig.holds({}))
    expect(calls.slice(5)).toMatchObject(
      calls.slice(0, 5).map(({ messageId, n }) => ({ messageId, n, redelivered: true }))
    )
  })

  const stops = { drain: beginDrain, pause: () => Effect.as(Consumer.pause(Jobs), Effect.void) }
  for (const [name, stop] of Object.entries(stops)) {
    /** Stops a consumer of two packs while the second item runs, and gives what the next consumer gets. */
    const handOver = function* (rig, queue, left) {
      const { gate, handler, started } = gated((n) => n === 1)
      yield* publish(10, queue)
      const fiber = yield* Effect.forkScoped(Consumer.run(queue, handler, { prefetch: 2 }))
      yield* Effect.andThen(reaches(started, 2), rig.unacked({ jobs: 2 }))
      const stopped = yield* stop(fiber)
      yield* Effect.andThen(gate.open, stopped)
      yield* Effect.andThen(rig.unacked({}), rig.holds({ jobs: left }))
      const calls = yield* consume(undefined, {}, queue)
      yield* rig.holds({})
      expect([started, calls.filter(({ retryCount }) => retryCount > 0)]).toEqual([[0, 1], []])
      return bodiesOf(calls)
    }

    onBoth(`that has begun hands back only its other items in a ${name}, and the next goes whole`, function* (rig) {
      expect(sorted(yield* handOver(rig, Jobs, 4))).toEqual(range(10).slice(2))
    })

    onBoth(`of a single active consumer goes back whole in a ${name}, so that the order holds`, function* (rig) {
      expect(yield* handOver(rig, packed({ singleActiveConsumer: true }), 2)).toEqual(range(10))
    })
  }

  onBoth("of a single active consumer keeps its place when a drain cuts off its last item", function* (rig) {
    const Single = packed({ singleActiveConsumer: true })
    const { handler, started } = gated((n) => n === 4)
    yield* publish(10, Single)
    const fiber = yield* Effect.forkScoped(Consumer.run(Single, handler, { drainTimeout: 0 }))
    yield* Effect.all([reaches(started, 5), Fiber.interrupt(fiber), rig.unacked({})])
    const calls = yield* consume(undefined, {}, Single)
    yield* rig.holds({})
    expect(bodiesOf(calls)).toEqual(range(10))
  })

  onBoth("that keeps coming back is split, so that crash isolation can tell its items apart", function* (rig) {
    const { gate, handler, started } = gated(() => true)
    yield* publish(3)
    const calls = yield* consume(handler, { concurrency: 4, drainTimeout: 0 })
    for (const round of [1, 2, 3]) yield* Effect.andThen(reaches(started, 3 * round), rig.drop)
    yield* Effect.all([reaches(started, 10), gate.open, rig.holds({})])
    const alone = calls.slice(9).filter(({ headers }) => "x-crash-suspect" in headers)
    expect(new Set(alone.map(({ messageId }) => messageId))).toEqual(new Set(["m0", "m1", "m2"]))
  })
})
