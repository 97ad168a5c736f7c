// Turns jobs into values for the handler. A job that does not decode is settled here, and goes no further.
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Schema from "effect/Schema"
import type { Delivery } from "../../Delivery.ts"
import { Transient } from "../../Failure.ts"
import type * as WorkQueue from "../../WorkQueue.ts"
import { tooLarge } from "../format/bodies.ts"
import type { Message } from "../format/message.ts"
import { isTrusted } from "../format/ownership.ts"
import { resultNow } from "../runtime/eager.ts"
import { deliveryOf } from "./delivery.ts"
import type { Job } from "./job.ts"
import { ofFailure, type Outcome } from "./outcome.ts"
import type { Settings } from "./settings.ts"

/** A decoded job on its way through the handler's stages. */
export interface Work<A> {
  readonly job: Job
  readonly body: A
  readonly delivery: Delivery
  /** Of the last attempt. There is none for a job that ended before it could start. */
  outcome: Outcome | undefined
  /** For a stage that must know when the handler is done with it. */
  onHandled: (() => void) | undefined
}

/** The decoded body, already there unless the codec is asynchronous. */
export const decodeBody = <A, R>(
  queue: WorkQueue.WorkQueue<A, R, unknown>,
  message: Message,
  delivery: Delivery
): Effect.Effect<A, unknown, R> => {
  if (message.unreadable !== undefined) return Effect.fail(message.unreadable)
  if (message.body.length > queue.maxBodySize) return Effect.fail(tooLarge(message.body.length, queue.maxBodySize))
  try {
    return queue.codec.decode(isTrusted(queue.codec.decode) ? message.body : Buffer.from(message.body), delivery)
  } catch (error) {
    return Effect.fail(error)
  }
}

const undecodable = (queue: WorkQueue.Any, cause: Cause.Cause<unknown>): Outcome => {
  const error = Cause.squash(cause)
  if (error instanceof Transient) return ofFailure(error, cause)
  const rolling = queue.onSchemaMismatch === "retry" && Schema.isSchemaError(error)
  return rolling ? { _tag: "Transient", cause, defect: false } : { _tag: "Malformed", cause }
}

export const decoder = <A, R>(
  queue: WorkQueue.WorkQueue<A, R, unknown>,
  { concurrency, timeout }: Settings,
  settle: (job: Job, outcome: Outcome) => void
): ((jobs: ReadonlyArray<Job>) => Effect.Effect<Array<Work<A>>, never, R>) => {
  const tooSlow = (): Effect.Effect<never, Transient> =>
    Effect.fail(new Transient({ message: `Decoding took longer than the timeout of ${timeout} ms` }))

  return (jobs) => {
    const works: Array<Work<A>> = []
    const finish = (job: Job, delivery: Delivery, exit: Exit.Exit<A, unknown>): void => {
      if (Exit.isSuccess(exit))
        works.push({ job, body: exit.value, delivery, outcome: undefined, onHandled: undefined })
      else if (!job.started) settle(job, undecodable(queue, exit.cause))
    }
    // From the first body that is not decoded at once, all the rest wait, so that the order holds.
    const later: Array<Effect.Effect<() => void, never, R>> = []
    for (const job of jobs) {
      const delivery = deliveryOf(job.message, queue.retry.maxRetries)
      const decoded = decodeBody(queue, job.message, delivery)
      const result = resultNow(decoded)
      if (later.length === 0 && result !== undefined) {
        finish(job, delivery, result)
        continue
      }
      const bounded =
        timeout === Infinity ? decoded : Effect.timeoutOrElse(decoded, { duration: timeout, orElse: tooSlow })
      later.push(Effect.map(Effect.exit(bounded), (exit) => () => finish(job, delivery, exit)))
    }
    if (later.length === 0) return Effect.succeed(works)
    return Effect.map(Effect.all(later, { concurrency }), (finishers) => {
      for (const finisher of finishers) finisher()
      return works
    })
  }
}
