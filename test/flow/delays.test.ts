import { describe, expect, it } from "@effect/vitest"
import { Arbitrary, Clock, Effect, Layer } from "effect"
import { Consumer, Publisher, Transient } from "effect-rabbitmq"
import { MemoryBroker } from "effect-rabbitmq/testing"
import { numbers, onBoth, reaches } from "../support/bothBrokers.ts"
import { eventuallyEqual } from "../support/index.ts"
import { inMemory } from "../support/memory.ts"
import { anyOf, whole } from "../support/property.ts"

const Jobs = numbers()
const DAY = 86_400_000

describe.concurrent("a delay chosen at run time", () => {
  onBoth("is never early, waits behind no longer one, and outlasts a lost connection and a pause", function* (rig) {
    const [sent, waits] = [new Map(), []]
    yield* Layer.build(Consumer.layer(Jobs, (n) => Effect.sync(() => waits.push([n, Date.now() - sent.get(n)]))))
    for (const delay of [30 * DAY, 1001, 1]) {
      sent.set(delay, Date.now())
      yield* Publisher.publish(Jobs, delay, { delay })
    }
    yield* Effect.andThen(Consumer.pause(Jobs), rig.drop)
    yield* Consumer.resume(Jobs)
    // The queues are not counted at one instant, so a message on its way between two of them can be missed.
    yield* eventuallyEqual(() => new Set(waits.map(([delay]) => delay)), new Set([1, 1001]))
    yield* rig.holds({ jobs_retry_720h: 1 })
    expect(waits.filter(([delay, waited]) => waited < delay)).toEqual([])
  })

  onBoth("by retryAfter replaces the ladder's, spends a retry, and is at most 30 days", function* (rig) {
    const tries = []
    const handler = (n, { retryCount }) => {
      if (n === 0) tries.push({ retryCount, at: Date.now() })
      return new Transient({ retryAfter: [700, "90 days", NaN][n] })
    }
    yield* Publisher.publishAll(Jobs, [1, 2, 0])
    yield* Effect.forkScoped(Consumer.run(Jobs, handler))
    yield* Effect.andThen(reaches(tries, 2), rig.holds({ jobs_dlq: 1, jobs_retry_720h: 1, jobs_retry_1h: 1 }))
    expect(tries.map(({ retryCount }) => retryCount)).toEqual([0, 1])
    expect(tries[1].at - tries[0].at).toBeGreaterThanOrEqual(700)
  })

  onBoth("is refused with an expiration, past 30 days, or if it is no duration", function* ({ holds }) {
    const refused = [
      [{ delay: 1000, expiration: 5000 }, /Invalid delay: an expiration/],
      [{ delay: 30 * DAY + 1 }, /Invalid delay: .* to 30d/],
      [{ delay: -1 }, /Invalid delay/],
      [{ delay: "soon" }, /Invalid delay/]
    ]
    for (const [options, message] of refused) {
      expect((yield* Effect.flip(Publisher.publish(Jobs, 1, options))).message).toMatch(message)
    }
    yield* Effect.andThen(Publisher.publish(Jobs, 1, { delay: 0 }), holds({ jobs: 1 }))
  })

  const anyDelay = anyOf(whole(1, 10_000), whole(1, 600_000), whole(1, DAY), whole(1, 30 * DAY))
  it.effect.prop(
    "is late by at most a quarter or a second, on a publish and on a retry, in any order",
    { delays: Arbitrary.array(anyDelay, { minLength: 12, maxLength: 12 }) },
    ({ delays }) =>
      inMemory(function* () {
        const since = new Map()
        const waits = []
        const handler = Effect.fnUntraced(function* (delay, { messageId, retryCount }) {
          const now = yield* Clock.currentTimeMillis
          waits.push([delay, now - (since.get(messageId) ?? began)])
          since.set(messageId, now)
          if (retryCount === 0) return yield* new Transient({ retryAfter: delay })
        })
        const began = yield* Clock.currentTimeMillis
        yield* Layer.build(Consumer.layer(Jobs, handler))
        yield* Effect.andThen(
          Publisher.publishAll(Jobs, delays, (delay) => ({ delay })),
          MemoryBroker.playOut
        )
        expect(waits).toHaveLength(2 * delays.length)
        const outside = ([delay, waited]) => waited < delay || waited > delay + Math.max(1000, delay / 4)
        expect(waits.filter(outside)).toEqual([])
      })(),
    { arbitrary: { seed: "delays", runs: 10 } }
  )
})
