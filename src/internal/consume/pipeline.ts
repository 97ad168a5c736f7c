// One running consumer: its start, its failure and its stop. Every form of Consumer is this with another last stage.
import { isArrayNonEmpty, type NonEmptyArray } from "effect/Array"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Scope from "effect/Scope"
import type { BrokerError } from "../../BrokerError.ts"
import type * as WorkQueue from "../../WorkQueue.ts"
import { type Broker, coreOf, endOf } from "../connection/core.ts"
import { Valve } from "../flow/valve.ts"
import { Runtime } from "../runtime/runtime.ts"
import { printableCause, summarize } from "../telemetry/causes.ts"
import { pollDepth } from "../telemetry/depth.ts"
import { decoder, type Work } from "./decode.ts"
import { awaitDrain, drain } from "./drain.ts"
import { Parts } from "./parts.ts"
import type { Settings } from "./settings.ts"

export interface RunningConsumer {
  readonly parts: Parts
  readonly valve: Valve
  readonly phase: "running" | "stopping" | "stopped"
  readonly failed: boolean
  /** Fails when the consumer has stopped for another reason than its own scope closing. */
  readonly failure: Effect.Effect<never, BrokerError>
  /** Starts the drain, once. `reason` is what `failure` then fails with. */
  beginStop(reason?: BrokerError): void
  /** Starts the drain and waits for it. */
  readonly stop: Effect.Effect<void>
}

export interface Pipeline<A> extends RunningConsumer {
  /** The next decoded deliveries. */
  readonly pull: Effect.Effect<NonEmptyArray<Work<A>>>
  /** Runs a part of the consumer until the drain is over. If that part ends, the consumer has failed. */
  keep(part: Effect.Effect<unknown, BrokerError>): void
  /** Waits for the first subscription. */
  readonly ready: Effect.Effect<void, BrokerError>
}

export const startPipeline: <A, R>(
  queue: WorkQueue.WorkQueue<A, R, unknown>,
  settings: Settings,
  manual: boolean
) => Effect.Effect<Pipeline<A>, never, Broker | Scope.Scope | R> = Effect.fnUntraced(function* <A, R>(
  queue: WorkQueue.WorkQueue<A, R, unknown>,
  settings: Settings,
  manual: boolean
) {
  const core = yield* coreOf
  const context = yield* Effect.context<R>()
  const starter = yield* Effect.fiberId
  // Not the caller's scope: that closing is what starts the drain, and all of this has to outlive it.
  const machinery = yield* Scope.make("parallel")
  const runtime = new Runtime(context, machinery)
  const parts = new Parts(queue, settings, core, runtime, manual)
  const valve = new Valve(parts)
  const failure = yield* Deferred.make<never, BrokerError>()
  let phase: RunningConsumer["phase"] = "running"
  let failed = false

  const startDrain = (): void => {
    if (phase !== "running") return
    phase = "stopping"
    valve.shut()
    const finish = Effect.sync(() => {
      phase = "stopped"
      core.watch.changed()
    })
    Effect.runForkWith(context)(
      drain(parts).pipe(Effect.ensuring(Scope.close(machinery, Exit.void)), Effect.ensuring(finish))
    )
  }

  const fail = (exit: Exit.Failure<unknown, BrokerError>): void => {
    if (phase !== "running") return
    failed = true
    parts.report.error(exit.cause)
    runtime.log(
      Effect.logError(
        `The consumer of "${queue.name}" has stopped for good. ${summarize(exit.cause)}`,
        printableCause(exit.cause)
      )
    )
    startDrain()
    Deferred.doneUnsafe(failure, Effect.failCause(exit.cause))
  }

  const decode = decoder(queue, settings, (job, outcome) => parts.settler.settle(job, outcome))
  const pull: Effect.Effect<NonEmptyArray<Work<A>>> = Effect.flatMap(parts.intake.pull, (jobs) =>
    Effect.flatMapEager(Effect.provideContext(decode(jobs), context), (works) =>
      isArrayNonEmpty(works) ? Effect.succeed(works) : pull
    )
  )

  const pipeline: Pipeline<A> = {
    parts,
    valve,
    pull,
    get phase() {
      return phase
    },
    get failed() {
      return failed
    },
    failure: Deferred.await(failure),
    ready: Effect.raceFirst(
      Effect.asVoid(core.watch.until(() => parts.subscription.established)),
      Deferred.await(failure)
    ),
    keep: (part) => void runtime.fork(part).addObserver((exit) => Exit.isFailure(exit) && fail(exit)),
    beginStop: (reason) => {
      startDrain()
      if (reason !== undefined) Deferred.doneUnsafe(failure, Effect.fail(reason))
    },
    stop: Effect.suspend(() => {
      startDrain()
      return awaitDrain(parts, starter, () => phase === "stopped")
    })
  }

  for (const other of core.consumers)
    if (other.failed && other.parts.queue.name === queue.name) core.consumers.delete(other)
  core.consumers.add(pipeline)
  yield* Effect.addFinalizer(() =>
    Effect.map(pipeline.stop, () => {
      if (!failed) core.consumers.delete(pipeline)
      core.watch.changed()
    })
  )
  pipeline.keep(
    Effect.flatMap(
      core.watch.until(() => endOf(core)),
      Effect.fail
    )
  )
  pipeline.keep(parts.subscription.run)
  runtime.fork(Effect.andThen(pipeline.ready, pollDepth(core, queue)))
  core.watch.changed()
  return pipeline
}, Effect.uninterruptible)
