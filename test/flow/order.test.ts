import { describe, expect, it } from "@effect/vitest"
import { Effect, Latch, Layer, Schedule } from "effect"
import { Consumer, Permanent, Publisher, Transient } from "effect-rabbitmq"
import { MemoryBroker } from "effect-rabbitmq/testing"
import { TestClock } from "effect/testing"
import { setFlagsFromString } from "node:v8"
import { runInNewContext } from "node:vm"
import { beginDrain, gated, numbers, onBoth, range, reaches, sorted } from "../support/bothBrokers.ts"
import { inMemory, timeline } from "../support/memory.ts"

const Jobs = numbers()
const Single = numbers({ singleActiveConsumer: true })
const tens = (n) => Math.floor(n / 10)

describe.concurrent("orderBy", () => {
  onBoth("runs one key's messages one at a time in order, and different keys side by side", function* ({ holds }) {
    const [seen, running, overlaps, allStarted] = [[[], [], [], []], new Set(), [], Latch.makeUnsafe()]
    const handler = Effect.fnUntraced(function* (n) {
      if (running.has(n % 4)) overlaps.push(n)
      if (running.add(n % 4).size === 4) yield* allStarted.open
      yield* Effect.andThen(allStarted.await, Effect.sleep((n * 7) % 3))
      seen[n % 4].push(n)
      running.delete(n % 4)
    })
    yield* Publisher.publishAll(Jobs, range(200))
    yield* Effect.forkScoped(Consumer.run(Jobs, handler, { concurrency: 8, orderBy: (n) => n % 4 }))
    yield* holds({})
    expect(overlaps).toEqual([])
    expect(seen).toEqual(range(4).map((key) => range(50).map((n) => 4 * n + key)))
  })

  onBoth("gives a busy key one slot, and in a drain hands back what waits behind it", function* (rig) {
    const { gate, handler, started } = gated((n) => n === 0)
    yield* Publisher.publishAll(Jobs, range(30))
    const fiber = yield* Effect.forkScoped(Consumer.run(Jobs, handler, { concurrency: 2, orderBy: tens }))
    yield* rig.holds({ jobs: 10 })
    const drained = yield* beginDrain(fiber)
    yield* Effect.andThen(gate.open, drained)
    yield* Effect.andThen(rig.unacked({}), rig.holds({ jobs: 9 }))
    expect(sorted(started)).toEqual([0, ...range(30).slice(10)])
  })

  onBoth("keeps a key busy while its handler outlives the connection", function* ({ drop, holds }) {
    const { gate, handler, started } = gated((n) => n === 0)
    yield* Publisher.publishAll(Jobs, range(4))
    yield* Effect.forkScoped(Consumer.run(Jobs, handler, { concurrency: 4, orderBy: tens }))
    yield* Effect.andThen(reaches(started, 1), drop)
    yield* Effect.andThen(Publisher.publish(Jobs, 10), reaches(started, 2))
    expect(started).toEqual([0, 10])
    yield* Effect.andThen(gate.open, holds({}))
    expect(sorted(started.slice(2))).toEqual(range(4))
  })

  onBoth("keeps a key busy through a pause", function* ({ holds, unacked }) {
    const { gate, handler, started } = gated((n) => n === 0)
    yield* Publisher.publishAll(Jobs, range(4))
    yield* Effect.forkScoped(Consumer.run(Jobs, handler, { concurrency: 4, orderBy: tens }))
    yield* reaches(started, 1)
    yield* Effect.andThen(Consumer.pause(Jobs), unacked({ jobs: 1 }))
    yield* Effect.andThen(Consumer.resume(Jobs), Publisher.publish(Jobs, 10))
    yield* reaches(started, 2)
    expect(started).toEqual([0, 10])
    yield* Effect.andThen(gate.open, holds({}))
    expect(sorted(started)).toEqual([0, 1, 2, 3, 10])
  })

  onBoth("puts one message of a key in a batch, and the next only when that is done", function* ({ holds }) {
    const [seen, running, overlaps] = [[], new Set(), []]
    const handler = Effect.fnUntraced(function* (bodies) {
      for (const n of bodies) void (running.has(tens(n)) ? overlaps.push(n) : running.add(tens(n)))
      yield* Effect.sleep(2)
      for (const n of bodies) running.delete(tens(n))
      seen.push(...bodies)
    })
    yield* Publisher.publishAll(Jobs, range(40))
    yield* Effect.forkScoped(Consumer.runBatch(Jobs, handler, { size: 8, within: 5, concurrency: 3, orderBy: tens }))
    yield* holds({})
    expect([overlaps, seen.toSorted((a, b) => tens(a) - tens(b))]).toEqual([[], range(40)])
  })

  it.effect(
    "does not make each message of a busy key wait for a batch to fill",
    inMemory(function* () {
      const { events, note } = timeline()
      const handler = (bodies) => Effect.asVoid(note(bodies))
      yield* Layer.build(Consumer.layerBatch(Jobs, handler, { size: 10, within: "5 seconds", orderBy: tens }))
      for (const bodies of [[0, 1, 2, 10, 11], [3]]) {
        yield* Effect.andThen(Publisher.publishAll(Jobs, bodies), TestClock.adjust("1 minute"))
      }
      expect(events).toEqual(["0,10 at 5", "1,11 at 5", "2 at 5", "3 at 65"])
    })
  )

  onBoth("frees a key after a failure, and retries a message that has no usable key", function* (rig) {
    const orderBy = (n) => (n === 2 ? { n } : n === 3 ? n.no.key : "one")
    const handler = (n) => [new Permanent(), new Transient()][n] ?? Effect.void
    yield* Publisher.publishAll(Jobs, range(5))
    yield* Effect.forkScoped(Consumer.run(Jobs, handler, { orderBy }))
    yield* rig.holds({ jobs_dlq: 1, jobs_retry_1h: 3 })
    expect(rig.logs.text()).toContain("orderBy must give a string or a number")
  })

  it.effect(
    "forgets a key whose messages are done",
    inMemory(function* () {
      setFlagsFromString("--expose-gc")
      const keys = []
      // A symbol is the one kind of key whose collection can be watched.
      const orderBy = () => keys[keys.push(new WeakRef(Symbol())) - 1].deref()
      yield* Layer.build(Consumer.layer(Jobs, () => Effect.void, { concurrency: 2, orderBy }))
      yield* Effect.andThen(Publisher.publishAll(Jobs, range(1000)), MemoryBroker.playOut)
      yield* Effect.promise(() => new Promise(setImmediate))
      runInNewContext("gc")()
      expect(keys).toHaveLength(1000)
      expect(keys.filter((key) => key.deref() !== undefined).length).toBeLessThanOrEqual(64)
    })
  )
})

describe.concurrent("a single active consumer", () => {
  const stops = {
    drain: beginDrain,
    pause: () => Effect.as(Consumer.pause(Single), Effect.void)
  }
  for (const [name, stop] of Object.entries(stops)) {
    onBoth(`in a ${name} finishes and acks before the standby gets the rest, in order`, function* (rig) {
      const { gate, handler, started } = gated((n) => n === 0)
      const taken = []
      yield* Publisher.publishAll(Single, range(60))
      const active = yield* Effect.forkScoped(Consumer.run(Single, handler, { prefetch: 40 }))
      yield* Effect.andThen(reaches(started, 1), rig.unacked({ jobs: 40 }))
      const stopped = yield* stop(active)
      yield* Layer.build(Consumer.layer(Single, (n) => Effect.sync(() => taken.push(n)), { prefetch: 10 }))
      // Two round trips through the queue, in which a promoted standby would have been served.
      yield* Effect.andThen(Publisher.publish(Single, 60), rig.holds({ jobs: 61 }))
      expect(taken).toEqual([])
      yield* Effect.andThen(gate.open, stopped)
      yield* rig.holds({})
      expect([started, taken]).toEqual([[0], range(61).slice(1)])
    })
  }

  onBoth("gets its messages again in order after a lost connection", function* (rig) {
    const { gate, handler, started } = gated((n) => n === 0)
    yield* Publisher.publishAll(Single, range(60))
    yield* Effect.forkScoped(Consumer.run(Single, handler, { prefetch: 40 }))
    yield* Effect.andThen(reaches(started, 1), rig.drop)
    yield* Effect.andThen(gate.open, rig.holds({}))
    expect(started).toEqual([0, ...range(60)])
  })
})

describe.concurrent("retryInPlace", () => {
  const failing = (tries, isBad) => (n) =>
    Effect.suspend(() => (tries.push(n), isBad(n) ? new Transient() : Effect.void))

  onBoth("lets nothing overtake, and hands over to the ladder when its Schedule ends", function* (rig) {
    const tries = []
    const handler = failing(tries, (n) => n === 2 || tries.length < 3)
    yield* Publisher.publishAll(Jobs, range(4))
    const options = { concurrency: 4, orderBy: tens, retryInPlace: Schedule.recurs(2) }
    yield* Effect.forkScoped(Consumer.run(Jobs, handler, options))
    yield* rig.holds({ jobs_retry_1h: 1 })
    expect(tries).toEqual([0, 0, 0, 1, 2, 2, 2, 3])
    expect(yield* rig.read("jobs_retry_1h")).toMatchObject([{ headers: { "x-retry-count": 1 } }])
  })

  onBoth("ends its wait for a pause, a lost connection and a drain, and spends no retry", function* (rig) {
    const tries = []
    yield* Publisher.publishAll(Single, range(3))
    const options = { prefetch: 3, retryInPlace: Schedule.spaced("10 minutes"), drainTimeout: Infinity }
    const handler = failing(tries, Number.isInteger)
    const fiber = yield* Effect.forkScoped(Consumer.run(Single, handler, { ...options, isolateCrashes: false }))
    yield* reaches(tries, 1)
    yield* Effect.andThen(Consumer.pause(Single), rig.unacked({}))
    yield* Effect.andThen(Consumer.resume(Single), reaches(tries, 2))
    yield* Effect.andThen(rig.drop, reaches(tries, 3))
    fiber.interruptUnsafe()
    yield* Effect.andThen(rig.unacked({}), rig.holds({ jobs: 3 }))
    const taken = []
    const take = (n, { retryCount }) => Effect.sync(() => taken.push([n, retryCount]))
    yield* Effect.andThen(Layer.build(Consumer.layer(Single, take, { isolateCrashes: false })), rig.holds({}))
    expect([tries, taken]).toEqual([[0, 0, 0], range(3).map((n) => [n, 0])])
  })

  onBoth("settles the rest of a batch, and frees their keys, while a failure waits", function* ({ holds }) {
    const batches = []
    const results = { 0: new Transient(), 20: new Permanent() }
    const handler = (bodies) => Effect.sync(() => (batches.push(bodies), bodies.map((n) => results[n])))
    yield* Publisher.publishAll(Jobs, [0, 1, 10, 11, 20])
    const options = { size: 3, within: "10 minutes", concurrency: 2, orderBy: tens }
    yield* Layer.build(Consumer.layerBatch(Jobs, handler, { ...options, retryInPlace: Schedule.spaced("10 minutes") }))
    yield* holds({ jobs: 2, jobs_dlq: 1 })
    expect(batches).toEqual([[0, 10, 20], [11]])
  })

  it.effect(
    "tries only a batch's transient failures again, after the longest wait that any asks for",
    inMemory(function* () {
      const { events, note } = timeline()
      const first = [undefined, new Transient(), new Transient({ retryAfter: "1 minute" }), new Permanent()]
      const answers = [first, [new Transient({ retryAfter: 1 }), undefined], undefined]
      const handler = (bodies) => Effect.map(note(bodies), () => answers.shift())
      yield* Publisher.publishAll(Jobs, range(4))
      const retryInPlace = Schedule.spaced("5 seconds")
      yield* Layer.build(Consumer.layerBatch(Jobs, handler, { size: 4, within: 1000, retryInPlace }))
      yield* MemoryBroker.playOut
      expect(events).toEqual(["0,1,2,3 at 0", "1,2 at 60", "1 at 65"])
      expect(yield* MemoryBroker.deadLetters(Jobs)).toEqual([3])
    })
  )
})
