// Runs a handler once, in a fiber of its own, so that only a timeout or the drain deadline can interrupt it.
import { isArrayNonEmpty, type NonEmptyReadonlyArray } from "effect/Array"
import * as Cause from "effect/Cause"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type * as Fiber from "effect/Fiber"
import * as References from "effect/References"
import type * as Scope from "effect/Scope"
import * as Tracer from "effect/Tracer"
import * as Correlation from "../../Correlation.ts"
import type { Link } from "../connection/link.ts"
import { Chain, type Place } from "../runtime/chain.ts"
import { disarm, type Runtime, type Timed } from "../runtime/runtime.ts"
import type { Watch } from "../runtime/watch.ts"
import * as Metrics from "../telemetry/metrics.ts"
import { printable } from "../telemetry/printable.ts"
import * as Tracing from "../telemetry/tracing.ts"
import type { Work } from "./decode.ts"
import type { Job } from "./job.ts"
import { cutOff, ofCause, type Outcome, succeeded, timedOut } from "./outcome.ts"
import type { Settings } from "./settings.ts"
import { Waits } from "./waits.ts"

export type Works<A> = NonEmptyReadonlyArray<Work<A>>

/** Sets the outcome of each work that it runs. The optional stages wrap one. */
export type Attempt<A> = (works: Works<A>) => Effect.Effect<void>

/** The user's handler. It may set outcomes; a work that it leaves without one has succeeded. */
export type Invoke<A> = (works: Works<A>) => Effect.Effect<unknown, unknown, Scope.Scope>

const MAX_BUSY_MILLIS = 10

export class Run implements Timed {
  readonly jobs: ReadonlyArray<Job>
  readonly startedAt: number
  fiber: Fiber.Fiber<unknown, unknown> | undefined = undefined
  /** Why it was interrupted, if it was. */
  stopped: "timeout" | "cutOff" | undefined = undefined
  deadline = Infinity
  armed: Place<Timed> | undefined = undefined
  readonly place: Place<Run>

  constructor(jobs: ReadonlyArray<Job>, startedAt: number, runs: Chain<Run>) {
    this.place = runs.add(this)
    this.jobs = jobs
    this.startedAt = startedAt
  }

  expire(): void {
    this.stop("timeout")
  }

  stop(why: "timeout" | "cutOff"): void {
    this.stopped ??= why
    this.fiber?.interruptUnsafe()
  }
}

export class Handlers {
  /** Oldest first. A run whose channel has gone stays until it ends. */
  readonly runs: Chain<Run> = new Chain()
  readonly waits: Waits = new Waits()
  readonly #queue: string
  readonly #settings: Settings
  readonly #runtime: Runtime
  readonly #watch: Watch
  readonly #link: Link
  readonly #context: Context.Context<never>
  readonly #annotations: Readonly<Record<string, unknown>>
  readonly #exported: boolean
  readonly #inFlight: Metrics.Handle
  readonly #duration: Metrics.Handle
  #busy = 0

  constructor(queue: string, settings: Settings, runtime: Runtime, watch: Watch, link: Link) {
    this.#link = link
    this.#queue = queue
    this.#settings = settings
    this.#runtime = runtime
    this.#watch = watch
    // A message belongs to its publisher's trace, not to the one in which the consumer happened to start.
    this.#context = this.waits.install(Context.omit(Tracer.ParentSpan)(runtime.context))
    this.#annotations = Context.get(runtime.context, References.CurrentLogAnnotations)
    this.#exported = Tracing.isExported(runtime.context)
    this.#inFlight = Metrics.inFlight({ queue })
    this.#duration = Metrics.handlerDuration({ queue })
    this.#inFlight.modifyUnsafe(0, runtime.context)
  }

  /** Handlers that end at once could run a whole prefetch without letting an ack or a heartbeat out. */
  get hogging(): boolean {
    return this.#busy >= MAX_BUSY_MILLIS
  }

  /** Lets the event loop turn. */
  readonly breathe: Effect.Effect<void> = Effect.map(Effect.yieldNow, () => void (this.#busy = 0))

  /** The context in which a job's handler runs, and its log lines are written. */
  contextOf(job: Job): Context.Context<never> {
    const { correlationId, messageId } = job.message.properties
    const annotations: Record<string, unknown> = { ...this.#annotations, queue: this.#queue }
    if (messageId !== undefined) annotations["messageId"] = job.name
    if (correlationId !== undefined) annotations["correlationId"] = printable(correlationId)
    const annotated = Context.add(this.#context, References.CurrentLogAnnotations, annotations)
    return Context.add(annotated, Correlation.Current, correlationId)
  }

  /** Gives a handler whose channel has gone as long as a drain would. */
  abandon(): void {
    const now = this.#runtime.now()
    const { drainTimeout } = this.#settings
    for (const run of this.runs) {
      if (run.deadline > now + drainTimeout && !run.jobs.some((job) => job.live))
        this.#runtime.arm(run, drainTimeout, now)
    }
  }

  attempt<A>(invoke: Invoke<A>, batched: boolean): Attempt<A> {
    return (offered) => {
      const works = offered.filter(({ job }) => job.stage === "taken")
      if (!isArrayNonEmpty(works)) return Effect.void
      const jobs = works.map((work) => {
        work.outcome = undefined
        work.job.stage = "running"
        return work.job
      })
      const runtime = this.#runtime
      const run = new Run(jobs, runtime.now(), this.runs)
      const base = batched ? this.#batchContext() : this.contextOf(works[0].job)
      const span = batched ? this.#batchSpan(jobs) : this.#span(works[0].job)
      this.#inFlight.modifyUnsafe(1, runtime.context)

      const fiber = Effect.runForkWith(span === undefined ? base : Context.add(base, Tracer.ParentSpan, span))(
        Effect.scoped(
          Effect.withFiber((own) => {
            run.fiber = own
            return invoke(works)
          })
        )
      )
      const exit = fiber.pollUnsafe()
      if (exit === undefined) {
        if (run.armed === undefined) runtime.arm(run, this.#settings.timeout, run.startedAt)
        return Effect.callback(
          (resume) => {
            fiber.addObserver((later) => {
              this.#finish(run, works, later, span)
              resume(Effect.void)
            })
          },
          { blockedOn: fiber }
        )
      }
      this.#busy += this.#finish(run, works, exit, span)
      return Effect.void
    }
  }

  /** Gives the time that the run took. */
  #finish<A>(run: Run, works: Works<A>, exit: Exit.Exit<unknown, unknown>, span: Tracer.Span | undefined): number {
    const { context } = this.#runtime
    const millis = this.#runtime.now() - run.startedAt
    const failed = Exit.isFailure(exit) ? this.#outcomeOf(run, exit.cause) : undefined
    for (const work of works) work.outcome = failed ?? work.outcome ?? succeeded
    disarm(run)
    run.place.leave()
    this.#inFlight.modifyUnsafe(-1, context)
    this.#duration.updateUnsafe(millis / 1000, context)
    if (span !== undefined)
      Tracing.end(context, span, failed !== undefined && "cause" in failed ? Exit.failCause(failed.cause) : exit)
    this.#watch.changed()
    return millis
  }

  #outcomeOf({ stopped }: Run, cause: Cause.Cause<unknown>): Outcome {
    if (stopped === undefined) {
      return ofCause(Cause.hasInterruptsOnly(cause) ? Cause.die(new Error("The handler interrupted itself")) : cause)
    }
    return stopped === "cutOff" ? cutOff : timedOut("The handler", this.#settings.timeout)
  }

  #batchContext(): Context.Context<never> {
    return Context.add(this.#context, References.CurrentLogAnnotations, { ...this.#annotations, queue: this.#queue })
  }

  #span({ message, tag }: Job): Tracer.Span | undefined {
    const parent = Tracing.fromTraceparent(message.headers[Tracing.TRACEPARENT])
    if (parent === undefined && !this.#exported) return undefined
    const attributes = {
      "messaging.rabbitmq.message.delivery_tag": tag,
      "effect_rabbitmq.retry_count": message.trail.retryCount
    }
    const span = Tracing.start(this.#context, {
      type: "process",
      destination: this.#queue,
      link: this.#link,
      parent,
      attributes
    })
    const { exchange, routingKey } = message.trail
    if (span !== undefined) Tracing.annotate(span, { ...message, exchange, routingKey }, this.#queue)
    return span
  }

  #batchSpan(jobs: ReadonlyArray<Job>): Tracer.Span | undefined {
    if (!this.#exported) return undefined
    const links = jobs.flatMap(({ message }) => {
      const span = Tracing.fromTraceparent(message.headers[Tracing.TRACEPARENT])
      return span === undefined ? [] : [{ span, attributes: {} }]
    })
    const attributes = { "messaging.batch.message_count": jobs.length }
    return Tracing.start(this.#context, {
      type: "process",
      destination: this.#queue,
      link: this.#link,
      links,
      attributes
    })
  }
}
