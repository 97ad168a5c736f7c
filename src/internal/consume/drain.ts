// A consumer's shutdown: cancel, hand back what has not started, wait for the handlers until the deadline, interrupt
// the rest, flush the acks, close the channel.
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Option from "effect/Option"
import { isFlowing } from "../connection/link.ts"
import { briefly } from "../runtime/grace.ts"
import type { Job } from "./job.ts"
import { cutOff } from "./outcome.ts"
import type { Parts } from "./parts.ts"

/** How long the finalizers of interrupted handlers are waited for. */
const FINALIZER_MILLIS = 3000

const MAX_NAMED = 100

const cutShort = Effect.fnUntraced(function* (parts: Parts) {
  const { handlers, queue, runtime, settings, settler, watch } = parts
  const jobs = parts.jobs().filter((job) => job.stage === "running" || copiesDone(parts, [job]))
  const names = jobs.slice(0, MAX_NAMED).map((job) => job.name)
  if (jobs.length > 0) {
    runtime.log(
      Effect.logError(
        `The consumer of "${queue.name}" did not drain in ${settings.drainTimeout} ms. These messages go back to ` +
          `the queue, and may run again: ${names.join(", ")}${jobs.length > MAX_NAMED ? ` and ${jobs.length - MAX_NAMED} more` : ""}`
      )
    )
  }
  for (const run of handlers.runs) run.stop("cutOff")
  yield* briefly(
    watch.until(() => handlers.runs.size === 0),
    FINALIZER_MILLIS
  )
  for (const job of parts.jobs()) if (job.stage === "running") settler.settle(job, cutOff)
})

/** Handing a message back while its copy is on the way makes two of it. No use waiting for a copy that cannot go. */
const copiesDone = ({ core, settler }: Parts, jobs: ReadonlyArray<Job>): boolean =>
  !isFlowing(core.publishing.state) || jobs.every((job) => settler.copier.stuck.has(job))

export const drain: (parts: Parts) => Effect.Effect<void> = Effect.fnUntraced(function* (parts) {
  const { core, handlers, settings, settler, subscription, watch } = parts
  settler.stopping = true
  subscription.setPrefetch(0)
  // Whatever was to settle them has ended with the Stream.
  if (parts.manual) for (const job of parts.jobs()) settler.settle(job, cutOff)
  const idle = (): boolean =>
    handlers.runs.size === 0 && [...subscription.sessions].every(({ jobs }) => jobs.size === 0)
  if (Option.isNone(yield* Effect.timeoutOption(watch.until(idle), settings.drainTimeout))) yield* cutShort(parts)
  yield* briefly(core.watch.until(() => !subscription.cancelling))
  yield* briefly(watch.until(() => copiesDone(parts, parts.jobs())))
  for (const job of parts.jobs()) settler.giveUp(job)
})

const RECHECK_MILLIS = 50

/** The fibers that wait for this one to end, as far as can be told: itself, and those that have interrupted it. */
const waiters: Effect.Effect<ReadonlySet<number>> = Effect.withFiber((fiber) =>
  Effect.map(
    Effect.exit(Effect.interruptible(Effect.void)),
    (exit) => new Set([fiber.id, ...(Exit.isFailure(exit) ? Cause.interruptors(exit.cause) : [])])
  )
)

/**
 * Waits for the drain. A handler that stops its own consumer is waiting for this in turn, so once only such handlers
 * are left, the drain finishes in the background. `starter` is the id of the fiber that started the consumer.
 */
export const awaitDrain: (parts: Parts, starter: number, finished: () => boolean) => Effect.Effect<void> =
  Effect.fnUntraced(function* (parts, starter, finished) {
    const { core, handlers, subscription } = parts
    while (!finished()) {
      const ids = yield* waiters
      const runs = [...handlers.runs]
      // What a fiber outside the handlers waits for cannot be seen. One that is older than the consumer may own it.
      const waitsHere = ({ id }: { readonly id: number }): boolean => id <= starter || ids.has(id)
      const onlyWaiters =
        runs.length > 0 && runs.every(({ fiber }) => fiber !== undefined && handlers.waits.leadsTo(fiber, waitsHere))
      if (onlyWaiters && parts.jobs().every((job) => job.stage === "running") && !subscription.cancelling) {
        subscription.flush()
        return
      }
      yield* briefly(core.watch.until(finished), RECHECK_MILLIS)
    }
  }, Effect.uninterruptible)
