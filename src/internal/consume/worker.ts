// The last stages of `run`, `runBatch` and `layer`: the handler, with the optional stages around it.
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type { BrokerError } from "../../BrokerError.ts"
import type * as Consumer from "../../Consumer.ts"
import type * as WorkQueue from "../../WorkQueue.ts"
import type { Broker } from "../connection/core.ts"
import { batches, type BatchSettings } from "../flow/batches.ts"
import { breaker } from "../flow/breaker.ts"
import { KEY_LOOKAHEAD, orderByKey } from "../flow/orderByKey.ts"
import { rateLimit } from "../flow/rateLimit.ts"
import { retryInPlace } from "../flow/retryInPlace.ts"
import { checked, invalid } from "../options.ts"
import type { Attempt, Invoke, Works } from "./handler.ts"
import { type Pipeline, type RunningConsumer, startPipeline } from "./pipeline.ts"
import { settingsOf } from "./settings.ts"
import { runSlots } from "./slots.ts"

/** An optional stage around the handler. It has checked its options by the time that it is applied. */
export type Stage = <A>(next: Attempt<A>, consumer: RunningConsumer) => Attempt<A>

export interface WorkerSpec<A, RD> {
  readonly queue: WorkQueue.WorkQueue<A, RD, unknown>
  readonly options: Consumer.Options<A>
  /** Throws for impossible options. */
  readonly batch: (() => BatchSettings) | undefined
  readonly invoke: Invoke<A>
}

const work = <A>(
  pipeline: Pipeline<A>,
  { invoke, options }: WorkerSpec<A, unknown>,
  stages: ReadonlyArray<Stage>,
  batch: BatchSettings | undefined
): Effect.Effect<void> => {
  const { handlers, settings, settler } = pipeline.parts
  const attempt = stages.reduce((next, stage) => stage(next, pipeline), handlers.attempt(invoke, batch !== undefined))
  const handle = (works: Works<A>): Effect.Effect<void> =>
    Effect.mapEager(attempt(works), () => {
      for (const { job, onHandled, outcome } of works) {
        if (outcome !== undefined) settler.settle(job, outcome)
        onHandled?.()
      }
    })

  const pull = options.orderBy === undefined ? pipeline.pull : orderByKey(pipeline, options.orderBy)
  const groups =
    batch === undefined
      ? Effect.map(pull, (works) => works.map((one): Works<A> => [one]))
      : batches(pipeline, pull, batch)
  return runSlots(groups, handle, settings.concurrency, handlers)
}

/** Succeeds once the consumer has subscribed. Closing the scope drains it. */
export const startWorker: <A, RD>(
  spec: WorkerSpec<A, RD>
) => Effect.Effect<RunningConsumer, BrokerError, Broker | Scope.Scope | RD> = Effect.fnUntraced(function* (spec) {
  const { options } = spec
  const { batch, settings, stages } = yield* checked(() => {
    if (options.orderBy !== undefined && typeof options.orderBy !== "function")
      throw invalid("orderBy", "expected a function from a body to its key")
    const sizes = spec.batch?.()
    // The next batch fills while this one runs.
    const perSlot = sizes !== undefined ? 2 * sizes.size : options.orderBy !== undefined ? KEY_LOOKAHEAD : 1
    return {
      batch: sizes,
      settings: settingsOf(options, perSlot),
      stages: [
        options.rateLimit && rateLimit(options.rateLimit),
        options.retryInPlace && retryInPlace(options.retryInPlace),
        options.breaker && breaker(options.breaker)
      ].filter((stage) => stage !== undefined)
    }
  })
  const pipeline = yield* startPipeline(spec.queue, settings, false)
  pipeline.keep(work(pipeline, spec, stages, batch))
  yield* pipeline.ready
  return pipeline
})
