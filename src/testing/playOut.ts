// Lets time pass until every message has got to where it stays.
import * as Effect from "effect/Effect"
import type { TestClock } from "effect/testing/TestClock"
import type { Core } from "../internal/connection/core.ts"
import { briefly, realSleep } from "../internal/runtime/grace.ts"
import { printable } from "../internal/telemetry/printable.ts"
import type { MemoryTransport } from "../internal/transport/memory/connection.ts"
import type { Queue } from "../internal/transport/memory/queue.ts"
import { isTestClock, nextWake } from "./clock.ts"

/** Some timer that repeats for ever would keep a test going whose message is stuck. */
const MAX_FRUITLESS_STEPS = 10_000

/** Steps in which messages move. They would do so for ever under a breaker whose every probe fails. */
const MAX_STEPS = 1000
const MAX_STEPS_PER_MESSAGE = 100

const POLL_MILLIS = 5

const stuck = (why: string): Effect.Effect<never> =>
  Effect.die(new Error(`MemoryBroker.playOut cannot end: ${why} MemoryBroker.idle and TestClock.adjust stop midway`))

/** What is not over yet, in words. */
const unfinished = ({ server }: MemoryTransport, { consumers, consuming, publishing }: Core): Array<string> => {
  const queues = [...server.queues.values()]
  // A consumer that is neither subscribed nor paused by hand comes back by itself, as after a breaker's cooldown.
  const expected = [...consumers]
    .filter(({ phase, valve }) => phase === "running" && valve.pausedBy !== "user")
    .map(({ parts }) => parts.queue.name)
  return [
    ...queues
      .filter((queue) => queue.unfinished || (queue.ready.size > 0 && expected.includes(queue.name)))
      .map(({ name }) => `a message in "${printable(name)}"`),
    ...([consuming, publishing].some(({ state }) => state._tag === "Down") ? ["a reconnect"] : [])
  ]
}

/** Tells a long story from one without an end. */
class Progress {
  readonly #transport: MemoryTransport
  #movements = 0
  #mostMessages = 0
  #fruitless = 0
  #fruitful = 0

  constructor(transport: MemoryTransport) {
    this.#transport = transport
  }

  step(): "going" | "stuck" | "circling" {
    const { downUntil, server } = this.#transport
    const queues = [...server.queues.values()]
    const total = (count: (queue: Queue) => number): number => queues.reduce((sum, queue) => sum + count(queue), 0)
    const before = this.#movements
    this.#movements = total(({ movements }) => movements)
    if (this.#movements === before) {
      // A delay and an outage are sure to end, however many timers fire meanwhile.
      if (server.runtime.now() < downUntil || queues.some(({ delaying }) => delaying)) return "going"
      return ++this.#fruitless > MAX_FRUITLESS_STEPS ? "stuck" : "going"
    }
    this.#fruitless = 0
    this.#mostMessages = Math.max(
      this.#mostMessages,
      total(({ ready, unacked }) => ready.size + unacked)
    )
    return ++this.#fruitful > MAX_STEPS + MAX_STEPS_PER_MESSAGE * this.#mostMessages ? "circling" : "going"
  }
}

export const playOut: (transport: MemoryTransport, core: Core, rest: Effect.Effect<void>) => Effect.Effect<void> =
  Effect.fnUntraced(function* (transport, core, rest) {
    const { clock } = core.runtime
    const progress = new Progress(transport)
    yield* rest
    for (let left; (left = unfinished(transport, core)).length > 0;) {
      if (transport.downUntil === Infinity) return yield* stuck("the outage lasts until MemoryBroker.restore.")
      if (!isTestClock(clock)) {
        yield* Effect.andThen(realSleep(POLL_MILLIS), rest)
        continue
      }
      const next = nextWake(clock)
      const state = next === Infinity ? "stuck" : progress.step()
      const what = left.join(" and ")
      if (state === "stuck") return yield* stuck(`time does nothing for ${what}. Does a handler wait for ever?`)
      if (state === "circling") {
        return yield* stuck(`it goes round and round for ${what}. Does a breaker never close, or a retry never end?`)
      }
      yield* clock.setTime(next)
    }
  })

/**
 * A test that ends while a handler sleeps waits for the drain, which waits for a clock that nobody will move again. So
 * once a drain has seen the clock stand still for `patience` of real time, this moves it.
 */
export const unstickDrains = ({ consumers, watch }: Core, clock: TestClock, patience: number): Effect.Effect<never> => {
  const draining = (): boolean => [...consumers].some(({ phase }) => phase === "stopping")
  return Effect.forever(
    Effect.gen(function* () {
      yield* watch.until(draining)
      const before = clock.currentTimeMillisUnsafe()
      yield* briefly(
        watch.until(() => !draining()),
        patience
      )
      if (clock.currentTimeMillisUnsafe() !== before) return
      for (let next; draining() && (next = nextWake(clock)) < Infinity;) yield* clock.setTime(next)
    })
  )
}
