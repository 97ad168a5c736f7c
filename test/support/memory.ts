import { Clock, Effect, Layer, Logger, Schema, type Scope } from "effect"
import { type Broker, Consumer, WorkQueue } from "effect-rabbitmq"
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

/** A queue of strings with one retry, after a minute. */
export const define = (options: object = {}, name = "jobs") =>
  WorkQueue.make(name, { schema: Schema.String, retry: { delays: ["1 minute"] }, ...options })

export const start = (...consumer: Parameters<typeof Consumer.run>) => Effect.forkChild(Consumer.run(...consumer))

/** The message of the defect that an Effect dies with. */
export const defectOf = <A, E, R>(effect: Effect.Effect<A, E, R>) =>
  Effect.catchDefect(effect, (defect) => Effect.succeed((defect as Error).message))
