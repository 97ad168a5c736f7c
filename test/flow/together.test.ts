import { describe, expect } from "@effect/vitest"
import { Effect, Fiber, Schedule, Stream } from "effect"
import { Consumer, DeadLetters, Permanent, Publisher, Transient } from "effect-rabbitmq"
import { numbers, onBoth, range, reaches, sorted } from "../support/bothBrokers.ts"
import { eventuallyEqual } from "../support/index.ts"

const Jobs = numbers({ packing: { maxItems: 7 }, retry: { delays: [10], maxRetries: 20 } })
const COUNT = 200
const keyOf = (n) => n % 11
const isBad = (n) => n % 50 === 25

/** Every stage at once. Each tenth message fails three times, and a few fail for good. */
const everything = () => {
  const [done, overlaps, running, tries] = [[], [], new Set(), new Map()]
  const resultOf = (n) => {
    tries.set(n, (tries.get(n) ?? 0) + 1)
    if (isBad(n)) return new Permanent()
    return n % 10 === 0 && tries.get(n) <= 3 ? new Transient() : void done.push(n)
  }
  const handler = Effect.fnUntraced(function* (bodies) {
    for (const n of bodies) void (running.has(keyOf(n)) ? overlaps.push(n) : running.add(keyOf(n)))
    yield* Effect.sleep(1)
    for (const n of bodies) running.delete(keyOf(n))
    return bodies.map(resultOf)
  })
  const worker = Consumer.runBatch(Jobs, handler, {
    size: 4,
    within: 5,
    concurrency: 3,
    prefetch: 6,
    orderBy: keyOf,
    rateLimit: { messages: 1, per: 2 },
    retryInPlace: Schedule.recurs(1),
    breaker: { failures: 1, cooldown: 5 }
  })
  return { done, overlaps, worker }
}

const good = range(COUNT).filter((n) => !isBad(n))

describe.concurrent("packs, batches, keys, a rate limit, retries in place and a breaker together", () => {
  onBoth("handle each message exactly once through pauses and a drain", function* (rig) {
    const { done, overlaps, worker } = everything()
    yield* Publisher.publishAll(Jobs, range(COUNT))
    const first = yield* Effect.forkScoped(worker)
    for (const count of [20, 60]) {
      yield* Effect.all([reaches(done, count), Consumer.pause(Jobs), Consumer.resume(Jobs)])
    }
    yield* Effect.all([reaches(done, 100), Fiber.interrupt(first), Effect.forkScoped(worker)])
    yield* Effect.andThen(reaches(done, good.length), rig.holds({ jobs_dlq: COUNT - good.length }))
    expect([sorted(done), overlaps]).toEqual([good, []])
  })

  onBoth("lose nothing through a lost connection", function* (rig) {
    const { done, overlaps, worker } = everything()
    yield* Publisher.publishAll(Jobs, range(COUNT))
    yield* Effect.all([Effect.forkScoped(worker), reaches(done, 20), rig.drop])
    yield* eventuallyEqual(() => sorted([...new Set(done)]), good, { timeout: "40 seconds" })
    const dead = Effect.map(DeadLetters.peek(Jobs), (all) =>
      sorted([...new Set(all.map(({ body }) => Number(Buffer.from(body))))])
    )
    yield* eventuallyEqual(dead, range(COUNT).filter(isBad))
    expect(overlaps).toEqual([])
  })
})

onBoth("a Stream gives the items of a pack one by one, and can be paused", function* (rig) {
  const seen = []
  const settle = ({ ack, body, fail }) => (seen.push(body), body === 3 ? fail(new Permanent()) : ack)
  yield* Publisher.publishAll(Jobs, range(7))
  yield* Effect.forkScoped(Stream.runForEach(Consumer.stream(Jobs), settle))
  yield* Effect.andThen(rig.holds({ jobs_dlq: 1 }), Consumer.pause(Jobs))
  yield* Effect.andThen(Publisher.publish(Jobs, 7), rig.holds({ jobs: 1, jobs_dlq: 1 }))
  expect(seen).toEqual(range(7))
  yield* Effect.andThen(Consumer.resume(Jobs), rig.holds({ jobs_dlq: 1 }))
  expect([seen, yield* rig.values("jobs_dlq")]).toEqual([range(8), [3]])
})
