import { Clock, Effect, Layer, Logger, type Scope } from "effect"
import type { Broker } from "effect-rabbitmq"
import { MemoryBroker } from "effect-rabbitmq/testing"

/**
 * A test's body on the in-memory broker, without logs. With no end to its patience, a wait of the library's that is
 * taken for real I/O hangs the test.
 */
export const inMemory =
  <E>(
    body: () => Generator<Effect.Effect<unknown, E, Broker.Broker | MemoryBroker.MemoryBroker | Scope.Scope>, void>,
    options: MemoryBroker.Options = {}
  ) =>
  () =>
    Effect.scoped(Effect.gen(body)).pipe(
      Effect.provide(Layer.provideMerge(MemoryBroker.layer({ patience: Infinity, ...options }), Logger.layer([])))
    )

/** Notes what happens, with the second on the Clock. */
export const timeline = () => {
  const events: Array<string> = []
  const note = (what: unknown) => Effect.map(Clock.currentTimeMillis, (now) => events.push(`${what} at ${now / 1000}`))
  return { events, note }
}
