// Deliveries as a Stream through a bounded mapEffect. A slot that has handled one goes on with the next if it is
// already there, so a chunk costs one fiber and one permit rather than one for each message, and its acks merge.
import type { NonEmptyArray } from "effect/Array"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import { resultNow } from "../runtime/eager.ts"
import { Fifo } from "../runtime/fifo.ts"
import type { Handlers } from "./handler.ts"

export const runSlots = <T>(
  pull: Effect.Effect<ReadonlyArray<T>>,
  handle: (task: T) => Effect.Effect<void>,
  concurrency: number,
  handlers: Handlers
): Effect.Effect<void> => {
  const ready = new Fifo<T>()
  const refill = Effect.map(pull, (tasks) => tasks.forEach((task) => ready.push(task)))

  const next: Effect.Effect<NonEmptyArray<T>> = Effect.suspend(() => {
    if (handlers.hogging) return Effect.andThen(handlers.breathe, next)
    const task = ready.shift()
    return task === undefined ? Effect.andThen(refill, next) : Effect.succeed([task])
  })

  const following = (): T | undefined => (handlers.hogging ? undefined : ready.shift())

  const occupy = (first: T | undefined): Effect.Effect<void> => {
    for (let task = first; task !== undefined; task = following()) {
      const handling = handle(task)
      if (resultNow(handling)?._tag !== "Success") return Effect.flatMap(handling, () => occupy(following()))
    }
    return Effect.void
  }

  // Unordered, or one slow handler would hold the slots of all that started after it.
  return Stream.runDrain(
    Stream.mapEffect(Stream.fromPull(Effect.succeed(next)), occupy, { concurrency, unordered: true })
  )
}
