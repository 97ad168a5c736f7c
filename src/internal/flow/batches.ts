// Groups works by size or by time, and reads a batch handler's outcome for each message.
import { isArrayNonEmpty, type NonEmptyArray } from "effect/Array"
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Result from "effect/Result"
import type * as Consumer from "../../Consumer.ts"
import type { Works } from "../consume/handler.ts"
import { ofCause } from "../consume/outcome.ts"
import type { Pipeline } from "../consume/pipeline.ts"
import * as Check from "../options.ts"
import { Fifo } from "../runtime/fifo.ts"
import type { Timed } from "../runtime/runtime.ts"
import { Watch } from "../runtime/watch.ts"
import type { Ordered } from "./orderByKey.ts"

export interface BatchSettings {
  readonly size: number
  readonly within: number
}

export const batchSettings = (options: Consumer.BatchOptions<never>): BatchSettings => {
  const size = Check.integer("size", options.size, 1, 32_767)
  if (options.prefetch !== undefined) Check.integer("prefetch (at least the batch size)", options.prefetch, size)
  return { size, within: Check.millis("within", options.within, 0, 30 * 60_000) }
}

/** A batch is formed when a slot asks for it, so it is as full as can be by then. */
export const batches = <A>(
  pipeline: Pipeline<A>,
  pull: Effect.Effect<NonEmptyArray<Ordered<A>>>,
  { size, within }: BatchSettings
): Effect.Effect<ReadonlyArray<Works<A>>> => {
  const { runtime } = pipeline.parts
  const waiting = new Fifo<{ readonly work: Ordered<A>; readonly since: number }>()
  const watch = new Watch()
  const timer: Timed = { deadline: 0, armed: undefined, expire: () => watch.changed() }
  let overdue = 0

  const accept = (works: ReadonlyArray<Ordered<A>>): void => {
    const since = runtime.now()
    dropEnded()
    for (const work of works) {
      waiting.push({ work, since })
      if (work.overdue) overdue++
    }
    watch.changed()
  }

  const take = (): Ordered<A> | undefined => {
    const work = waiting.shift()?.work
    if (work?.overdue) overdue--
    return work
  }

  const dropEnded = (): void => {
    while (waiting.peek()?.work.job.started === true) take()?.onHandled?.()
  }

  const next = watch.until((): false | NonEmptyArray<Works<A>> => {
    dropEnded()
    const oldest = waiting.peek()
    if (oldest === undefined) return false
    // Nothing will join a suspect, which runs alone, or a breaker's probe.
    const mayGrow = waiting.size < size && !oldest.work.job.alone && pipeline.valve.breaker !== "probing"
    if (mayGrow && overdue === 0 && oldest.since + within - runtime.now() > 0.001) {
      runtime.arm(timer, within, oldest.since)
      return false
    }
    const batch = Array.from({ length: Math.min(size, waiting.size) }, take).filter((work) => work !== undefined)
    return isArrayNonEmpty(batch) && [batch]
  })

  pipeline.keep(Effect.forever(Effect.map(pull, accept), { disableYield: true }))
  return next
}

/** Takes what a batch handler gave: nothing, or one result for each message. */
export const applyResults = <A>(works: Works<A>, results: Consumer.BatchResults): Effect.Effect<void> => {
  if (!Array.isArray(results)) return Effect.void
  if (results.length !== works.length) {
    return Effect.die(new RangeError(`The batch handler gave ${results.length} results for ${works.length} messages`))
  }
  for (const [index, work] of works.entries()) {
    const result: unknown = results[index]
    // An error that untyped code left unclassified is a defect, and never a success.
    if (result instanceof Error) work.outcome = ofCause(Cause.fail(result))
    else if (Result.isResult(result) && Result.isFailure(result)) work.outcome = ofCause(Cause.fail(result.failure))
    else if (Exit.isExit(result) && Exit.isFailure(result)) work.outcome = ofCause(result.cause)
  }
  return Effect.void
}
