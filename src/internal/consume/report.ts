// What a consumer tells the log, the metrics and Health about its messages.
import * as Cause from "effect/Cause"
import type * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import type { Runtime } from "../runtime/runtime.ts"
import { printableCause, summarize } from "../telemetry/causes.ts"
import * as Metrics from "../telemetry/metrics.ts"
import type { Decision } from "./decide.ts"
import type { Job } from "./job.ts"
import type { Outcome } from "./outcome.ts"

const fates = ["acked", "retried", "requeued", "dead_lettered", "handed_back", "isolated", "channel_lost"] as const

/** How a delivery ended, as the metric's label. */
export type Fate = (typeof fates)[number]

const QUIET_MILLIS = 1000

/** Lets one line through each second, so that an outage does not log a whole backlog. */
class Throttle {
  #last = -Infinity
  #skipped = 0

  /** What to add to the line, or nothing if it is to be skipped. */
  pass(now: number): string | undefined {
    if (now - this.#last < QUIET_MILLIS) return void this.#skipped++
    const note = this.#skipped === 0 ? "" : ` (and ${this.#skipped} more since the last such line)`
    this.#last = now
    this.#skipped = 0
    return note
  }
}

const deadBecause: Readonly<Record<Extract<Decision, { _tag: "DeadLetter" }>["reason"], string>> = {
  permanent: "it failed permanently",
  exhausted: "it has no retries left",
  malformed: "it does not decode",
  crashed: "it keeps killing its worker",
  published: "it was published there"
}

export class Report {
  readonly #queue: string
  readonly #runtime: Runtime
  readonly #contextOf: (job: Job) => Context.Context<never>
  readonly #count: (fate: Fate) => Metrics.Handle
  readonly #retries = new Throttle()
  readonly #copies = new Throttle()
  #lastError: unknown
  #lastErrorAt = 0

  constructor(queue: string, runtime: Runtime, contextOf: (job: Job) => Context.Context<never>) {
    this.#queue = queue
    this.#runtime = runtime
    this.#contextOf = contextOf
    this.#count = Metrics.byOutcome(Metrics.deliveries, { queue })
    for (const fate of fates) this.#count(fate).updateUnsafe(0, runtime.context)
  }

  get lastError(): { readonly message: string; readonly at: Date } | undefined {
    return this.#lastError === undefined
      ? undefined
      : { message: summarize(this.#lastError), at: new Date(this.#lastErrorAt) }
  }

  error(error: unknown): void {
    this.#lastError = error
    this.#lastErrorAt = this.#runtime.clock.currentTimeMillisUnsafe()
  }

  count(fate: Fate): void {
    this.#count(fate).updateUnsafe(1, this.#runtime.context)
  }

  decided(job: Job, outcome: Outcome, decision: Decision): void {
    if (!("cause" in outcome) || (outcome._tag === "Requeue" && decision._tag !== "DeadLetter")) return
    const { cause } = outcome
    this.error(cause)
    const line = (text: string): string => `${this.#about(job)} ${text}: ${summarize(cause)}`
    const next =
      decision._tag === "Retry" ? `goes to retry ${job.message.trail.retryCount + 1}` : "goes back to its queue"
    if (decision._tag === "DeadLetter") {
      this.log(
        job,
        Effect.logError(
          line(`goes to the dead-letter queue because ${deadBecause[decision.reason]}`),
          printableCause(cause)
        )
      )
    } else if (outcome._tag === "Transient" && outcome.defect) {
      this.log(
        job,
        Effect.logError(line(`${next} after ${Cause.hasDies(cause) ? "a defect" : "an error"}`), printableCause(cause))
      )
    } else {
      const note = this.#retries.pass(this.#runtime.now())
      if (note !== undefined) this.log(job, Effect.logWarning(line(next) + note))
    }
  }

  suspected(job: Job): void {
    const times = job.message.trail.deliveryCount
    this.log(job, Effect.logWarning(`${this.#about(job)} came back unsettled ${times} times, so it will be run alone`))
  }

  copyFailed(job: Job, target: string, reason: Error): void {
    this.error(reason)
    const note = this.#copies.pass(this.#runtime.now())
    if (note === undefined) return
    const text = `is held unacked until its copy to "${target}" is confirmed, but ${reason.message}`
    this.log(job, Effect.logError(`${this.#about(job)} ${text}${note}`))
  }

  log(job: Job, line: Effect.Effect<void>): void {
    Effect.runForkWith(this.#contextOf(job))(line)
  }

  #about(job: Job): string {
    return `Message ${job.name} of "${this.#queue}"`
  }
}
